"""The predictor behind `case.model`: batches on a device, through whichever form is fastest."""

import copy
import math
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from xaibench.contracts import (
    ClassOutput,
    FastPath,
    FirstPass,
    LogitModule,
    Predictor,
    Reader,
    Target,
    Traits,
    class_gradient,
    slices,
)
from xaibench.contracts.network import Network
from xaibench.contracts.predictor import Work
from xaibench.contracts.task import Task
from xaibench.devices import Precision, describe_hardware, ieee_float32, is_out_of_memory
from xaibench.errors import InputError, Undefined, listing
from xaibench.model.backbone import up_to_head
from xaibench.model.copies import ModuleCopy, evaluation_copy, same_weights
from xaibench.model.probing import agree, probe_network
from xaibench.names import composed

# A pass with gradients keeps its activations, and so takes about this many times the memory.
_GRADIENT_MEMORY = 3


@dataclass(frozen=True)
class Runtime:
    """How a network is run. Predictors that are derived from another share its runtime."""

    task: Task
    device: torch.device
    precision: Precision
    fast_path: Callable[..., FastPath | None]
    """The hook `xaibench_fast_path`."""
    origin: str = ""
    """A digest of the code and settings that built the network."""


class _Forms:
    """The forms of one network: the plain module, the fast path's, and a copy for plugins."""

    def __init__(self, plain: LogitModule, fast: FastPath, batch: int) -> None:
        self.plain, self.fast, self.batch = plain, fast, batch
        self.copy = ModuleCopy(plain)
        self.images: list[Tensor | None] = []
        """The photo of each running job, the innermost last."""
        self.plain_predictor: Any = None
        self.wraps_predictor = any(isinstance(m, LogitModule) for m in plain.network.modules())
        """Whether it wraps `case.model.module`, which gives the target's logits already."""


