"""When each module was imported, to tell whether its file has been edited since."""

import os
import sys
import time
import uuid
from pathlib import Path

_last_look: float | None = None


def note_imports() -> None:
    """Stamp the modules that are new since the last call. Call it just before importing."""
    global _last_look
    for module in list(sys.modules.values()):
        # On the spec, as reloading a module makes a new one.
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if hasattr(spec, "__dict__"):
            vars(spec).setdefault("xaibench_imported_after", _last_look)
    _last_look = time.time()


def outdated_import(name: str, file: Path) -> str | None:
    """A token for this import of a module, if its file may have changed since. Else None."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or spec.origin is None or Path(spec.origin) != file:
        return None
    imported_after = getattr(spec, "xaibench_imported_after", _last_look)
    if imported_after is None:
        import psutil

        imported_after = psutil.Process(os.getpid()).create_time()
    # A time in the future comes from another machine's clock, and says nothing.
    if imported_after < file.stat().st_mtime <= time.time():
        return str(vars(spec).setdefault("xaibench_token", uuid.uuid4().hex))
    return None
