"""Choosing a device, and making it compute in real float32."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch

from xaibench.errors import InputError, reason

Precision = Literal["float32", "bfloat16", "float16"]
# How MPS and the CPU's allocators word it.
_NO_MEMORY = ("out of memory", "Invalid buffer size", "can't allocate memory", "not enough memory")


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
    """Wait until the device has finished its work, so that a timing is true."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def allows_channels_last(device: torch.device) -> bool:
    """Not on MPS, where a backward pass in that layout can abort the process before any check."""
    return device.type in ("cpu", "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for that."""
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed the generators of the CPU and the accelerators, and put them back afterwards."""
    with ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            torch.cuda.manual_seed_all(seed)
        if torch.backends.mps.is_available():
            undo.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


@contextmanager
def ieee_float32() -> Iterator[None]:
    """Keep cuDNN, cuBLAS and oneDNN from rounding float32 to TF32 or bfloat16.

    torch has old and new flags for this, and reading an old one raises if they disagree. Networks
    read and set the old ones, so both kinds are set.
    """
    cudnn: Any = torch.backends.cudnn
    onednn: Any = torch.backends.mkldnn
    backends = [cudnn, cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]
    backends += [onednn.conv, onednn.rnn, onednn.matmul]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    old_matmul = torch.get_float32_matmul_precision()
    try:
        old_cudnn = cudnn.allow_tf32
    except RuntimeError:
        old_cudnn = True  # as it disagrees with "ieee"
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        yield
    finally:
        torch.set_float32_matmul_precision(old_matmul)
        cudnn.allow_tf32 = old_cudnn
        for backend, precision in zip(backends, before, strict=True):
            # A flag that only followed a more general one has to go on following it.
            backend.fp32_precision = "none"
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn off reduced float32 arithmetic, and any autocast of the caller's."""
    # Not `torch.autocast(enabled=False)`: inside it, a plugin's own autocast keeps stale weights.
    casting = {device: torch.is_autocast_enabled(device) for device in ("cpu", "cuda", "mps")}
    try:
        for device in casting:
            torch.set_autocast_enabled(device, False)
        with ieee_float32():
            yield
    finally:
        for device, enabled in casting.items():
            torch.set_autocast_enabled(device, enabled)
