"""Results by slice, the slices on which a model is weak, and columns that go with the label."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import get_args

import pandas as pd
from pydantic import Field

import xaibench
from xaibench.contracts import Cell, Encoder, Gap, Names, Output, Plan
from xaibench.errors import check_among, counted, listing
from xaibench_release.rates import Rate
from xaibench_release.slices import confounders, figures, likeness, looks, wording
from xaibench_release.slices.columns import (
    LEAST_PHOTOS,
    Slice,
    categories,
    members_file,
    metadata_table,
    slices_of,
)
from xaibench_release.slices.judging import outcomes_of, strata
from xaibench_release.slices.looks import Property
from xaibench_release.slices.weakness import Contrast, Outcomes, contrasts_of, weak_among

_MOSTLY_WRONG = 0.5
"""A rate that is shown to be under this is marked, even if the slice isn't shown to be weak."""
_UNJUDGED = "no prediction is right or wrong without masks, boxes or a `threshold`"


@dataclass(frozen=True)
class Search:
    """What was tried on one model, and what was found."""

    outcomes: Outcomes
    listed: list[Slice]
    """Those that the table shows, and that limits apply to."""
    tried: list[Contrast]
    weak: list[Contrast]


class Slices(xaibench.Analysis):
    """Results by each column of the label table and by simple properties of the photos, weak
    groups of alike photos, and columns that go with the label.
    """

    name = "slices"
    standalone = True
    title = "Slices"
    question = "Does it work on every kind of photo?"
    findings = ("weak-slice", "confounder")
    columns: Names | None = None
    """The label table's columns to slice by. By default all."""
    properties: list[Property] = list(get_args(Property))
    """The photos' properties to slice by."""
    search: bool = True
    """Whether to look for weak groups of alike photos."""
    encoder: Encoder | None = None
    """What tells which photos are alike. By default the model's own features, where it has any."""
    gap: float = Field(0.05, ge=0, le=1)
    """The least loss of accuracy or recall that makes a slice weak."""
    accepted: Names = []
    """Columns that rightly go with the label, and are no confounders."""

    def check(self, plan: Plan) -> None:
        is_spatial = any(task.is_spatial for task in plan.tasks.values())
        if not is_spatial and all(item.label is None for item in plan.items.values()):
            raise xaibench.NotApplicable("the dataset has no labels")
        known = {column for item in plan.items.values() for column in item.metadata}
        for key, names in (("columns", self.columns or []), ("accepted", self.accepted)):
            check_among(names, known, "metadata column of the dataset", key)

    def downloads(self) -> list[str]:
        """The default encoder's too, as it steps in where a model shows no features."""
        return (self.encoder or xaibench.resolve("encoder", None)).downloads()

    def passes(self, plan: Plan) -> float:
        return len(plan.split.evaluation) if self.search else 0

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        judged = {model: outcomes_of(evidence, model) for model in evidence.models}
        if not any(judged.values()):
            if evidence.predictions["label"].isna().all():
                raise xaibench.NotApplicable("no evaluation photo has a label")
            raise xaibench.NotApplicable(_UNJUDGED)
        metadata = metadata_table(evidence.photos.items)
        if self.columns is not None:
            metadata = metadata.filter(self.columns)
        searches = {
            model: self._search(evidence, model, outcomes, metadata)
            for model, outcomes in judged.items()
            if outcomes
        }
        outputs = list(self._confounders(evidence, metadata, searches))
        outputs += [one for model, search in searches.items() for one in _verdicts(model, search)]
        for model in [model for model in judged if model not in searches]:
            outputs.append(Gap("weak-slice", _UNJUDGED, "Give it those", model))
        yield from sorted(outputs, key=lambda one: not getattr(one, "headline", False))
        yield from _evidence(evidence, searches)

    def _search(
        self, evidence: xaibench.Evidence, name: str, outcomes: Outcomes, metadata: pd.DataFrame
    ) -> Search:
        images, model = outcomes.rows["image"], evidence.models[name]
        photos = evidence.photos.only(images)
        slices = [
            *slices_of(metadata.loc[images]),
            *slices_of(looks.property_table(photos, model, self.properties), "property"),
        ]
        tried = list(contrasts_of(slices, outcomes))
        if self.search and likeness.can_show_a_group(outcomes):
            embeddings = looks.embeddings(photos, model, self.encoder)
            tried += likeness.proposed_groups(outcomes, embeddings, evidence.seed)
        weak = _renumbered(weak_among(tried, self.gap))
        listed = [one for one in slices if not one.is_trial or any(w.slice == one for w in weak)]
        # A group keeps only the photos that didn't propose it, as the others make it look worse.
        listed += [
            replace(one.slice, images=frozenset(one.outcomes.rows["image"][one.inside]))
            for one in weak
            if one.slice.origin == "likeness"
        ]
        return Search(outcomes, listed, tried, weak)

    def _confounders(
        self, evidence: xaibench.Evidence, metadata: pd.DataFrame, searches: dict[str, Search]
    ) -> Iterator[Output]:
        photos = evidence.grouped(evidence.images.dropna(subset=["label", "split"]))
        photos = photos.assign(part=photos["split"].replace("validation", "training"))
        photos = photos.assign(label=strata(evidence, photos)).set_index("image")
        metadata = metadata.loc[photos.index]
        restating = [
            name
            for name, cells in metadata.items()
            if confounders.restates_the_label(cells, photos["label"])
        ]
        tested = confounders.associations(metadata.drop(columns=restating), photos)
        found = confounders.confounders(tested)
        for column, parts in found.items():
            values = categories(metadata[column])
            for model, search in searches.items():
                reliance = confounders.Reliance(parts[0], search.outcomes, values)
                yield wording.confounder(model, parts, reliance, self.gap, self.accepted)
        if free := [one.column for one in tested if one.column not in found]:
            names = listing(dict.fromkeys(free))
            yield xaibench.Text(f"No strong link with the label was found for: {names}.")
        if restating:
            yield xaibench.Text(f"Taken as part of the label, not tested: {listing(restating)}.")
        if not tested:
            reason = f"no metadata column has {LEAST_PHOTOS} different photos of two classes"
            yield xaibench.Text(f"Confounders were not tested, as {reason}.")
            remedy = "List the photos in a label table, with columns such as camera or lot"
            yield Gap("confounder", reason, remedy)


