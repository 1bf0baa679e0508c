"""What explainers and metrics return."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from xaibench.contracts.component import Component
from xaibench.image import pictures, resize

HeatRule = Literal["positive", "absolute", "signed"]
MapKind = Literal["sensitivity", "relevance"]
# Variation below this share of the peak is float32 rounding, which scaling would blow up.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Attribution:
    """An attribution map. An explainer gives `values`, `details` and `note`; xaibench the rest."""

    values: Tensor
    """C×H×W at the model's size, C 1 or 3, signed and unscaled."""
    details: dict[str, Any] = field(default_factory=dict)
    """Numbers, text, arrays, and lists or dicts of them."""
    heat_rule: HeatRule = "positive"
    """How `heat` reads the signs of `values`."""
    kind: MapKind = "relevance"
    """The `kind` of the explainer that made it."""
    target: int | None = None
    """The index of the class or output that it explains."""
    explainer: Component | None = field(default=None, repr=False)
    """The component that made it, where that is at hand."""
    seconds: float | None = None
    """How long the explainer took, with work that it shares and with the device synchronised."""
    photo: Tensor | None = field(default=None, repr=False)
    """The photo as the model saw it, at the map's size."""
    note: str = ""
    """A few words for the map's row and the report, such as the layer that was chosen."""
    centres: tuple[list[float], list[float]] | None = field(default=None, repr=False)
    """For a coarse map of unevenly placed cells: the pixel at the centre of each row, and of each
    column. It is then enlarged bicubically, and stays non-negative if it is."""

    @classmethod
    def stored(cls, fields: dict[str, Any], **declared: Any) -> Attribution:
        """The map from its stored fields, enlarged if it was stored coarse."""
        kept = {name: fields[name] for name in ("seconds", "note", "centres") if name in fields}
        made = cls(fields["values"], fields["details"], **kept, **declared)
        return made.enlarged(tuple(fields.get("size", made.values.shape[1:])))

    def enlarged(self, size: tuple[int, ...]) -> Attribution:
        """A copy whose values are C×H×W float32 of this height and width."""
        if self.centres is None:
            return replace(
                self, values=resize(self.values.float(), (size[0], size[1])).contiguous()
            )
        rows, columns = (
            torch.from_numpy(np.interp(np.arange(length), places, np.linspace(-1, 1, len(places))))
            for length, places in zip(size, self.centres, strict=True)
        )
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[None]
        smooth = torch.nn.functional.grid_sample(
            self.values.double()[None], grid, "bicubic", "border", align_corners=True
        )[0]
        smooth = smooth.clamp(min=0) if self.values.min() >= 0 else smooth
        return replace(self, values=smooth.float(), centres=None)

    def _repr_png_(self) -> bytes:
        heat = pictures.stretched(self.heat)
        size = (heat.shape[0], heat.shape[1])
        below = pictures.coloured(heat) if self.photo is None else resize(self.photo, size)
        both = [below] if self.photo is None else [below, pictures.blended(below, heat)]
        return pictures.encoded(pictures.to_picture(torch.cat(both, dim=2)), "PNG")

    @cached_property
    def heat(self) -> Tensor:
        """H×W in [0, 1]: what metrics rank and pictures show."""
        values = self.values.double()
        positive = self.heat_rule == "positive"
        heat = values.abs().mean(0) if self.heat_rule == "absolute" else values.sum(0)
        heat = heat.clamp(min=0) if positive else heat
        low, high = heat.min(), heat.max()
        if high - low <= _ROUNDING * high.abs():
            return torch.full(heat.shape, float(high > 0 and positive))
        return (heat / high if positive else (heat - low) / (high - low)).float()

    @property
    def is_flat(self) -> bool:
        """Whether the heat ranks no pixel above another."""
        return bool(self.heat.min() == self.heat.max())

    def heat_at(self, size: tuple[int, int] | None) -> Tensor:
        """The heat resized, so that models of different sizes compare."""
        return self.heat if size is None else resize(self.heat, size).clamp(0, 1)


def top_share(heat: Tensor, fraction: float) -> Tensor:
    """Each pixel's membership, 0 to 1, of the hottest `fraction` (at least one pixel).

    Pixels tied at the threshold share the remaining places equally, so their order gives no
    advantage and the memberships always sum to the same count.
    """
    count = max(1, round(fraction * heat.numel()))
    threshold = heat.flatten().topk(count).values[-1]
    tied = torch.isclose(heat, threshold, rtol=_ROUNDING, atol=0)
    above = (heat > threshold) & ~tied
    return above.double() + tied.double() * (count - above.sum()) / tied.sum()


class Score(float):
    """A metric's value, which is a float, with what the metric wants to keep beside it."""

    details: dict[str, Any]
    """Numbers, text, arrays, and lists or dicts of them."""
    note: str
    """Why there is no value, or what qualifies it."""
    status: str
    """ok, undefined or not-applicable."""

    def __new__(
        cls,
        value: Any = math.nan,
        details: dict[str, Any] | None = None,
        note: str = "",
        status: str = "ok",
    ) -> Self:
        score = super().__new__(cls, value)
        score.details, score.note, score.status = details or {}, note, status
        return score

    @property
    def value(self) -> float:
        """The score as a plain float. It is NaN unless `status` is ok."""
        return float(self)
