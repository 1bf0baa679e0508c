"""Pixels that recur from photo to photo, such as a stamp, and whether they can be the fault."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Change, Cue, Verdict, Way
from xaibench_audit.shortcuts.edges import strength
from xaibench_audit.shortcuts.entries import Entry, Example
from xaibench_audit.shortcuts.geometry import (
    WHOLE,
    agreement,
    bounds,
    centre_of,
    place_of,
    same_places,
    size_of,
    within,
)
from xaibench_audit.shortcuts.mark import FLAT, Mark
from xaibench_audit.shortcuts.seeds import seeds
from xaibench_audit.shortcuts.sightings import Search, Sighting, at_one_place

LAYOUT = "layout"
_LEAST_CARRIERS = 5
# How rarely chance would put a pattern on so many more of the class's test photos than of others.
_LEVEL = 0.01
# Agreement of edges, from 0 to 1. Below the first, the class only lacks something that others have.
_LEAST_MATCH, _CLOSE_MATCH = 0.2, 0.7
# By how much the class's photos match better than the others', to count as the same pixels: for
# something intricate, for a closed shape, and for an open edge, which natural scenes repeat most.
_CLEAR_IF_INTRICATE, _CLEAR_IF_CLOSED, _CLEAR_IF_OPEN = 0.25, 0.53, 0.65
# The strokes that a line through text or a logo meets. A groove or a wire is a few parallel lines,
# so those need more.
_STROKES_IF_ROUND, _STROKES_IF_PARALLEL, _STROKES_OF_STRIPES = 1.8, 4, 9
_ROUND = 0.2
# In fractions of the photo: how far a fixed pattern may stray, and how near the border is "at" it.
_STRAY, _NEAR_BORDER = 0.07, 0.1
_SAME_BOX = 0.3


class Patterns(Finder):
    """Marks that repeat pixel for pixel, at one place or anywhere, however faint."""

    name = "patterns"
    order = 10

    def propose(self, context: Context) -> Iterator[Cue]:
        found = list(_fixed(context))
        if context.explainer:
            found += _cues(context, _search(context).sightings(seeds(context)))
        kept: list[Cue] = []
        for cue in sorted(found, key=lambda cue: cue.if_large != "confirmed"):
            if not any(same_places(other.boxes, cue.boxes) for other in kept):
                kept.append(cue)
        yield from kept

    def build(self, context: Context, entry: Entry) -> Iterator[Cue]:
        if not isinstance(entry, Example):
            return
        index, box = context.shown_by(entry)
        if index not in context.target.own:
            return

        def shown(cues: list[Cue]) -> list[Cue]:
            return [
                c for c in cues if index in c.boxes and agreement(c.boxes[index], box) > _SAME_BOX
            ]

        def moving() -> list[Cue]:
            extent = size_of(box) * context.pool.extents[index]
            sizes = {min(float(side), 0.5) for side in (extent.min(), extent.mean())}
            starts = [(index, centre_of(box), size) for size in sorted(sizes)]
            return _cues(context, _search(context).sightings(starts))

        yield from (shown(_fixed(context)) or shown(moving()))[:1]


def _fixed(context: Context) -> list[Cue]:
    return context.once(_fixed, lambda: _cues(context, at_one_place(context.pool, context.target)))


def _search(context: Context) -> Search:
    return Search(context.pool, context.target)


def _cues(context: Context, sightings: Iterator[Sighting]) -> list[Cue]:
    return [cue for sighting in sightings if (cue := _cue(context, sighting))]


def _cue(context: Context, sighting: Sighting) -> Cue | None:
    """The cue, if the pattern also recurs in the class's test photos and rarely in the others'."""
    from scipy.stats import fisher_exact

    pool, target = context.pool, context.target
    testing, shown = target.testing, sighting.boxes
    donors = [index for index in shown if index in target.proposing.own]
    held = [index for index in shown if index in testing.own]
    others = [sighting.scores[i] > sighting.least for i in testing.others if i in sighting.scores]
    hits, count = len(pool.unrelated(held)), len(pool.unrelated(testing.own))
    table = [[hits, count - hits], [sum(others), len(others) - sum(others)]]
    if not donors or hits < 2 or fisher_exact(table, "greater").pvalue > _LEVEL:
        return None
    match = float(torch.tensor([sighting.scores[index] for index in held]).median())
    if match < _LEAST_MATCH:
        return None
    chance = [score for i, score in sighting.scores.items() if pool.owners[i] != target.label]
    clearance = match - float(torch.tensor(chance).quantile(0.75))
    mark = Mark(pool, sighting, donors, target.proposing.others)
    if not mark.mask.any():
        return None
    boxes = {i: within(window, bounds(mark.mask)).clamp(0, 1) for i, window in mark.windows.items()}
    corners = torch.stack(list(boxes.values()))
    offsets = (corners - corners.median(0).values).abs().mean(1)
    stays = bool(offsets.median() < _STRAY)
    typical = list(boxes)[int(offsets[: (len(boxes) + 1) // 2].argmin())]
    where = place_of(boxes[typical]) if stays else "that moves from photo to photo"
    rates = (
        f"It is on {len(held)} of the class's {len(testing.own)} test photos, "
        f"and on {sum(others)} of {len(others)} others."
    )
    verdict, reason = _if_large(
        mark, match, clearance, boxes[typical] if stays else None, hits / count
    )
    name = "fixed pattern" if stays else "moving pattern"
    description = f"a pattern {where}"
    if verdict != "accepted" and _is_layout(mark, boxes[typical]):
        name, description, verdict = LAYOUT, "the layout of the parts in its photos", "unreviewed"
        reason = "Look at whether the class has its own design of part, or its own framing."
    # Pasting a wide translucent pattern would bring the donor's fault along with it.
    can_paste = mark.variation < FLAT or mark.mask_on(donors[0]).float().mean() < 0.15
    carriers = held + donors
    subtracting = Change(mark.subtracted, partial(mark.subtracted, astray=True), carriers)
    erasing = Change(mark.erased, partial(mark.erased, astray=True), carriers)
    named = (name, description)
    overlaying = Change(mark.overlaid, mark.overlaid_with_other, target.others)
    # Nothing is left under an opaque mark, and its negative elsewhere would be a new fault.
    ways = [Way(*named, overlaying, erasing if mark.variation < FLAT else subtracting)]
    if can_paste:
        ways.append(
            Way(*named, Change(mark.pasted, mark.pasted_from_other, target.others), erasing)
        )
    return Cue(
        context.example(typical, boxes[typical]),
        verdict,
        f"{rates} {reason}",
        [typical, *(index for index in shown if index != typical)],
        ways,
        lambda index: mark.mask_on(index) if index in shown else context.nothing,
        boxes,
    )


def _is_layout(mark: Mark, box: Tensor) -> bool:
    """Whether it is a few long lines on aligned parts. Those repeat as exactly as a drawn mark."""
    is_long = size_of(box) > 0.75
    has_lines = is_long.all() or (is_long.any() and _roundness(mark.sighting.template) < _ROUND)
    is_plain = mark.variation >= FLAT and mark.crossings < _STROKES_OF_STRIPES
    return bool(mark.sighting.aligned and has_lines and is_plain)


def _roundness(template: Tensor) -> float:
    """1 if its edges run equally in all directions, and 0 if they are all parallel."""
    across, down = template.split(3)
    # Both at the pixels' corners, or a thin slanting line would seem round.
    slopes = [(across[:, 1:] + across[:, :-1])[..., :-1], (down[..., 1:] + down[..., :-1])[:, :-1]]
    flat = torch.stack(slopes).flatten(1)
    weak, strong = torch.linalg.eigvalsh(flat @ flat.T)
    return float(weak / (strong + 1e-9))


def _is_closed(template: Tensor) -> bool:
    """Whether its edges cancel, as those around a shape do and a part's outline does not."""
    return bool(template.sum((1, 2)).norm() < 0.3 * strength(template).sum())