def _renumbered(weak: list[Contrast]) -> list[Contrast]:
    """With the groups counted from 1, as most that were proposed are gone."""
    groups = [one for one in weak if one.slice.origin == "likeness"]
    return [one for one in weak if one.slice.origin != "likeness"] + [
        replace(one, slice=replace(one.slice, value=f"group {number}"))
        for number, one in enumerate(groups, 1)
    ]


def _verdicts(model: str, search: Search) -> Iterator[Output]:
    if not search.tried:
        reason = f"no slice has {LEAST_PHOTOS} photos of a class, and as many outside it"
        yield xaibench.Text(f"That is unknown for {model}, as {reason}.", headline=True)
        yield Gap("weak-slice", reason, "Evaluate more photos", model)
        return
    others = len({one.slice for one in search.tried} - set(search.listed))
    tried = counted(len(search.listed), "slice")
    if weak := len({one.slice for one in search.weak}):
        text = f"No. {model} is weak on {weak} of {tried}."
    else:
        text = f"None of {tried} is shown to be weak for {model}"
        text += f", nor are {others} other groups that were tried." if others else "."
    below = [one for one in search.tried if one.gap > 0 and one.slice in search.listed]
    worst = min(search.weak or below, key=lambda one: one.own.high, default=None)
    alarm = bool(search.weak or (worst and worst.own.high < _MOSTLY_WRONG))
    if worst:
        yield replace(wording.key_figure(model, worst, "Worst slice"), alarm=alarm)
    if worst and alarm and not search.weak:
        text += f" But where {worst.slice}, its {wording.rate_of(worst)} is only {worst.own}."
    yield xaibench.Text(text, headline=True, alarm=alarm)
    for contrast in search.weak:
        yield wording.weak_slice(model, contrast)


def _evidence(evidence: xaibench.Evidence, searches: dict[str, Search]) -> Iterator[Output]:
    """The figures, the table, and each slice's photos."""
    table = pd.DataFrame(
        [row for model, search in searches.items() for row in _rows(model, search)],
        columns=["model", "column", "value", "class", "n", "accuracy", "low", "high", "weak"],
    )
    for model, rows in table.groupby("model", sort=False):
        caption = f"{model} by slice, with 95% intervals. A share leads to its photos."
        if (outcomes := searches[model].outcomes).criterion:
            yield wording.mistakes(model, outcomes)
        yield _overview(model, searches[model], caption)
        chart = figures.chart(rows, outcomes.are_classes)
        yield xaibench.Figure(f"slices/{model}", chart, in_report=False)
        if weak := searches[model].weak:
            caption = f"Photos of the slices on which {model} is weak, its mistakes first."
            grid = figures.pictures(evidence, model, weak)
            yield xaibench.Figure(f"slices/{model}-weak", grid, caption, photographic=True)
    yield wording.TERMS
    yield xaibench.Table("slices", table, in_report=False)
    yield members_file({model: search.listed for model, search in searches.items()})


def _overview(model: str, search: Search, caption: str) -> xaibench.Table:
    """A row for each slice, weak ones first: its accuracy and, for a few classes, their recalls."""
    weak, outcomes = {(str(one.slice), one.label) for one in search.weak}, search.outcomes
    names = {name for name, _ in weak}
    classes = sorted(set(outcomes.rows["label"].dropna())) if outcomes.are_classes else []
    recalls = {
        f"recall of {name}": name for name in classes if len(classes) <= figures.MOST_CLASSES
    }
    lines, cells = [], {}
    for place, one in enumerate(sorted(search.listed, key=lambda one: str(one) not in names)):
        rows = outcomes.rows[outcomes.inside(one.images)]
        parts = {column: rows[rows["label"] == name] for column, name in recalls.items()}
        lines.append(
            [str(one), *astuple(Rate.of(rows)), *(Rate.of(p).value for p in parts.values())]
        )
        cells[place, "slice"] = Cell(alarm=str(one) in names)
        for column, part in {"accuracy": rows, **parts}.items():
            label = recalls.get(column)
            photos = wording.photos_of(model, one, label, part["image"]) if len(part) else None
            is_bad = (str(one), label) in weak or Rate.of(part).high < _MOSTLY_WRONG
            cells[place, column] = Cell(photos, is_bad)
    table = pd.DataFrame(lines, columns=["slice", "n", "accuracy", "low", "high", *recalls])
    shares = ["accuracy", *recalls]
    return xaibench.Table(f"slices/{model}", table, caption, shares=shares, cells=cells)


def _rows(model: str, search: Search) -> Iterator[list[object]]:
    """For each slice, one over all classes and one for each."""
    weak = {(one.slice.column, one.slice.value, one.label) for one in search.weak}
    for one in search.listed:
        rows = search.outcomes.rows[search.outcomes.inside(one.images)]
        for label, part in [(None, rows), *rows.groupby("label")]:
            place = (one.column, one.value, label)
            yield [model, *place, *astuple(Rate.of(part)), place in weak]
