"""Filling registry.yaml's template for a user's photos and model."""

import json
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from xaibench.case import plain_torch, seeded
from xaibench.commands.starting.preprocessing import best_preprocessing
from xaibench.contracts.model import Network
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import PLUGIN_ERRORS, InputError, Unreadable, listing, reason
from xaibench.names import composed, existing
from xaibench.planning.plan import make_plan
from xaibench.planning.split import choose_sample
from xaibench.spec.document import Document
from xaibench.spec.json_schema import json_schema
from xaibench.spec.registry import Registry
from xaibench.spec.resolver import Resolver
from xaibench.spec.schema import Sample
from xaibench.storage.folder import write_json

SPEC, SCHEMA = Path("spec.yaml"), Path("xaibench.schema.json")
_SETTINGS = (*Preprocessing.model_fields, "classes", "args")
_TRIED = Sample(total=24)


def write_starting_spec(
    folder: Path, factory: str | None, weights: Path | None, assignments: list[str]
) -> list[str]:
    """`assignments` are the model's known settings, as KEY=VALUE. Returns those that it guessed."""
    if SPEC.exists():
        raise InputError(f"{SPEC} exists and is left alone. Move it, or start in another folder.")
    if (weights or assignments) and not factory:
        raise InputError("--weights and --set need --model, the function that builds the network.")
    known = dict(assignment.partition("=")[::2] for assignment in assignments)
    for key, value in known.items():
        if key not in _SETTINGS or not value:
            raise InputError(f"--set {key}: expected KEY=VALUE, with one of {listing(_SETTINGS)}.")
    resolver = Resolver(Registry(Path.cwd()), Path.cwd())
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["yaml"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = environment.from_string(resolver.registry.catalogue.starting_spec)
    facts: dict[str, Any] = {"schema": SCHEMA, "factory": factory, "known": known, "classes": []}
    facts |= {"weights": weights and _shown(existing(weights)), **_layout(existing(folder))}
    facts["title"] = f"Audit of {weights.name + ' on ' if weights else ''}{folder.resolve().name}"

    def guess(preprocessing: Preprocessing) -> None:
        untried = {"short_side", "interpolation", "crop_rounding", "fill", *known}
        facts["guessed"] = {key: value for key, value in preprocessing if key not in untried}

    def drafted() -> dict[str, Any]:
        return dict(Document.parse(template.render(facts), str(SPEC)).content)

    guess(Preprocessing(size=(1, 1), mean=(0,), std=(1,)))
    with resolver.activated(), plain_torch():
        dataset = resolver.one("dataset", drafted()["dataset"])
        items = {item.name: item for item in dataset.items()}
        sizes = Counter(item.label for item in items.values() if item.label is not None)
        classes = sorted(sizes)
        facts |= {"classes": classes, "photos": len(items)}
        facts["sizes"] = listing(f"{name!r} {sizes[name]}" for name in classes)
        if factory:
            network = _network(resolver, drafted(), classes)
            outputs = [*map(composed, network.classes or [])]
            usable = {n: i.label for n, i in items.items() if i.label in outputs or not classes}
            photos, labels = [], []
            for name in choose_sample(usable or dict.fromkeys(items), set(), _TRIED, 0):
                with suppress(Unreadable):
                    photos.append(dataset.read(items[name]))
                    labels += [outputs.index(label)] if (label := usable.get(name)) else []
            if not photos:
                raise InputError(f"No photo in {folder} can be read.")
            trial = best_preprocessing(network, photos, labels, known)
            facts |= {"accuracy": trial.accuracy, "tried": len(labels)}
            guess(trial.preprocessing)
    make_plan(drafted())
    SPEC.write_text(template.render(facts), "utf-8")
    write_json(SCHEMA, json_schema(resolver.registry))
    return list(facts["guessed"]) if factory else []


def _network(resolver: Resolver, draft: dict[str, Any], classes: list[str]) -> Network:
    try:
        with seeded(0):
            return resolver.one("model", draft["models"][0]).build(classes)
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        raise InputError(f"The model can't be built. {reason(error)}") from error


def _layout(folder: Path) -> dict[str, str | None]:
    """A label table; or the photos' folder, with masks if they stand beside it or inside it."""
    if folder.is_file():
        return {"table": _shown(folder)}
    inside = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    if "masks" in inside:
        others = [path for name, path in inside.items() if name != "masks"]
        return {
            "root": _shown(others[0] if len(others) == 1 else folder),
            "masks": _shown(inside["masks"]),
        }
    beside = folder.parent / "masks"
    parallel = beside.is_dir() and any((beside / path.name).is_dir() for path in inside.values())
    return {"root": _shown(folder), "masks": _shown(beside) if parallel else None}


def _shown(path: Path) -> str:
    """Relative where that is short, so that the project can be moved."""
    relative = Path(os.path.relpath(path))
    return (path if relative.parts[:2] == ("..", "..") else relative).as_posix()
