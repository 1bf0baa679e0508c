"""Giving one class's photos the look of another's: framing, spectrum, light and tone curve."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.filters import blur

PARTS = ("framing", "spectrum", "tone")
_MAP_SIDE = 32
_ZOOMS, _SHIFTS = 1.04 ** torch.arange(-9, 10), torch.linspace(-0.24, 0.24, 9)
# Framing counts if the mean images differ by this many times their noise, and then by this share.
_BEYOND_NOISE, _CLOSER = 2.5, 0.45
# What stays in view must correlate this well, or the framing only pushes a mark out of view.
_LINED_UP = 0.3
# In cycles per image. Coarser detail than the first band is the scene's, and not the camera's.
_COARSEST, _BANDS = 4, 7
_GAINS = (0.03, 3.0)
_QUANTILES, _GAMMAS = torch.linspace(0.1, 0.9, 17), 1.08 ** torch.arange(-12, 13)
# Light from one side counts if it changes the edge by this share, and by this many standard errors.
_LEAST_SLOPE, _STANDARD_ERRORS = 0.04, 4
# Added before a logarithm, so that the noise of black pixels doesn't decide.
_DARK = 0.02
# The most that a random camera differs: shift and lift as they are, and the others as logarithms.
_ZOOM, _SHIFT, _SOFTNESS = 0.16, 0.04, 2.0
_GAMMA, _GAIN, _LIFT, _BALANCE = 0.25, 0.12, 0.05, 0.06


@dataclass(frozen=True)
class Transfer:
    """What turns one source's photos into another's. A part that is None changes nothing."""

    framing: Tensor | None = None
    """A 2×3 affine map."""
    spectrum: Tensor | None = None
    """The gain of each of an image's cosine frequencies."""
    tone: Tensor | None = None
    """Per channel: the offset, the gain and the gamma."""
    light: Tensor | None = None
    """3×2: how much each channel's log gain rises to the right and the bottom. Part of the tone."""

    def only(self, parts: Collection[str]) -> "Transfer":
        kept = replace(self, **{part: None for part in PARTS if part not in parts})
        return kept if "tone" in parts else replace(kept, light=None)

    @property
    def loses_detail(self) -> bool:
        """Whether it narrows the view, or else softens it, so that it can't be undone."""
        if self.framing is not None:
            return bool(self.framing[0, 0] < 1)
        return self.spectrum is None or bool(self.spectrum.mean() < 1)

    def scaled(self, strengths: Tensor) -> "Transfer":
        """With each of the parts that many times as strong."""
        framing, spectrum, tone = strengths.tolist()
        return Transfer(
            None if self.framing is None else torch.eye(2, 3).lerp(self.framing, framing),
            None if self.spectrum is None else self.spectrum**spectrum,
            None if self.tone is None else torch.cat([tone * self.tone[:1], self.tone[1:] ** tone]),
            None if self.light is None else tone * self.light,
        )

    def __call__(self, images: Tensor, frame: Tensor | None = None) -> Tensor:
        """For N×3×H×W images. What a wider view shows beyond them comes from `frame`."""
        from scipy.fft import dctn, idctn

        inside = None
        if self.framing is not None:
            warps = self.framing.expand(len(images), 2, 3)
            images, inside = _warped(images, warps)
        if self.spectrum is not None:
            spectra = dctn(images.numpy(), axes=(2, 3)) * self.spectrum.numpy()
            images = torch.from_numpy(idctn(spectra, axes=(2, 3))).clamp(0, 1)
        if self.light is not None:
            gains = torch.tensordot(self.light, _ramps(*images.shape[2:]), 1).exp()
            images = (images * gains).clamp(0, 1)
        if self.tone is not None:
            offset, gain, gamma = self.tone[..., None, None]
            images = (offset + gain * images**gamma).clamp(0, 1)
        if frame is not None and inside is not None:
            images = frame.lerp(images, blur(inside.float(), 1))
        return images


