"""A JSON Schema of specs, so that editors complete names and parameters."""

from typing import Any, get_args

from pydantic.json_schema import models_json_schema

from xaibench.contracts.attribution import HeatRule
from xaibench.spec.registry import KINDS, Kind, Registry, kind_of
from xaibench.spec.schema import REQUIRED, SECTIONS, Settings

Schema = dict[str, Any]


def json_schema(registry: Registry) -> Schema:
    kinds = [kind for kind in KINDS if kind.name != "study"]
    classes: list[Any] = [
        known.cls for kind in kinds for known in registry.components[kind].values()
    ]
    wanted: Any = [(cls, "validation") for cls in (Settings, *classes)]
    references, generated = models_json_schema(wanted)
    definitions = generated["$defs"]

    def of(cls: type) -> Schema:
        return dict(definitions[references[cls, "validation"]["$ref"].rpartition("/")[2]])

    # A field typed as a kind's base class refers to its name, which here becomes any entry of it.
    for kind in kinds:
        members = {name: of(known.cls) for name, known in registry.components[kind].items()}
        definitions[kind.base.__name__] = _entry(kind, members, registry)
    top = of(Settings)
    for section in SECTIONS:
        one = _reference(kind_of(section))
        many = {"anyOf": [{"type": "array", "items": one}, one]}
        top["properties"] = {section: one if section == "dataset" else many, **top["properties"]}
    limit = registry.components[kind_of("requirement")].get(
        registry.catalogue.defaults["requirement"]
    )
    one = {"anyOf": [_reference(kind_of("requirement")), *([of(limit.cls)] if limit else [])]}
    top["properties"]["require"] = {"anyOf": [{"type": "array", "items": one}, one]}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "xaibench spec"}
    return top | draft | {"required": list(REQUIRED), "$defs": definitions}


def _reference(kind: Kind) -> Schema:
    return {"$ref": f"#/$defs/{kind.base.__name__}"}


def _entry(kind: Kind, members: dict[str, Schema], registry: Registry) -> Schema:
    names = [*members, *registry.catalogue.presets.get(kind.plural, {})]
    common: Schema = {
        "use": {"enum": names},
        "id": {"type": ["string", "number"]},
        "sweep": {"type": "object"},
    }
    if kind.name == "metric":
        common |= {"for": {"type": ["array", "string"]}, "against": _reference(kind_of("mask"))}
    if kind.name == "explainer":
        common |= {"heat_rule": {"enum": list(get_args(HeatRule))}}
    rules = [
        {
            "if": {"properties": {"use": {"const": name}}, "required": ["use"]},
            "then": schema | {"properties": common | schema["properties"]},
        }
        for name, schema in members.items()
    ]
    configured = {
        "type": "object",
        "required": ["use"],
        "properties": common,
        "allOf": rules or [{}],
    }
    return {"anyOf": [{"enum": names}, configured]}
