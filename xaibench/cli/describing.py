"""What is installed, for `list` and `describe`."""

import inspect
import json
from typing import Any

import yaml
from pydantic.fields import FieldInfo

from xaibench.contracts.analysis import Study
from xaibench.errors import InputError, nearest
from xaibench.report.terminal import say, show_table
from xaibench.spec.document import settled
from xaibench.spec.registry import KINDS, Kind, Registered, Registry, kind_of

_DECLARED = ("kind", "heat_rule", "control", "better", "category", "needs", "findings")


def installed(registry: Registry, kind: str | None = None) -> list[dict[str, str]]:
    """Components, then presets, of each kind."""
    rows = []
    for one in [kind_of(kind)] if kind else KINDS:
        for name, registered in sorted(registry.components[one].items()):
            rows.append((name, one.name, registered.bundle, registered.cls.summary()))
        for name, preset in registry.catalogue.presets.get(one.plural, {}).items():
            members = yaml.safe_dump(settled(preset.entries), default_flow_style=True, width=10**6)
            rows.append((name, one.name, "preset", f"Preset for {members.splitlines()[0]}"))
    return [dict(zip(("name", "kind", "bundle", "summary"), row, strict=True)) for row in rows]


def describe(registry: Registry, name: str) -> None:
    everything = installed(registry)
    matches = [row for row in everything if row["name"] == name]
    if not matches:
        hint = nearest(name, [row["name"] for row in everything])
        raise InputError(" ".join([f"Nothing is named '{name}'.", hint, *registry.problems]))
    for row in matches:
        kind = kind_of(row["kind"])
        if name in registry.components[kind]:
            _describe_component(kind, registry.components[kind][name])
        else:
            say(f"{name} ({kind.name}): {row['summary']}")


def _describe_component(kind: Kind, registered: Registered) -> None:
    cls = registered.cls
    heading = f"{cls.name} ({kind.name}, from {registered.bundle})"
    if issubclass(cls, Study):
        # All of it is YAML, so that it can be saved as a spec and edited.
        spec = cls.spec
        text = (
            yaml.safe_dump(spec, sort_keys=False)
            if isinstance(spec, dict)
            else spec.read_text("utf-8")
        )
        say(f"# {heading}\n# {cls.summary()}\n{text}")
        return
    say(heading, "bold")
    say(inspect.cleandoc(cls.__doc__ or ""))
    say("\n".join(declared(cls)))
    if cls.model_fields:
        rows = [parameter(name, field) for name, field in cls.model_fields.items()]
        show_table("Parameters", ["name", "default", "meaning"], rows)


def declared(cls: type) -> list[str]:
    values = {key: value for key in _DECLARED if (value := getattr(cls, key, None))}
    return [f"{key}: {', '.join(v) if isinstance(v, tuple) else v}" for key, v in values.items()]


def parameter(name: str, field: FieldInfo) -> tuple[str, str, str]:
    """A field's name, default and meaning, with its choices."""
    default: Any = None if field.is_required() else field.get_default(call_default_factory=True)
    shown = "required" if field.is_required() else json.dumps(default, default=str).strip('"')
    choices = [c for c in getattr(field.annotation, "__args__", ()) if isinstance(c, str)]
    meaning = " ".join((field.description or "").split())
    if choices:
        meaning += f" One of: {', '.join(choices)}."
    return field.alias or name, shown, meaning
