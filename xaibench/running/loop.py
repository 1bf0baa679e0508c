"""The run loop: survey → split → fit → predict → explain and score → analyses → outputs."""

import functools
import itertools
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from xaibench.case import plain_torch
from xaibench.errors import PLUGIN_ERRORS, InputError, listing, reason
from xaibench.keys import digest
from xaibench.planning.photos import Photos, Report, survey
from xaibench.planning.plan import Plan, ReadyModel
from xaibench.planning.split import Split, choose_sample, divide, shuffled
from xaibench.report.outputs import write_outputs
from xaibench.results.run import INDEX, Row, Run
from xaibench.running import fitting
from xaibench.running.cluster.coordinator import Coordinator, connected
from xaibench.running.evidence import Setting, analyse
from xaibench.running.examination import Bench, Examination, Outcome, Task
from xaibench.running.manifest import describe_components, describe_results, describe_start
from xaibench.running.requirements import judge
from xaibench.running.thumbnails import store_thumbnails
from xaibench.spec.validation import Inside
from xaibench.storage.folder import (
    STORE,
    claimed,
    is_run_folder,
    read_manifest,
    write_json,
    write_manifest,
)
from xaibench.storage.store import Store
from xaibench.usercode import code_digest


def execute(
    plan: Plan,
    out: str | Path | None,
    report: Report,
    workers: int | None = None,
    cluster: str | None = None,
) -> Run:
    """Run the plan, computing only what the folder doesn't hold."""
    folder = Path(out or Path("runs", plan.name)).expanduser().absolute()
    with claimed(folder), plan.resolver.activated(), plain_torch():
        with connected(plan, workers, cluster) as coordinator:
            earlier = read_manifest(folder).get("files", []) if is_run_folder(folder) else []
            start = describe_start(plan)
            write_manifest(folder, {"complete": False, **start, "files": earlier})
            with closing(Store(folder / STORE, writable=True)) as store:
                run = _Loop(plan, store, report, coordinator).run(folder, start)
        write_json(folder / INDEX, run.index, indent=None)
        report("Writing the report", 0, 1)
        write_outputs(run)
        report("Writing the report", 1, 1)
    return run


