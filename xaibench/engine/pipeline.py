"""The steps of a run: read → split → train → predict → explain and score → analyse.

Analyses that need no maps come before the maps, so that the first answers come soon.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts.records import Index
from xaibench.contracts.workers import Workers
from xaibench.data.split import choose_sample, divide, shuffled
from xaibench.engine.analysing import AnalysisJobs
from xaibench.engine.budget import Budget
from xaibench.engine.explaining import ModelContext
from xaibench.engine.manifest import describe_progress, describe_results, empty_index, image_rows
from xaibench.engine.models import ModelJobs
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.rounds import Rounds
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.thumbnails import store_photos, store_thumbnails
from xaibench.errors import PLUGIN_ERRORS, InputError, as_input_error, listing, reason
from xaibench.isolation import plain_torch
from xaibench.spec.validation import Inside

# Of the time that is left. The rest is for the analyses that sum the scores up.
_SHARE_FOR_MAPS = 0.75


class Pipeline:
    """Hands each step's jobs to a scheduler, which computes the missing ones or only lists them."""

    def __init__(
        self,
        setup: Setup,
        scheduler: Scheduler,
        workers: Workers | None = None,
        budget: Budget | None = None,
        publish: Callable[[Index], None] = lambda index: None,
    ) -> None:
        """`publish` gets the index whenever that has a new answer."""
        self._setup, self._scheduler, self._workers = setup, scheduler, workers
        self._budget, self._publish = budget or Budget(), publish
        self._index = empty_index(setup)
        self._verified: dict[str, list[str]] = {}

    def run(self) -> Index:
        index, setup, scheduler = self._index, self._setup, self._scheduler
        self._photos = PhotoJobs(setup, scheduler)
        self._split = divide(self._photos.all.items, setup.settings, setup.trains, self._groups)
        models = list(filter(None, map(self._train_and_predict, setup.plan.models)))
        self._name_classes()
        shared = {model.name: self._explaining(model) for model in models}
        index["images"] = image_rows(setup, self._photos, self._split, [])
        if not scheduler.dry_run:
            index["manifest"] = describe_results(self._photos, self._split, models)
            index["manifest"] |= {"verified": self._verified, "computed": 0}
        self._publish(index)
        parts = (self._photos, self._split, shared, scheduler, self._budget, self._publish)
        analyses = AnalysisJobs(index, setup, *parts)
        analyses.run_standalone()
        is_cut_short = self._explain(models, shared, analyses)
        analyses.run_remaining()
        if lacking := analyses.unfinished + (["the maps of some photos"] if is_cut_short else []):
            index["unfinished"] = (
                f"The budget was spent before the run ended. It lacks {listing(lacking)}. "
                "Run it again to go on."
            )
        if not scheduler.dry_run:
            for model in models:
                thumbnails = store_thumbnails(index, model, self._photos, scheduler)
                index["thumbnails"][model.name] = thumbnails
            steps = [step for one in shared.values() for step in one.steps.values()]
            index["manifest"] |= describe_progress(models)
            index["manifest"]["computed"] = sum(scheduler.computed[step] for step in steps)
        return index

    def _groups(self, names: list[str]) -> Iterable[Iterable[str]]:
        job = self._photos.groups_job(names)
        self._scheduler.run("Grouping photos", [job])
        if job.outcome is None:
            return []
        if job.is_ok:
            return list(self._scheduler.load(job.outcome)["groups"])
        failure = f"Finding the photos to keep together failed: {job.outcome.note}"
        if self._setup.trains and self._setup.settings.split.keep_groups:
            # The one failure of a plugin that ends a run, as a split without them could leak.
            raise InputError(failure)
        self._index["failures"].append(failure)
        return []

    def _train_and_predict(self, name: str) -> ModelJobs | None:
        entry, index = self._setup.plan.models[name], self._index
        try:
            model = ModelJobs(name, self._setup, self._photos, self._split, self._scheduler)
            if entry.component.train:
                model.train(entry.component.train)
            rows = model.predict()
        except PLUGIN_ERRORS as error:
            index["failures"].append(f"The model {name} failed: {reason(error)}")
            return None
        if not self._scheduler.dry_run:
            table = pd.DataFrame(rows).drop(columns="key")
            table["group"] = [self._split.groups.get(image, image) for image in table["image"]]
            guard = as_input_error("The model can't be checked")
            with self._setup.document.locating_errors(), Inside(*entry.where), guard:
                self._verified[name] = list(entry.component.verify(table, model.model.classes))
            index["quality"] += model.quality()
        index["models"][name] = {"classes": model.model.classes, "task": model.model.task.name}
        index["models"][name]["preprocessing"] = model.model.preprocessing.model_dump(mode="json")
        index["models"][name]["has_probabilities"] = model.model.task.has_probabilities
        index["models"][name]["measures"] = model.model.task.measures
        index["models"][name]["terms"] = model.model.task.terms
        index["predictions"] += rows
        index["failures"] += model.failures
        self._put_aside(model)
        return model

    def _name_classes(self) -> None:
        plan, hook = self._setup.plan, self._setup.resolver.registry.hook
        classes = sorted(set(plan.classes).union(*plan.model_classes.values()))
        names = self._index["class_names"] = {}
        try:
            for found in hook.xaibench_class_names(classes=classes):
                names.update({str(code): str(name) for code, name in found.items()})
        except PLUGIN_ERRORS as error:
            self._index["failures"].append(f"Naming the classes failed: {reason(error)}")

    def _put_aside(self, model: ModelJobs) -> None:
        if len(self._setup.predictors) > 1 and not self._scheduler.dry_run:
            model.model.release()

    def _sample(self) -> list[str]:
        plan, seed = self._setup.plan, self._setup.settings.seed
        if not plan.explainers:
            return []
        labels = {name: plan.items[name].drawn_as for name in self._split.evaluation}
        classes = {name: plan.classes_in(plan.items[name].label) for name in labels}
        wrong = {row["image"] for row in self._index["predictions"] if row["correct"] is False}
        if absent := [name for name in plan.sample.images if name not in labels]:
            failure = f"Not explained, as skipped or not evaluated: {listing(absent)}"
            self._index["failures"].append(failure)
        sample = plan.sample
        if self._scheduler.missing:  # which photos are wrong isn't known yet
            sample = sample.model_copy(update={"only": None})
        return choose_sample(labels, wrong, sample, seed, classes)

    def _explaining(self, model: ModelJobs) -> ModelContext:
        plan, seed, photos = self._setup.plan, self._setup.settings.seed, self._photos
        pool = shuffled(self._split.training or self._split.evaluation, "background", seed)

        def names(count: int) -> list[str]:
            return list(itertools.islice(itertools.cycle(pool), count))

        @functools.lru_cache(maxsize=2)
        def background(count: int) -> Tensor:
            preprocessing = model.model.preprocessing
            return torch.stack([photos.read(name, preprocessing).image for name in names(count)])

        def pixels(count: int) -> list[str]:
            return [photos.facts[name].pixels for name in names(count)]

        return ModelContext(
            model_id=model.name,
            model=model.model,
            model_key=model.key,
            explainers=plan.explainers,
            metrics=plan.metrics,
            seed=seed,
            resolver=self._setup.resolver,
            background=background,
            background_pixels=pixels,
        )

    def _explain(
        self, models: list[ModelJobs], shared: dict[str, ModelContext], analyses: AnalysisJobs
    ) -> bool:
        """Gives whether the budget cut it short."""
        index, photos, scheduler = self._index, self._photos, self._scheduler
        sample, budget = self._sample(), self._budget.share(_SHARE_FOR_MAPS)
        done: list[Rounds] = []
        for model in models:
            context = shared[model.name]
            rounds = Rounds(model, context, index, self._setup, photos, scheduler, self._workers)
            undecided = functools.partial(analyses.undecided, rounds.rows)
            rounds.run(sample, budget.share(1 / (len(models) - len(done))), undecided)
            self._put_aside(model)
            done.append(rounds)
        for rows in (rounds.rows() for rounds in done):
            index["maps"] += rows["maps"]
            index["scores"] += rows["scores"]
        explained = sorted({name for rounds in done for name in rounds.explained})
        index["images"] = image_rows(self._setup, photos, self._split, explained)
        index["pixels"] = {name: photos.facts[name].pixels for name in explained}
        if not scheduler.dry_run:
            self._rescale_scores()
        index["photos"] = {one.name: store_photos(index, one, photos, scheduler) for one in models}
        self._publish(index)
        return any(rounds.is_cut_short for rounds in done)

    def _rescale_scores(self) -> None:
        for name, entry in self._setup.plan.metrics.items():
            rows = [r for r in self._index["scores"] if r["metric"] == name and r["status"] == "ok"]
            try:
                with plain_torch():
                    values = (
                        entry.component.rescale(pd.DataFrame(rows)).sort_index() if rows else []
                    )
                changes: list[Any] = [
                    {"value": float(v)} for _, v in zip(rows, values, strict=True)
                ]
            except PLUGIN_ERRORS as error:
                changes = [{"value": math.nan, "status": "failed", "note": reason(error)}] * len(
                    rows
                )
            for row, change in zip(rows, changes, strict=True):
                row.update(change)