def _has_one_size(sighting: Sighting) -> bool:
    sizes = Counter(sighting.scales[index] if sighting.scales else 1 for index in sighting.boxes)
    return max(sizes.values()) >= 0.8 * sizes.total()


def _against_masks(mark: Mark, carriers: list[int], is_intricate: bool) -> str | None:
    """Whether it is "on" the photos' faults or "off" them, where the masks can tell."""
    faults = {i: fault for i in carriers if (fault := mark.pool.fault(i)) is not None}
    if len(faults) < 3:
        return None
    fault, own = torch.stack([*faults.values()]), torch.stack([*map(mark.mask_on, faults)])
    shared, fault_area, area = (part.sum((1, 2)) for part in (fault & own, fault, own))
    of_mark, of_fault = shared / area.clamp(min=1), shared / fault_area
    is_all_of_it = of_mark.median() > 0.15 and of_fault.median() > 0.4
    if is_all_of_it or (of_mark.median() > 0.3 and not is_intricate):
        return "on"
    return "off" if (of_mark < 0.02).float().mean() > 0.7 else None


def _if_large(
    mark: Mark, match: float, clearance: float, place: Tensor | None, share: float
) -> tuple[Verdict, str]:
    """Whether a pattern can be the fault, or a natural part of the scene.

    `match` is how closely test photos reproduce it, and `clearance` how far that is above the
    other classes' photos. `place` is None if it moves.
    """
    sighting, carriers = mark.sighting, mark.pool.unrelated(list(mark.sighting.boxes))
    is_round, is_closed = _roundness(sighting.template) > _ROUND, _is_closed(sighting.template)
    is_intricate = mark.crossings > (
        _STROKES_IF_ROUND if is_round and is_closed else _STROKES_IF_PARALLEL
    )
    is_opaque = mark.variation < FLAT
    masks = _against_masks(mark, carriers, is_intricate)
    if masks == "on":
        return "accepted", "It lies in the masks, so it is the fault."
    if len(carriers) < _LEAST_CARRIERS:
        return "unreviewed", f"Only {len(carriers)} unrelated photos show it: too few to be sure."
    at_border = place is not None and bool((place - WHOLE).abs().min() < _NEAR_BORDER)
    if sighting.fixture and share > 0.9 and not (is_intricate or at_border or masks):
        return "unreviewed", "The photos are aligned. Look at whether that is the fault's place."

    is_grey = (mark.layer - mark.layer.mean(0)).abs().max() < 0.15
    if place is None and share > 0.95 and is_grey and not (is_intricate or masks) and is_opaque:
        return (
            "unreviewed",
            "It is a plain shape on the whole class. Look at whether it is the fault.",
        )

    is_exact = is_opaque or clearance > (_CLEAR_IF_CLOSED if is_closed else _CLEAR_IF_OPEN)
    is_one_shape = is_round and is_closed and match > _CLOSE_MATCH and _has_one_size(sighting)
    recurs = f"The same pixels recur in {len(carriers)} unrelated photos"
    if masks == "off" and (is_exact or (is_intricate and clearance > _CLEAR_IF_INTRICATE)):
        return "confirmed", f"{recurs}, outside the masks."
    if (
        (is_intricate and clearance > _CLEAR_IF_INTRICATE)
        or (is_exact and place is not None and (at_border or match > _CLOSE_MATCH))
        or (is_one_shape and mark.variation < 2 * FLAT)
    ):
        return "confirmed", f"{recurs}, as a drawn mark's do and a natural fault's don't."
    if masks == "off":
        return "confirmed", "It lies outside the masks, so it is not the fault."
    if at_border:
        return "suspected", "Look at how the class's photos are framed."
    return "unreviewed", "It varies between photos. Look at whether it belongs to the fault."
