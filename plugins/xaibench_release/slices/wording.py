"""The findings of `slices`, in words."""

import json
from collections.abc import Iterable
from dataclasses import asdict

import pandas as pd

import xaibench
from xaibench.contracts import Cell, KeyFigure, NextStep, PhotoFilter, Terms
from xaibench_release.rates import Rate
from xaibench_release.slices.columns import Slice
from xaibench_release.slices.confounders import Association, Reliance
from xaibench_release.slices.outcomes import ALL, Outcomes
from xaibench_release.slices.weakness import SliceTest

TERMS = Terms(
    {
        "slice": "The photos that share something: a value in the label table, or a look.",
        "confounder": "A column, such as the camera, that gives the label away without cause.",
    }
)
_REMEDY = "Check their labels, and train on more such photos."
_RELIES_ON_IT = 0.05
"""The level for one test: whether the model does worse where a known confounder misleads."""


def rate_of(test: SliceTest) -> str:
    if test.label is None or test.label == ALL:
        return "accuracy"
    if test.outcomes.are_classes:
        return f"recall of {test.label}"
    return f"accuracy on “{test.label}” photos"


def weak_slice(model: str, test: SliceTest) -> xaibench.Finding:
    one, own = test.slice, test.own
    rest, others = own.value + test.gap, "the others"
    if test.label is None:
        others = "other photos of the same classes"
    where, checked = f"photos with {one}", ""
    if one.origin == "likeness":
        where = f"a group of alike photos (pictured as {one.value})"
        checked = " That is measured on photos that had no part in choosing the group."
    if test.outcomes.criterion:
        checked += f" Here {test.outcomes.criterion}."
    summary = (
        f"On {where}, {model}'s {rate_of(test)} is {own}, against {rest:.0%} on {others}."
        f"{checked} {_REMEDY}"
    )
    rows = test.outcomes.rows[test.inside & test.in_class]
    details = {"column": one.column, "value": one.value, "origin": one.origin}
    figures = {"n": own.n, "accuracy": own.value, "others": rest, "p": test.p}
    return xaibench.Finding(
        "weak-slice",
        "confirmed",
        summary,
        model,
        test.label,
        images=rows.sort_values("correct", kind="stable")["image"].tolist(),
        effect=test.gap,
        interval=test.interval,
        details={**details, **figures},
        next_step=NextStep.gating(_REMEDY, "weak-slice"),
        alarm=True,
        title=f"{model}'s {rate_of(test)} is low on {where}.",
        evidence=[
            key_figure(model, test, "In the slice"),
            KeyFigure("Elsewhere", f"{rest:.0%}", f"on {others}.{checked}"),
        ],
    )


def key_figure(model: str, test: SliceTest, name: str) -> KeyFigure:
    one, own = test.slice, test.own
    where = f"in {one.value} of alike photos" if one.origin == "likeness" else f"where {one}"
    note = f"{rate_of(test)} {where} ({own.n} photos)."
    images = test.outcomes.rows["image"][test.inside & test.in_class]
    photos = photos_of(model, one, test.label, images)
    return KeyFigure(
        name, f"{own.value:.0%}", note, model, photos=photos, interval=(own.low, own.high)
    )


def mistakes(model: str, outcomes: Outcomes) -> xaibench.Table:
    """A way to the photos that count as wrong, which the report's own filter doesn't know."""
    wrong = outcomes.rows["image"][outcomes.wrong]
    photos = PhotoFilter(model, images=sorted(wrong), title="counted as wrong")
    return xaibench.Table(
        f"slices/{model}-wrong",
        pd.DataFrame({"photos": [len(outcomes.rows)], "counted as wrong": [len(wrong)]}),
        f"For {model}, {outcomes.criterion}. The number leads to the others.",
        cells={(0, "counted as wrong"): Cell(photos if len(wrong) else None)},
    )


def photos_of(model: str, one: Slice, label: str | None, images: Iterable[str]) -> PhotoFilter:
    title = str(one) if label in (None, ALL) else f"{one}, {label}"
    return PhotoFilter(model, images=sorted(images), title=title)


