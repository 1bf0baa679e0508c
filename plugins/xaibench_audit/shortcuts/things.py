"""Things that a class's photos have and the others lack, though no two look the same."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from xaibench.image import resize
from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Area, Cue, Verdict, Way
from xaibench_audit.shortcuts.entries import Entry, Example
from xaibench_audit.shortcuts.geometry import agreement, bounds, box_mask, largest_part, place_of
from xaibench_audit.shortcuts.kinds import Chances
from xaibench_audit.shortcuts.painting import outlined
from xaibench_audit.shortcuts.partners import first
from xaibench_audit.shortcuts.pool import Side
from xaibench_audit.shortcuts.transplants import against_masks, less, transplant

_MOST_THINGS = 3
# Something in the surroundings that takes more of the photo than this is the background itself.
_BACKGROUND_AREA = 0.2
# An example means a thing that was found if their boxes agree this well.
_SAME_BOX = 0.35
# Keeps directions in which patches hardly vary from deciding what is alike.
_RIDGE = 0.02
# This many photos of each side show a thing that a fifth of the class has, at this level.
_UNSEEN, _LEVEL = 40, 0.01


class Things(Finder):
    """Kinds of region that set a class apart, such as a stray object or a lesion."""

    name = "things"
    order = 20

    def propose(self, context: Context) -> Iterator[Cue]:
        kinds, label = context.kinds, context.target.label

        def is_background(thing: Tensor) -> bool:
            inner = thing[torch.isin(thing, kinds.subject_kinds)]
            area = kinds.area(thing, label)
            return area > _BACKGROUND_AREA and kinds.area(inner, label) < area / 2

        things = [thing for thing in kinds.things_of(label) if not is_background(thing)]
        for thing in things[:_MOST_THINGS]:
            for cue in _cue(context, _area(context, kinds.chances(thing))):
                # Nobody reviews what is confirmed, so that must be more than luck in the sample.
                if cue.if_large != "confirmed" or _recurs(context, kinds.chances(thing)):
                    yield cue

    def build(self, context: Context, entry: Entry) -> Iterator[Cue]:
        if not isinstance(entry, Example):
            return
        index, box = context.shown_by(entry)
        kinds, owner = context.kinds, context.pool.owners[index]

        def fit(area: Area) -> float:
            part = largest_part(area(index) & box_mask(box + _SLACK, context.pool.size))
            whole = largest_part(area(index))
            return max((agreement(bounds(m), box) for m in (part, whole) if m.any()), default=0)

        def matching(label: int) -> list[Area]:
            areas = [_area(context, kinds.chances(thing)) for thing in kinds.things_of(label)]
            return [area for area in areas if fit(area) > _SAME_BOX]

        if areas := matching(context.target.label):
            yield from _cue(context, max(areas, key=fit), index)
        elif owner == context.target.label:
            yield from _cue(context, _by_example(context, index, box), index)


# Around an example's box, so that a region which goes on beyond it is seen not to fit.
_SLACK = torch.tensor([-0.25, -0.25, 0.25, 0.25])


def _recurs(context: Context, chances: Chances) -> bool:
    """Whether the class has more of it also in photos that the kinds weren't found in."""
    from scipy.stats import mannwhitneyu

    def amounts(indices: list[int]) -> list[float]:
        unseen = first(_UNSEEN, indices, lambda index: not context.kinds.is_known(index))
        return [float((chances(index) > 0.5).sum()) for index in unseen]

    own, others = amounts(context.target.own), amounts(context.target.others)
    if min(len(own), len(others)) < _UNSEEN / 2:
        return True
    return bool(mannwhitneyu(own, others, alternative="greater").pvalue < _LEVEL)


def _area(context: Context, chances: Chances) -> Area:
    return functools.cache(lambda index: outlined(context.pool.image(index), chances(index)))


