"""Explaining the run's sample of photos with every model, and adding the rows to the index."""

import functools
import itertools
import math
from collections.abc import Callable, Collection

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts.explanation import Metric
from xaibench.contracts.records import ResultRow
from xaibench.contracts.workers import Workers
from xaibench.data.split import planned_sample
from xaibench.engine.budget import Budget
from xaibench.engine.context import RunContext
from xaibench.engine.explaining import ModelContext
from xaibench.engine.models import ModelJobs
from xaibench.engine.rounds import ResultTables, Rounds
from xaibench.engine.thumbnails import store_photos
from xaibench.errors import PLUGIN_ERRORS, listing, reason
from xaibench.isolation import plain_torch
from xaibench.keys import shuffled


def model_context(model: ModelJobs, context: RunContext) -> ModelContext:
    """What all of one model's cases share, with reference images from the training set."""
    setup, photos, split = context.setup, context.photos, context.split
    pool = shuffled(split.training or split.evaluation, "background", setup.settings.seed)

    def names(count: int) -> list[str]:
        return list(itertools.islice(itertools.cycle(pool), count))

    @functools.lru_cache(maxsize=2)
    def background(count: int) -> Tensor:
        preprocessing = model.predictor.preprocessing
        return torch.stack([photos.read(name, preprocessing).image for name in names(count)])

    return ModelContext(
        model_id=model.name,
        model=model.predictor,
        model_key=model.key,
        explainers=setup.plan.explainers,
        metrics=setup.plan.metrics,
        seed=setup.settings.seed,
        resolver=setup.resolver,
        background=background,
        background_pixels=lambda count: [photos.facts[name].pixels for name in names(count)],
    )


def explain_sample(
    context: RunContext,
    models: list[ModelJobs],
    shared: dict[str, ModelContext],
    workers: Workers | None,
    budget: Budget,
    undecided: Callable[[ResultTables], Collection[str]],
) -> bool:
    """Gives whether the budget was enough. `undecided` is as for `Rounds.run`."""
    index, sample = context.index, _chosen_photos(context)
    by_model = [Rounds(model, shared[model.name], context, workers) for model in models]
    for position, (model, rounds) in enumerate(zip(models, by_model, strict=True)):
        rounds.run(sample, budget.share(1 / (len(models) - position)), undecided)
        model.put_aside()
    for rows in (rounds.rows() for rounds in by_model):
        index["maps"] += rows["maps"]
        index["scores"] += rows["scores"]
    explained = {name for rounds in by_model for name in rounds.explained}
    for image in index["images"]:
        image["explained"] = image["image"] in explained
    index["pixels"] = {name: context.photos.facts[name].pixels for name in sorted(explained)}
    if not context.scheduler.dry_run:
        done = [row for row in index["scores"] if row["status"] == "ok"]
        for name, entry in context.setup.plan.metrics.items():
            _rescale(entry.component, [row for row in done if row["metric"] == name])
    index["photos"] = {model.name: store_photos(context, model) for model in models}
    return not any(rounds.is_cut_short for rounds in by_model)


def _chosen_photos(context: RunContext) -> list[str]:
    plan, evaluated = context.setup.plan, context.split.evaluation
    if not plan.explainers:
        return []
    if absent := sorted(set(plan.sample.images) - set(evaluated)):
        context.note_failure(f"Not explained, as skipped or not evaluated: {listing(absent)}")
    wrong = {row["image"] for row in context.index["predictions"] if row["correct"] is False}
    # A dry run that lacks any job may lack predictions too.
    known_wrong = None if context.scheduler.missing else wrong
    return planned_sample(plan, evaluated, known_wrong, context.setup.settings.seed)


def _rescale(metric: Metric, rows: list[ResultRow]) -> None:
    """Give the rows their final values, for a metric that is relative to the run."""
    if not rows:
        return
    try:
        with plain_torch():
            values = metric.rescale(pd.DataFrame(rows)).sort_index()
        for row, value in zip(rows, values, strict=True):
            row["value"] = float(value)
    except PLUGIN_ERRORS as error:
        for row in rows:
            row.update({"value": math.nan, "status": "failed", "note": reason(error)})
