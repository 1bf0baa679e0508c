"""Finding the names of a network's classes in what was saved beside its weights."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import yaml
from torch import Tensor

from xaibench.names import composed

_NAME_TO_INDEX = {"class_to_idx", "class2idx", "label2id", "label_to_idx"}
_INDEX_TO_NAME = {"idx_to_class", "idx2class", "id2label", "idx_to_label"}
_CLASS_KEYS = {"classes", "class_names", "names", "label_names"} | _NAME_TO_INDEX | _INDEX_TO_NAME


def classes_in_metadata(metadata: Mapping[str, str], labels: Sequence[str]) -> list[str] | None:
    """The classes in output order, from a file that stores only text beside its weights."""
    return next(iter(saved_orders({"": parse_metadata(metadata)}, labels).values()), None)


def parse_metadata(metadata: Mapping[str, str]) -> dict[str, Any]:
    return {key: _parsed(text) for key, text in metadata.items()}


def saved_orders(sources: Mapping[str, Any], labels: Sequence[str]) -> dict[str, list[str]]:
    """Each list of classes in the sources, by the keys that lead to it."""
    return {
        f"{place}.{key}".lstrip("."): names
        for source, content in sources.items()
        for place, mapping in nested_mappings(content, source)
        for key, value in mapping.items()
        if (name := str(key).lower()) in _CLASS_KEYS
        and (names := ordered_names(value, labels, name in _NAME_TO_INDEX))
    }


def ordered_names(saved: Any, labels: Sequence[str], by_name: bool = False) -> list[str] | None:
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


def nested_mappings(content: Any, place: str = "") -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Each mapping within `content`, after the keys that lead to it, joined by dots."""
    content = vars(content) if isinstance(content, argparse.Namespace) else content
    if isinstance(content, Mapping):
        yield place, content
        for key, inner in content.items():
            yield from nested_mappings(inner, f"{place}.{key}".lstrip("."))
