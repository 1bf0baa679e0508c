"""Training a model once, and its predictions."""

import copy
from functools import partial
from typing import Any

import torch

from xaibench.case import seeded
from xaibench.contracts.model import Lesson, Trainer
from xaibench.forward.classifier import Classifier
from xaibench.keys import digest, seed_from
from xaibench.planning.photos import Photos
from xaibench.planning.plan import Plan, ReadyModel
from xaibench.planning.split import Split
from xaibench.storage.store import Store


def trained(plan: Plan, model_id: str, photos: Photos, split: Split, store: Store) -> ReadyModel:
    """The model with its trained weights, taken from the store if they are there."""
    start, trainer = plan.built[model_id], plan.models[model_id].component.train
    if trainer is None:
        return start
    seen = photos.only(split.training + split.validation)
    classes = start.classifier.classes
    lesson = Lesson(
        model=start.classifier,
        model_key=start.key,
        photos=seen,
        labels={name: classes.index(str(item.label)) for name, item in seen.items.items()},
        training=split.training,
        validation=split.validation,
        report=lambda step, done, total: photos.report(f"{model_id}: {step}", done, total),
    )
    parts = (split.training, split.validation)
    examples = [[(seen.facts[name].pixels, lesson.labels[name]) for name in part] for part in parts]
    base = digest("training", start.key, trainer.fingerprint(), plan.settings.seed, examples)
    work = partial(_fit, trainer, lesson, seed_from(plan.settings.seed, "training"))
    stored = store.get(base, work, plan.resolver.current).load()
    start.classifier.release()
    network = copy.deepcopy(start.classifier.network)
    network.module.load_state_dict(stored["changed"], strict=False)
    classifier = Classifier(network, plan.device, precision=plan.settings.precision)
    return ReadyModel(classifier, digest(start.key, stored["changed"]), stored["facts"])


def _fit(trainer: Trainer, lesson: Lesson, seed: int) -> dict[str, Any]:
    before = lesson.model.network.module.state_dict()
    with seeded(seed):
        module, facts = trainer.fit(lesson)
    after = module.state_dict()
    if {n: t.shape for n, t in after.items()} != {n: t.shape for n, t in before.items()}:
        raise ValueError(f"'{trainer.name}' must return a network with the same layers")
    changed = {n: t for n, t in after.items() if not torch.equal(t.cpu(), before[n].cpu())}
    return {"changed": changed, "facts": facts}


def predictions(
    model_id: str, model: ReadyModel, photos: Photos, store: Store
) -> list[dict[str, Any]]:
    """One row per photo. Where the logits aren't finite, `predicted` is None."""
    bases = {name: digest("prediction", model.key, photos.facts[name].pixels) for name in photos}
    records = {name: store.find(base, str) for name, base in bases.items()}
    missing = [name for name, record in records.items() if record is None]
    for rows in model.classifier.batches(len(missing)):
        logits = model.classifier(photos.batch(missing[rows], model.classifier.preprocessing))
        for name, probabilities in zip(missing[rows], logits.double().softmax(1), strict=True):
            if probabilities.isfinite().all():
                best = [int(probabilities.argmax()), float(probabilities.max())]
                records[name] = store.get(bases[name], best.copy, str)
        photos.report(f"{model_id}: predicting", rows.stop, len(missing))
    table = []
    for name, record in records.items():
        index, confidence = record.load() if record else (None, float("nan"))
        predicted = None if index is None else model.classifier.classes[index]
        known = {"model": model_id, "image": name, "label": photos.items[name].label}
        table.append({**known, "predicted": predicted, "confidence": confidence})
    return table
