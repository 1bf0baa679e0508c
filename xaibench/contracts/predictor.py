"""`case.model`: a network as a batched function from images in [0, 1] to logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Self

import torch
from torch import Tensor, nn

from xaibench.contracts.gradients import ClassOutput
from xaibench.contracts.module import LogitModule
from xaibench.contracts.network import Network
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.contracts.task import Decision, Scale, Task

Work = Callable[[LogitModule, slice], Tensor]


class Predictor(ABC):
    """A model that is ready to run. Batching, the device and any fast path live behind it."""

    preprocessing: Preprocessing
    classes: list[str]
    task: Task
    device: torch.device
    hardware: str
    """What timings depend on."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor:
        """N×classes logits for N×3×H×W images, on the images' device. It is differentiable."""

    @abstractmethod
    def predict(self, count: int, make: Callable[[slice], Tensor]) -> Tensor:
        """Logits, on the CPU, for `count` images that `make(rows)` builds a batch at a time."""

    @abstractmethod
    def mixtures(self, image: Tensor, cover: Tensor, segments: Tensor, kept: Tensor) -> Tensor:
        """Logits, on the CPU, for images with `image` in some segments and `cover` in the rest.

        `segments` is H×W indices, and `kept` is N×segments, true where the image shows.
        """

    @abstractmethod
    def gradient(self, images: Tensor, target: int, output: ClassOutput = "logit") -> Tensor:
        """The gradient of a class's logit or probability for each image, in flat memory."""

    @abstractmethod
    def each_batch(
        self, count: int, work: Work, gradients: bool = False, exact: bool = False
    ) -> Tensor:
        """`work(form, rows)` for each batch of `count` images, joined.

        `form` is the fastest form of the network, in float32 if `exact`. Don't hook or change it,
        but watch it with a `TorchFunctionMode`. If `work` raises, it gets the plain form.
        """

    def score(self, logits: Tensor, target: int, scale: Scale = "probability") -> Tensor:
        """One class's score per row of logits, on the CPU and in float64."""
        return self.task.score(logits.cpu().double(), target, scale)

    def decide(self, outputs: Tensor) -> list[Decision]:
        """What the model says about each image, from its outputs."""
        return [self.task.decide(row, self.classes) for row in outputs.detach().cpu()]

    @abstractmethod
    def batches(self, count: int, gradients: bool = False) -> Iterator[slice]:
        """Slices of `range(count)`, sized to the device and the image."""

    @property
    @abstractmethod
    def module(self) -> LogitModule:
        """The same function as a plain module. Hook it and call it; changes end with your job."""

    @property
    @abstractmethod
    def network(self) -> Network:
        """The network as it was built, around `module.network`."""

    @property
    @abstractmethod
    def plain(self) -> Self:
        """This model without any fast path, as `module` is, so that times compare."""

    @abstractmethod
    def with_module(self, module: nn.Module) -> Self:
        """A predictor around a changed copy of `self.module`, or around a wrapper of it."""

    @abstractmethod
    def with_network(self, network: Network) -> Self:
        """A predictor for another network, with this one's task, device and precision."""

    @abstractmethod
    def backbone(self, head: str | None = None) -> Self:
        """A predictor of the features that a submodule takes; by default the last linear layer."""

    @abstractmethod
    def release(self) -> None:
        """Free the network's copies, which are made again when needed."""
