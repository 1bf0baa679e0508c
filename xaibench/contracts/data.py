"""The contract for datasets."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from xaibench.contracts.component import Component
from xaibench.image.reading import Photo, read_photo
from xaibench.names import composed


@dataclass(frozen=True)
class Item:
    """One photo of a dataset, not yet read."""

    name: str
    """Unique; for files, the path below the dataset's root with forward slashes."""
    label: str | None = None
    """None if it is unknown. Several classes or values are joined by `;`, and no class is ""."""
    path: Path | None = None
    """The photo's file. Without one, the dataset must implement `read`."""
    mask: Path | None = None
    """The file of its mask."""
    split: Literal["train", "val", "test"] | None = None
    """The dataset's own split, if it has one."""
    group: str | None = None
    """Items of one group, such as photos of one part, stay on one side of a split."""
    recipe: object = None
    """Anything else that `read` needs. Its `repr` is part of the photo's key."""
    metadata: dict[str, str] = field(default_factory=dict, hash=False)
    """What else is known of the photo, such as a table's other columns, by name."""
    marked: tuple[str, ...] | None = None
    """The classes that its annotation marks, if it has one."""
    listed: tuple[str, ...] = ()
    """Every class that its label columns or its annotation file can name, in their own order."""
    stratum: str | None = None
    """What splits and samples draw evenly from, if not the label. The task sets it."""

    def __post_init__(self) -> None:
        for attribute in ("name", "label", "group"):
            if (value := getattr(self, attribute)) is not None:
                object.__setattr__(self, attribute, composed(str(value)))

    @property
    def drawn_as(self) -> str | None:
        """Its stratum, or else its label."""
        return self.label if self.stratum is None else self.stratum


class Dataset(Component):
    """A source of photos."""

    @abstractmethod
    def items(self) -> Iterable[Item]:
        """Every photo, listed without reading it."""

    def read(self, item: Item) -> Photo:
        """The upright photo with its masks. Raise `Unreadable` to have it skipped."""
        if item.path is None:
            raise NotImplementedError(f"'{self.name}' must give items a path, or implement read")
        return read_photo(item.path, item.mask)

    def passed_over(self) -> dict[str, int]:
        """How many files of each kind lie among the photos and aren't used. Reports say so."""
        return {}

    def is_synthetic(self) -> bool:
        """Whether the photos are generated. Reports say so."""
        return False
