"""A network up to the features that its head takes."""

import copy
from contextlib import suppress

import torch
from torch import Tensor, nn

from xaibench.contracts.network import Network
from xaibench.errors import NotApplicable, nearest


class _HeadInput(nn.Module):
    """Runs the whole network, and returns what one submodule was given."""

    def __init__(self, network: nn.Module, head: str) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, images: Tensor) -> Tensor:
        given: list[Tensor] = []
        head = self.network.get_submodule(self.head)
        with head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
            self.network(images)
        if not given:
            raise NotApplicable(f"the network never calls its layer '{self.head}'")
        return given[0].flatten(1)


@torch.no_grad()
def up_to_head(network: Network, head: str | None, images: Tensor) -> nn.Module:
    """`images` are normalised ones to check it on."""
    layers = dict(network.module.named_modules())
    head = head or network.head_name
    if not head or head not in layers:
        problem = f"no layer '{head}'. {nearest(head, layers)}" if head else "no linear layer"
        raise NotApplicable(f"the network has {problem}")
    hooked = _HeadInput(network.module, head)
    features = hooked(images.clone())
    # If the network ends with its head, cutting that off is better than a hook: fast paths then
    # apply, and the head's weights stay out of the features' key.
    with suppress(Exception):
        cut = copy.deepcopy(network.module)
        cut.set_submodule(head, nn.Identity())
        returned = cut(images.clone())
        if torch.equal(getattr(returned, "logits", returned), features):
            return cut
    return hooked
