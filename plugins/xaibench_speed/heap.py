"""How much freed memory glibc keeps. Elsewhere these do nothing."""

import ctypes
import mmap
import platform
from pathlib import Path

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Trimmed pages must be faulted in again, so a process is left alone below these.
_TOLERATED_SIZE, _TOLERATED_GROWTH = 2_000_000_000, 500_000_000
_size_when_trimmed = 0


def keep_freed_memory() -> None:
    """Otherwise each batch's activations go back to the kernel and are faulted in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 25)  # the most that versions before 2.35 accept
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 26)


def trim(always: bool = False) -> None:
    """Give back the holes that aligned tensors leave in the heap, once they have added up."""
    global _size_when_trimmed
    limit = max(_TOLERATED_SIZE, _size_when_trimmed + _TOLERATED_GROWTH)
    if _GLIBC and (always or _resident() > limit):
        _GLIBC.malloc_trim(0)
        _size_when_trimmed = _resident()


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
