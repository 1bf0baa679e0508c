"""A user's own network."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

import xaibench
from xaibench.contracts import Factory
from xaibench.errors import listing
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
        factory = self.factory.load()
        if missing := [name for name in _required_arguments(factory) if name not in self.args]:
            raise xaibench.InputError(
                f"The factory needs a value for {listing(missing)}. Give init "
                f"`--set args.{missing[0]}=VALUE`, or the spec `args: {{{missing[0]}: VALUE}}`.",
                ("args",),
            )
        module = factory(**self.args)
        if not isinstance(module, nn.Module):
            message = f"The factory returned a {type(module).__name__}, not a torch.nn.Module."
            raise xaibench.InputError(message, ("factory",))
        if self.weights:
            checkpoint = Checkpoint(self.weights)
            load_weights(module, checkpoint, self.weights_key)
            classes = self.classes or checkpoint.classes(classes, self.train is not None) or classes
        return self.network(module, classes)


def _required_arguments(factory: Callable[..., Any]) -> list[str]:
    try:
        # A decorator may supply arguments of the function that it wraps.
        parameters = inspect.signature(factory, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):  # as for a compiled function
        return []
    named = (one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return [one.name for one in named if one.default is one.empty]
