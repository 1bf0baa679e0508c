"""Is a vision model right for the right reasons, and which explainer can be trusted on it?

The public names are listed once, in `__init__.pyi`, and imported on first use. Helpers are in
the submodules `image`, `plot`, `stats` and `testing`, and further types in `contracts`.
"""

import lazy_loader

from xaibench.sources.freshness import note_imports

note_imports()
_SUBMODULES = {"contracts", "image", "plot", "stats", "testing"}
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in _SUBMODULES]


def __dir__() -> list[str]:
    return __all__
