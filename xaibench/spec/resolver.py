"""Turning spec entries into components: presets, sweeps, ids and nested entries."""

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast, get_args

from xaibench.contracts.attribution import HeatRule
from xaibench.contracts.component import Component
from xaibench.contracts.plan import Entry, as_list
from xaibench.errors import InputError, check_among
from xaibench.keys import digest, note_read
from xaibench.spec.document import settled
from xaibench.spec.registry import Kind, Registry, kind_of
from xaibench.spec.validation import Inside, validate

MAX_ENTRIES = 1000
_OWN_KEYS = {"metric": ("for", "against"), "explainer": ("heat_rule",)}


@dataclass(frozen=True)
class Resolver:
    """Makes components from a spec's entries, with the plugins and presets of one registry."""

    registry: Registry
    base: Path
    """The folder that paths are relative to."""
    inside_presets: tuple[str, ...] = ()
    _digests: dict[str, str | None] = field(default_factory=dict)

    def one(self, kind: str | type[Component], given: Any) -> Any:
        return self.entry(kind, given).component

    def entry(self, kind: str | type[Component], given: Any) -> Entry[Any]:
        entries = self.entries(kind_of(kind), given)
        if len(entries) != 1:
            raise InputError(f"This takes one {kind_of(kind).name}, but {len(entries)} are given.")
        return entries[0]

    def section(self, kind: Kind, given: Any) -> dict[str, Entry[Any]]:
        """A list of entries, by id."""
        found: dict[str, Entry[Any]] = {}
        for index, element in enumerate(as_list(given)):
            where = (index,) if isinstance(given, list | tuple) else ()
            with Inside(*where):
                for entry in self.entries(kind, element):
                    earlier = found.get(entry.id, entry)
                    if earlier.written() != entry.written():
                        raise InputError(
                            f"Two {kind.plural} have the id '{entry.id}'. Give one another `id`."
                        )
                    aliases = entry.aliases | earlier.aliases
                    found[entry.id] = replace(entry, aliases=aliases, where=(kind.plural, *where))
                if len(found) > MAX_ENTRIES:
                    raise InputError(f"A spec can have up to {MAX_ENTRIES} {kind.plural}.")
        return found

    def entries(self, kind: Kind, given: Any) -> list[Entry[Any]]:
        if isinstance(given, kind.base):
            return [Entry(given.name, given, heat_rule=heat_rule_for(given))]
        if default := self.registry.catalogue.defaults.get(kind.name):
            given = {"use": default} | (given or {}) if isinstance(given, dict | None) else given
        options = _options(kind, given)
        name = str(options.pop("use"))
        if "sweep" in options:
            return self._swept(kind, name, options)
        note_read(f"component:{kind.name}:{name}")
        if name in self.registry.catalogue.presets.get(kind.plural, {}):
            return self._from_preset(kind, name, options)
        if name not in self.registry.components[kind]:
            with Inside("use") if isinstance(given, dict) else Inside():
                raise self.registry.unknown(kind, name)
        own_keys = ("id", "sweep", *_OWN_KEYS.get(kind.name, ()))
        own = {key: options.pop(key) for key in own_keys if key in options}
        cls = self.registry.components[kind][name].cls
        component = validate(cls, options, self.base, self.one, own_keys)
        with Inside("against"):
            against = self.one("mask", own["against"]) if own.get("against") else None
        chosen = tuple(map(str, as_list(own["for"]))) if "for" in own else None
        entry = Entry(str(own.get("id") or name), component, frozenset({name}), chosen, against)
        return [replace(entry, heat_rule=heat_rule_for(component, own.get("heat_rule")))]

    def digest_of(self, kind_and_name: str) -> str | None:
        """Of the code or preset that a job gets when it resolves `KIND:NAME`."""
        if kind_and_name not in self._digests:
            kind_name, name = kind_and_name.split(":", 1)
            kind = kind_of(kind_name)
            preset = self.registry.catalogue.presets.get(kind.plural, {}).get(name)
            registered = self.registry.components[kind].get(name)
            code = registered.cls.code() if registered else None
            self._digests[kind_and_name] = digest(preset.entries) if preset else code
        return self._digests[kind_and_name]

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Make this the resolver behind `xaibench.resolve`."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def _swept(self, kind: Kind, name: str, options: dict[str, Any]) -> list[Entry[Any]]:
        sweep = options.pop("sweep")
        lists = isinstance(sweep, dict) and all(isinstance(v, list) and v for v in sweep.values())
        if not (sweep and lists):
            raise InputError(
                "A sweep maps parameters to lists, as in {patch: [16, 32]}.", ("sweep",)
            )
        if (count := math.prod(map(len, sweep.values()))) > MAX_ENTRIES:
            raise InputError(
                f"This gives {count:,} entries; the limit is {MAX_ENTRIES}.", ("sweep",)
            )
        entries = []
        for values in itertools.product(*sweep.values()):
            chosen = dict(zip(sweep, values, strict=True))
            suffix = "".join(f"-{key}={_short(value)}" for key, value in chosen.items())
            try:
                made = self.entries(kind, {"use": name, **options, **chosen})
            except InputError as error:
                if error.where and error.where[0] in sweep:
                    error.where = ("sweep", *error.where)
                raise
            entries += [replace(e, id=e.id + suffix, aliases=e.aliases | {e.id}) for e in made]
        return entries

    def _from_preset(self, kind: Kind, name: str, options: dict[str, Any]) -> list[Entry[Any]]:
        preset = self.registry.catalogue.presets[kind.plural][name]
        if name in self.inside_presets:
            raise InputError(f"The preset '{name}' contains itself.")
        is_list = isinstance(preset.entries, list)
        if is_list and "id" in options:
            raise InputError(f"'{name}' is a list of {kind.plural}, so it takes no id.", ("id",))
        inner = replace(self, inside_presets=(*self.inside_presets, name))
        entries = []
        try:
            for member in as_list(preset.entries):
                merged = ({} if is_list else {"id": name}) | _options(kind, member) | options
                entries += inner.entries(kind, merged)
        except InputError as error:
            raise InputError(f"{error} (In the preset '{name}', {preset.origin}.)") from None
        return [replace(entry, aliases=entry.aliases | {name}) for entry in entries]


