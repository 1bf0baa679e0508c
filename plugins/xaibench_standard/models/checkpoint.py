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
import yaml
from torch import Tensor

import xaibench
from xaibench.errors import listing
from xaibench.names import composed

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
_NAME_TO_INDEX = {"class_to_idx", "class2idx", "label2id", "label_to_idx"}
_INDEX_TO_NAME = {"idx_to_class", "idx2class", "id2label", "idx_to_label"}
_CLASS_KEYS = {"classes", "class_names", "names", "label_names"} | _NAME_TO_INDEX | _INDEX_TO_NAME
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
        for place, mapping in _mappings(self._content):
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
        metadata = {key: _parsed(text) for key, text in self._metadata.items()}
        sources = {"": self._content, "metadata": metadata, "config.json": self._config()}
        orders = _saved_orders(sources, labels)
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


def classes_in_metadata(metadata: Mapping[str, str], labels: Sequence[str]) -> list[str] | None:
    """The classes in output order, from a file that stores only text beside its weights."""
    parsed = {key: _parsed(text) for key, text in metadata.items()}
    return next(iter(_saved_orders({"": parsed}, labels).values()), None)


def _saved_orders(sources: Mapping[str, Any], labels: Sequence[str]) -> dict[str, list[str]]:
    return {
        f"{place}.{key}".lstrip("."): names
        for source, content in sources.items()
        for place, mapping in _mappings(content, source)
        for key, value in mapping.items()
        if (name := str(key).lower()) in _CLASS_KEYS
        and (names := class_order(value, labels, name in _NAME_TO_INDEX))
    }


def class_order(saved: Any, labels: Sequence[str], by_name: bool = False) -> list[str] | None:
    """Names in output order, from a list or from a mapping between names and indices.

    Placeholders, such as LABEL_0, count as no names unless the dataset's `labels` are just those.
    """
    saved = saved.tolist() if isinstance(saved, np.ndarray | Tensor) else saved
    if isinstance(saved, Mapping):
        pairs = [(str(key), str(value)) for key, value in saved.items()]
        swapped = [(value, key) for key, value in pairs]
        indices = [str(index) for index in range(len(pairs))]
        readings = map(dict, [swapped, pairs] if by_name else [pairs, swapped])
        by_index = next((one for one in readings if one.keys() == set(indices)), None)
        saved = by_index and [by_index[index] for index in indices]
    if not isinstance(saved, list | tuple) or len(saved) < 2:
        return None
    if not all(isinstance(name, str | int | np.integer) for name in saved):
        return None
    names = [composed(str(name)) for name in saved]
    placeholders = all(name in (str(n), f"LABEL_{n}") for n, name in enumerate(names))
    return None if placeholders and not set(labels) & set(names) else names


def _parsed(text: str) -> Any:
    """safetensors stores only text: JSON, a printed list or dict, or names between commas."""
    if not text.startswith(("[", "{")):
        return [name.strip() for name in text.split(",")]
    try:
        # The base loader reads both quoting styles, and makes nothing but strings of the values.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return None


def _mappings(content: Any, place: str = "") -> Iterator[tuple[str, Mapping[Any, Any]]]:
    content = vars(content) if isinstance(content, argparse.Namespace) else content
    if isinstance(content, Mapping):
        yield place, content
        for key, inner in content.items():
            yield from _mappings(inner, f"{place}.{key}".lstrip("."))
