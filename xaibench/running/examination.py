"""The work on one photo under one model: its maps and scores, found by key or computed."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from torch import Tensor

from xaibench.case import NotFinite, Subject, call_explainer, call_metric
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.errors import PLUGIN_ERRORS, NotApplicable, Undefined, reason
from xaibench.forward.classifier import Classifier
from xaibench.imaging.images import Photo
from xaibench.keys import digest, open_reads
from xaibench.planning.photos import Facts
from xaibench.results.run import Row
from xaibench.spec.registry import kind_of
from xaibench.spec.resolver import Entry, Resolver
from xaibench.storage.store import Current, Record


@dataclass(frozen=True)
class Bench:
    """What all photos under one model share."""

    model_id: str
    model: Classifier
    model_key: str
    explainers: dict[str, Entry[Explainer]]
    metrics: dict[str, Entry[Metric]]
    resolver: Resolver
    seed: int
    background: Callable[[int], Tensor]
    background_digest: Callable[[int], str]
    postponed: frozenset[str] = frozenset()
    """Metrics, by id, that aren't scored here unless another asks for them."""


@dataclass(frozen=True)
class Task:
    name: str
    facts: Facts
    label: int | None
    target: int


@dataclass(frozen=True)
class Outcome:
    status: str
    note: str = ""
    value: float = math.nan
    seconds: float = math.nan
    record: Record | None = None

    @classmethod
    def stored(cls, record: Record) -> "Outcome":
        fields = json.loads(record.text)
        small = {
            key: fields[key] for key in ("status", "note", "value", "seconds") if key in fields
        }
        return cls(**small, record=record)

    @property
    def key(self) -> str | None:
        return self.record.key if self.record else None


def metric_entry(
    wanted: Any, metrics: dict[str, Entry[Metric]], resolver: Resolver
) -> Entry[Metric]:
    """What `case.score(wanted)` means: the spec's entry by id, or by name if it has just one."""
    if isinstance(wanted, str):
        named = [entry for entry in metrics.values() if entry.component.name == wanted]
        if wanted in metrics or len(named) == 1:
            return metrics.get(wanted) or named[0]
    (entry,) = resolver.entries(kind_of("metric"), wanted)
    return entry


class Shelf(Protocol):
    """Where results are found and put: the store, or a worker's stand-in for it."""

    def get(self, base: str, work: Callable[[], Any], current: Current) -> Record: ...


class MemoryShelf:
    def __init__(self, records: dict[str, Record] | None = None) -> None:
        self.records = dict(records or {})

    def get(self, base: str, work: Callable[[], Any], current: Current) -> Record:
        if base not in self.records:
            self.records[base] = Record.computed(base, work, current)
        return self.records[base]


class Examination:
    def __init__(
        self,
        bench: Bench,
        task: Task,
        store: Shelf,
        read: Callable[[], Photo],
        failures: dict[str, Outcome] | None = None,
    ) -> None:
        self._bench, self._task, self._store, self._read = bench, task, store, read
        self._base = digest(bench.model_key, task.facts.pixels, task.target, bench.seed)
        self._scores: dict[tuple[str, str], Outcome | None] = {}
        self.failures = {} if failures is None else failures
        """By base key. They aren't stored, so that the next run tries them again."""
        self.computed = 0

    def rows(self) -> tuple[list[Row], list[Row]]:
        """One row per map, and one per score."""
        maps, scores = [], []
        for name, explainer in self._bench.explainers.items():
            place = {"model": self._bench.model_id, "explainer": name, "image": self._task.name}
            made = self._outcome(self._base, explainer, partial(self._explain, explainer), None)
            extra = {"target": self._task.target, "seconds": made.seconds}
            maps.append(
                {**place, "status": made.status, "note": made.note, "key": made.key, **extra}
            )
            for metric in self._bench.metrics.values():
                if name in (metric.explainers or ()) and metric.id not in self._bench.postponed:
                    got = self._score(explainer, made, metric)
                    result = {"value": got.value, "status": got.status, "note": got.note}
                    scores.append({**place, "metric": metric.id, **result, "key": got.key})
        return maps, scores

    @cached_property
    def subject(self) -> Subject:
        bench, task = self._bench, self._task
        return Subject(
            task.name,
            self._read(),
            task.label,
            task.target,
            bench.model,
            bench.seed,
            bench.background,
        )

    def _explain(self, explainer: Entry[Explainer]) -> dict[str, Any]:
        made = call_explainer(explainer.component, self.subject)
        return {name: getattr(made, name) for name in ("values", "details", "seconds", "note")}

    def _score(self, explainer: Entry[Explainer], made: Outcome, metric: Entry[Metric]) -> Outcome:
        if made.status != "ok":
            return Outcome(made.status, f"no map: {made.note}")
        place = (explainer.key, metric.key)
        if place not in self._scores:
            self._scores[place] = None
            ask = partial(self._asked, explainer, made)
            machine = self._bench.model.hardware if metric.component.timing else None
            work = partial(self._measure, explainer, made, metric, ask)
            self._scores[place] = self._outcome(digest(made.key, machine), metric, work, ask)
        return self._scores[place] or Outcome("failed", f"'{metric.id}' asks for its own score")

    def _asked(self, explainer: Entry[Explainer], made: Outcome, wanted: Any) -> Outcome:
        entry = metric_entry(wanted, self._bench.metrics, self._bench.resolver)
        return self._score(explainer, made, entry)

    def _measure(
        self,
        explainer: Entry[Explainer],
        made: Outcome,
        metric: Entry[Metric],
        ask: Callable[[Any], Outcome],
    ) -> dict[str, Any]:
        reads = open_reads()

        def scorer(wanted: Any) -> Score:
            reads.add(f"score:{json.dumps(wanted, sort_keys=True)}")
            other = ask(wanted)
            if other.status != "ok" or other.record is None:
                raised = {"undefined": Undefined, "not-applicable": NotApplicable}
                raise raised.get(other.status, RuntimeError)(other.note)
            return Score(other.value, other.record.load()["details"], other.note)

        assert made.record is not None
        component = explainer.component
        attribution = Attribution.stored(
            made.record.load(),
            heat_rule=component.heat_rule,
            kind=component.kind,
            target=self._task.target,
            explainer=component,
        )
        score = call_metric(metric.component, self.subject, attribution, scorer, metric.against)
        return {"value": score.value, "details": score.details, "note": score.note}

    def _outcome(
        self,
        context: str,
        entry: Entry[Any],
        work: Callable[[], dict[str, Any]],
        ask: Callable[[Any], Outcome] | None,
    ) -> Outcome:
        def attempt() -> dict[str, Any]:
            self.computed += 1
            try:
                return {"status": "ok", **work()}
            except NotFinite:
                raise
            except (Undefined, NotApplicable) as error:
                return {"status": error.status, "note": reason(error)}

        base = digest(context, entry.key)
        if base not in self.failures:
            try:
                return Outcome.stored(self._store.get(base, attempt, partial(self._current, ask)))
            except PLUGIN_ERRORS as error:
                status = error.status if isinstance(error, NotFinite) else "failed"
                self.failures[base] = Outcome(status, reason(error))
        return self.failures[base]

    def _current(self, ask: Callable[[Any], Outcome] | None, read: str) -> str | None:
        kind, _, argument = read.partition(":")
        if kind == "score" and ask:
            return ask(json.loads(argument)).key
        if kind == "background":
            return self._bench.background_digest(int(argument))
        task = self._task
        own = {"masks": task.facts.masks, "label": str(task.label), "name": task.name}
        return own[read] if read in own else self._bench.resolver.current(read)
