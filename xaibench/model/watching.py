"""Following an image through one forward pass, operator by operator, also inside TorchScript."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xaibench.contracts.network import Ending

_LAYERS = re.compile(r"conv|linear|matmul|mm$|mv$|^dot$")
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(["softmax", "safe_softmax", "sigmoid", "log_sigmoid_forward"], "squashed"),
    **dict.fromkeys(["log", "logit", "log_softmax"], "raw"),
    # These can keep a value between 0 and 1, but needn't make it a probability.
    **dict.fromkeys(["exp", "tanh", "erf", "hardsigmoid", "hardtanh", "reciprocal"], "unknown"),
}


class Watcher(TorchDispatchMode):
    """Notes what each value that depends on the images went through since its last linear layer."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self._endings: dict[int, Ending | None] = {_memory(images): "raw"}
        self._count = len(images)
        self.largest_bytes = 1
        """The size of the largest activation."""
        self.pools_batch = False
        """Whether one number was made from the whole batch, as `images.max()` does."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def ending(self, output: Tensor) -> Ending:
        return self._endings.get(_memory(output)) or "unknown"

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        ending = self._ending_after(func.overloadpacket.__name__.strip("_"), args, given)
        result = func(*args, **kwargs or {})
        for made in tree_leaves(result):
            if isinstance(made, Tensor):
                self._endings[_memory(made)] = ending
                if ending and not made.is_sparse:
                    self.largest_bytes = max(self.largest_bytes, made.nbytes)
        first = result[0] if isinstance(result, tuple | list) and result else result
        is_one_number = first.numel() == 1 if isinstance(first, Tensor) else isinstance(first, bool)
        self.pools_batch |= bool(ending) and is_one_number and self._count > 1
        return result

    def _ending_after(self, operator: str, args: Any, given: list[Tensor]) -> Ending | None:
        """None for a value that doesn't depend on the images."""
        derived = [tensor for tensor in given if self._endings.get(_memory(tensor))]
        # `lift_fresh` brings in a constant, whose memory may once have held another value.
        if not derived or operator.startswith(("new_", "lift_fresh")) or operator.endswith("_like"):
            return None
        if operator in _ENDINGS:
            return _ENDINGS[operator]
        if operator == "clamp" and len(args) == 3 and args[1] is not None:
            return "squashed" if self.ending(args[0]) == "squashed" else "unknown"
        # A condition or an index chooses among values, and doesn't change their kind.
        values = [tensor for tensor in derived if tensor.dtype not in (torch.bool, torch.int64)]
        endings = {self.ending(tensor) for tensor in values}
        if endings == {"squashed"}:
            # Weights between 0 and 1 add probabilities up. Any others are a further layer.
            weights = (t for t in given if not self._endings.get(_memory(t)))
            is_layer = _LAYERS.search(operator) and not all(map(_are_shares, weights))
            return "raw" if is_layer else "squashed"
        return "raw" if "raw" in endings or _LAYERS.search(operator) else "unknown"


def _are_shares(weights: Tensor) -> bool:
    return bool(((weights >= 0) & (weights <= 1)).all())


def _memory(tensor: Tensor) -> int:
    """The same for a tensor and its views, so that writing to a slice marks the whole."""
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else id(tensor)
