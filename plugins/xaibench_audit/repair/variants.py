"""Each photo with and without each cue, and with the control edits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts import Predictor
from xaibench_audit.shortcuts.cue import Way
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pipeline import ClassAudit
from xaibench_audit.shortcuts.pool import Pool

# A way to add a cue is trained on if it does at least this share of what the best one does.
_NEARLY_AS_GOOD = 0.6
_RANDOM_LOOKS = 2


@dataclass(frozen=True)
class Shortcut:
    """A confirmed cue of one class, with edits that were made from training photos alone."""

    label: int
    entry: Entry
    ways: list[Way]
    """The one that does most comes first."""


def rebuilt(audit: ClassAudit, entry: Entry) -> Shortcut | None:
    """None if the training photos don't show it."""
    cues = audit.built(entry)
    # A looser reading of a mark's box may take in the fault too, and flip more for that reason.
    cues = [cue for cue in cues if cue.if_large == "confirmed"] or cues
    ways = [way for cue in cues for way in audit.unaccepted(cue).ways]
    if not ways:
        return None
    ranked = audit.trial.ranked(ways)
    # A cue with parts is the whole of which the others are a side, whatever it does itself.
    good = [way for _, way in ranked[1:] if way.parts]
    good += [way for promise, way in ranked[1:] if promise > _NEARLY_AS_GOOD * ranked[0][0] > 0]
    return Shortcut(audit.trial.label, entry, [ranked[0][1], *good[:1]])


@dataclass(frozen=True)
class Variants:
    """Images, and a row for each.

    The columns are `photo` (its index in the pool), `label`, `shortcut` (its position, or −1),
    `kind` (original, edit, control or varied), `original` (the row of the unedited photo)
    and `weight`.
    """

    pixels: Tensor
    rows: pd.DataFrame
    is_varied: bool = False
    """Whether a cue is a whole look, so that there are rows with random looks too."""

    def images(self, rows: slice | Tensor) -> Tensor:
        return self.pixels[rows] / 255

    def outputs(self, model: Predictor) -> Tensor:
        return model.predict(len(self.pixels), self.images)

    def column(self, name: str) -> Tensor:
        return torch.tensor(self.rows[name].tolist())


def variants(
    pool: Pool, shortcuts: Sequence[Shortcut], photos: list[int], all_ways: bool
) -> Variants:
    """Weighted so that, within each class, as much has a cue as lacks it."""
    images = [pool.pixels[index] for index in photos]
    rows: list[tuple[Any, ...]] = [
        (i, pool.owners[i], -1, "original", row, len(shortcuts)) for row, i in enumerate(photos)
    ]
    for position, shortcut in enumerate(shortcuts):
        ways = shortcut.ways if all_ways else shortcut.ways[:1]
        for row, index in enumerate(photos):
            pool.evidence.photos.progress(f"{pool.model_id}: editing photos", row + 1, len(photos))
            way = ways[row % len(ways)]
            change = way.removing if pool.owners[index] == shortcut.label else way.adding
            if change is None or index not in change.photos or not change.applies(index):
                continue
            for kind, edit, weight in (
                ("edit", change.edit, 1.5),
                ("control", change.control, 0.5),
            ):
                images.append(_as_bytes(edit(index)))
                rows.append((index, pool.owners[index], position, kind, row, weight))
    vary = next((way.vary for one in shortcuts for way in one.ways if way.vary), None)
    if vary and all_ways:
        # Or else the model can tell a real camera from our imitation of it, and still go by that.
        for row in [row for row, (_, _, _, kind, *_) in enumerate(rows) if kind != "control"]:
            index, label, _, _, original, weight = rows[row]
            for _ in range(_RANDOM_LOOKS):
                images.append(_as_bytes(vary(images[row] / 255)))
                rows.append((index, label, -1, "varied", original, weight))
    columns = ["photo", "label", "shortcut", "kind", "original", "weight"]
    return Variants(torch.stack(images), pd.DataFrame(rows, columns=columns), vary is not None)


def _as_bytes(image: Tensor) -> Tensor:
    return (image.clamp(0, 1) * 255).round().byte()