def _by_example(context: Context, index: int, box: Tensor) -> Area:
    """Where patches resemble those in a box: a linear discriminant against all of the sample."""
    kinds, pool = context.kinds, context.pool
    usual, own = kinds.sample.flatten(0, 2), kinds.patches(index)
    inverse = (usual.T.cov() + _RIDGE * torch.eye(usual.shape[1])).inverse()
    inside = resize(box_mask(box, pool.size).float(), (own.shape[0], own.shape[1]))
    shown = own[inside >= 0.6 * inside.max()]
    # A box holds some of what is around the thing too, and that is the less unusual half.
    oddity = (
        torch.cdist(shown, own[inside < 0.1]).amin(1) if (inside < 0.1).any() else shown.norm(dim=1)
    )
    shown = shown[oddity >= oddity.median()]
    others = first(
        context.donors, _known_first(context, context.target.proposing.own), index.__ne__
    )
    candidates = torch.stack([kinds.patches(other).flatten(0, 1) for other in others or [index]])
    typical = shown.mean(0)
    for _ in range(2):  # The best matches in other photos take out what is peculiar to this one.
        scores, places = (candidates @ inverse @ typical).topk(max(1, len(shown) // 2))
        best = scores.mean(1).topk(max(1, len(candidates) // 2)).indices
        matches = candidates[best[:, None], places[best]].flatten(0, 1)
        typical = matches.mean(0).lerp(shown.mean(0), 0.3)
    direction = inverse @ typical
    level = (matches @ direction).median().clamp(min=1e-6)
    found = _area(context, lambda i: (10 * (kinds.patches(i) @ direction / level - 0.6)).sigmoid())
    return lambda i: box_mask(box, pool.size) if i == index and not found(i).any() else found(i)


def _known_first(context: Context, indices: list[int]) -> list[int]:
    return sorted(context.pool.unrelated(indices), key=lambda i: not context.kinds.is_known(i))


def _cue(context: Context, area: Area, example: int | None = None) -> Iterator[Cue]:
    def carriers(area: Area, side: Side) -> list[int]:
        searched = _known_first(context, side.own)[: 3 * context.donors]
        searched += [example] if example in side.own and example not in searched else []
        found = first(3 * context.donors // 2, searched, lambda index: area(index).any())
        # The smallest are specks that were taken for it.
        found.sort(key=lambda index: -int(area(index).sum()))
        return found[: max(2 * len(found) // 3, min(len(found), 3))]

    if not (shown := carriers(area, context.target.proposing)):
        return

    def wholeness(index: int) -> float:
        return float(largest_part(area(index)).sum() / area(index).sum())

    # Of a middling size and in one piece, so that its box stands for it.
    middling = shown[len(shown) // 4 : max(1, 3 * len(shown) // 4)]
    typical = (
        max(middling, key=wholeness) if example is None or not area(example).any() else example
    )
    examples = [typical, *(index for index in shown if index != typical)]
    boxes = {index: bounds(largest_part(area(index))) for index in examples}
    share = float(torch.stack([area(index).float().mean() for index in shown]).median())
    places = [place_of(box) for box in boxes.values()]
    place = max(places, key=places.count)
    where = f", mostly {place}" if places.count(place) > 0.6 * len(places) else ""
    description = f"a kind of region that takes {share:.0%} of a photo{where}"

    def ways(area: Area) -> list[Way]:
        donors = functools.partial(carriers, area)
        return transplant(context, "thing", description, area, donors)

    verdict, reason = judged_by_masks(context, area, shown)
    yield Cue(
        context.example(typical, boxes[typical]),
        verdict,
        reason,
        examples,
        ways(area),
        area,
        boxes,
        lambda other: ways(less(area, other)),
    )


def judged_by_masks(context: Context, area: Area, carriers: list[int]) -> tuple[Verdict, str]:
    match against_masks(context, area, carriers):
        case "on":
            return "accepted", "It lies on the masks, so it is the fault."
        case "off":
            return "confirmed", "It lies outside the masks, so it is not the fault."
    return "unreviewed", "Look at whether it is the fault."
