"""What a kind of cue is handed, and the base class of all kinds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from xaibench.contracts import CueFinder, Encoder
from xaibench_audit.shortcuts.cue import Cue
from xaibench_audit.shortcuts.entries import Entry, Example
from xaibench_audit.shortcuts.kinds import Kinds
from xaibench_audit.shortcuts.pool import Pool, Target

_Made = TypeVar("_Made")
# Transplants from one donor count as one draw, so fewer would widen the interval. A model that is
# trained on few examples of a thing learns to ignore only those.
DONORS, _TRAINING_DONORS = 16, 60


@dataclass(frozen=True)
class Context:
    """One class of one model under audit."""

    pool: Pool
    target: Target
    encoder: Encoder
    explainer: Any
    """The spec entry of what shows where the model looks; None to do without."""
    accepted: list[Entry]
    store: dict[object, Any] = field(default_factory=dict)
    """What the classes of one pool share."""
    for_training: bool = False
    """Whether edits of the proposing photos should vary as much as they can."""

    @property
    def donors(self) -> int:
        """How many photos of a side lend their pixels to the others."""
        return _TRAINING_DONORS if self.for_training else DONORS

    def shared(self, key: object, make: Callable[[], _Made]) -> _Made:
        """`make()`, computed once for all classes."""
        if key not in self.store:
            self.store[key] = make()
        made: _Made = self.store[key]
        return made

    def once(self, key: object, make: Callable[[], _Made]) -> _Made:
        """`make()`, computed once for this class."""
        return self.shared((key, self.target.label), make)

    @property
    def kinds(self) -> Kinds:
        return self.shared(Kinds, lambda: Kinds(self.pool, self.encoder))

    @property
    def label(self) -> str:
        return self.pool.model.classes[self.target.label]

    @property
    def nothing(self) -> Tensor:
        return torch.zeros(self.pool.size, dtype=torch.bool)

    def example(self, index: int, box: Tensor) -> Example:
        """The entry for what is in a box on one of the pool's photos."""
        return Example(like=self.pool.names[index], box=self.pool.on_photo(index, box))

    def shown_by(self, example: Example) -> tuple[int, Tensor]:
        """The other way round."""
        index = self.pool.names.index(example.like)
        return index, self.pool.in_view(index, example.box)


class Finder(CueFinder):
    """A kind of cue. It proposes cues of its kind, and makes them again from their entries."""

    order: ClassVar[int] = 50
    """Small things come before what may contain them."""

    def propose(self, context: Context) -> Iterable[Cue]:
        return ()

    def build(self, context: Context, entry: Entry) -> Iterable[Cue]:
        """The cues that an entry may mean; none if it isn't of this kind."""
        return ()
