"""Wrapping any classifier as one function: RGB images in [0, 1] to N×classes logits."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import InputError, listing
from xaibench.forward.gradients import repair_batch_norm

_LUMA = (0.299, 0.587, 0.114)
_SQUASHES = {"softmax", "log_softmax", "sigmoid", "sigmoid_", "special_expit", "special_softmax"}


@dataclass(frozen=True)
class Reading:
    """Where the logits are in what a network returns."""

    place: str | int | None = None
    undo: Literal["nothing", "squash", "probabilities"] = "nothing"


class _LastSquash(TorchFunctionMode):
    """Remembers the last softmax or sigmoid, whether a module, a function or a method made it."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _SQUASHES:
            return func(*args, **kwargs)
        given = args[0] if args else kwargs["input"]
        self.before = given.clone() if func.__name__.endswith("_") else given
        self.after = func(*args, **kwargs)
        return self.after


class LogitModule(nn.Module):
    """The user's `network` between its normalisation and its logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.channels = preprocessing.channels
        self.reading = Reading()
        self.needs_pairs = False
        self.layout = torch.preserve_format
        self.training = network.training
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """What `network` takes, on its device."""
        images = images.to(self.mean)
        if self.channels == "bgr":
            images = images.flip(1)
        elif self.channels == "grey":
            images = (images * images.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return (images.to(memory_format=self.layout) - self.mean).div_(self.std)

    def forward(self, images: Tensor) -> Tensor:
        if self.needs_pairs and len(images) == 1:
            return self.forward(images.repeat(2, 1, 1, 1))[:1]
        logits = self.logits_of(lambda: self.network(self.normalise(images)), len(images))
        if len(images) == 1 and logits.requires_grad and logits.device.type == "cpu":
            repair_batch_norm(logits)
        return logits.to(images.device, self.mean.dtype)

    def logits_of(self, run_network: Callable[[], Any], count: int) -> Tensor:
        squash = _LastSquash()
        with squash if self.reading.undo == "squash" else nullcontext():
            returned = run_network()
        return self.read(returned, squash, count)

    def read(self, returned: Any, squash: _LastSquash, count: int) -> Tensor:
        outputs = _outputs(returned)
        # In train mode, a network with an auxiliary head returns more, with the main output first.
        logits = outputs.get(self.reading.place, next(iter(outputs.values()))).reshape(count, -1)
        if self.reading.undo == "squash" and squash.before is not None:
            # The squash's own input is exact even where the probabilities have saturated.
            logits = squash.before.reshape(count, -1)
        elif self.reading.undo == "probabilities":
            limits = torch.finfo(logits.dtype)
            logits = (
                logits.clamp(min=limits.tiny).log()
                if logits.shape[1] > 1
                else logits.logit(limits.eps)
            )
        # One output gives half to each side, so that both classes have a gradient.
        return logits if logits.shape[1] > 1 else torch.cat([-logits, logits], dim=1) / 2


def _outputs(returned: Any) -> dict[str | int | None, Tensor]:
    if isinstance(returned, Tensor):
        return {None: returned}
    if isinstance(logits := getattr(returned, "logits", None), Tensor):
        return {"logits": logits}
    if isinstance(returned, Mapping):
        pairs: Any = [("logits", returned["logits"])] if "logits" in returned else returned.items()
    else:
        pairs = enumerate(returned) if isinstance(returned, tuple | list) else []
    return {place: value for place, value in pairs if isinstance(value, Tensor)}


def find_reading(module: LogitModule, probe: Tensor, classes: list[str] | None) -> Tensor:
    """Run the network once and set where its logits are read. Gives those of the probe."""
    with torch.no_grad(), _LastSquash() as squash:
        returned = module.network(module.normalise(probe))
    outputs = _outputs(returned)
    place = _fitting_output(outputs, len(probe), classes)
    rows = outputs[place].reshape(len(probe), -1)
    if rows.shape[1] > 1:
        hidden = bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < 1e-4).all())
    else:
        # One value in [0, 1] could be either, but only TorchScript hides its sigmoid.
        graph = getattr(module.network, "inlined_graph", None)
        hidden = graph is not None and "sigmoid" in list(graph.nodes())[-1].kind()
    seen = squash.after is not None and torch.equal(squash.after.flatten(), rows.flatten())
    module.reading = Reading(place, "squash" if seen else "probabilities" if hidden else "nothing")
    return module.read(returned, squash, len(probe)).cpu()


def _fitting_output(
    outputs: dict[str | int | None, Tensor], count: int, classes: list[str] | None
) -> str | int | None:
    widths = {
        place: value[0].numel()
        for place, value in outputs.items()
        if value.is_floating_point()
        and value.shape[:1] == (count,)
        and sum(length > 1 for length in value.shape[1:]) <= 1
    }
    fitting = [
        place for place, width in widths.items() if classes is None or max(width, 2) == len(classes)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if classes is not None and len(outputs) == len(widths) == 1:
        raise InputError(
            f"The network has {next(iter(widths.values()))} outputs, but the classes are "
            f"{listing(classes)} ({len(classes)} in all). "
            "List the network's own classes, in output order, under `classes`."
        )
    shapes = listing(
        f"{'a tensor' if place is None else f'[{place!r}]'} of shape {tuple(value.shape)}"
        for place, value in outputs.items()
    )
    wanted = "class scores" if classes is None else f"scores of the {len(classes)} classes"
    raise InputError(
        f"Exactly one of the network's outputs must hold the {wanted}. "
        f"For {count} images it returned: {shapes}."
    )
