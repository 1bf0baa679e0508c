"""`case.model`: a network as a batched function from images in [0, 1] to logits."""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from xaibench.contracts.model import Network
from xaibench.forward import heap
from xaibench.forward.devices import Precision, describe_hardware
from xaibench.forward.gradients import ClassOutput, class_gradient
from xaibench.forward.logits import LogitModule
from xaibench.forward.probing import probe_images, settle
from xaibench.forward.tuning import gradients_agree, logits_agree, refer_to, tune
from xaibench.keys import digest
from xaibench.names import composed


class Classifier:
    """Call it with N×3×H×W images for N×classes logits, on the images' device."""

    def __init__(
        self,
        network: Network,
        device: torch.device,
        tuned: bool = True,
        precision: Precision = "float32",
    ) -> None:
        self.network = replace(network, module=_evaluation_copy(network.module))
        self.preprocessing = network.preprocessing
        self.device = device
        self.precision = precision
        self._tuned = tuned or precision != "float32"
        self._plain = LogitModule(self.network.module, self.preprocessing).to(device)
        names = None if network.classes is None else list(map(composed, network.classes))
        traits = settle(self._plain, self.preprocessing.size, names)
        self._batch = traits.batch
        self.classes = names or [str(index) for index in range(traits.class_count)]
        self.hardware = describe_hardware(device)
        self.path_names: dict[str, str] = {}
        """Which form has served forward passes, and which gradients."""
        self._paths: dict[bool, LogitModule] = {}
        self._lent: LogitModule | None = None
        self._lent_state: object = None
        self._borrowed = False
        self._image: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        gradients = images.requires_grad and torch.is_grad_enabled()
        return self._in_batches(len(images), gradients, lambda module, rows: module(images[rows]))

    def predict(self, count: int, make: Callable[[slice], Tensor]) -> Tensor:
        """Logits, on the CPU, for `count` images that `make(rows)` builds a batch at a time."""
        return self._in_batches(count, False, lambda module, rows: module(make(rows))).cpu()

    def gradient(self, images: Tensor, target: int, output: ClassOutput = "logit") -> Tensor:
        """The gradient of a class's logit or probability for each image, in flat memory."""

        def slopes(module: LogitModule, rows: slice) -> Tensor:
            return class_gradient(module, images[rows], target, output)

        return self._in_batches(len(images), True, slopes)

    def batches(self, count: int, gradients: bool = False) -> Iterator[slice]:
        """Slices of `range(count)`, sized to the device and the image."""
        size = max(1, self._batch // 2 if gradients else self._batch)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    @property
    def module(self) -> LogitModule:
        """The same function as a plain, unfused module. Hook this one and call it directly."""
        if self._lent is None:
            self._lent = copy.deepcopy(self._plain).requires_grad_()
            self._lent_state = _state(self._lent)
        self._borrowed = True
        return self._lent

    def with_module(self, module: nn.Module) -> "Classifier":
        """A classifier around a changed copy of `self.module`."""
        if isinstance(module, LogitModule):
            # It is read as this one is, so it needs no probing.
            twin = copy.copy(self)
            twin._plain, twin._tuned = _evaluation_copy(module).to(self.device), False  # type: ignore[assignment]
            twin.network = replace(self.network, module=twin._plain.network)
            twin._paths, twin.path_names, twin._lent = {}, {}, None
            twin._borrowed, twin._image = False, None
            return twin
        bare = self.preprocessing.model_copy(update={"mean": (0,), "std": (1,), "channels": "rgb"})
        return Classifier(Network(module, bare, self.classes), self.device, False)

    @contextmanager
    def working_on(self, image: Tensor) -> Iterator[None]:
        """Small changes of this image take a short way. Changes to `module` end with the block."""
        outer, self._borrowed = self._borrowed and self._image is not None, False
        outer_image, self._image = self._image, image
        try:
            yield
        finally:
            if self._borrowed and not outer and self._lent is not None:
                self._lent.zero_grad()
                if _state(self._lent) != self._lent_state:
                    self._lent = None
            self._borrowed, self._image = outer, outer_image
            heap.trim()

    def adopt_tuning(self, earlier: "Classifier") -> None:
        """Take over another's tuned path, if it is of the same network and still matches."""
        ours, theirs = (
            digest(
                repr(one._plain),
                one._plain.state_dict(),
                one.preprocessing,
                one.device,
                one.precision,
            )
            for one in (self, earlier)
        )
        tuned, probe = (
            earlier._paths.get(False, earlier._plain),
            probe_images(1, self.preprocessing.size),
        )
        if (
            ours == theirs
            and tuned is not earlier._plain
            and logits_agree(tuned, self._plain, probe)
        ):
            self._paths[False], self.path_names["forward"] = tuned, earlier.path_names["forward"]

    def release(self) -> None:
        """Free the copies, which are made again when needed."""
        self._paths.clear()
        self._lent = None
        gc.collect()  # traced graphs are full of cycles
        heap.trim(always=True)

    def _in_batches(
        self, count: int, gradients: bool, work: Callable[[LogitModule, slice], Tensor]
    ) -> Tensor:
        module = self._path(gradients)
        refer_to(module, self._image)
        while True:
            batches = list(self.batches(count, gradients))
            try:
                with torch.set_grad_enabled(gradients):
                    parts = [work(module, rows) for rows in batches]
                return torch.cat(parts) if parts else torch.empty(0, len(self.classes))
            except torch.OutOfMemoryError:
                if batches[0].stop == 1:
                    raise
                self._batch = min(self._batch, batches[0].stop) // 2
            except RuntimeError:
                # The tuned form was checked on one shape only.
                if module is self._plain:
                    raise
                module = self._plain

    def _path(self, gradients: bool) -> LogitModule:
        if not self._tuned:
            return self._plain
        probe = partial(probe_images, size=self.preprocessing.size)
        if not self._paths:
            tuned = tune(self._plain, probe(min(2, self._batch)), self.precision)
            self._paths[False], self.path_names["forward"] = tuned
        if gradients not in self._paths:
            agree = gradients_agree(self._paths[False], self._plain, probe(1))
            self._paths[True] = self._paths[False] if agree else self._plain
            self.path_names["gradients"] = self.path_names["forward"] if agree else "plain"
        return self._paths[gradients]


def _evaluation_copy(module: nn.Module) -> nn.Module:
    """A private float32 copy in eval mode, so that the caller's module is never touched."""
    # deepcopy refuses computed tensors, which weight_norm, pruning and saved activations leave.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    if isinstance(module, nn.DataParallel):
        module = module.module
    private = copy.deepcopy(getattr(module, "_orig_mod", module), computed).float().eval()
    for parameter in private.parameters():
        parameter.detach_().grad = None
    return private


def _state(module: nn.Module) -> object:
    """Changes when a layer is swapped, hooked, switched to training or given other weights."""
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    layers = [
        (id(layer), layer.training, *vars(layer), *(len(getattr(layer, name)) for name in hooks))
        for layer in module.modules()
    ]
    tensors = (*module.parameters(), *module.buffers())
    return layers, [(t.dtype, t.requires_grad, t.detach().sum().item()) for t in tensors]
