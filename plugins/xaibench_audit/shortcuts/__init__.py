"""The shortcut audit. These are the names that a plugin needs to add a kind of cue."""

from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Change, Cue, Way

__all__ = ["Change", "Context", "Cue", "Finder", "Way"]