def transfer(source: Tensor, wanted: Tensor, keeps_contrast: bool = False) -> Transfer:
    """From N×3×H×W photos of each. Each part is measured after those before it are matched.

    A fault adds contrast to its photos. `keeps_contrast` leaves that out of the tone curve.
    """
    framing = _framing(source, wanted)
    source = Transfer(framing)(source)
    light = _light(source, wanted)
    source = Transfer(light=light)(source)
    spectrum = _spectrum(source, wanted)
    tone = _tone(Transfer(spectrum=spectrum)(source), wanted, keeps_contrast)
    return Transfer(framing, spectrum, tone, light)


def random_transfer(size: tuple[int, int], random: Random) -> Transfer:
    """To another camera than any that was measured."""
    draws = torch.tensor([random.uniform(-1, 1) for _ in range(10)])
    zoom, across, down, softness, gamma, gain, lift, *balance = draws
    framing = torch.eye(2, 3) * (_ZOOM * zoom).exp()
    framing[:, 2] = _SHIFT * torch.stack([across, down])
    fineness = (_bands(*size) - (_BANDS - 1)).clamp(max=0).exp2()
    # More often softer than sharper, as sharpening mostly brings out noise.
    spectrum = (-_SOFTNESS * (softness + 0.5) * fineness).exp()
    gains = (_GAIN * gain + _BALANCE * torch.stack(balance)).exp() * (1 - 2 * _LIFT * lift)
    curve = (_LIFT * lift, gains, (_GAMMA * gamma).exp())
    camera = Transfer(framing, spectrum, torch.stack([term.expand(3) for term in curve]))
    return camera.scaled(torch.full((3,), random.random()))


