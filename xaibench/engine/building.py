"""Building a spec's model, and checking that it suits its task and the labels."""

import math
from collections import Counter
from contextlib import suppress

import torch

from xaibench.contracts.plan import Plan
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import (
    PLUGIN_ERRORS,
    InputError,
    as_input_error,
    listing,
)
from xaibench.isolation import plain_torch, seeded
from xaibench.keys import digest, recording, seed_from, shuffled
from xaibench.model.copies import plain_attributes
from xaibench.model.predictor import BatchedPredictor, Runtime
from xaibench.model.probing import photos_to_try
from xaibench.names import sorted_classes
from xaibench.sources.digests import code_digest
from xaibench.spec.resolver import Resolver
from xaibench.spec.schema import Settings
from xaibench.spec.validation import Inside


def build_predictor(
    model_id: str, plan: Plan, settings: Settings, resolver: Resolver, device: torch.device
) -> BatchedPredictor:
    """The model as it is before any training."""
    model, task = plan.models[model_id].component, plan.tasks[model_id]
    fast_path = resolver.registry.hook.xaibench_fast_path
    with as_input_error("The task can't read the labels"):
        classes = task.classes(plan.items.values())
    with plain_torch(), seeded(seed_from(settings.seed, "build")), recording() as reads:
        network = model.built(classes)
    # A model may build on other components, which it resolves by name.
    resolved = [name.partition(":")[2] for name in sorted(reads) if name.startswith("component:")]
    with as_input_error("The model can't be built"):
        origin = digest(
            (model.fingerprint(), task.fingerprint(), [*map(resolver.digest_of, resolved)]),
            (plain_attributes(network.module), settings.precision),
            [code_digest(one.function) for one in fast_path.get_hookimpls()],
        )
        runtime = Runtime(task, device, settings.precision, fast_path, origin)
        photos = None if model.train else _some_photos(plan, network.preprocessing)
        predictor = BatchedPredictor(network, runtime, photos)
    predictor.fast_path.expect(math.inf)
    _check_classes(predictor, plan)
    if model.train:
        with Inside("train"), plain_torch(), predictor.working_on():
            labelled = next(item for item in plan.items.values() if item.label is not None)
            task.training_target(labelled, predictor.classes)  # raises if it can't be trained
            model.train.check(predictor)
    return predictor


def _check_classes(predictor: BatchedPredictor, plan: Plan) -> None:
    if twice := [name for name, count in Counter(predictor.classes).items() if count > 1]:
        raise InputError(f"The model lists a class twice: {listing(twice)}.", ("classes",))
    task = predictor.task
    with as_input_error("The task doesn't suit the model"):
        labels = {item.label for item in plan.items.values() if item.label is not None}
        named = sorted_classes({name for label in labels for name in task.classes_in(label)})
        task.check_labels(named, predictor.classes)
        task.check(predictor.classes)


def _some_photos(plan: Plan, preprocessing: Preprocessing) -> torch.Tensor | None:
    """A few on which to check how the network is read. Bad ones are named later."""
    images = []
    for name in shuffled(plan.items, "reading")[: photos_to_try(preprocessing.size)]:
        with suppress(*PLUGIN_ERRORS):
            image = preprocessing.fit(plan.dataset.read(plan.items[name])).image
            images.append(image.float().expand(3, -1, -1))
    return torch.stack(images) if images else None
