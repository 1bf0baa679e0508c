"""Names and paths as people type them. macOS stores an accent apart from its letter."""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from xaibench.errors import InputError, nearest

_UNSAFE_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|^\.|[. ]$')
# File systems allow 255 bytes, not letters, and Windows limits the whole path.
_NAME_BYTES = 120


def composed(text: str) -> str:
    """Equal for texts that differ only in how their accents are stored."""
    return unicodedata.normalize("NFC", text)


def sorted_classes(names: Iterable[str]) -> list[str]:
    """In numeric order if all are numbers, and else as torchvision's ImageFolder sorts them."""
    by_text = sorted(names)
    if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", name) for name in by_text):
        return sorted(by_text, key=float)
    return by_text


def existing(path: Path) -> Path:
    """`path` as it is on disk and absolute, or an error that offers the nearest name."""
    path = path.absolute()
    if path.exists():
        return path
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    siblings = {composed(sibling.name): sibling for sibling in missing.parent.glob("[!.]*")}
    if (same := siblings.get(composed(missing.name), missing)) != missing:
        return existing(same / path.relative_to(missing))
    hint = nearest(missing.name, siblings)
    raise InputError(f"{path} does not exist. {hint if hint.endswith('?') else ''}".strip())


def is_run_folder(folder: Path) -> bool:
    """Whether xaibench made this folder. Datasets use it to pass over a run's figures."""
    try:
        return bool(json.loads((folder / "manifest.json").read_bytes())["tool"] == "xaibench")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def free_stem(name: str, taken: set[str]) -> str:
    """A path that is safe on any system and unlike all others, also where case is ignored."""
    safe = "/".join(_safe_name(part) for part in name.split("/") if part)
    stem, count = safe, 1
    while stem.casefold() in taken:
        stem = f"{safe}-{(count := count + 1)}"
    taken.add(stem.casefold())
    return stem


def _safe_name(name: str) -> str:
    short = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", short)
