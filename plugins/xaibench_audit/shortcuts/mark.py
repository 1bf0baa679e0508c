"""A recurring pattern lifted off its photos, so that it can be put on others or taken out."""

import math

import torch
from torch import Tensor

from xaibench_audit.shortcuts.edges import main_parts, steps, strength
from xaibench_audit.shortcuts.geometry import (
    WHOLE,
    bounds,
    box_around,
    box_mask,
    centre_of,
    cut,
    elsewhere,
    grown,
    placed,
    size_of,
)
from xaibench_audit.shortcuts.painting import painted_over
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.sightings import Sighting

FLAT = 0.015
"""The variation below which pixels count as the same."""
_AVERAGED = 30


class Mark:
    """A pattern in two forms: a translucent `layer`, and the donors' own pixels in a `mask`."""

    def __init__(
        self, pool: Pool, sighting: Sighting, donors: list[int], others: list[int]
    ) -> None:
        donors = donors[:_AVERAGED]
        self.pool, self.sighting, self.donors, self.others = pool, sighting, donors, others
        self.windows, self.shape = sighting.boxes, pool.size
        inner = WHOLE
        if sighting.scales:
            # Wide enough that most of a window is not the mark, which sets the layer's zero.
            self.windows = {
                i: box_around(centre_of(b), 2 * size_of(b)) for i, b in self.windows.items()
            }
            extent = size_of(self.windows[donors[0]]) * pool.extents[donors[0]]
            width, height = (extent * math.sqrt(math.prod(pool.size))).round().int().tolist()
            self.shape, inner = (height, width), torch.tensor([0.25, 0.25, 0.75, 0.75])
        outline = placed((strength(sighting.template) > 0).float(), inner, self.shape) > 0.5
        pairs = list(zip(donors * _AVERAGED, others[:_AVERAGED], strict=False))
        own = _median_steps([self._patch(donor, donor) for donor in donors])
        usual = _median_steps([self._patch(other, donor) for donor, other in pairs])
        layer = _integrated((own - usual) * grown(outline, 1))
        self.layer = layer - layer.flatten(1).median(1).values[:, None, None]
        depth = self.layer.abs().amax(0)
        solid = depth > 0.3 * (depth * outline).max()
        self.mask = outline | (solid & _reach(outline))
        patches = torch.stack([self._patch(donor, donor) for donor in pool.unrelated(donors)])
        varying = (patches - patches.median(0).values).abs().amax(1).quantile(0.7, 0)
        core = depth * self.mask >= 0.6 * (depth * self.mask).max()
        self.variation = float(varying[core].median()) if len(patches) >= 3 else 1.0
        """How far its pixels differ between unrelated photos: near 0 for something opaque."""
        self.crossings = _crossings(self.layer * grown(self.mask, 1))
        if self.variation < FLAT and self.crossings < 2:
            # A plain opaque shape is exactly where nothing varies, whatever edges adjoin it.
            self.mask = grown(main_parts(varying < FLAT, core.float()), 1)
        self.layer *= grown(self.mask, 1)

    def _patch(self, index: int, donor: int) -> Tensor:
        return cut(self.pool.image(index), self.windows[donor], self.shape)

    def _donor(self, index: int) -> int:
        return self.donors[index % len(self.donors)]

    def _put(self, layer: Tensor, index: int) -> Tensor:
        """On a photo that lacks it, the mark takes a donor's place and keeps its own shape."""
        window = self.windows[donor := self._donor(index)]
        if self.sighting.scales:
            size = size_of(window) * self.pool.extents[donor] / self.pool.extents[index]
            edge = (size / 4).clamp(max=0.5)
            window = box_around(centre_of(window).clamp(edge, 1 - edge), size)
        return placed(layer, self.windows.get(index, window), self.pool.size)

    def _blended(self, index: int, source: int, opacity: Tensor) -> Tensor:
        patch = self._put(self._patch(source, self._donor(index)), index)
        return self.pool.image(index).lerp(patch, self._put(opacity, index))

    def _other(self, index: int) -> int:
        others = [other for other in self.others if other != index]
        return others[index % len(others)]

    def overlaid(self, index: int) -> Tensor:
        return self.pool.image(index) + self._put(self.layer, index)

    def overlaid_with_other(self, index: int) -> Tensor:
        opacity = (2 * self.layer.abs().amax(0)).clamp(max=1)
        return self._blended(index, self._other(index), opacity)

    def pasted(self, index: int) -> Tensor:
        return self._blended(index, self._donor(index), self.mask.float())

    def pasted_from_other(self, index: int) -> Tensor:
        return self._blended(index, self._other(index), self.mask.float())

    def subtracted(self, index: int, astray: bool = False) -> Tensor:
        layer = self._put(self.layer, index)
        return self.pool.image(index) - (elsewhere(layer) if astray else layer)

    def erased(self, index: int, astray: bool = False) -> Tensor:
        hole = grown(self.mask_on(index), 1)
        return painted_over(self.pool.image(index), elsewhere(hole) if astray else hole)

    def mask_on(self, index: int) -> Tensor:
        return self._put(self.mask.float(), index) > 0.3


def _median_steps(patches: list[Tensor]) -> Tensor:
    return steps(torch.stack(patches)).median(0).values


def _integrated(field: Tensor) -> Tensor:
    """The image whose steps are closest to these: Poisson's equation, by cosine transform."""
    from scipy.fft import dctn, idctn

    across, down = field.split(3)
    divergence = across - across.roll(1, 2) + down - down.roll(1, 1)
    y, x = (2 * torch.cos(math.pi * torch.arange(side) / side) - 2 for side in field.shape[1:])
    eigenvalues = y[:, None] + x
    eigenvalues[0, 0] = torch.inf
    spectrum = dctn(divergence.numpy(), axes=(1, 2)) / eigenvalues.numpy()
    return torch.from_numpy(idctn(spectrum, axes=(1, 2)))


def _reach(outline: Tensor) -> Tensor:
    """The outline's box, drawn out to any edge of the window that is near."""
    box = bounds(outline)
    box = torch.where((box - WHOLE).abs() < 0.2, WHOLE, box)
    return box_mask(box, (outline.shape[0], outline.shape[1]))


def _crossings(layer: Tensor) -> float:
    """How many strokes a line through the mark meets, along its busier axis: 1 for a blob."""
    height = strength(layer)
    counts = [
        (strength(layer.diff(dim=axis + 1)).sum() / (2 * height.amax(axis).sum() + 1e-6))
        for axis in (0, 1)
    ]
    return float(max(counts))
