"""`case.model.module`: any network as one plain module, from RGB images in [0, 1] to logits."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from xaibench.contracts.gradients import repair_batch_norm
from xaibench.contracts.outputs import Reader
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.image.resizing import LUMA

ACTIVATIONS = frozenset(
    {"relu", "relu6", "hardtanh", "leaky_relu", "prelu", "rrelu", "threshold", "tanh"}
    | {"elu", "selu", "celu", "gelu", "silu", "mish", "hardswish", "softplus"}
)
"""The names of torch's activation functions, without the sigmoids that serve as gates."""


class Focus:
    """How outputs become the present target's logits. A module's copies all share it."""

    def __init__(self) -> None:
        self.apply: Callable[[Tensor], Tensor] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class LogitModule(nn.Module):
    """The user's `network` between its normalisation and its logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.channels = preprocessing.channels
        self.reader, self.focus = Reader(), Focus()
        self.needs_pairs = False
        self.one_at_a_time = False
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
            images = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return (images.to(memory_format=self.layout) - self.mean).div_(self.std)

    def forward(self, images: Tensor) -> Tensor:
        """N×classes logits for N×3×H×W images in [0, 1]."""
        if self.one_at_a_time and len(images) > 1 and not self.training:
            return torch.cat([self.forward(image) for image in images.split(1)])
        given = images.repeat(2, 1, 1, 1) if self.needs_pairs and len(images) == 1 else images
        logits = self.logits_of(lambda: self.network(self.normalise(given)), len(given))
        if len(given) == 1 and logits.requires_grad and logits.device.type == "cpu":
            repair_batch_norm(logits)
        return logits[: len(images)].to(images.device, self.mean.dtype)

    def logits_of(self, run_network: Callable[[], Any], count: int) -> Tensor:
        """The logits within what `run_network()` returns for `count` images."""
        outputs = self.reader(run_network, count)
        return self.focus.apply(outputs) if self.focus.apply else outputs


def outline(module: nn.Module) -> list[Any]:
    """A summary that changes when a layer is swapped, hooked, reconfigured or set to training."""

    def described(name: str, value: Any) -> Any:
        if "hook" in name:
            return list(value) if isinstance(value, dict) else None
        return value if isinstance(value, int | float | str) else type(value)

    return [
        (id(layer), type(layer), {name: described(name, v) for name, v in vars(layer).items()})
        for layer in module.modules()
    ]
