"""The steps of a run: read → split → train → predict → explain and score → analyse → judge."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts.records import Index, PredictionRow, ResultRow
from xaibench.contracts.workers import Workers
from xaibench.data.split import choose_sample, divide, shuffled
from xaibench.engine.analysing import AnalysisJobs
from xaibench.engine.explaining import CaseFacts, CaseJobs, ModelContext, compute_cases
from xaibench.engine.manifest import describe_results, empty_index, image_rows
from xaibench.engine.models import ModelJobs
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.remote import compute_on_workers
from xaibench.engine.repeats import pooled
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.thumbnails import store_photos, store_thumbnails
from xaibench.errors import PLUGIN_ERRORS, InputError, as_input_error, listing, reason
from xaibench.isolation import plain_torch
from xaibench.spec.validation import Inside


class Pipeline:
    """Hands each step's jobs to a scheduler, which computes the missing ones or only lists them."""

    def __init__(self, setup: Setup, scheduler: Scheduler, workers: Workers | None = None) -> None:
        self._setup, self._scheduler, self._workers = setup, scheduler, workers
        self._index = empty_index(setup)
        self._verified: dict[str, list[str]] = {}

    def run(self) -> Index:
        index, setup, scheduler = self._index, self._setup, self._scheduler
        self._photos = PhotoJobs(setup, scheduler)
        self._split = divide(self._photos.all.items, setup.settings, setup.trains, self._groups)
        models = list(filter(None, map(self._train_and_predict, setup.plan.models)))
        self._name_classes()
        sample = self._sample()
        index["images"] = image_rows(setup, self._photos, self._split, sample)
        index["pixels"] = {name: self._photos.facts[name].pixels for name in sample}
        shared = {model.name: self._explaining(model) for model in models}
        for model in models:
            self._explain(model, shared[model.name], sample)
        if not scheduler.dry_run:
            self._rescale_scores()
        index["maps"] = pooled(index["maps"], setup.settings.repeats)
        index["scores"] = pooled(index["scores"], setup.settings.repeats)
        index["photos"] = {
            model.name: store_photos(index, model, self._photos, scheduler) for model in models
        }
        AnalysisJobs(index, setup, self._photos, self._split, shared, scheduler).run()
        if not scheduler.dry_run:
            for model in models:
                thumbnails = store_thumbnails(index, model, self._photos, scheduler)
                index["thumbnails"][model.name] = thumbnails
            steps = [step for one in shared.values() for step in one.steps.values()]
            index["manifest"] = describe_results(self._photos, self._split, models) | {
                "verified": self._verified,
                "computed": sum(scheduler.computed[step] for step in steps),
            }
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

    def _explain(self, model: ModelJobs, shared: ModelContext, sample: list[str]) -> None:
        wanted = []
        for name in sample:
            known, item = self._photos.descriptions[name], self._setup.plan.items[name]
            read = functools.partial(self._photos.read, name, model.model.preprocessing)
            try:
                label = model.model.task.label(item, model.model.classes)
                targets = model.targets(name)
            except PLUGIN_ERRORS as error:
                self._index["failures"].append(f"The task failed on {name}: {reason(error)}")
                continue
            for target in targets:
                facts = CaseFacts(name, known["pixels"], known["masks"], label, target)
                wanted.append((facts, read))
        if sample and not wanted:
            failure = f"Nothing was explained, as {model.name} gave no target on any photo."
            self._index["failures"].append(failure)
        # One repeat after another, so that each finds the results that drew no random numbers.
        for repeat in range(self._setup.settings.repeats):
            cases = [
                CaseJobs(shared, replace(facts, repeat=repeat), read, self._scheduler)
                for facts, read in wanted
            ]
            shared.cases = shared.cases or cases
            step = f"{model.name}: explaining" + (f", repeat {repeat + 1}" if repeat else "")
            self._compute(model, cases, step)

    def _compute(self, model: ModelJobs, cases: list[CaseJobs], label: str) -> None:
        scheduler = self._scheduler
        unfinished = [case for case in cases if scheduler.list_missing(case.jobs)]
        if unfinished and not scheduler.dry_run:
            if self._workers:
                compute_on_workers(unfinished, self._workers, self._setup, scheduler)
            done = itertools.count()

            def report() -> None:
                scheduler.report(label, next(done), len(unfinished))

            report()
            for rows in model.model.batches(len(unfinished)):
                compute_cases(unfinished[rows], scheduler, report)
            self._put_aside(model)
        self._add_rows(row for case in cases for row in case.rows())

    def _add_rows(self, rows: Iterable[ResultRow]) -> None:
        predictions = {(row["model"], row["image"]): row for row in self._index["predictions"]}
        for row in rows:
            if "metric" in row:
                said: PredictionRow = predictions[row["model"], row["image"]]
                row["label"], row["predicted"] = said["label"], said["predicted"]
                row["confidence"] = said["confidence"]
            self._index["scores" if "metric" in row else "maps"].append(row)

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
