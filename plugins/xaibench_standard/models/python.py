"""A user's own network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

import xaibench
from xaibench.contracts import Factory
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.own import OwnModel
from xaibench_standard.models.weights import load_weights


class PythonModel(OwnModel):
    """Your own network, from a function or class that returns a torch module."""

    name = "python"
    factory: Factory
    """The callable, as file.py:name or package.module:name."""
    args: dict[str, Any] = {}
    """Keyword arguments for the factory."""
    weights: Path | None = None
    """A safetensors file, or a checkpoint from torch.save."""
    weights_key: str | None = None
    """Which set of weights, where the checkpoint holds several, such as model_ema."""

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        module = self.factory.load()(**self.args)
        if not isinstance(module, nn.Module):
            message = f"The factory returned a {type(module).__name__}, not a torch.nn.Module."
            raise xaibench.InputError(message, ("factory",))
        if self.weights:
            checkpoint = Checkpoint(self.weights)
            load_weights(module, checkpoint, self.weights_key)
            classes = self.classes or checkpoint.classes(classes, self.train is not None) or classes
        return self.network(module, classes)