def heat_rule_for(component: Component, chosen: Any = None) -> HeatRule | None:
    """The chosen rule, or else the component's own, if it is an explainer."""
    rule: Any = getattr(component, "heat_rule", None) if chosen is None else str(chosen)
    check_among([chosen and rule], get_args(HeatRule), "heat rule", "heat_rule")
    return cast(HeatRule | None, rule)


def _options(kind: Kind, given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        return {"use": given}
    if isinstance(given, dict) and isinstance(given.get("use"), str):
        return dict(given)
    raise InputError(
        f"Expected the name of a {kind.name}, or `use: NAME` with its parameters beside it, "
        f"but got {settled(given)!r}."
    )


def _short(value: Any) -> str:
    if isinstance(value, list | dict):
        return "x".join(map(_short, value.values() if isinstance(value, dict) else value))
    return str(value)


_active: ContextVar[Resolver] = ContextVar("resolver")
_installed = functools.cache(Registry)


def active_resolver() -> Resolver:
    return _active.get(None) or Resolver(_installed(), Path.cwd())


def resolve(kind: str, entry: Any) -> Any:
    """Make a component of a kind, such as "explainer", from its name or its spec entry.

    In a run, the spec's plugins and presets count too.
    """
    return active_resolver().one(kind, entry)


def installed(kind: str) -> list[Any]:
    """One of each component of a kind, with its defaults."""
    resolver = active_resolver()
    return [
        resolver.one(kind, name) for name in sorted(resolver.registry.components[kind_of(kind)])
    ]
