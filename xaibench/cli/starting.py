"""`xaibench init`: has a plugin draft a spec, checks it and writes it."""

from pathlib import Path
from typing import Any

from xaibench.contracts.starting import SpecRequest, StartingSpec
from xaibench.engine.files import write_json
from xaibench.engine.setup import set_up
from xaibench.errors import InputError
from xaibench.isolation import plain_torch, seeded
from xaibench.names import existing
from xaibench.spec.document import Document
from xaibench.spec.json_schema import json_schema
from xaibench.spec.registry import Registry
from xaibench.spec.resolver import Resolver

SPEC, SCHEMA = Path("spec.yaml"), Path("xaibench.schema.json")


def write_starting_spec(
    folder: Path, factory: str | None, weights: Path | None, assignments: list[str]
) -> StartingSpec:
    """`assignments` are the model's known settings, as KEY=VALUE."""
    if SPEC.exists():
        raise InputError(f"{SPEC} exists and is left alone. Move it, or start in another folder.")
    if (weights or assignments) and not factory:
        raise InputError("--weights and --set need --model, the function that builds the network.")
    known = dict(assignment.partition("=")[::2] for assignment in assignments)
    request = SpecRequest(existing(folder), factory, weights and existing(weights), known, _parse)
    registry = Registry(Path.cwd())
    with Resolver(registry, Path.cwd()).activated(), plain_torch(), seeded(0):
        draft: StartingSpec = registry.call(
            "xaibench_starting_spec", "write a spec", request=request
        )
    set_up(_parse(draft.text))
    SPEC.write_text(f"# yaml-language-server: $schema={SCHEMA}\n{draft.text}", "utf-8")
    write_json(SCHEMA, json_schema(registry))
    return draft


def _parse(text: str) -> dict[str, Any]:
    return dict(Document.parse(text, str(SPEC)).content)
