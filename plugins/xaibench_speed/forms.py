"""The faster forms of a network, from the most rewritten to the least."""

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn

from xaibench.devices import Precision, allows_channels_last
from xaibench_speed.checking import same_outputs
from xaibench_speed.fusing import fuse, speed_up_layers, trace
from xaibench_speed.incremental import Incremental
from xaibench_speed.steps import watch

# On larger images, memory matters more than what packed weights and a kept heap gain.
_LARGEST_FUSED_PIXELS = 640 * 640


class ChannelsLast(nn.Module):
    """A network whose weights and activations keep each pixel's channels together."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> object:
        return self.network(images.contiguous(memory_format=torch.channels_last))


class Reduced(nn.Module):
    """Convolutions and linear layers in 16 bits, which only the user may choose."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)

    def forward(self, images: Tensor) -> object:
        with torch.autocast(images.device.type, self.dtype):
            return self.network(images)


def _fused(network: nn.Module, images: Tensor) -> fx.GraphModule:
    traced = trace(network, images)
    fuse(traced)
    return traced


def _in_any_layout(network: nn.Module, images: Tensor) -> nn.Module:
    if watch(network, images).relies_on_layout:
        raise ValueError("the network writes to a value that is a view in one layout only")
    return network


# Each takes a network and images for it, and raises if the network's structure rules it out.
Rewrite = Callable[[nn.Module, Tensor], nn.Module]
_CPU_FORMS: dict[str, Rewrite] = {
    "fused, incremental": lambda network, images: Incremental(
        _fused(network, images), same_outputs
    ),
    "fast layers": lambda network, images: speed_up_layers(_in_any_layout(network, images)),
}
_CHANNELS_LAST_FORMS: dict[str, Rewrite] = {
    "folded, channels-last": lambda network, images: ChannelsLast(trace(network, images)),
    "channels-last": lambda network, images: ChannelsLast(_in_any_layout(network, images)),
}


def has_memory_to_spare(probe: Tensor, device: torch.device) -> bool:
    return device.type == "cpu" and probe[0, 0].numel() <= _LARGEST_FUSED_PIXELS


def forms_to_try(probe: Tensor, device: torch.device, precision: Precision) -> dict[str, Rewrite]:
    """By name, fastest first."""
    forms: dict[str, Rewrite] = {}
    if has_memory_to_spare(probe, device) and precision == "float32":
        forms |= _CPU_FORMS
    if allows_channels_last(device):
        forms |= _CHANNELS_LAST_FORMS
    forms["folded"] = trace
    if precision != "float32":
        forms["plain"] = lambda network, _: network
    return forms
