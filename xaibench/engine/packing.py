"""Results as JSON plus safetensors, so that nothing stored is ever a pickle."""

import json
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor


def pack(value: Any) -> tuple[str, bytes | None]:
    arrays: dict[str, Tensor] = {}

    def set_aside(inner: Any) -> Any:
        if isinstance(inner, np.generic):
            return inner.item()
        if isinstance(inner, Tensor):
            form, tensor = "tensor", inner.detach().cpu().contiguous().clone()
        elif isinstance(inner, np.ndarray):
            form, tensor = "numpy", torch.from_numpy(inner.copy())
        elif isinstance(inner, bytes):
            form, tensor = "bytes", torch.from_numpy(np.frombuffer(inner, np.uint8).copy())
        else:
            raise TypeError(
                f"a {type(inner).__name__} can't be stored; use numbers, text, arrays, "
                "and lists or dicts of them"
            )
        arrays[name := str(len(arrays))] = tensor
        return {"$array": name, "form": form}

    text = json.dumps(value, default=set_aside)
    return text, safetensors.torch.save(arrays) if arrays else None


def unpack(text: str, blob: bytes | None) -> Any:
    arrays = safetensors.torch.load(blob) if blob else {}

    def restore(mapping: dict[str, Any]) -> Any:
        if "$array" not in mapping:
            return mapping
        tensor = arrays[mapping["$array"]]
        if mapping["form"] == "tensor":
            return tensor
        return tensor.numpy() if mapping["form"] == "numpy" else tensor.numpy().tobytes()

    return json.loads(text, object_hook=restore)
