"""registry.yaml: presets, defaults and bundles to switch off; ours, and any beside a spec."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xaibench.contracts.component import Parameters
from xaibench.errors import InputError, nearest
from xaibench.spec.document import Document
from xaibench.spec.validation import Inside, validate

FILE_NAME = "registry.yaml"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the file inside the package; in a checkout it stands at the top.
BUILT_IN = _PACKAGE / FILE_NAME if (_PACKAGE / FILE_NAME).exists() else _PACKAGE.parent / FILE_NAME


class Bundle(Parameters):
    """What a registry.yaml can say of an installed plugin."""

    enabled: bool = True


@dataclass(frozen=True)
class Preset:
    """A name for spec entries, and the line that gave it."""

    entries: Any
    origin: str


@dataclass
class Catalogue:
    """The content of both files together."""

    defaults: dict[str, str] = field(default_factory=dict)
    """By kind: the component that an entry without `use` means."""
    bundles: dict[str, Bundle] = field(default_factory=dict)
    presets: dict[str, dict[str, Preset]] = field(default_factory=dict)
    """By the plural of a kind, then by name."""

    @classmethod
    def load(cls, beside: Path | None, kinds: list[str]) -> "Catalogue":
        catalogue = cls()
        own = [beside / FILE_NAME] if beside and (beside / FILE_NAME).is_file() else []
        for path in dict.fromkeys(path.resolve() for path in [BUILT_IN, *own]):
            document = Document.read(path)
            with document.locating_errors():
                catalogue._add(document, path.parent, kinds)
        return catalogue

    def _add(self, document: Document, base: Path, kinds: list[str]) -> None:
        sections = _mapping(document.content, ["bundles", "presets", "defaults"])
        with Inside("defaults"):
            self.defaults |= _mapping(sections.get("defaults"))
        with Inside("bundles"):
            for name, given in _mapping(sections.get("bundles")).items():
                with Inside(name):
                    settings = given if isinstance(given, dict) else {"enabled": given}
                    self.bundles[name] = validate(Bundle, settings, base)
        with Inside("presets"):
            for kind, presets in _mapping(sections.get("presets"), kinds).items():
                with Inside(kind):
                    known = self.presets.setdefault(kind, {})
                    for name, entries in _mapping(presets).items():
                        # A clone's copy of our own file repeats the presets as they are.
                        if name in known and known[name].entries != entries:
                            message = (
                                f"The preset '{name}' is also defined in {known[name].origin}."
                            )
                            raise InputError(message, (name,))
                        origin = document.origins.get(("presets", kind, name), document.name)
                        known[name] = Preset(entries, origin)


def _mapping(value: Any, keys: list[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError("Expected keys with values here.")
    for key in value or {}:
        if keys is not None and key not in keys:
            raise InputError(f"Unknown key '{key}'. {nearest(key, keys)}", (key,))
    return value or {}
