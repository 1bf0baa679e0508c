"""How alike two aligned thumbnails are, in the ways that tell a copy from a look-alike."""

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from xaibench_audit.filters import blur
from xaibench_audit.twins.alignment import (
    Overlay,
    affine_slopes,
    align,
    correlation,
    inverted,
    overlay,
    warped,
)
from xaibench_audit.twins.thumbnails import SIDE

MEASURES = {
    "similarity": "The correlation of fine detail.",
    "grain": "The same in the quieter half of the picture, without the straight lines of a design.",
    "line_share": "The share of the detail that lies in straight lines across the whole picture.",
    "has_mark": "1 if one has detail somewhere that the other lacks.",
    "is_reproduced": "1 if tone and focus explain all that differs.",
}
SHARED_GRAIN = 0.4
"""The least `grain` of one surface. Below it, two photos share their outlines at most."""
_BLANK = 0.2
"""In grey levels. Less detail than this is a blank background, which has no grain to compare."""
_MARK = 1.0
"""The local squared difference in detail from which one photo has a mark of its own."""
# One object's photos leave under a tenth of its shading unexplained; neighbouring wafers leave
# more. A second shot can leave more too, but spread evenly, or under one grey level.
_UNEXPLAINED, _EVEN_PEAK, _FAINT_PEAK = 0.1, 0.3, 1.0
_REPRODUCED_GRAIN = 0.5
"""Plain parts of one design can agree in all their shading, but have less `grain` than this."""
_FAULT_PEAK = 0.6
"""A spot that differs by this share of the shading is a fault, however well the rest agrees."""
_MARGIN = 4
"""Pixels along the edges, where resampling and filled corners leave traces."""
_NEARLY = 0.9
"""The similarity from which a better alignment may yet show a pair to be reproduced."""


def measure(firsts: Tensor, seconds: Tensor, warps: Tensor) -> pd.DataFrame:
    """The `MEASURES` of the pairs that can be aligned from these warps, indexed by their positions.

    One that just fails to be reproduced is aligned further, the other way round, and listed again.
    """
    positions, listed, rows = torch.arange(len(firsts)), [], [torch.empty(0, len(MEASURES))]
    for _ in range(2):
        alive, warps = align(firsts, seconds, warps)
        if not len(alive):
            break
        positions, firsts, seconds = positions[alive], firsts[alive], seconds[alive]
        listed += positions.tolist()
        rows.append(_compare(firsts, seconds, warps))
        similarity, grain, *_, is_reproduced = rows[-1].T
        again = (grain >= SHARED_GRAIN) & (similarity > _NEARLY) & (is_reproduced == 0)
        positions, warps = positions[again], inverted(warps[again])
        firsts, seconds = seconds[again], firsts[again]
    return pd.DataFrame(torch.cat(rows).numpy(), listed, list(MEASURES))


def _compare(firsts: Tensor, seconds: Tensor, warps: Tensor) -> Tensor:
    pair = overlay(firsts, seconds, warps)
    grain = _grain(pair)
    has_mark = blur((pair.first - pair.second) ** 2, 2).amax((1, 2, 3)) > _MARK
    close = grain >= _REPRODUCED_GRAIN
    is_reproduced = torch.zeros_like(close)
    if close.any():
        moved = warped(firsts[close, None].float(), warps[close])
        fixed = seconds[close, None].float()
        inner = functional.pad(torch.ones(2 * [SIDE - 2 * _MARGIN]), 4 * [_MARGIN])
        inner = inner * (blur(pair.shared[close], 1.5) > 0.97)
        is_reproduced[close] = _reproduces(moved, fixed, inner) | _reproduces(fixed, moved, inner)
    similarity = correlation(pair.first, pair.second)
    line_share = 1 - correlation(pair.second, _without_lines(pair.second, pair.shared)) ** 2
    return torch.stack([similarity, grain, line_share, has_mark, is_reproduced], 1)


def _grain(pair: Overlay) -> Tensor:
    busy = blur((pair.first.abs() + pair.second.abs()) * pair.contrast, 1.5) * pair.shared
    busy = busy.where(busy > _BLANK, torch.nan)
    quiet = busy <= busy.flatten(1).nanmedian(1).values.view(-1, 1, 1, 1)
    area = (busy > _BLANK) * pair.shared
    first, second = (_without_lines(one, area) * quiet for one in (pair.first, pair.second))
    return correlation(first, second)


def _without_lines(images: Tensor, area: Tensor) -> Tensor:
    """Less each row's and column's mean: edges, rails and busbars say nothing about the object."""
    for axis in (2, 3):
        means = (images * area).sum(axis, keepdim=True) / area.sum(axis, keepdim=True).clamp(min=1)
        images = (images - means) * area
    return images


def _reproduces(source: Tensor, target: Tensor, area: Tensor) -> Tensor:
    """Whether a tone curve and a blur of `source` give `target`'s shading, by least squares."""

    # Shading has no fine detail, so it is worked out at half the size.
    weights, area = area, functional.avg_pool2d(area, 2)
    inside = area == 1

    def shading(images: Tensor) -> Tensor:
        small = functional.avg_pool2d(images * weights, 2)
        fine, broad = (blur(small, s) / blur(area, s).clamp(min=1e-3) for s in (0.7, 4))
        return (fine - broad) * inside

    def rms(images: Tensor) -> Tensor:
        return (images.square().sum((1, 2, 3)) / inside.sum((1, 2, 3)).clamp(min=1)).sqrt()

    tone = source / 255
    # The slopes take up what is left of the misalignment, which strong edges would magnify.
    changes = [tone, tone**2, tone**3, blur(tone, 1), blur(tone, 2), affine_slopes(tone) / SIDE]
    terms = shading(torch.cat(changes, 1))
    terms, wanted = terms.flatten(2).double(), shading(target)
    normal = terms @ terms.mT + 1e-8 * torch.eye(terms.shape[1])
    factors = torch.linalg.solve(normal, terms @ wanted.flatten(2).double().mT)
    rest = wanted - (factors.mT @ terms).float().view_as(wanted)
    own, peak = rms(_without_lines(wanted, inside)), blur(rest**2, 1).amax((1, 2, 3)).sqrt()
    is_slight = (rms(rest) < _UNEXPLAINED * own) & (peak < _FAULT_PEAK * own)
    return is_slight | (peak < (_EVEN_PEAK * own).clamp(min=_FAINT_PEAK))