def _warped(images: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    grid = functional.affine_grid(warps, [len(warps), 1, *images.shape[2:]], align_corners=False)
    warped = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return warped, (grid.abs().amax(-1) <= 1)[:, None]


def _layout(images: Tensor) -> tuple[Tensor, float]:
    """Where a set of photos is bright and has edges, whatever its tone; and the noise in that."""
    grey = resize(images.mean(1), (2 * _MAP_SIDE, 2 * _MAP_SIDE))
    grey = (grey - grey.mean((1, 2), True)) / (grey.std((1, 2), keepdim=True) + 0.01)
    edges = (blur(grey, 1) - blur(grey, 3)).abs()
    maps = functional.avg_pool2d(torch.stack([grey, 3 * edges], 1), 2)
    # Any two sets have a blob in the middle. Only finer detail shows that they line up.
    maps = maps - blur(maps, 3)
    return maps.mean(0), float(maps.var(0, correction=0).mean()) / len(maps)


def _framing(source: Tensor, wanted: Tensor) -> Tensor | None:
    (own, own_noise), (other, other_noise) = _layout(source), _layout(wanted)
    noise = own_noise + other_noise

    def best_of(zooms: Tensor, across: Tensor, down: Tensor) -> tuple[Tensor, float]:
        tried = itertools.product(zooms.tolist(), across.tolist(), down.tolist())
        warps = torch.tensor([[[zoom, 0, x], [0, zoom, y]] for zoom, x, y in tried])
        moved, inside = _warped(own.expand(len(warps), -1, -1, -1), warps)
        misfits = ((moved - other).square() * inside).mean((1, 2, 3)) / inside.float().mean(
            (1, 2, 3)
        )
        # Among framings that fit alike, the one that changes least.
        best = (misfits * (1 + (warps - torch.eye(2, 3)).abs().sum((1, 2)) / 2)).argmin()
        return warps[best], float(misfits[best])

    unchanged = float((own - other).square().mean())
    if unchanged < _BEYOND_NOISE * noise:
        return None
    warp, _ = best_of(_ZOOMS, _SHIFTS, _SHIFTS)
    steps = torch.linspace(-0.03, 0.03, 5)
    warp, misfit = best_of(warp[0, 0] + steps, warp[0, 2] + steps, warp[1, 2] + steps)
    moved, inside = _warped(own[None], warp[None])
    agreement = torch.cosine_similarity((moved * inside).flatten(), (other * inside).flatten(), 0)
    is_closer = misfit - noise < _CLOSER * (unchanged - noise)
    return warp if is_closer and agreement > _LINED_UP else None


def _ramps(height: int, width: int) -> Tensor:
    """2×H×W: from −1 to 1, across and down."""
    across, down = torch.linspace(-1, 1, width), torch.linspace(-1, 1, height)
    return torch.stack(torch.meshgrid(across, down, indexing="xy"))


def _light(source: Tensor, wanted: Tensor) -> Tensor | None:
    """Light from one side, where the sets differ in it by more than their scenes explain."""
    ramps = _ramps(*source.shape[2:]).flatten(1)
    own, other = (
        (images + _DARK).log().flatten(2) @ ramps.T / ramps.square().sum(1)
        for images in (source, wanted)
    )
    difference = other.mean(0) - own.mean(0)
    noise = sum(slopes.mean(1).var(0, correction=0) / len(slopes) for slopes in (own, other))
    slope = difference.mean(0).abs()
    is_clear = (slope > _LEAST_SLOPE) & (slope.square() > _STANDARD_ERRORS**2 * noise)
    return difference * is_clear if is_clear.any() else None


@functools.cache
def _bands(height: int, width: int) -> Tensor:
    """Each cosine frequency's place on a logarithmic scale from 0 to the last band."""
    cycles = torch.hypot(torch.arange(height)[:, None] / 2, torch.arange(width) / 2)
    octaves = (cycles / _COARSEST).clamp(min=0.1).log2()
    return octaves * (_BANDS - 1) / max(1.0, math.log2(min(height, width) / 2 / _COARSEST))


def _spectrum(source: Tensor, wanted: Tensor) -> Tensor:
    from scipy.fft import dctn

    places = _bands(*source.shape[2:])
    members = torch.stack([places.round().flatten() == band for band in range(_BANDS)]).float()

    def falling(images: Tensor) -> Tensor:
        """N×bands: the log of the amplitude, relative to the first band's."""
        power = torch.from_numpy(dctn(images.mean(1).numpy(), axes=(1, 2), norm="ortho")).square()
        levels = (power.flatten(1) @ members.T / members.sum(1).clamp(min=1) + 1e-6).log() / 2
        return levels - levels[:, :1]

    gains = (falling(wanted).mean(0) - falling(source).mean(0)).exp().clamp(*_GAINS)
    return torch.from_numpy(np.interp(places, range(_BANDS), gains)).float()


def _tone(source: Tensor, wanted: Tensor, keeps_contrast: bool) -> Tensor:
    """The curve of the form a + b x^γ that best matches the brightness, and a white balance.

    Both come from medians, so that a thing which only one of the sets shows hardly moves them.
    With `keeps_contrast`, a is 0, and all the pixels of a set are pooled.
    """
    own, other = (images[..., ::3, ::3].flatten(2) for images in (source, wanted))

    def levels(pixels: Tensor) -> Tensor:
        grey = pixels.mean(1).flatten()[None] if keeps_contrast else pixels.mean(1)
        return grey.quantile(_QUANTILES, 1).median(1).values

    def balance(pixels: Tensor) -> Tensor:
        ratios = (pixels + 0.05) / (pixels.mean(1, keepdim=True) + 0.05)
        return ratios.median(2).values.median(0).values

    curved, goal = levels(own) ** _GAMMAS[:, None], levels(other)
    centred = curved if keeps_contrast else curved - curved.mean(1, keepdim=True)
    # Flat photos say nothing about the gain, which then stays 1.
    gains = ((centred @ goal + 1e-3) / (centred.square().sum(1) + 1e-3)).clamp(0.3, 3)
    offsets = torch.zeros_like(gains) if keeps_contrast else goal.mean() - gains * curved.mean(1)
    misfit = (offsets[:, None] + gains[:, None] * curved - goal).square().mean(1)
    best = int((misfit + 1e-4 * _GAMMAS.log().abs()).argmin())
    offset, gain, gamma = offsets[best], gains[best], _GAMMAS[best]
    white = balance(other) / balance((offset + gain * own**gamma).clamp(0, 1))
    return torch.stack([offset * white, gain * white, gamma.expand(3)])
