"""Filling the template of a first spec."""

import itertools
import json
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
from torch import Tensor

import xaibench
from xaibench.contracts import SpecRequest, StartingSpec
from xaibench.errors import Unreadable, listing
from xaibench.image import resize
from xaibench.keys import seed_from
from xaibench.names import composed, sorted_classes
from xaibench_standard.starting.layout import layout, shown
from xaibench_standard.starting.settings import PHOTOS, Guess, guess_settings
from xaibench_standard.starting.task import recognised_tasks

_MODEL_SETTINGS = ("task", "classes", "threshold", "args", "output", "returns", "expect")
_SETTINGS = (*xaibench.Preprocessing.model_fields, *_MODEL_SETTINGS, "postprocess", "label")
_ALWAYS_SHOWN = {"size", "resize", "channels", "mean", "std"}
# Larger photos are shrunk to this, so that a hundred fit in memory.
_MOST_PIXELS = 2_000_000
_MOST_OTHER_SIZES = 4

Facts = dict[str, Any]
"""What the template is filled with."""


def starting_spec(request: SpecRequest) -> StartingSpec:
    """A draft with placeholders gives the dataset and the model, which then give the rest."""
    template, facts = _template(), _given_facts(request)
    draft, known = request.parse(template.render(facts)), facts["known"]
    dataset = xaibench.resolve("dataset", draft["dataset"])
    items = list(dataset.items())
    sizes = Counter(item.label for item in items if item.label is not None)
    classes = sorted_classes(sizes)
    facts |= {"classes": classes, "photos": len(items)}
    facts["sizes"] = listing(f"{name!r} {sizes[name]}" for name in classes)
    if not request.factory:
        return StartingSpec(template.render(facts))

    model = xaibench.resolve("model", draft["models"][0])
    network = model.built(classes)
    facts["tasks"] = [task.name for task in xaibench.installed("task")]
    if model.task is None and (found := recognised_tasks(network, items, "size" in known)):
        others = f"; or {listing(found[1:])}" if found[1:] else ""
        known["task"] = f"{found[0]}  # told from its outputs and the labels{others}"
        model = xaibench.resolve("model", draft["models"][0] | {"task": found[0]})
    if model.task and model.task.name != "classification":
        facts |= _for_task(model, dataset, items, known)
        unsure = f"task and {', '.join(facts['guessed'])}"
    else:
        facts |= _for_classifier(network, dataset, items, classes, known)
        unsure = ", ".join(facts["guessed"])
    advice = f"Check its {unsure} against your training script." if unsure else ""
    if facts.get("other_sizes"):
        advice += " Above all the size, as others do about as well."
    return StartingSpec(template.render(facts), advice)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["yaml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(Path(__file__).with_name("spec.yaml.in").read_text("utf-8"))


def _given_facts(request: SpecRequest) -> Facts:
    folder, weights, known = request.folder, request.weights, _with_args_joined(request.known)
    for key, value in known.items():
        if key not in _SETTINGS or not value:
            choices = listing(_SETTINGS, len(_SETTINGS))
            raise xaibench.InputError(f"--set {key}: expected KEY=VALUE, with one of {choices}.")
    placeholders = {"size": 1, "mean": 0, "std": 1}
    return {
        "title": f"Audit of {weights.name + ' on ' if weights else ''}{folder.resolve().name}",
        "factory": request.factory,
        "weights": weights and shown(weights),
        "label": known.pop("label", None),
        "known": known,
        "guessed": {key: value for key, value in placeholders.items() if key not in known},
        "classes": [],
        "outputs": [],
        **layout(folder),
    }


def _with_args_joined(known: dict[str, str]) -> dict[str, str]:
    """`args.a=1` and `args.b=2` become `args={a: 1, b: 2}`."""
    rest = {key: value for key, value in known.items() if not key.startswith("args.")}
    args = [f"{key.removeprefix('args.')}: {known[key]}" for key in known if key not in rest]
    if args and "args" in rest:
        raise xaibench.InputError("--set takes either args={...} or args.NAME=VALUE, not both.")
    return {**rest, "args": f"{{{', '.join(args)}}}"} if args else rest


def _for_classifier(
    network: xaibench.Network,
    dataset: xaibench.Dataset,
    items: list[xaibench.Item],
    classes: list[str],
    known: dict[str, str],
) -> Facts:
    outputs = [*map(composed, network.classes or [])]
    # Another order than the dataset's came from the user or from the model's files.
    order_is_open = "classes" not in known and outputs == classes
    photos, labels = _some_photos(dataset, items, outputs)
    guess = guess_settings(network, photos, labels, known, order_is_open)
    guessed = _guessed_settings(guess, known)
    facts = {"guessed": guessed, "evidence": _evidence(guess), "outputs": outputs}
    if guess.other_sizes:
        facts["other_sizes"] = listing(map(list, sorted(guess.other_sizes)), _MOST_OTHER_SIZES)
    if order_is_open and guess.order:
        facts["outputs"] = guessed["classes"] = [outputs[position] for position in guess.order]
    elif order_is_open:
        facts["unverified_classes"] = outputs
    return facts


def _guessed_settings(guess: Guess, known: dict[str, str]) -> dict[str, Any]:
    """The guessed settings that go into the spec."""
    changed = guess.preprocessing.model_dump(exclude_defaults=True).keys() | _ALWAYS_SHOWN
    return {key: value for key, value in guess.preprocessing if key in changed - known.keys()}


def _for_task(
    model: Any, dataset: xaibench.Dataset, items: list[xaibench.Item], known: dict[str, str]
) -> Facts:
    """For a model that is no classifier. Labels don't guide the search."""
    task: xaibench.Task = model.task
    network = model.built(task.classes(task.labelled(items)))
    photos, _ = _some_photos(dataset, items, [])
    if hasattr(own := getattr(network.module, "transform", None), "image_mean"):
        side = own.min_size[-1]  # type: ignore[union-attr]
        guess = Guess(xaibench.Preprocessing(size=(side, side), mean=(0,), std=(1,)))
        evidence = "A detector from torchvision resizes and normalises by itself."
    else:
        guess = guess_settings(network, photos, [], known, False, task)
        evidence = _evidence(guess) if guess.fits_batch_norm else "Unverified: the usual values."
    facts = {"guessed": _guessed_settings(guess, known), "evidence": evidence}
    return facts | {"task": task.name, "measures": task.measures, "is_spatial": task.is_spatial}


def _some_photos(
    dataset: xaibench.Dataset, items: list[xaibench.Item], outputs: list[str]
) -> tuple[list[xaibench.Photo], list[int]]:
    """Drawn from the classes in turn. There is a label for each, or none at all."""
    by_class = defaultdict(list)
    for item in sorted(items, key=lambda item: seed_from(item.name)):
        by_class[item.label if item.label in outputs else None].append(item)
    labelled = [members for label, members in by_class.items() if label is not None]
    turns = itertools.chain(*itertools.zip_longest(*(labelled or by_class.values())))
    photos, labels = [], []
    for item in itertools.islice(filter(None, turns), PHOTOS):
        with suppress(Unreadable):
            photo = dataset.read(item)
            photos.append(replace(photo, image=_shrunk(photo.image), mask=None, regions={}))
            if labelled:
                labels.append(outputs.index(str(item.label)))
    if not photos:
        raise xaibench.InputError("No photo of the dataset can be read.")
    return photos, labels


def _shrunk(image: Tensor) -> Tensor:
    scale = (_MOST_PIXELS / image[0].numel()) ** 0.5
    size = (round(image.shape[1] * scale), round(image.shape[2] * scale))
    return resize(image, size).clamp(0, 1) if scale < 1 else image


def _evidence(guess: Guess) -> str:
    if guess.accuracy is not None:
        return f"Guessed: its balanced accuracy is {guess.accuracy:.0%} on {guess.photos} photos."
    if guess.fits_batch_norm:
        return "Unverified by labels, but these values fit the network's batch norm."
    return "Unverified: no setting was shown to beat chance, so these are just the usual values."
