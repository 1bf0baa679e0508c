"""`case.model`: a network as a batched function from images in [0, 1] to logits."""

import copy
import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from xaibench.contracts.model import Network
from xaibench.forward import heap
from xaibench.forward.copies import Loan, evaluation_copy, same_weights
from xaibench.forward.devices import (
    Precision,
    choose_device,
    describe_hardware,
    ieee_float32,
    is_out_of_memory,
)
from xaibench.forward.gradients import ClassOutput, class_gradient
from xaibench.forward.logits import LogitModule
from xaibench.forward.paths import Paths
from xaibench.forward.probing import settle, slices
from xaibench.forward.tuning import gives, refer_to, shared_layers
from xaibench.names import composed

_Work = Callable[[LogitModule, slice], Tensor]


class Classifier:
    """Call it with N×3×H×W images for N×classes logits, on the images' device.

    Unless it is `tuned` from the start, it tunes itself once it has had enough work.
    """

    def __init__(
        self,
        network: Network,
        device: torch.device | None = None,
        tuned: bool = True,
        precision: Precision = "float32",
        photos: Tensor | None = None,
    ) -> None:
        """`photos` are real ones at the model's size, on which its reading is checked."""
        self.preprocessing = network.preprocessing
        self.device = device = device or choose_device(None)
        self.precision = precision
        self.hardware = describe_hardware(device)
        plain = LogitModule(evaluation_copy(network.module), self.preprocessing).to(device)
        names = None if network.classes is None else list(map(composed, network.classes))
        self._traits = settle(plain, network, photos)
        self.reading, self._batch = plain.reading, self._traits.batch
        self.classes = names or [str(index) for index in range(self._traits.logits.shape[1])]
        self._serve(network, plain, tuned)

    def _serve(self, network: Network, plain: LogitModule, tuned: bool) -> None:
        self.network, self._plain = replace(network, module=plain.network), plain
        self.paths = Paths(plain, self._traits, self.precision, tuned)
        self._loan = Loan(plain)
        self._image: Tensor | None = None
        vars(self).pop("plain", None)

    def __call__(self, images: Tensor) -> Tensor:
        gradients = images.requires_grad and torch.is_grad_enabled()
        return self._in_batches(len(images), gradients, lambda module, rows: module(images[rows]))

    def predict(self, count: int, make: Callable[[slice], Tensor]) -> Tensor:
        """Logits, on the CPU, for `count` images that `make(rows)` builds a batch at a time."""
        return self._in_batches(count, False, lambda module, rows: module(make(rows))).cpu()

    @ieee_float32()
    def mixtures(self, image: Tensor, cover: Tensor, segments: Tensor, kept: Tensor) -> Tensor:
        """Logits, on the CPU, for images with `image` in some segments and `cover` in the rest.

        `segments` is H×W indices, and `kept` is N×segments, true where the image shows.
        """
        given = (image, cover.expand_as(image), segments.long(), kept.bool())
        image, cover, segments, kept = (tensor.detach().to(self.device) for tensor in given)
        places = segments.flatten().int()

        def mixed(rows: slice) -> Tensor:
            # Exact at 0 and 1, and five times as fast as `where`.
            shown = kept[rows].to(image).index_select(1, places)
            return torch.lerp(cover, image, shown.view(-1, 1, *segments.shape))

        module = self.paths.serving(len(kept), False)
        shared = (module, mixed, image, cover, segments, kept)
        if self._traits.independent and (logits := shared_layers(*shared)) is not None:
            return logits
        return self._run(module, len(kept), False, lambda module, rows: module(mixed(rows))).cpu()

    def gradient(self, images: Tensor, target: int, output: ClassOutput = "logit") -> Tensor:
        """The gradient of a class's logit or probability for each image, in flat memory."""

        def slopes(module: LogitModule, rows: slice) -> Tensor:
            return class_gradient(module, images[rows], target, output)

        return self._in_batches(len(images), True, slopes)

    def batches(self, count: int, gradients: bool = False) -> Iterator[slice]:
        """Slices of `range(count)`, sized to the device and the image."""
        return slices(count, math.ceil(self._batch / 3) if gradients else self._batch)

    @property
    def module(self) -> LogitModule:
        """The same function as a plain, unfused module. Hook this one and call it directly."""
        lent: LogitModule = self._loan.lend()
        return lent

    @cached_property
    def plain(self) -> "Classifier":
        """This model without any fast path, as `module` is, so that times compare."""
        twin = copy.copy(self)
        twin._serve(self.network, self._plain, False)
        twin.paths.stay_plain()
        return twin

    def with_module(self, module: nn.Module) -> "Classifier":
        """A classifier around a changed copy of `self.module`."""
        if isinstance(module, LogitModule):
            # It is read as this one is, so it needs no probing.
            twin, plain = copy.copy(self), evaluation_copy(module).to(self.device)
            twin._serve(self.network, plain, False)  # type: ignore[arg-type]
            return twin
        bare = self.preprocessing.model_copy(update={"mean": (0,), "std": (1,), "channels": "rgb"})
        return Classifier(Network(module, bare, self.classes), self.device, False)

    def stands_for(self, module: nn.Module) -> bool:
        """Whether `module` has this network's weights and gives its logits."""
        other = copy.copy(self._plain)
        other._modules = {"network": evaluation_copy(module).to(self.device)}
        probe, logits = self._traits.probe[:1], self._traits.logits[:1]
        return same_weights(other, self._plain) and gives(other, probe, logits)

    @contextmanager
    def working_on(self, image: Tensor) -> Iterator[None]:
        """Small changes of this image take a short way. Changes to `module` end with the block."""
        outer_image, self._image = self._image, image
        # An outer block may still be using what it borrowed.
        in_use, self._loan.out = self._loan.out and outer_image is not None, False
        try:
            with ieee_float32():
                yield
        finally:
            if not in_use:
                self._loan.take_back()
            self._loan.out, self._image = in_use, outer_image
            heap.trim()

    def release(self) -> None:
        """Free the copies, which are made again when needed."""
        self.paths.clear()
        self._loan = Loan(self._plain)
        vars(self).pop("plain", None)
        gc.collect()  # traced graphs are full of cycles
        heap.trim(always=True)

    # Again for each call, as a user's file may set the flags when it is loaded.
    @ieee_float32()
    def _in_batches(self, count: int, gradients: bool, work: _Work) -> Tensor:
        return self._run(self.paths.serving(count, gradients), count, gradients, work)

    def _run(self, module: LogitModule, count: int, gradients: bool, work: _Work) -> Tensor:
        refer_to(module, self._image)
        while True:
            batches = list(self.batches(count, gradients))
            try:
                with torch.set_grad_enabled(gradients):
                    parts = [work(module, rows) for rows in batches]
                return torch.cat(parts) if parts else torch.empty(0, len(self.classes))
            except Exception as error:
                if is_out_of_memory(error) and batches[0].stop > 1:
                    self._batch = min(self._batch, batches[0].stop) // 2
                    continue
                # The tuned form was checked on one shape only.
                if module is self._plain:
                    raise
                module = self._plain
