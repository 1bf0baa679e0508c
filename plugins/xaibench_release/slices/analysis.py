"""Results by slice, the slices on which a model is weak, and columns that go with the label."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import pandas as pd
from pydantic import Field

import xaibench
from xaibench.contracts import Encoder, Gap, Names, Output, Plan
from xaibench.errors import check_among, listing
from xaibench_release.slices import clusters, confounders, properties, wording
from xaibench_release.slices.columns import (
    LEAST_PHOTOS,
    categories,
    metadata_table,
    slices_of,
)
from xaibench_release.slices.outcomes import Outcomes, outcomes_of, strata
from xaibench_release.slices.properties import Property
from xaibench_release.slices.reporting import Search, answer, tables_and_figures
from xaibench_release.slices.weakness import SliceTest, slice_tests, weak_among

_UNJUDGED = "no prediction is right or wrong without masks, boxes or a `threshold`"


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
        outputs += [one for model, search in searches.items() for one in answer(model, search)]
        for model in [model for model in judged if model not in searches]:
            outputs.append(Gap("weak-slice", _UNJUDGED, "Give it those", model))
        yield from sorted(outputs, key=lambda one: not getattr(one, "headline", False))
        yield from tables_and_figures(evidence, searches)

    def _search(
        self, evidence: xaibench.Evidence, name: str, outcomes: Outcomes, metadata: pd.DataFrame
    ) -> Search:
        images, model = outcomes.rows["image"], evidence.models[name]
        photos = evidence.photos.only(images)
        slices = [
            *slices_of(metadata.loc[images]),
            *slices_of(properties.property_table(photos, model, self.properties), "property"),
        ]
        tried = list(slice_tests(slices, outcomes))
        if self.search and clusters.has_enough_mistakes(outcomes):
            embeddings = properties.embeddings(photos, model, self.encoder)
            tried += clusters.proposed_clusters(outcomes, embeddings, evidence.seed)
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


def _renumbered(weak: list[SliceTest]) -> list[SliceTest]:
    """With the groups counted from 1, as most that were proposed are gone."""
    groups = [one for one in weak if one.slice.origin == "likeness"]
    return [one for one in weak if one.slice.origin != "likeness"] + [
        replace(one, slice=replace(one.slice, value=f"group {number}"))
        for number, one in enumerate(groups, 1)
    ]
