"""A model's key: its code and weights, and what it computes on a few fixed images.

The outputs catch what no digest of files can: a config file, the environment, a frozen graph.
"""

import math

import torch
from torch import Tensor

from xaibench.engine.jobs import Job, Step
from xaibench.engine.scheduler import Scheduler
from xaibench.keys import digest, note_read
from xaibench.model.predictor import BatchedPredictor
from xaibench.model.probing import agree

# Another device or thread count moves the outputs by less than this share.
_SAME_MODEL = 2e-5
# Per image. A segmenter has millions, of which an even sample is kept.
_MOST_VALUES = 1000

Fingerprint = dict[str, Tensor]
"""Outputs, by the digest of their image."""


def model_key(model: BatchedPredictor, scheduler: Scheduler) -> str:
    """The same as in an earlier run if the model computes the same, to rounding."""
    if model not in scheduler.model_keys:
        scheduler.model_keys[model] = _find_or_store(model, scheduler)
    return scheduler.model_keys[model]


def _find_or_store(model: BatchedPredictor, scheduler: Scheduler) -> str:
    outputs = model.traits.outputs.flatten(1)
    outputs = outputs[:, :: math.ceil(outputs.shape[1] / _MOST_VALUES)]
    fingerprint = dict(zip(map(digest, model.traits.images), outputs, strict=True))
    weights = model.private_network.module.state_dict()
    given = (model.runtime.origin, weights, model.preprocessing, model.classes, model.reader)
    # This job computes nothing. It keeps each set of outputs that this code and these weights have
    # given, so that outputs which differ only by rounding get the key of the earlier ones.
    job = Job(_STEP, fingerprint, given)
    for key, _ in scheduler.store.versions(job.key):
        if scheduler.store.get(key) and _match(earlier := scheduler.store.load(key), fingerprint):
            fingerprint = earlier
            break
    job.readable = {"outputs": lambda _: fingerprint}
    if not scheduler.dry_run:
        scheduler.outcome(job)
    return digest(job.key, fingerprint)


def _as_read(fingerprint: Fingerprint) -> Fingerprint:
    """Noted as a read, so that each set of outputs is stored as another version of the job."""
    note_read("outputs")
    return fingerprint


_STEP = Step("checking the model", _as_read)


def _match(earlier: Fingerprint, now: Fingerprint) -> bool:
    """On the images that both have. The made-up ones are always among those."""
    if not (shared := [image for image in now if image in earlier]):
        return False
    first, second = (torch.stack([side[image] for image in shared]) for side in (earlier, now))
    return first.isnan().equal(second.isnan()) and agree(first, second, _SAME_MODEL)
