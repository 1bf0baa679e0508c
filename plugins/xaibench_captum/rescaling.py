"""A network in the form that Captum's DeepLift needs: one known module per non-linear call."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

import xaibench
from xaibench.contracts import ACTIVATIONS

_ELEMENTWISE = ACTIVATIONS | {"sigmoid", "hardsigmoid", "clamp", "clamp_min"}
_WITHOUT_RULE = {
    *("layer_norm", "group_norm", "instance_norm", "rms_norm", "local_response_norm"),
    *("scaled_dot_product_attention", "multi_head_attention_forward"),
}


class Rescaled(nn.Module):
    """Takes an image and its reference as a batch of two.

    Captum hooks modules of a few types before the pass, each of which must run once. So a first
    pass makes one for each call, and later passes hand them out in the same order.
    """

    def __init__(self, network: nn.Module, image: Tensor) -> None:
        super().__init__()
        # Not a submodule, so that Captum hooks none of the network's own layers.
        self._network = network.__call__
        self.steps = nn.ModuleList()
        self.logits: list[Tensor] = []
        """Of each pass."""
        if not self(image[None].clone().requires_grad_()).requires_grad:
            raise xaibench.NotApplicable("the model gives no gradient")

    def forward(self, pair: Tensor) -> Tensor:
        with _Rerouting(self.steps):
            logits: Tensor = self._network(pair)
        self.logits.append(logits.detach())
        return logits


class _Rerouting(TorchFunctionMode):
    """Sends functional non-linearities through modules, which DeepLIFT can hook."""

    def __init__(self, steps: nn.ModuleList) -> None:
        super().__init__()
        self._steps, self._places = steps, itertools.count()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        spelling = getattr(func, "__name__", "").partition(".")[0]
        name = spelling.strip("_")
        # Without its parameters' gradients, whatever has a gradient depends on the image.
        args = [one.detach() if isinstance(one, nn.Parameter) else one for one in args]
        varies = [isinstance(one, Tensor) and one.requires_grad for one in args]
        if varies[:1] != [True]:
            return func(*args, **kwargs)
        if name in _WITHOUT_RULE or (name in ("matmul", "bmm") and all(varies)):
            raise xaibench.NotApplicable(f"there is no rule for {name}, which the network uses")
        if name in _ELEMENTWISE:
            # Captum's rule for ReLU is the rescale rule, which reads only inputs and outputs.
            step, rest = self._next(nn.ReLU), args[1:]
            step.forward = lambda given: func(given.clone(), *rest, **kwargs)
            # Copies, as its hooks on a tensor would change the gradient of all that reads it.
            result = step(args[0].clone()).clone()
        elif name in ("mul", "imul") and varies == [True, True]:
            result = _product(*args)
        elif name == "max_pool2d":
            windows = _windows(func(*args, **kwargs).shape, *args, **kwargs)
            result = self._largest(windows)
        elif name == "adaptive_max_pool2d" and func(*args, **kwargs).shape[2:] == (1, 1):
            result = self._largest(args[0].flatten(2)[:, :, None, None])
        else:
            return func(*args, **kwargs)
        in_place = spelling in (f"{name}_", "__imul__") or kwargs.get("inplace")
        return args[0].copy_(result) if in_place else result

    def _next(self, make: Callable[[], nn.Module]) -> nn.Module:
        if (place := next(self._places)) == len(self._steps):
            self._steps.append(make())
        return self._steps[place]

    def _largest(self, windows: Tensor) -> Tensor:
        pool = self._next(lambda: nn.MaxPool1d(windows.shape[-1]))
        return pool(windows.flatten(1, -2)).reshape(windows.shape[:-1]).clone()


def _product(left: Tensor, right: Tensor) -> Tensor:
    """With each factor's change weighted by the other's mean, which gives their Shapley values."""
    left, right = torch.broadcast_tensors(left, right)
    linear = left * right.detach().mean(0) + right * left.detach().mean(0)
    return (left * right).detach() + (linear - linear.detach())


def _windows(
    shape: torch.Size,
    given: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *others: Any,
    **options: Any,
) -> Tensor:
    """Each pooling window along a last axis. Captum's rule drops changes where windows overlap."""
    kernel, step, margin, gap = (
        torch.tensor(value).expand(2).tolist()
        for value in (kernel_size, stride or kernel_size, padding, dilation)
    )
    spare = [margin[1], margin[1] + step[1], margin[0], margin[0] + step[0]]
    padded = pad(given, spare, value=torch.finfo(given.dtype).min)
    for axis in (0, 1):
        span = gap[axis] * (kernel[axis] - 1) + 1
        padded = padded.unfold(2 + axis, span, step[axis])[..., :: gap[axis]]
    return padded[:, :, : shape[2], : shape[3]].flatten(4)
