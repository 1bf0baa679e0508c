"""The ranking's own two checks of an explainer that it is about to recommend.

No list of controls holds every map that ignores the model, so each is tried for being one.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import AUTO_SIZES, Plan
from xaibench_standard.analyses.ranking.decision import COLUMNS, Decision
from xaibench_standard.metrics.blindness import ModelBlindness
from xaibench_standard.metrics.removal import RemovalGap

# Enough to show a lead of a third of a standard deviation, so more would only cost time.
_MOST_OTHER_PHOTOS = 200
# One changed map proves that an explainer reads the model. The others allow for an odd photo.
_MOST_BLINDNESS_PHOTOS = 3

Scorer = Callable[[str, str, int, int], xaibench.Score]
"""From an explainer, a metric, a case, and the case whose map is scored on it."""
_Row = tuple[int, str, str, str, float]


def checked(decision: Decision, score: Scorer) -> Decision:
    """The decision again, with each check's scores for the explainers that are still sound."""
    if not decision.preferred or decision.has_too_little_data:
        return decision
    rows = [row for name in decision.sound for row in _on_a_random_network(decision, name, score)]
    decision = replace(decision, test_scores=pd.DataFrame(rows, columns=COLUMNS))
    rows = [row for name in decision.sound for row in _on_other_photos(decision, name, score)]
    return replace(decision, other_photo_scores=pd.DataFrame(rows, columns=COLUMNS))


def passes(plan: Plan) -> float:
    """About how many forward passes they take per model, if half the explainers reach them."""
    gaps = [one.component for one in plan.metrics.values() if isinstance(one.component, RemovalGap)]
    if not gaps or not plan.model_sizes:
        return 0
    size, sample = max(plan.model_sizes.values()), plan.sample
    per_class = sample.per_class and sample.per_class * len(plan.classes)
    photos = sample.total or per_class or len(sample.images or plan.split.evaluation)
    photos = min(photos, AUTO_SIZES[1]) if sample.auto else photos
    swapped = min(photos, _MOST_OTHER_PHOTOS) * gaps[0].passes(size, 0)
    explainers = [one.component for one in plan.explainers.values() if not one.component.control]
    return sum(swapped + ModelBlindness().passes(size, one.passes(size)) for one in explainers) / 2


def _on_other_photos(decision: Decision, name: str, score: Scorer) -> Iterator[_Row]:
    metric, cases = decision.preferred[0], _shuffled_cases(decision, name)
    for place, (case, group) in enumerate(cases[:_MOST_OTHER_PHOTOS]):
        # The next of another group, so that nearly every map is used once.
        following = itertools.chain(cases[place:], cases)
        donor = next((other for other, its_group in following if its_group != group), None)
        if donor is not None:
            yield case, group, name, metric, score(name, metric, case, donor).value


def _on_a_random_network(decision: Decision, name: str, score: Scorer) -> Iterator[_Row]:
    metric, tests, values = ModelBlindness.name, decision.tests, []
    if ((tests["test"] == metric) & (tests["explainer"] == name)).any():
        return
    for case, group in _shuffled_cases(decision, name)[:_MOST_BLINDNESS_PHOTOS]:
        values.append(score(name, metric, case, case).value)
        yield case, group, name, metric, values[-1]
        if pd.Series(values).mean() < ModelBlindness.pass_mark:
            return


def _shuffled_cases(decision: Decision, name: str) -> list[tuple[int, str]]:
    """The cases on which its map has a score, each with its group."""
    scores = decision.scores.dropna(subset="value")
    own = scores[(scores["explainer"] == name) & (scores["metric"] == decision.preferred[0])]
    own = own.iloc[np.random.default_rng(decision.rules.seed).permutation(len(own))]
    return list(zip(own["case"], own["group"], strict=True))
