"""The contracts for the audit's parts: image encoders, and finders of possible shortcuts."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor

from xaibench.contracts.component import Component
from xaibench.contracts.predictor import Predictor


class Encoder(Component):
    """Describes each patch of an image by a vector, so that alike things get alike vectors."""

    reads_model: ClassVar[bool] = False
    """Whether its vectors depend on the audited model, which it is then given."""

    def available(self) -> "Encoder":
        """Itself; or a stand-in, where its weights can't be had."""
        return self

    @abstractmethod
    def patches(self, image: Tensor, model: Predictor | None = None) -> Tensor:
        """h×w×D for a 3×H×W image in [0, 1], on the CPU."""

    def batch_patches(self, images: list[Tensor], model: Predictor | None = None) -> list[Tensor]:
        """The same for several images of any sizes, which may be faster together."""
        return [self.patches(image, model) for image in images]


class CueFinder(Component):
    """One kind of possible shortcut. `shortcuts` tests whatever the installed ones propose."""

    @abstractmethod
    def propose(self, context: Any) -> Iterable[Any]:
        """Cues for one class. Both types are the audit's: see docs/plugins.md."""
