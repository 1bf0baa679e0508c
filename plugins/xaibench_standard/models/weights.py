"""Loading checkpoints as training scripts save them: whole or not at all, and never their code."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

import xaibench

_SCALAR, _ARRAY = np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]
# Plain data that scripts save beside their weights, such as their arguments and a best score.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    # A checkpoint made on Windows, and NumPy 1's names for what NumPy 2 moved.
    (PureWindowsPath, "pathlib.WindowsPath"),
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_ARRAY, "numpy.core.multiarray._reconstruct"),
    _SCALAR,
    _ARRAY,
    np.ndarray,
    *(type(np.dtype(name)) for name in ("f2", "f4", "f8", "i4", "i8", "u1", "bool", "str")),
]
_USUAL_PLACES = {"", "state_dict", "model_state_dict", "model", "module", "net"}


def load_weights(module: nn.Module, path: Path, unused: tuple[str, ...] = ()) -> None:
    """`unused` starts the keys of parts that only training needs, such as an auxiliary head."""
    module = module.module if isinstance(module, nn.DataParallel) else module
    module = getattr(module, "_orig_mod", module)
    expected = module.state_dict()
    candidates = {
        f"{place}.{prefix}".lstrip(".") if prefix else place: state
        for place, found in _state_dicts(_read(path))
        for prefix, state in _aligned(found, expected)
    }
    if not candidates:
        raise _error(path, "holds no weights")
    overlap = {place: len(state.keys() & expected.keys()) for place, state in candidates.items()}
    best = [place for place in overlap if overlap[place] == max(overlap.values())]
    best = [place for place in best if set(place.split(".")) <= _USUAL_PLACES] or best
    if len(best) > 1 and overlap[best[0]]:
        raise _error(
            path, f"holds several sets of weights ({xaibench.listing(best)}); save one alone"
        )
    state = {key: v for key, v in candidates[best[0]].items() if not key.startswith(unused)}
    # Old checkpoints lack this counter, which evaluation doesn't use.
    state = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")} | state
    # safetensors keeps just one name of a tensor that layers share.
    shared = {tensor.data_ptr(): state[key] for key, tensor in expected.items() if key in state}
    state = {k: shared[v.data_ptr()] for k, v in expected.items() if v.data_ptr() in shared} | state
    problems = {
        "lacks": [key for key in expected if key not in state],
        "has keys that the network lacks:": [key for key in state if key not in expected],
        "has other shapes:": [
            f"{key} is {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
            for key, tensor in expected.items()
            if key in state and state[key].shape != tensor.shape
        ],
    }
    told = [f"{what} {xaibench.listing(keys, 4)}" for what, keys in problems.items() if keys]
    if told:
        raise _error(path, f"doesn't fit the network. It {'; it '.join(told)}")
    if diverged := [key for key, _ in module.named_parameters() if not state[key].isfinite().all()]:
        raise _error(path, f"has NaN or infinite values in {xaibench.listing(diverged, 4)}")
    module.load_state_dict(state)


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        code = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and code:
            raise _error(
                path,
                f"holds pickled code ({code[1]}), which is never run. If you trust it, load it "
                "yourself and save the weights alone: torch.save(model.state_dict(), 'weights.pt')",
            ) from None
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise _error(path, f"can't be read as weights ({type(error).__name__}: {cause})") from None


def _state_dicts(content: Any, place: str = "") -> Iterator[tuple[str, dict[str, Tensor]]]:
    if not isinstance(content, Mapping):
        return
    if tensors := {
        k: v for k, v in content.items() if isinstance(k, str) and isinstance(v, Tensor)
    }:
        yield place, tensors
    for key, inner in content.items():
        yield from _state_dicts(inner, f"{place}.{key}".lstrip("."))


def _aligned(
    state: dict[str, Tensor], expected: Mapping[str, Tensor]
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Without the prefix that a wrapper such as DataParallel or Lightning put before each key.

    Several prefixes fit equally well if the wrapper held several copies of the network.
    """
    state = {key.replace("_orig_mod.", ""): tensor for key, tensor in state.items()}
    starts = {key[: dot.end()] for key in state for dot in re.finditer(r"\.", key)}
    prefixes = ["", *sorted(start for start in starts if start.count(".") <= 3)]
    fits = {prefix: sum(prefix + key in state for key in expected) for prefix in prefixes}
    most = max(fits.values())
    for prefix in [prefix for prefix in prefixes if fits[prefix] == most] if most else [""]:
        yield prefix, {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _error(path: Path, problem: str) -> xaibench.InputError:
    return xaibench.InputError(f"{path} {problem}.", ("weights",))
