"""Choosing a device, and making it compute in real float32."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from xaibench.errors import InputError, reason

Precision = Literal["float32", "bfloat16", "float16"]


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device if it works; by default CUDA or MPS when there is one."""
    if name in (None, "auto"):
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    assert name is not None
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device '{name}' can't be used: {reason(error)}") from error
    return torch.device(name)


def describe_hardware(device: torch.device) -> str:
    """What timings depend on."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    capability, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{device.type} ({platform.machine()}, {capability}, threads: {threads})"


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn TF32 off, which CUDA convolutions use by default, and any autocast of the caller's."""
    cudnn: Any = torch.backends.cudnn
    backends = [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]
    before = [backend.fp32_precision for backend in backends]
    # Not `torch.autocast(enabled=False)`: inside it, a plugin's own autocast keeps stale weights.
    casting = {device: torch.is_autocast_enabled(device) for device in ("cpu", "cuda", "mps")}
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        for device in casting:
            torch.set_autocast_enabled(device, False)
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
        for device, enabled in casting.items():
            torch.set_autocast_enabled(device, enabled)