def confounder(
    model: str, parts: list[Association], reliance: Reliance, least_gap: float, accepted: list[str]
) -> xaibench.Finding:
    """`parts` are those in which the column goes with the label, the strongest first."""
    strongest, disagreeing = parts[0], reliance.disagreeing
    column = strongest.column
    is_measured = bool(disagreeing.own.n and reliance.agreeing.n)
    relies = is_measured and disagreeing.gap >= least_gap and disagreeing.p <= _RELIES_ON_IT
    verdict, advice, step = "accepted", "The spec accepts that.", None
    if column not in accepted:
        names = json.dumps([*accepted, column], ensure_ascii=False)
        verdict = "confirmed" if relies else "suspected"
        step = NextStep(
            f"Train and test on photos of every class for every {column}.",
            f"accepted: {names}",
            "If it rightly goes with the label, give `slices` the setting:",
        )
        advice = f"{step.text} {step.where.removesuffix(':')} `{step.line}`."
    rates = {"agree": reliance.agreeing, "disagree": disagreeing.own, "balanced": reliance.balanced}
    details = {
        "column": column,
        "parts": [one.part for one in parts],
        "balanced_accuracy_of_column": strongest.balanced_accuracy,
        **{name: asdict(rate) for name, rate in rates.items() if rate and rate.n},
    }
    return xaibench.Finding(
        "confounder",
        verdict,
        f"{_association(parts)} {_consequence(model, reliance)} {advice}",
        model,
        effect=disagreeing.gap if is_measured else None,
        interval=disagreeing.interval if is_measured else None,
        details=details,
        entry=column,
        next_step=step,
        alarm=step is not None,
        title=f"{column} goes with the label{f', and {model} relies on it' if relies else ''}.",
        evidence=[
            *_disagreement(model, reliance),
            xaibench.Text(f"{_association(parts)} {_consequence(model, reliance)}"),
        ],
    )


def _disagreement(model: str, reliance: Reliance) -> list[KeyFigure]:
    own, column = reliance.disagreeing.own, reliance.association.column
    if not (own.n and reliance.agreeing.n):
        return []
    note = (
        f"accuracy on the {own.n} photos whose {column} points to another class, against "
        f"{reliance.agreeing.value:.0%} on the others."
    )
    return [KeyFigure("Where it misleads", f"{own.value:.0%}", note, model)]


def _association(parts: list[Association]) -> str:
    strongest = parts[0]
    column, label = strongest.column, strongest.label
    value = strongest.excess[label].idxmax()
    share, excess = strongest.shares.loc[value, label], strongest.excess.loc[value, label]
    sentence = (
        f"{column} goes with the label: in the {strongest.part} set, {share:.0%} of the {label} "
        f"photos have {column} = {value}, and {abs(share - excess):.0%} of the others."
    )
    if len(strongest.counts) > 2:
        sentence += (
            f" By it alone, {label} is told from the rest with a balanced accuracy of "
            f"{strongest.balanced_accuracy:.0%}."
        )
    return sentence + "".join(f" It does in the {one.part} set too." for one in parts[1:])


def _consequence(model: str, reliance: Reliance) -> str:
    overall, column = Rate.of(reliance.rows), reliance.association.column
    if not reliance.disagreeing.own.n:
        return (
            f"In no evaluation photo do the two disagree, so the {overall.value:.0%} of {model} "
            f"could come from {column} alone, and what it scores on a balanced mix is unknown."
        )
    sentence = f"Where the two disagree, the accuracy of {model} is {reliance.disagreeing.own}"
    sentence += f"; elsewhere it is {reliance.agreeing}." if reliance.agreeing.n else "."
    if (balanced := reliance.balanced) is None:
        return f"{sentence} A balanced mix can't be scored, as a class lacks some {column}."
    return (
        f"{sentence} On a balanced mix it would score {balanced.value:.0%} ({balanced.low:.0%} to "
        f"{balanced.high:.0%}), against {overall.value:.0%} on this one."
    )
