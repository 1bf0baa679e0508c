"""Raw photos of rings, unrolled."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, model_validator

import xaibench
from xaibench_coating.ring import LINES, find_ring
from xaibench_coating.synthetic import SyntheticRings


class Rings(xaibench.Dataset):
    """Photos of a ring, each found, unrolled, straightened and stacked as eight lines of 45°.

    A photo with no ring is skipped. Without `root` or `source`, the photos are synthetic.
    """

    name = "rings"
    root: Path | None = None
    """Your own raw photos, laid out as for `folder`. They replace `source`."""
    masks: Path | None = None
    """With `root`: a parallel tree of masks, drawn on the raw photos."""
    source: xaibench.Dataset = Field(default_factory=SyntheticRings)
    """Any dataset of raw photos."""
    unroll: bool = True
    """Switch it off for parts that aren't rings, or photos that are already unrolled."""
    size: int = Field(896, ge=4 * LINES, le=4096, multiple_of=LINES)
    """The side of an unrolled photo, in pixels."""
    band: PositiveInt | None = None
    """Which of nested rings is the coated one, from 1 at the outside; by default the clearest."""

    @model_validator(mode="after")
    def _masks_have_photos(self) -> Self:
        if self.masks and not self.root:
            raise ValueError("`masks` needs `root`, the photos that they belong to")
        return self

    def raw(self) -> xaibench.Dataset:
        """The photos as they were taken."""
        if self.root is None:
            return self.source
        return xaibench.resolve(
            "dataset", {"use": "folder", "root": self.root, "masks": self.masks}
        )

    def is_synthetic(self) -> bool:
        return self.raw().is_synthetic()

    def passed_over(self) -> dict[str, int]:
        return self.raw().passed_over()

    def items(self) -> Iterable[xaibench.Item]:
        return self.raw().items()

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        photo = self.raw().read(item)
        return find_ring(photo.image, self.band).unroll(photo, self.size) if self.unroll else photo
