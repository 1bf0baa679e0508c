"""Taking one tensor from whatever a network returns: a tuple, list, dict or object, also nested."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from xaibench.contracts.network import Ending
from xaibench.errors import InputError, listing

Place = str | int | None
"""A key or position; `a.0` inside another; None for a bare tensor."""
_DEEPEST = 3
_SQUASHES = {"softmax", "log_softmax", "sigmoid", "sigmoid_", "special_expit", "special_softmax"}


@dataclass(frozen=True)
class FirstPass:
    """What a network returned for a few images, from which a task chooses its `Reader`."""

    count: int
    outputs: dict[Place, Tensor]
    endings: dict[Place, Ending]
    is_for_run: bool = True
    """False in `xaibench.explain` and `score`, whose caller picks a target and gets no verdict."""


@dataclass(frozen=True)
class Reader:
    """Turns what a network returns into its outputs: one tensor, with a row per image."""

    place: Place = None
    classes: tuple[str, ...] = field(default=(), kw_only=True)
    """The outputs' classes, where they differ from the network's, as by an added background."""

    @property
    def watches_network(self) -> bool:
        """Whether `__call__` needs to see the network run, and not only what it returns."""
        return False

    def __call__(self, run_network: Callable[[], Any], count: int) -> Tensor:
        """Call `run_network()` for `count` images, and read what it returns."""
        return self.read(named_outputs(run_network()), count)

    def read(self, tensors: dict[Place, Tensor], count: int) -> Tensor:
        """The outputs among the returned tensors, with a row for each of `count` images."""
        # In train mode, a network with an auxiliary head returns more, with the main output first.
        chosen = tensors.get(self.place, next(iter(tensors.values())))
        return chosen if chosen.ndim > 1 else chosen.reshape(count, -1)


class LastSquash(TorchFunctionMode):
    """Run a network inside it to learn what its last softmax or sigmoid took and gave.

    That input is exact where probabilities saturate. A module, a function and a method all count.
    """

    name = ""
    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _SQUASHES:
            return func(*args, **kwargs)
        given = args[0] if args else kwargs["input"]
        self.name = func.__name__
        self.before = given.clone() if self.name.endswith("_") else given
        result = func(*args, **kwargs)
        self.after = result.detach().clone()  # A rule may overwrite the result.
        return result


def named_outputs(returned: Any, depth: int = _DEEPEST) -> dict[Place, Tensor]:
    """Each tensor in what a network returned, by its key or position."""
    if isinstance(returned, Tensor):
        return {None: returned.dequantize() if returned.is_quantized else returned}
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, tuple | list):
        returned = dict(enumerate(returned))
    parts = returned if isinstance(returned, Mapping) else getattr(returned, "__dict__", {})
    return {
        outer if inner is None else f"{outer}.{inner}": tensor
        for outer, part in parts.items()
        if depth
        for inner, tensor in named_outputs(part, depth - 1).items()
    }


def chosen_place(outputs: dict[Place, Tensor], output: str | int) -> Place:
    """What a model's `output` setting names: a key, or else a position."""
    by_text = {str(place): place for place in outputs}
    if str(output) in by_text:
        return by_text[str(output)]
    if isinstance(output, int) and -len(outputs) <= output < len(outputs):
        return list(outputs)[output]
    message = f"The network has no output {output!r}. It returns {describe_outputs(outputs)}."
    raise InputError(message, ("output",))


def describe_outputs(outputs: dict[Place, Tensor]) -> str:
    """The keys or positions and the shapes of a network's outputs, for a message."""
    return listing(
        f"{'a tensor' if place is None else f'[{place!r}]'} of shape {tuple(value.shape)}"
        for place, value in outputs.items()
    )