class BatchedPredictor(Predictor):
    """Runs a private copy of a network. `photos` are real ones, on which its reading is checked."""

    def __init__(
        self,
        network: Network,
        runtime: Runtime,
        photos: Tensor | None = None,
        choose_reader: Callable[[Network, FirstPass], Reader] | None = None,
    ) -> None:
        self.runtime, self.task, self.device = runtime, runtime.task, runtime.device
        self.preprocessing, self.hardware = network.preprocessing, describe_hardware(self.device)
        plain = LogitModule(evaluation_copy(network.module), self.preprocessing).to(self.device)
        if self.device.type != "cpu":
            # Photos and weights may come in channels-last, where accelerators have wrong gradients.
            plain.layout = torch.contiguous_format
            plain.to(memory_format=torch.contiguous_format)
        with ieee_float32():
            self.traits = probe_network(plain, network, choose_reader or self.task.reader, photos)
        self.reader = plain.reader
        numbered = map(str, range(self.traits.outputs.shape[1]))
        self.classes = list(map(composed, self.reader.classes or network.classes or numbered))
        if self.traits.outputs.shape[1:] != (len(self.classes),) and self.traits.outputs.ndim == 2:
            raise InputError(
                f"The network has {self.traits.outputs.shape[1]} outputs, but the classes are "
                f"{listing(self.classes)}. List its own, in output order, under `classes`."
            )
        self._serve(network, plain, self.traits)

    def _serve(self, network: Network, plain: LogitModule, traits: Traits | None) -> None:
        """Serve this module; without `traits`, by no fast path."""
        precision = self.runtime.precision
        fast = traits and self.runtime.fast_path(plain=plain, traits=traits, precision=precision)
        if traits and not fast and precision != "float32":
            raise InputError(f"No plugin in use can run a network in {precision}.", ("precision",))
        self.private_network = replace(network, module=plain.network)
        """For the engine, which changes nothing in it."""
        self._forms = _Forms(plain, fast or FastPath(plain), self.traits.batch)

    @property
    def fast_path(self) -> FastPath:
        return self._forms.fast

    def __call__(self, images: Tensor) -> Tensor:
        gradients = images.requires_grad and torch.is_grad_enabled()
        return self.each_batch(len(images), lambda module, rows: module(images[rows]), gradients)

    def predict(self, count: int, make: Callable[[slice], Tensor]) -> Tensor:
        return self.each_batch(count, lambda module, rows: module(make(rows))).cpu()

    @ieee_float32()
    def mixtures(self, image: Tensor, cover: Tensor, segments: Tensor, kept: Tensor) -> Tensor:
        given = (image, cover.expand_as(image), segments.long(), kept.bool())
        image, cover, segments, kept = (tensor.detach().to(self.device) for tensor in given)
        places = segments.flatten().int()

        def mixed(rows: slice) -> Tensor:
            # Exact at 0 and 1, and five times as fast as `where`.
            shown = kept[rows].to(image).index_select(1, places)
            return torch.lerp(cover, image, shown.view(-1, 1, *segments.shape))

        logits = self.fast_path.mixtures(mixed, image, cover, segments, kept)
        return self.predict(len(kept), mixed) if logits is None else logits

    def gradient(self, images: Tensor, target: int, output: ClassOutput = "logit") -> Tensor:
        def slopes(module: LogitModule, rows: slice) -> Tensor:
            return class_gradient(module, self.task, images[rows], target, output)

        return self.each_batch(len(images), slopes, gradients=True)

    def batches(self, count: int, gradients: bool = False) -> Iterator[slice]:
        return slices(count, math.ceil(self._forms.batch / (_GRADIENT_MEMORY if gradients else 1)))

    @property
    def module(self) -> LogitModule:
        module: LogitModule = self._forms.copy.get()
        return module

    @property
    def network(self) -> Network:
        return replace(self.private_network, module=self.module.network)

    @property
    def plain(self) -> Self:
        if self._forms.plain_predictor is None:
            self._forms.plain_predictor = self._around(self._forms.plain, None)
        other: Self = self._forms.plain_predictor
        return other

    def with_module(self, module: nn.Module) -> Self:
        if isinstance(module, LogitModule):
            # It is read as this one is, so it needs no probing.
            return self._around(evaluation_copy(module).to(self.device), self.traits)
        # A wrapper takes photos and gives logits, as `self.module` does.
        size = self.preprocessing.size
        bare = type(self.preprocessing)(size=size, mean=(0,), std=(1,))
        wrapped = Network(module, bare, self.classes)
        return type(self)(wrapped, self.runtime, choose_reader=_first_tensor)

    def _around(self, plain: Any, traits: Traits | None) -> Self:
        """A predictor with this one's settings around another module."""
        other = copy.copy(self)
        other._serve(self.private_network, plain, traits)
        return other

    def with_network(self, network: Network) -> Self:
        return type(self)(network, self.runtime)

    def backbone(self, head: str | None = None) -> Self:
        images = self._forms.plain.normalise(self.traits.probe)
        network = Network(up_to_head(self.private_network, head, images), self.preprocessing)
        backbone = type(self)(network, self.runtime, choose_reader=_first_tensor)
        backbone.fast_path.expect(math.inf)
        return backbone

    @property
    def has_own_targets(self) -> bool:
        """Whether the task's targets are more than a class."""
        return type(self.task).targets is not Task.targets

    def target_for(self, image: Tensor, index: int) -> Target:
        """One image's first target of this class."""
        if not self.has_own_targets:
            return Target(index)  # saves a pass
        return self.first_target(self(image[None].detach())[0], index)

    def first_target(self, outputs: Tensor, index: int | None = None) -> Target:
        """From one image's outputs: that of a class, or by default of the model's decision."""
        classes = self.decide(outputs[None])[0].classes if index is None else (index,)
        if not (targets := self.task.targets(outputs.cpu(), classes)):
            raise Undefined("the model predicts nothing that could be explained")
        return targets[0]

    def stands_for(self, module: nn.Module) -> bool:
        """Whether `module` has this network's weights and gives its outputs."""
        # Our normalisation and reader around the other network, without copying ours.
        other = copy.copy(self._forms.plain)
        other._modules = {"network": evaluation_copy(module).to(self.device)}
        with torch.no_grad():
            return same_weights(other, self._forms.plain) and agree(
                other(self.traits.images[:1]), self.traits.outputs[:1]
            )

    @contextmanager
    def working_on(
        self, image: Tensor | None = None, target: Target | None = None
    ) -> Iterator[None]:
        """One job's use of the model. Whatever the job changes in it ends with the block.

        A fast path may keep the image's activations, for batches that differ little from it.
        """
        forms, attributes, classes = self._forms, dict(vars(self)), list(self.classes)
        focus, outer_focus = forms.plain.focus, forms.plain.focus.apply
        if target is not None and target.detail is not None and not forms.wraps_predictor:
            focus.apply = partial(self.task.focus, target=target)
        # An outer job may still be using its copy of the module.
        outer_uses_copy = forms.copy.in_use and bool(forms.images)
        if not outer_uses_copy:
            forms.copy.discard_if_changed()
        forms.images.append(image)
        try:
            with ieee_float32():
                yield
        finally:
            forms.images.pop()
            if not outer_uses_copy:
                forms.copy.discard_if_changed()
            focus.apply = outer_focus
            # A plugin may have assigned to any attribute, or changed the list of classes.
            self.__dict__ = attributes | {"classes": classes}
            forms.fast.free_memory(everything=False)

    def seconds_per_pass(self) -> float:
        """Measured on a full batch."""
        batch = torch.full((self._forms.batch, 3, *self.preprocessing.size), 0.5)
        return min(timeit.repeat(lambda: self(batch), number=1, repeat=2)) / len(batch)

    def release(self) -> None:
        self._forms.copy, self._forms.plain_predictor = ModuleCopy(self._forms.plain), None
        self.fast_path.free_memory(everything=True)

    # Again for each call, as a user's file may set the flags when it is loaded.
    @ieee_float32()
    def each_batch(
        self, count: int, work: Work, gradients: bool = False, exact: bool = False
    ) -> Tensor:
        forms, module = self._forms, self._forms.plain
        if not exact or self.runtime.precision == "float32":
            image = forms.images[-1] if forms.images else None
            module = forms.fast.module_for(count, gradients, image)
        while True:
            batches = list(self.batches(count, gradients))
            try:
                with torch.set_grad_enabled(gradients):
                    parts = [work(module, rows) for rows in batches]
                return torch.cat(parts) if parts else torch.empty(0, len(self.classes))
            except Exception as error:
                if is_out_of_memory(error) and batches[0].stop > 1:
                    forms.batch = min(forms.batch, batches[0].stop) // 2
                    continue
                # A faster form was checked on one shape only.
                if module is forms.plain:
                    raise
                module = forms.plain


def _first_tensor(network: Network, first_pass: FirstPass) -> Reader:
    return Reader()
