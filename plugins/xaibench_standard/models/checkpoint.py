"""Reading a checkpoint's weights and class names, and never its code."""

import argparse
import json
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

import xaibench
from xaibench.errors import listing
from xaibench_standard.models.saved_classes import nested_mappings, parse_metadata, saved_orders

_SCALAR, _ARRAY = np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]
# Plain data that scripts save beside their weights, such as their arguments and a best score.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    # Paths from any system. Python 3.13 pickles them under pathlib._local.
    *(
        (pure, f"{module}.{name}")
        for pure in (PurePosixPath, PureWindowsPath)
        for name in (pure.__name__, pure.__name__.removeprefix("Pure"))
        for module in ("pathlib", "pathlib._local")
    ),
    # NumPy 1's names for what NumPy 2 moved, and the reverse.
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((_ARRAY, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    np.ndarray,
    *(type(np.dtype(name)) for name in ("f2", "f4", "f8", "i4", "i8", "u1", "bool", "str")),
]
# transformers and timm save these files with a config.json beside them.
_SAVED_WITH_CONFIG = {"model.safetensors", "pytorch_model.bin"}


class Checkpoint:
    """What a safetensors file or a file from torch.save holds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._metadata: dict[str, Any] = {}
        try:
            self._content = self._read()
        except Exception as error:
            code = re.search(r"GLOBAL (\S+)", str(error))
            if isinstance(error, pickle.UnpicklingError) and code:
                raise self.error(
                    f"holds pickled code ({code[1]}), which is never run. If you trust it, load it "
                    "yourself and save the weights alone: "
                    "torch.save(model.state_dict(), 'weights.pt')"
                ) from None
            cause = str(error).partition("\n")[0].partition(". ")[0]
            problem = f"can't be read as weights ({type(error).__name__}: {cause})"
            raise self.error(problem) from None

    def _read(self) -> Any:
        if self.path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(self.path, "pt") as file:
                self._metadata = file.metadata() or {}
            return safetensors.torch.load_file(self.path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(self.path, map_location="cpu", weights_only=True)

    def error(self, problem: str) -> xaibench.InputError:
        return xaibench.InputError(f"{self.path} {problem}.", ("weights",))

    def state_dicts(self) -> Iterator[tuple[str, Mapping[Any, Any]]]:
        """Each mapping that holds tensors, after the keys that lead to it, joined by dots."""
        for place, mapping in nested_mappings(self._content):
            if any(isinstance(k, str) and isinstance(v, Tensor) for k, v in mapping.items()):
                yield place, mapping

    def outputs(self, layer: str) -> int | None:
        """How many outputs the saved layer of this name has, if it is there."""
        for _, state in self.state_dicts():
            for key, value in state.items():
                if f".{key}".endswith(f".{layer}.weight"):
                    return len(value)
        return None

    def classes(self, labels: Sequence[str], will_train: bool = False) -> list[str] | None:
        """The classes in output order, if they were saved. `labels` are the dataset's.

        A network that `will_train` on other labels has no use for its old classes.
        """
        metadata = parse_metadata(self._metadata)
        sources = {"": self._content, "metadata": metadata, "config.json": self._config()}
        orders = saved_orders(sources, labels)
        # A file may hold both folder names and descriptions; the dataset tells which are meant.
        fitting = {key: names for key, names in orders.items() if set(labels) <= set(names)}
        if fitting or will_train:
            orders = fitting
        if len({tuple(names) for names in orders.values()}) > 1:
            told = "; ".join(f"{key}: {listing(names)}" for key, names in orders.items())
            raise self.error(f"gives several class orders ({told}). Choose one with `classes`")
        return next(iter(orders.values()), None)

    def _config(self) -> Any:
        config = self.path.with_name("config.json")
        if self.path.name in _SAVED_WITH_CONFIG and config.is_file():
            return json.loads(config.read_bytes())
        return None
