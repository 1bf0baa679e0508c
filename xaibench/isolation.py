"""Keeping what one plugin does to the process's global state away from the others."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from xaibench.devices import full_float32, seeded_torch


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


# How to read and to set each of torch's global settings that can change a result.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, _set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (lambda: torch.backends.mkldnn.enabled, partial(setattr, torch.backends.mkldnn, "enabled")),
]


@contextmanager
def plain_torch() -> Iterator[None]:
    """Start from torch's defaults, with gradients and in full float32, and undo any change."""
    before = [get() for get, _ in _SETTINGS]
    try:
        torch.set_default_dtype(torch.float32)
        _set_default_device(torch.device("cpu"))
        # Leaving inference mode resets autograd's other settings too, so only where it is on.
        leaving = (
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
        )
        with leaving, torch.enable_grad(), full_float32():
            yield
    finally:
        for (get, put), value in zip(_SETTINGS, before, strict=True):
            if get() != value:
                put(value)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for code that draws from them, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with seeded_torch(seed):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def generator_states() -> list[object]:
    """Of all global generators. Two calls give equal lists unless something drew in between."""
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states += torch.cuda.get_rng_state_all()
    if torch.backends.mps.is_available():
        states.append(torch.mps.get_rng_state())
    in_torch = [state.numpy().tobytes() for state in states]
    _, words, *position = np.random.get_state()
    return [random.getstate(), np.asarray(words).tobytes(), position, in_torch]
