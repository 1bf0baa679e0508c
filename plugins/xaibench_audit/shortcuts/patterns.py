"""From pixels that recur to a cue, and whether that can be the fault."""

from collections import Counter
from functools import partial

import torch
from torch import Tensor

from xaibench_audit.shortcuts.cue import WHOLE, Change, Cue, Nature, bounds, place_of, within
from xaibench_audit.shortcuts.mark import FLAT, Mark
from xaibench_audit.shortcuts.pool import Pool, Target
from xaibench_audit.shortcuts.sightings import Sighting

_LEAST_CARRIERS = 5


def pattern_cue(pool: Pool, target: Target, sighting: Sighting) -> Cue | None:
    """The cue, if the pattern also recurs in the class's test photos and rarely in the others'."""
    from scipy.stats import fisher_exact

    testing, shown = target.testing, sighting.boxes
    donors = [index for index in shown if index in target.proposing.own]
    held = [index for index in shown if index in testing.own]
    others = [sighting.scores[i] > sighting.least for i in testing.others if i in sighting.scores]
    hits, count = len(pool.unrelated(held)), len(pool.unrelated(testing.own))
    table = [[hits, count - hits], [sum(others), len(others) - sum(others)]]
    if not donors or hits < 2 or fisher_exact(table, "greater").pvalue > 0.01:
        return None
    match = float(torch.tensor([sighting.scores[index] for index in held]).median())
    if match < 0.2:  # The class only lacks something that others have.
        return None
    chance = [score for i, score in sighting.scores.items() if pool.owners[i] != target.label]
    clearance = match - float(torch.tensor(chance).quantile(0.75))
    mark = Mark(pool, sighting, donors, target.proposing.others)
    if not mark.mask.any():
        return None
    boxes = {i: within(window, bounds(mark.mask)).clamp(0, 1) for i, window in mark.windows.items()}
    corners = torch.stack(list(boxes.values()))
    offsets = (corners - corners.median(0).values).abs().mean(1)
    stays = bool(offsets.median() < 0.07)
    typical = list(boxes)[int(offsets[: (len(boxes) + 1) // 2].argmin())]
    where = place_of(boxes[typical]) if stays else "that moves from photo to photo"
    rates = (
        f"It is on {len(held)} of the class's {len(testing.own)} test photos, "
        f"and on {sum(others)} of {len(others)} others."
    )
    nature, reason = _nature(
        mark, match, clearance, boxes[typical] if stays else None, hits / count
    )
    # Pasting a wide translucent pattern would bring the donor's fault along with it.
    can_paste = mark.variation < FLAT or mark.mask_on(donors[0]).float().mean() < 0.15
    subtracting = Change(mark.subtracted, partial(mark.subtracted, astray=True), held)
    erasing = Change(mark.erased, partial(mark.erased, astray=True), held)
    return Cue(
        target.label,
        "pattern",
        "fixed pattern" if stays else "moving pattern",
        f"a pattern {where}",
        nature,
        f"{rates} {reason}",
        [typical, *(index for index in shown if index != typical)],
        [
            Change(mark.overlaid, mark.overlaid_with_other, testing.others),
            Change(mark.pasted, mark.pasted_from_other, testing.others),
        ][: 2 if can_paste else 1],
        # Nothing is left under an opaque mark, and its negative elsewhere would be a new fault.
        [erasing if mark.variation < FLAT else subtracting, erasing],
        boxes,
    )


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
    field = template.flatten(1)
    return bool(field.sum(1).norm() < 0.3 * field.norm(dim=0).sum())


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


def _nature(
    mark: Mark, match: float, clearance: float, place: Tensor | None, share: float
) -> tuple[Nature, str]:
    """Whether a pattern can be the fault, or a natural part of the scene.

    `match` is how closely test photos reproduce it, and `clearance` how far that is above the
    other classes' photos. `place` is None if it moves.
    """
    sighting, carriers = mark.sighting, mark.pool.unrelated(list(mark.sighting.boxes))
    is_round, is_closed = _roundness(sighting.template) > 0.2, _is_closed(sighting.template)
    # A groove or a wire is a few parallel lines, so those need more crossings.
    is_intricate = mark.crossings > (1.8 if is_round and is_closed else 4)
    is_opaque = mark.variation < FLAT
    masks = _against_masks(mark, carriers, is_intricate)
    if masks == "on":
        return "subject", "It lies in the masks, so it is the fault."
    if len(carriers) < _LEAST_CARRIERS:
        return "unclear", f"Only {len(carriers)} unrelated photos show it: too few to be sure."
    at_border = place is not None and bool((place - WHOLE).abs().min() < 0.1)
    if sighting.fixture and share > 0.9 and not (is_intricate or at_border or masks):
        return "unclear", "The photos are aligned. Look at whether that is the fault's place."

    is_grey = (mark.layer - mark.layer.mean(0)).abs().max() < 0.15
    if place is None and share > 0.95 and is_grey and not (is_intricate or masks) and is_opaque:
        return "unclear", "It is a plain shape on the whole class. Look at whether it is the fault."

    is_crisp = is_opaque or clearance > (0.53 if is_closed else 0.65)
    is_stencilled = is_round and is_closed and match > 0.7 and _has_one_size(sighting)
    recurs = f"The same pixels recur in {len(carriers)} unrelated photos"
    if masks == "off" and (is_crisp or (is_intricate and clearance > 0.25)):
        return "foreign", f"{recurs}, outside the masks."
    if (
        (is_intricate and clearance > 0.25)
        or (is_crisp and place is not None and (at_border or match > 0.7))
        or (is_stencilled and mark.variation < 2 * FLAT)
    ):
        return "foreign", f"{recurs}, as a drawn mark's do and a natural fault's don't."
    if place is not None or is_opaque or is_intricate or masks == "off":
        return "unclear", "It varies between photos. Look at whether it belongs to the fault."
    return "subject", "It is a plain shape that varies in size and place, as a fault does."
