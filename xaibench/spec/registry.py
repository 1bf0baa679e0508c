"""Loading plugins, and finding their components by kind and name."""

import importlib.metadata
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pluggy

from xaibench.contracts import hooks
from xaibench.contracts.analysis import Analysis, Requirement, Study
from xaibench.contracts.component import Component
from xaibench.contracts.cues import CueFinder, Encoder
from xaibench.contracts.data import Dataset
from xaibench.contracts.explanation import Explainer, Mask, Metric
from xaibench.contracts.model import Model, Trainer
from xaibench.contracts.task import Task
from xaibench.errors import PLUGIN_ERRORS, InputError, nearest, reason
from xaibench.isolation import plain_torch
from xaibench.sources.freshness import note_imports
from xaibench.sources.loading import import_file
from xaibench.spec.catalogue import Catalogue


@dataclass(frozen=True)
class Kind:
    """One sort of component, with the base class that its plugins implement."""

    name: str
    plural: str
    base: type[Component]


KINDS = (
    Kind("dataset", "datasets", Dataset),
    Kind("model", "models", Model),
    Kind("task", "tasks", Task),
    Kind("trainer", "trainers", Trainer),
    Kind("explainer", "explainers", Explainer),
    Kind("metric", "metrics", Metric),
    Kind("mask", "masks", Mask),
    Kind("analysis", "analyses", Analysis),
    Kind("encoder", "encoders", Encoder),
    Kind("cue", "cues", CueFinder),
    Kind("requirement", "requirements", Requirement),
    Kind("study", "studies", Study),
)


def kind_of(wanted: str | type[Component]) -> Kind:
    """A kind by its name, its plural or a class of it."""
    for kind in KINDS:
        if wanted in (kind.name, kind.plural) or (
            isinstance(wanted, type) and issubclass(wanted, kind.base)
        ):
            return kind
    raise InputError(f"Unknown kind '{wanted}'. {nearest(wanted, [k.plural for k in KINDS])}")


@dataclass(frozen=True)
class Registered:
    """A component's class, and the plugin that lists it."""

    cls: type[Component]
    bundle: str


