"""Loading checkpoints as training scripts save them: whole or not at all, and never their code."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

import xaibench

# Plain data that scripts save beside their weights, such as their arguments and a best score.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    np.float64().__reduce__()[0],
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]
_USUAL_PLACES = ("state_dict", "model_state_dict", "model", "net")


def load_weights(module: nn.Module, path: Path) -> None:
    expected = module.state_dict()
    candidates = {place: _aligned(found, expected) for place, found in _state_dicts(_read(path))}
    if not candidates:
        raise _error(path, "holds no weights")
    overlap = {place: len(state.keys() & expected.keys()) for place, state in candidates.items()}
    best = [place for place in overlap if overlap[place] == max(overlap.values())]
    best = [place for place in best if place in _USUAL_PLACES] or best
    if len(best) > 1 and overlap[best[0]]:
        raise _error(
            path, f"holds several sets of weights ({xaibench.listing(best)}); save one alone"
        )
    state = candidates[best[0]]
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


def _aligned(state: dict[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the prefix that a wrapper such as DataParallel or Lightning put before each key."""
    state = {key.replace("_orig_mod.", ""): tensor for key, tensor in state.items()}
    starts = {key[: dot.end()] for key in state for dot in re.finditer(r"\.", key)}
    prefixes = sorted(
        {"", *(start for start in starts if start.count(".") <= 3)}, key=lambda p: (len(p), p)
    )
    prefix = max(prefixes, key=lambda start: sum(start + key in state for key in expected))
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}


def _error(path: Path, problem: str) -> xaibench.InputError:
    return xaibench.InputError(f"{path} {problem}.", ("weights",))