class _Loop:
    def __init__(
        self, plan: Plan, store: Store, report: Report, coordinator: Coordinator | None
    ) -> None:
        self.plan, self.store, self.report, self.coordinator = plan, store, report, coordinator
        self.failures: list[str] = []
        self.verified: dict[str, list[str]] = {}
        self.computed = 0
        items = list(plan.items.values())
        sizes = [model.classifier.preprocessing for model in plan.built.values()]
        self.photos, self.skipped = survey(
            plan.dataset,
            items,
            store,
            plan.resolver.current,
            report,
            lambda item: sizes if plan.trains or item.split != "train" else [],
        )
        if not self.photos:
            raise InputError(f"No photo can be read: {listing(self.skipped.values(), 3)}.")
        self.split = divide(self.photos.items, plan.settings, plan.trains, self._groups)

    def run(self, folder: Path, start: dict[str, Any]) -> Run:
        plan = self.plan
        models, predictions = self._fit_and_predict()
        sample = self._sample(predictions)
        benches = {
            name: _bench(plan, name, m, self.photos, self.split) for name, m in models.items()
        }
        maps, scores = self._examine(benches, predictions, sample)
        index = {
            **describe_components(plan, models),
            "images": self._images(set(sample)),
            "predictions": predictions,
            "maps": maps,
            "scores": self._rescaled(scores),
            "failures": self.failures,
            "sections": [],
            "manifest": start | describe_results(self.photos, self.split, models, self.skipped),
        }
        index["manifest"]["verified"] = self.verified
        run = Run(folder, index)
        setting = Setting(plan, self.photos, self.split, benches, self.store)
        index["sections"] = list(analyse(run, setting, code_digest(analyse)))
        failed = [section for section in index["sections"] if section["status"] == "failed"]
        self.failures += [f"The analysis {s['id']} failed: {s['note']}" for s in failed]
        index["requirements"] = judge(run, plan)
        index["thumbnails"] = store_thumbnails(run, setting)
        index["manifest"]["computed"] = self.computed
        return run

    def _groups(self, names: list[str]) -> Iterable[Iterable[str]]:
        hook, photos = self.plan.resolver.registry.hook.xaibench_groups, self.photos.only(names)
        code = [code_digest(implementation.function) for implementation in hook.get_hookimpls()]

        def find() -> list[list[str]]:
            return [list(group) for group in itertools.chain(*hook(photos=photos))]

        try:
            base = digest("groups", code, photos.digest)
            return list(self.store.get(base, find, self.plan.resolver.current).load())
        except PLUGIN_ERRORS as error:
            failure = f"Finding the photos to keep together failed: {reason(error)}"
            if self.plan.trains and self.plan.settings.split.keep_groups:
                # The one failure of a plugin that ends a run, as a split without them could leak.
                raise InputError(failure) from error
            self.failures.append(failure)
            return []

    def _fit_and_predict(self) -> tuple[dict[str, ReadyModel], list[Row]]:
        models, predictions = {}, []
        evaluated = self.photos.only(self.split.evaluation)
        for name in self.plan.models:
            try:
                model = fitting.trained(self.plan, name, self.photos, self.split, self.store)
                rows = fitting.predictions(name, model, evaluated, self.store)
            except PLUGIN_ERRORS as error:
                self.failures.append(f"The model {name} failed: {reason(error)}")
                continue
            if broken := [row["image"] for row in rows if row["predicted"] is None]:
                self.failures.append(f"The model {name} gave NaN for {listing(broken, 3)}")
            self._verify(name, model, rows)
            models[name] = model
            predictions += rows
            if len(self.plan.models) > 1:
                model.classifier.release()
        return models, predictions

    def _verify(self, name: str, model: ReadyModel, rows: list[Row]) -> None:
        entry, table = self.plan.models[name], pd.DataFrame(rows)
        table["group"] = [self.split.groups.get(image, image) for image in table["image"]]
        with self.plan.document.locating_errors(), Inside(*entry.where):
            self.verified[name] = list(entry.component.verify(table, model.classifier.classes))

    def _sample(self, predictions: list[Row]) -> list[str]:
        if not self.plan.explainers:
            return []
        labels = {name: self.photos.items[name].label for name in self.split.evaluation}
        wrong = {
            row["image"] for row in predictions if row["label"] not in (None, row["predicted"])
        }
        settings = self.plan.settings
        if absent := [name for name in settings.sample.images if name not in labels]:
            self.failures.append(f"Not explained, as skipped or not evaluated: {listing(absent)}")
        return choose_sample(labels, wrong, settings.sample, settings.seed)

    def _examine(
        self, benches: dict[str, Bench], predictions: list[Row], sample: list[str]
    ) -> tuple[list[Row], list[Row]]:
        by_place = {(row["model"], row["image"]): row for row in predictions}
        maps, scores = [], []
        for name, bench in benches.items():
            rows = [by_place[name, image] for image in sample]
            tasks = [self._task(bench, row) for row in rows if row["predicted"] is not None]
            failures: dict[str, Outcome] = {}
            if self.coordinator:
                # Workers only fill the store. The rows come from the one pass below.
                failures, count = self.coordinator.fill(bench, tasks, self.photos, self.store)
                self.computed += count
            done, total = 0, len(tasks)
            for task in tasks:
                self.report(f"{name}: explaining", done, total)
                read = functools.partial(self.photos.read, task.name, bench.model.preprocessing)
                examination = Examination(bench, task, self.store, read, failures)
                map_rows, score_rows = examination.rows()
                maps += map_rows
                scores += [row | by_place[name, task.name] for row in score_rows]
                self.computed += examination.computed
                # Stored photos take no time, so counting them would spoil the time remaining.
                done, total = (done + 1, total) if examination.computed else (done, total - 1)
            self.report(f"{name}: explaining", done, total)
            if len(benches) > 1:
                bench.model.release()
        return maps, scores

    def _task(self, bench: Bench, prediction: Row) -> Task:
        classes, name = bench.model.classes, prediction["image"]
        label = None if prediction["label"] is None else classes.index(prediction["label"])
        by_label = self.plan.settings.target == "label" and label is not None
        target = classes.index(prediction["label" if by_label else "predicted"])
        return Task(name, self.photos.facts[name], label, target)

    def _rescaled(self, scores: list[Row]) -> list[Row]:
        for name, entry in self.plan.metrics.items():
            rows = [row for row in scores if row["metric"] == name and row["status"] == "ok"]
            try:
                values = entry.component.rescale(pd.DataFrame(rows)).sort_index() if rows else []
                changes: list[Row] = [
                    {"value": float(v)} for _, v in zip(rows, values, strict=True)
                ]
            except PLUGIN_ERRORS as error:
                failure = {"value": float("nan"), "status": "failed", "note": reason(error)}
                changes = [failure] * len(rows)
            for row, change in zip(rows, changes, strict=True):
                row.update(change)
        return scores

    def _images(self, sample: set[str]) -> list[Row]:
        roles, shown = self.split.roles(), ("width", "height", "format", "has_mask")
        return [
            {
                "image": name,
                "label": item.label,
                "split": roles.get(name),
                "group": self.split.groups.get(name),
                **{key: getattr(self.photos.facts.get(name), key, None) for key in shown},
                "explained": name in sample,
                "skipped": self.skipped.get(name),
            }
            for name, item in self.plan.items.items()
        ]


def _bench(plan: Plan, name: str, model: ReadyModel, photos: Photos, split: Split) -> Bench:
    pool = shuffled(split.training or split.evaluation, "background", plan.settings.seed)

    def names(count: int) -> list[str]:
        return list(itertools.islice(itertools.cycle(pool), count))

    @functools.lru_cache(maxsize=2)
    def background(count: int) -> torch.Tensor:
        return photos.batch(names(count), model.classifier.preprocessing)

    return Bench(
        name,
        model.classifier,
        model.key,
        plan.explainers,
        plan.metrics,
        plan.resolver,
        plan.settings.seed,
        background,
        lambda count: digest([photos.facts[image].pixels for image in names(count)]),
    )
