"""Photos with and without each cue: many to train on, and others to prove the result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random
from typing import Literal

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts import Predictor
from xaibench.keys import seed_from
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.shortcuts.pool import Pool

# Where photos are few, each is redrawn more often: for about this many images in all, and in at
# most this many pairs.
_TRAINING_IMAGES, _MOST_TRAINING_PAIRS = 1000, 4
_PROVING_IMAGES, _MOST_PROVING_PAIRS = 200, 2


@dataclass(frozen=True)
class Variant:
    """An image that is made when it is needed, and the same each time."""

    photo: int
    """Its index in the pool."""
    kind: Literal["original", "edit", "control"]
    """An edit has a cue that its class lacks, or lacks one that it has. A control doesn't."""
    make: Callable[[], Tensor]
    shortcut: int = -1
    """In a proof, the position of the one cue that it is about."""


@dataclass(frozen=True)
class Variants:
    """Some of a pool's photos, as they are and edited."""

    pool: Pool
    each: list[Variant]

    @cached_property
    def rows(self) -> pd.DataFrame:
        rows = [(v.photo, self.pool.owners[v.photo], v.kind, v.shortcut) for v in self.each]
        return pd.DataFrame(rows, columns=["photo", "label", "kind", "shortcut"])

    def images(self, rows: slice) -> Tensor:
        step = f"{self.pool.model_id}: editing photos"
        self.pool.evidence.photos.progress(step, min(rows.stop, len(self.each)), len(self.each))
        return torch.stack([variant.make() for variant in self.each[rows]]).clamp(0, 1)

    def outputs(self, model: Predictor) -> Tensor:
        return model.predict(len(self.each), self.images)


def training_pair(shortcuts: Sequence[Shortcut], index: int, random: Random) -> list[Variant]:
    """A photo with some of the cues, and with just the others."""
    by_entry = defaultdict(list)
    for shortcut in sorted(shortcuts, key=lambda one: one.drawing_order):
        by_entry[shortcut.cue.entry].append(shortcut)
    # A photo has one background, however many classes rest on theirs.
    chosen = [random.choice(alike) for alike in by_entry.values()]
    states = [random.random() < 0.5 for _ in chosen]
    pair = []
    for is_opposite in (False, True):
        cues = [(one, state != is_opposite) for one, state in zip(chosen, states, strict=True)]
        is_usual = all(one.goes_with(index) == has_cue for one, has_cue in cues)
        make = partial(_redrawn, cues, index, random.getrandbits(64))
        pair.append(Variant(index, "control" if is_usual else "edit", make))
    return pair


def _redrawn(cues: list[tuple[Shortcut, bool]], index: int, seed: int) -> Tensor:
    image, random = cues[0][0].pool.image(index), Random(seed)
    chosen = [(one.redraw(index, has, random, len(cues) == 1), has) for one, has in cues]
    steps = [(redraw, has_cue) for redraw, has_cue in chosen if redraw]
    for redraw, _ in steps:
        image = redraw.levelled(image, index, random).clamp(0, 1)
    for redraw, has_cue in steps:
        image = redraw.drawn(image, index, has_cue, random).clamp(0, 1)
    return image


def editable(shortcuts: Sequence[Shortcut], photos: list[int]) -> list[int]:
    return [index for index in photos if any(one.can_redraw(index) for one in shortcuts)]


def for_training(pool: Pool, shortcuts: Sequence[Shortcut], photos: list[int]) -> Variants:
    """Within each class, as many have a cue as lack it."""
    each = _originals(pool, photos)
    most = _MOST_TRAINING_PAIRS if any(one.varies for one in shortcuts) else len(shortcuts)
    pairs = max(1, min(_TRAINING_IMAGES // (2 * len(photos)), most))
    for index in editable(shortcuts, photos):
        random = _random_for(pool, index)
        each += [one for _ in range(pairs) for one in training_pair(shortcuts, index, random)]
    return Variants(pool, each)


def for_proof(pool: Pool, shortcuts: Sequence[Shortcut], photos: list[int]) -> Variants:
    """One cue at a time: by the audit's edit, and where the photos are few, also redrawn."""
    each = _originals(pool, photos)
    pairs = min(_PROVING_IMAGES // max(1, len(photos)), _MOST_PROVING_PAIRS)
    for position, shortcut in enumerate(shortcuts):
        way = shortcut.ways[0]
        for index in photos:
            if not (change := shortcut.change(way, index)):
                continue
            random, is_own = _random_for(pool, index), shortcut.goes_with(index)
            makers = [(partial(change.edit, index), partial(change.control, index))]
            for _ in range(pairs if shortcut.varies else 0):
                seed = random.getrandbits(64)
                edit, control = (
                    partial(_redrawn, [(shortcut, has_cue)], index, seed)
                    for has_cue in (not is_own, is_own)
                )
                makers.append((edit, control))
            for edit, control in makers:
                each.append(Variant(index, "edit", edit, position))
                if not is_own:
                    each.append(Variant(index, "control", control, position))
    return Variants(pool, each)


def _originals(pool: Pool, photos: list[int]) -> list[Variant]:
    return [Variant(index, "original", partial(pool.image, index)) for index in photos]


def _random_for(pool: Pool, index: int) -> Random:
    return Random(seed_from(pool.evidence.seed, pool.names[index]))
