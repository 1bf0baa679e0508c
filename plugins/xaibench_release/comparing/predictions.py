"""Which predictions changed, and whether B is better or worse: overall, by class and by slice."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from xaibench.contracts import Run
from xaibench.errors import listing
from xaibench.stats import holm
from xaibench_release.comparing.pair import LEVEL, Pair, Statement
from xaibench_release.slices.columns import LEAST_PHOTOS, Slice, stored_slices

_MOST_LINES = 8
_FIGURES = ["n", "before", "after", "fixed", "broken", "p", "verdict"]


def changed(pair: Pair) -> pd.DataFrame:
    """Those that B newly gets wrong come first."""
    both = pair.predictions
    moved = both[both["predicted_a"].fillna("") != both["predicted"].fillna("")]
    moved = moved.loc[(moved["label"] != moved["predicted_a"]).sort_values(kind="stable").index]
    named = moved.assign(model=pair.name, A=moved["predicted_a"], B=moved["predicted"])
    return named[["model", "image", "label", "A", "B"]]


def by_class(pairs: list[Pair]) -> pd.DataFrame:
    """Each class's recall before and after."""
    rows = [
        {"model": pair.name, "class": label, **_change(photos)}
        for pair in pairs
        for label, photos in _judged(pair).groupby("label")
    ]
    return _corrected(pd.DataFrame(rows, columns=["model", "class", *_FIGURES]))


def by_slice(pairs: list[Pair]) -> pd.DataFrame:
    """The slices of either run, each on the same photos for both models."""
    rows = []
    for pair in pairs:
        judged = _judged(pair)
        for name, one in _slices(pair).items():
            inside = judged[judged["image"].isin(one.images)]
            parts = list(inside.groupby("label"))
            for label, photos in [(None, inside), *parts] if len(parts) > 1 else parts:
                if len(photos) >= LEAST_PHOTOS:
                    place = {"model": pair.name, "slice": name, "class": label}
                    rows.append(place | _change(photos))
    return _corrected(pd.DataFrame(rows, columns=["model", "slice", "class", *_FIGURES]))


def _slices(pair: Pair) -> dict[str, Slice]:
    """By name. Each run finds and numbers its own groups of alike photos."""
    found = {}
    for side, (run, model) in zip("AB", pair.sides, strict=True):
        for one in stored_slices(run, model):
            found[f"{one} of {side}" if one.origin == "likeness" else str(one)] = one
    return found


def _judged(pair: Pair) -> pd.DataFrame:
    """The labelled photos, with whether each model is right: `before` and `after`."""
    known = pair.predictions.dropna(subset="correct")
    # A's answers count by B's labels, where those differ.
    same_label = known["label_a"] == known["label"]
    before = known["correct_a"].eq(True).where(same_label, known["predicted_a"] == known["label"])
    return known.assign(before=before.astype(bool), after=known["correct"].astype(bool))


def _group_gains(photos: pd.DataFrame) -> tuple[int, int]:
    """On how many groups of photos B does better, and on how many worse."""
    net = (photos["after"].astype(int) - photos["before"]).groupby(photos["group"]).sum()
    return int((net > 0).sum()), int((net < 0).sum())


def _change(photos: pd.DataFrame) -> dict[str, Any]:
    from scipy.stats import binom

    before, after = photos["before"], photos["after"]
    fixed, broken = int((after & ~before).sum()), int((before & ~after).sum())
    gained, lost = _group_gains(photos)
    # McNemar's exact test, with each group of photos as one draw.
    p = min(1.0, 2 * float(binom.cdf(min(gained, lost), gained + lost, 0.5)))
    verdict = "no clear change"
    if p < LEVEL and (gained - lost) * (fixed - broken) > 0:
        verdict = "better" if gained > lost else "worse"
    figures = (len(photos), before.mean(), after.mean(), fixed, broken, p, verdict)
    return dict(zip(_FIGURES, figures, strict=True))


def _corrected(table: pd.DataFrame) -> pd.DataFrame:
    """For the number of rows, one of which would else often look worse by chance."""
    table = table.assign(p=holm(table["p"]))
    return table.assign(verdict=table["verdict"].where(table["p"] < LEVEL, "no clear change"))


def statements(pair: Pair, classes: pd.DataFrame, slices: pd.DataFrame) -> Iterator[Statement]:
    """From this pair's rows of `by_class` and `by_slice`."""
    moved = f"{len(changed(pair))} of {len(pair.predictions)} photos"
    yield Statement(f"{pair.name}: {moved} in both runs get another prediction.")
    old, new = (_threshold(run, model) for run, model in pair.sides)
    if old != new:
        yield Statement(
            f"The threshold goes from {old or 'the default'} to {new or 'the default'}."
        )
    if (judged := _judged(pair)).empty:
        return
    yield _accuracy(judged)
    net = (classes["fixed"] - classes["broken"]).set_axis(classes["class"]).sort_values()
    if net.any():
        gains = listing(f"{label} {count:+}" for label, count in net.items() if count)
        yield Statement(f"Net photos by class: {gains}.")
    yield from _clear_changes(classes)
    yield from _clear_changes(slices)
    if len(slices) and (slices["verdict"] == "no clear change").all():
        yield Statement(f"None of {slices['slice'].nunique()} slices shows a clear change.")


def _threshold(run: Run, model: str) -> float | None:
    (entry,) = (one for one in run.manifest["spec"]["models"] if one["id"] == model)
    threshold: float | None = entry.get("threshold") or (entry.get("task") or {}).get("threshold")
    return threshold


def _accuracy(judged: pd.DataFrame) -> Statement:
    change = _change(judged)
    verdict = f"so B is {change['verdict']}"
    if change["p"] >= LEVEL:
        verdict = "which chance can explain"
    elif change["verdict"] == "no clear change":
        gained, lost = _group_gains(judged)
        verdict = (
            f"yet with each group of photos counted once it gains on {gained} and loses on {lost}, "
            "so neither is shown to be ahead"
        )
    return Statement(
        f"Accuracy goes from {change['before']:.1%} to {change['after']:.1%}: B fixes "
        f"{change['fixed']} and breaks {change['broken']}, {verdict} (p = {change['p']:.2g}).",
        change["verdict"] == "worse",
    )


def _clear_changes(table: pd.DataFrame) -> Iterator[Statement]:
    """The losses first."""
    clear = table[table["verdict"] != "no clear change"]
    clear = clear.sort_values(["verdict", "p"], ascending=[False, True])
    for row in clear.head(_MOST_LINES).to_dict("records"):
        subject = "Accuracy" if pd.isna(row["class"]) else f"The recall of {row['class']}"
        where = f" where {row['slice']}" if "slice" in row else ""
        yield Statement(
            f"{subject}{where} {'falls' if row['verdict'] == 'worse' else 'rises'} from "
            f"{row['before']:.1%} to {row['after']:.1%} ({row['n']} photos, p = {row['p']:.2g}).",
            row["verdict"] == "worse",
        )
    if len(clear) > _MOST_LINES:
        yield Statement(f"And {len(clear) - _MOST_LINES} more, which --json lists.")
