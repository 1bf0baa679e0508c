"""What a model builds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

from xaibench.contracts.preprocessing import Preprocessing

Ending = Literal["raw", "squashed", "unknown"]
"""What follows an output's last linear layer: nothing that bounds it, a softmax or sigmoid, or
something else."""


@dataclass(frozen=True)
class Network:
    """A torch module with what it takes and what its outputs mean."""

    module: nn.Module
    """Takes normalised images. What it may return is up to the task."""
    preprocessing: Preprocessing
    classes: Sequence[str] | None = None
    """In output order. Without names, outputs are numbered."""
    head: str | None = None
    """The submodule that turns pooled features into outputs, if it isn't the last linear layer."""
    output: str | int | None = None
    """The key or position of the scores, where the module returns several things."""
    returns: Literal["logits", "probabilities"] | None = None
    """What they are, where that can't be told."""
    endings: dict[str | int | None, Ending] = field(default_factory=dict)
    """By output, for a module that computes outside torch, where its steps can't be watched."""

    @property
    def head_name(self) -> str | None:
        """`head`, or else the last linear layer, if there is one."""
        layers = self.module.named_modules()
        linear = [name for name, layer in layers if isinstance(layer, nn.Linear)]
        return self.head or (linear[-1] if linear else None)
