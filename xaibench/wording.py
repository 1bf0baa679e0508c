"""Times, sizes and counts in words."""

from xaibench.errors import counted, listing

_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6))


def duration(seconds: float) -> str:
    """In seconds, minutes or hours, whichever reads best."""
    if seconds < 90:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "under 0.01 s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def disk_space(size: float) -> str:
    """A number of bytes in MB, GB or TB."""
    unit, scale = next(pair for pair in _UNITS if size >= pair[1] or pair[0] == "MB")
    return f"{size / scale:.1f} {unit}"


def passed_over(counts: dict[str, int]) -> str:
    """A sentence on the files that a dataset didn't use, from their counts by kind."""
    kinds = sorted(counts, key=lambda kind: -counts[kind])
    listed = listing(f"{counts[kind]} {kind}" for kind in kinds)
    return f"Passed over {counted(sum(counts.values()), 'file')}: {listed}."
