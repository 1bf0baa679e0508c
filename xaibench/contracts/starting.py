"""What `xaibench init` asks of a plugin, and gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class SpecRequest:
    """The arguments of `xaibench init`."""

    folder: Path
    factory: str | None
    weights: Path | None
    known: dict[str, str]
    """The model's settings that the user gave, as YAML text."""
    parse: Callable[[str], dict[str, Any]]
    """Reads a spec's text as the host will."""


@dataclass(frozen=True)
class StartingSpec:
    """A spec's text, and what the user should do before trusting it."""

    text: str
    advice: str = ""
