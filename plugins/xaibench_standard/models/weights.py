"""Loading a checkpoint into a network, as training scripts save it: whole or not at all."""

import copy
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import xaibench
from xaibench.errors import listing
from xaibench_standard.models.checkpoint import Checkpoint

_USUAL_PLACES = {"", "state_dict", "model_state_dict", "model", "module", "net"}
# A set under such a name is as likely to be the shipped one as that in a usual place.
_RIVALS = re.compile(r"(?<![a-z])(ema|swa|avg|averag|shadow|best)", re.IGNORECASE)
# Wrappers nest about this deep, as in "module.model.net.".
_MOST_WRAPPERS = 3


class State(OrderedDict[str, Any]):
    """A state dict with each layer's version, under the attribute that torch looks for."""

    _metadata: dict[str, Any]


def load_weights(
    module: nn.Module,
    checkpoint: Checkpoint,
    key: str | None = None,
    *,
    preferred: Sequence[str] = (),
    unused: tuple[str, ...] = (),
    classifier: tuple[str, ...] = (),
    will_train: bool = False,
    rename: Callable[[State], Mapping[str, Tensor]] | None = None,
) -> None:
    """Load the set of weights under `key`; else under the first of `preferred`; else the only one.

    `unused` starts the keys of parts that only training needs, such as an auxiliary head.
    `classifier` starts those of the last layer, which need not fit if the network `will_train`.
    `rename` translates the keys of a set that doesn't fit as it is.
    """
    module = module.module if isinstance(module, nn.DataParallel) else module
    module = getattr(module, "_orig_mod", module)
    expected = module.state_dict()
    saved = _choose_set(_find_sets(module, checkpoint), checkpoint, key, preferred)
    given = rename(saved) if rename and saved.keys() != expected.keys() else saved
    state = _completed({k: v for k, v in given.items() if not k.startswith(unused)}, expected)
    head = {k: v for k, v in expected.items() if k.startswith(classifier)}
    if will_train and _misfits({k: state[k] for k in head if k in state}, head):
        state.update(head)
    if misfits := _misfits(state, expected):
        # Layers translate what their older versions saved, so torch has the last word.
        state._metadata = saved._metadata
        if not _loads(module, state):
            advice = ""
            if head and expected.keys() - state.keys() == head.keys():
                advice = ". It has no classifier: train one with `train: head`"
            raise checkpoint.error(f"doesn't fit the network. It {'; it '.join(misfits)}{advice}")
    else:
        state._metadata = getattr(expected, "_metadata", {}) | saved._metadata
    # A buffer may hold infinities, as an attention mask does.
    buffers = dict(module.named_buffers(remove_duplicate=False))
    if diverged := [k for k, v in state.items() if k not in buffers and _is_diverged(v)]:
        raise checkpoint.error(f"has NaN or infinite values in {listing(diverged, 4)}")
    module.load_state_dict(state)


def _find_sets(module: nn.Module, checkpoint: Checkpoint) -> dict[str, State]:
    """The sets of weights that fit best, by their place in the file."""
    expected = module.state_dict()
    sets = {
        f"{place}.{prefix}".strip("."): state
        for place, found in checkpoint.state_dicts()
        for prefix, state in _without_prefixes(found, expected)
    }
    if not sets:
        raise checkpoint.error("holds no weights")
    # Only parameters count, as an average may leave out the buffers.
    counted = dict(module.named_parameters()).keys() or expected.keys()
    overlap = {place: len(state.keys() & counted) for place, state in sets.items()}
    best = [place for place in sets if overlap[place] == max(overlap.values())]
    return {place: sets[place] for place in (best if overlap[best[0]] else best[:1])}


def _choose_set(
    sets: dict[str, State], checkpoint: Checkpoint, key: str | None, preferred: Sequence[str]
) -> State:
    def under(start: str) -> list[str]:
        if start in sets:
            return [start]
        return [place for place in sets if place.startswith(f"{start}.")]

    if key is None:
        usual = [place for place in sets if set(place.split(".")) <= _USUAL_PLACES]
        likely = [place for place in sets if not usual or place in usual or _RIVALS.search(place)]
        places = next(filter(None, map(under, preferred)), likely)
    elif not (places := under(key)):
        found = listing(map(repr, sets))
        message = f"{checkpoint.path} has no fitting weights under '{key}', only under {found}."
        raise xaibench.InputError(message, ("weights_key",))
    if not all(_same(sets[places[0]], sets[place]) for place in places[1:]):
        raise checkpoint.error(
            f"holds several sets of weights ({listing(map(repr, places))}), as when a "
            "moving average (EMA) is saved too. Name the one that you ship with `weights_key`"
        )
    return sets[places[0]]


def _without_prefixes(
    found: Mapping[Any, Any], expected: Mapping[str, Any]
) -> Iterator[tuple[str, State]]:
    """Without the prefix that a wrapper such as DataParallel or Lightning put before each key.

    Several prefixes fit equally well if the wrapper held several copies of the network.
    """
    entries = {str(key).replace("_orig_mod.", ""): value for key, value in found.items()}
    versions = {
        f"{layer}.".replace("_orig_mod.", ""): version
        for layer, version in getattr(found, "_metadata", {}).items()
    }
    starts = {key[: dot.end()] for key in entries for dot in re.finditer(r"\.", key)}
    prefixes = ["", *sorted(start for start in starts if start.count(".") <= _MOST_WRAPPERS)]
    fits = {prefix: sum(prefix + key in entries for key in expected) for prefix in prefixes}
    most = max(fits.values())
    best = [prefix for prefix in prefixes if fits[prefix] == most] if most else [""]
    for prefix in best:
        copies = tuple(other for other in best if other != prefix and other.startswith(prefix))
        state = State(
            (name, value)
            for key, value in entries.items()
            if key.startswith(prefix)
            if (name := key.removeprefix(prefix)) in expected
            or (isinstance(value, Tensor) and not key.startswith(copies))
        )
        state._metadata = {
            layer.removeprefix(prefix).rstrip("."): version
            for layer, version in versions.items()
            if layer.startswith(prefix)
        }
        yield prefix, state


def _completed(state: dict[str, Any], expected: Mapping[str, Any]) -> State:
    """With the entries that a whole checkpoint may lack."""
    # Old checkpoints lack this counter, which evaluation doesn't use.
    counters = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")}
    # safetensors keeps just one name of a tensor that layers share.
    addresses = {k: v.data_ptr() for k, v in expected.items() if isinstance(v, Tensor)}
    by_address = {address: state[k] for k, address in addresses.items() if k in state}
    shared = {k: by_address[address] for k, address in addresses.items() if address in by_address}
    return State(counters | shared | state)


def _misfits(state: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    problems = {
        "lacks": [key for key in expected if key not in state],
        "has keys that the network lacks:": [key for key in state if key not in expected],
        "has other shapes:": [
            f"{key} is {tuple(state[key].shape)}, not {tuple(value.shape)}"
            for key, value in expected.items()
            if isinstance(value, Tensor) and key in state and state[key].shape != value.shape
        ],
    }
    return [f"{what} {listing(keys, 4)}" for what, keys in problems.items() if keys]


def _loads(module: nn.Module, state: State) -> bool:
    try:
        copy.deepcopy(module).load_state_dict(state)
    except Exception:  # a layer's own loading code may raise anything
        return False
    return True


def _is_diverged(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and not value.isfinite().all()


def _same(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(
        torch.equal(value, second[key]) for key, value in first.items() if isinstance(value, Tensor)
    )