class Registry:
    """The installed plugins and a spec's own. One that is broken is noted, and the rest load."""

    def __init__(
        self,
        beside: Path | None = None,
        files: Iterable[Path] = (),
        catalogue: Catalogue | None = None,
    ) -> None:
        self.catalogue = catalogue or Catalogue.load(beside, [kind.plural for kind in KINDS])
        self.components: dict[Kind, dict[str, Registered]] = {kind: {} for kind in KINDS}
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager("xaibench")
        self._manager.add_hookspecs(hooks)
        self.hook = self._manager.hook
        # Not pluggy's own loader, which stops at one import error and skips a repeated name.
        points = sorted(importlib.metadata.entry_points(group="xaibench"), key=lambda p: p.value)
        self._switched_off = [n for n, b in self.catalogue.bundles.items() if not b.enabled]
        for name in set(self._switched_off) - (installed := {point.name for point in points}):
            self.problems.append(f"No bundle '{name}' to switch off. {nearest(name, installed)}")
        note_imports()
        for point in points:
            if point.name not in self._switched_off:
                self._load(point.name, point.load)
        for file in dict.fromkeys(files):
            self._load(file.name, partial(import_file, file))

    def call(self, hook: str, purpose: str, **arguments: Any) -> Any:
        """The answer of the first plugin that has one."""
        if (answer := getattr(self.hook, hook)(**arguments)) is None:
            raise InputError(" ".join([f"No plugin in use can {purpose}.", *self.problems]))
        return answer

    def unknown(self, kind: Kind, name: str) -> InputError:
        presets = self.catalogue.presets.get(kind.plural, {})
        sentences = [f"Unknown {kind.name} '{name}'."]
        sentences += [f"It is among the {k.plural}." for k in KINDS if name in self.components[k]]
        sentences += [nearest(name, [*self.components[kind], *presets]), *self.problems]
        sentences += [f"The bundle '{bundle}' is switched off." for bundle in self._switched_off]
        return InputError(" ".join(sentences))

    def _load(self, bundle: str, load: Callable[[], object]) -> None:
        plugin = None
        try:
            with plain_torch():
                plugin = load()
            if self._manager.is_registered(plugin):
                return
            self._manager.register(plugin, f"{bundle}:{id(plugin)}")
            offered = self._offered(plugin)
        except PLUGIN_ERRORS as error:
            if plugin is not None and self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
            self.problems.append(f"The plugin '{bundle}' failed to load: {reason(error)}.")
            return
        for kind, cls in offered:
            self._add(kind, Registered(cls, bundle))

    def _offered(self, plugin: object) -> list[tuple[Kind, type[Component]]]:
        known = [name for name in vars(hooks) if name.startswith("xaibench_")]
        callers = self._manager.get_hookcallers(plugin) or []
        for caller in callers:
            if caller.name not in known:
                raise TypeError(f"'{caller.name}' is not a hook. {nearest(caller.name, known)}")
        if not callers:
            _check_unlisted(plugin)
        offered = [
            (kind, cls)
            for kind in KINDS
            for implementation in getattr(self.hook, f"xaibench_{kind.plural}").get_hookimpls()
            if implementation.plugin is plugin
            for cls in implementation.function()
        ]
        for kind, cls in offered:
            _check_contract(kind, cls)
        return offered

    def _add(self, kind: Kind, new: Registered) -> None:
        name = new.cls.name
        preset = self.catalogue.presets.get(kind.plural, {}).get(name)
        old = self.components[kind].setdefault(name, new)
        if preset or old.cls is not new.cls:
            other = f"a preset in {preset.origin}" if preset else _described(old)
            raise InputError(
                f"Two {kind.plural} are named '{name}': {other} and {_described(new)}. "
                "Rename one, take its file out of `plugins`, or switch its bundle off in a "
                "registry.yaml beside the spec."
            )


def _described(registered: Registered) -> str:
    return f"{registered.cls.__qualname__} from '{registered.bundle}'"


def _check_unlisted(plugin: object) -> None:
    """A file that defines a component and has no hook has most likely forgotten it."""
    for name, cls in vars(plugin).items():
        own = isinstance(cls, type) and cls.__module__ == getattr(plugin, "__name__", None)
        if own and issubclass(cls, tuple(kind.base for kind in KINDS)):
            hook = f"@xaibench.hookimpl def xaibench_{kind_of(cls).plural}(): return [{name}]"
            raise InputError(f"it lists no components. Add: {hook}")


def _check_contract(kind: Kind, cls: object) -> None:
    if not (isinstance(cls, type) and issubclass(cls, kind.base)):
        raise TypeError(f"xaibench_{kind.plural} must list subclasses of {kind.base.__name__}")
    if not isinstance(getattr(cls, "name", None), str):
        raise TypeError(f'{cls.__name__} needs a name, as in: name = "my-{kind.name}"')
    for field in cls.model_fields:
        if inspect.isroutine(getattr(kind.base, field, None)):
            raise TypeError(f"{cls.__name__}'s parameter '{field}' hides a method. Rename it")
    if inspect.isabstract(cls):
        raise TypeError(f"{cls.__name__} must implement {', '.join(cls.__abstractmethods__)}")
    for base, method in ((Explainer, "explain"), (Metric, "score")):
        forms = (method, f"{method}_batch")
        if issubclass(cls, base) and all(getattr(cls, f) is getattr(base, f) for f in forms):
            raise TypeError(f"{cls.__name__} must implement {method}")
    if issubclass(cls, Metric) and getattr(cls, "better", None) not in ("higher", "lower"):
        raise TypeError(f'{cls.__name__} must declare better = "higher" or "lower"')
