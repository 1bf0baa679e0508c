"""Limits on a metric's mean."""

import math
from collections.abc import Iterator

import pandas as pd

from xaibench.contracts import Plan, Run
from xaibench_release.limits.coverage import (
    Measurement,
    evaluation_pool,
    in_scope,
    named_classes,
    photo_gaps,
)
from xaibench_release.limits.settings import Settings


def measure_means(run: Run, plan: Plan, limit: Settings) -> Iterator[Measurement]:
    assert limit.metric
    # Controls are meant to score badly, so they count only when named.
    scored = plan.metrics[limit.metric].explainers or ()
    explainers = [name for name in scored if not plan.explainers[name].component.control]
    if limit.explainer:
        explainers = [limit.explainer]
    if not explainers:
        gap = "only controls are scored. Name one with `explainer`"
        yield Measurement(f"the mean {limit.metric}", math.nan, [gap])
    pool = evaluation_pool(in_scope(run.images, limit), plan)
    pool = pool.loc[[plan.sample.takes_class(*plan.classes_in(name)) for name in pool["label"]]]
    sample = pool[pool["explained"].astype(bool)]
    # A class that the sample leaves out was left out on purpose, unless its photos were skipped.
    readable = pool.loc[pool["skipped"].isna(), "label"]
    expected = pd.concat([sample["label"], pool["label"][~pool["label"].isin(readable)]])
    scores = in_scope(run.scores, limit).dropna(subset="value")
    for model in limit.models(plan):
        for explainer in explainers:
            place = scores[["model", "explainer", "metric"]] == [model, explainer, limit.metric]
            rows = scores[place.all(axis=1)]
            losses = {
                "were skipped": pool["skipped"].notna(),
                "gave no score": ~sample["image"].isin(rows["image"]),
            }
            subject = f"the mean {limit.metric} of {explainer} on {model}"
            gaps = photo_gaps(
                limit, losses, named_classes(plan, expected), named_classes(plan, rows["label"])
            )
            yield Measurement(subject, rows["value"].mean(), gaps)
