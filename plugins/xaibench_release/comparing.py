"""What changed between two runs, paired by photo."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from xaibench import InputError, stats
from xaibench.contracts import Comparison, Run
from xaibench.errors import listing
from xaibench.stats import Bounds

_MOST_FINDINGS = 5
_MOST_MISSING = 0.02
"""The share of scores that may be missing, as by default for a limit."""


def compare(a: Run, b: Run) -> Comparison:
    """Models are paired by id; two runs of one model each are paired whatever the ids."""
    ids_a, ids_b = list(a.index["models"]), list(b.index["models"])
    pairs = [(name, name) for name in ids_a if name in ids_b]
    pairs = [(ids_a[0], ids_b[0])] if len(ids_a) == len(ids_b) == 1 else pairs
    if not pairs:
        raise InputError(f"The runs share no model id: A has {listing(ids_a)}, B {listing(ids_b)}.")
    statements, changed, scores = list(_setting(a, b)), [], []
    for old, new in pairs:
        name = old if old == new else f"{old} → {new}"
        both = b.grouped(_paired(a.predictions, b.predictions, old, new, ["image"]))
        if both.empty:
            raise InputError("The runs share no evaluated photo, so nothing can be paired.")
        statements += _accuracy(name, both)
        statements += _findings(a, b, old, new)
        moved = both[both["predicted_a"] != both["predicted"]]
        moved = moved.loc[(moved["label"] != moved["predicted_a"]).sort_values(kind="stable").index]
        changed.append(moved.assign(model=name, A=moved["predicted_a"], B=moved["predicted"]))
        rows = _paired(a.scores, b.scores, old, new, ["image", "explainer", "metric"])
        rows = rows[~rows["metric"].isin(_redefined(a, b, "metrics"))]
        scores.append(
            b.grouped(
                rows.assign(
                    model=name, value_b=rows["value"], value=rows["value"] - rows["value_a"]
                )
            )
        )
    paired, by = pd.concat(scores, ignore_index=True), ["model", "metric", "explainer"]
    bounds = {metric: _bounds_of_change(*ends) for metric, ends in b.bounds.items()}
    summary = stats.summarise(paired, by, bounds=bounds)
    summary["verdict"] = [
        _verdict(b, rows, row)
        for (_, rows), row in zip(paired.groupby(by, sort=False), summary.itertuples(), strict=True)
    ]
    return Comparison(
        statements, pd.concat(changed)[["model", "image", "label", "A", "B"]], summary
    )


def _bounds_of_change(least: float | None, most: float | None) -> Bounds:
    return (None, None) if least is None or most is None else (least - most, most - least)


def _paired(a: pd.DataFrame, b: pd.DataFrame, old: str, new: str, on: list[str]) -> pd.DataFrame:
    return a[a["model"] == old].merge(b[b["model"] == new], on=on, suffixes=("_a", ""))


def _redefined(a: Run, b: Run, section: str) -> list[str]:
    """The ids that both runs have, with other settings."""
    old, new = (
        {entry["id"]: entry | {"for": None} for entry in run.manifest["spec"][section]}
        for run in (a, b)
    )
    return [name for name in old if name in new and old[name] != new[name]]


def _setting(a: Run, b: Run) -> Iterator[str]:
    """What differs besides the models, as it could explain a change."""
    if a.manifest["hashes"]["data"] != b.manifest["hashes"]["data"]:
        yield "The photos, labels or masks differ. Photos are paired by name, with B's labels."
    for section, outcome in (("explainers", ""), ("metrics", ", which is left out")):
        if other := _redefined(a, b, section):
            yield f"Settings differ for {listing(other)}{outcome}."


def _accuracy(name: str, both: pd.DataFrame) -> Iterator[str]:
    from scipy.stats import binomtest

    moved = (both["predicted_a"] != both["predicted"]).sum()
    yield f"{name}: {moved} of {len(both)} photos in both runs get another prediction."
    known = both.dropna(subset="correct")
    if known.empty:
        return
    before, after = known["correct_a"].eq(True), known["correct"].astype(bool)
    # A's answers count by B's labels, where those differ.
    before = before.where(
        known["label_a"] == known["label"], known["predicted_a"] == known["label"]
    )
    gain = after.astype(int) - before
    # McNemar's exact test, with each group of photos as one draw.
    net = gain.groupby(known["group"]).sum()
    p = binomtest(int((net > 0).sum()), int((net != 0).sum())).pvalue if net.any() else 1
    gained, lost = (net > 0).sum(), (net < 0).sum()
    if p >= 0.05:
        verdict = "which chance can explain"
    elif (gained - lost) * gain.sum() > 0:
        verdict = f"so B is {'better' if gained > lost else 'worse'}"
    else:
        verdict = (
            f"yet with each group of photos counted once it gains on {gained} and loses on {lost}, "
            "so neither is shown to be ahead"
        )
    yield (
        f"Accuracy goes from {before.mean():.1%} to {after.mean():.1%}: B fixes {(gain > 0).sum()} "
        f"and breaks {(gain < 0).sum()}, {verdict} (p = {p:.2g})."
    )
    by_class = gain.groupby(known["label"]).sum().sort_values()
    if by_class.any():
        yield f"Net photos by class: {listing(f'{c} {n:+}' for c, n in by_class.items() if n)}."


def _findings(a: Run, b: Run, old: str, new: str) -> Iterator[str]:
    def confirmed(run: Run, model: str) -> dict[object, dict[str, Any]]:
        own = [
            f
            for f in run.findings
            if f["verdict"] == "confirmed" and f.get("model", model) == model
        ]
        return {(f["kind"], f.get("class"), "model" in f or str(f.get("images"))): f for f in own}

    def analyses(run: Run) -> set[str]:
        return {section["id"] for section in run.index["sections"] if section["status"] == "ok"}

    if only_one := sorted(analyses(a) ^ analyses(b)):
        yield f"Only one of the runs has {listing(only_one)}, which can explain other findings."
    before, after = confirmed(a, old), confirmed(b, new)
    kept = {
        "only in A": [f for key, f in before.items() if key not in after],
        "only in B": [f for key, f in after.items() if key not in before],
        "in A, and now in B": [f for key, f in after.items() if key in before and "model" in f],
    }
    for where, found in kept.items():
        yield from (f"Confirmed {where}: {f['summary']}" for f in found[:_MOST_FINDINGS])
        if len(found) > _MOST_FINDINGS:
            yield f"And {len(found) - _MOST_FINDINGS} more {where}."


def _verdict(run: Run, pairs: pd.DataFrame, row: Any) -> str:
    """`row` sums up the paired scores of one model, metric and explainer."""
    if not (row.low > 0 or row.high < 0):
        return "no clear change"
    wants_higher = run.index["metrics"][row.metric]["better"] == "higher"
    is_better = (row.mean > 0) == wants_higher
    # A model must not win by having no score on the photos where it does badly.
    winner, loser = ("value_b", "value_a") if is_better else ("value_a", "value_b")
    if (pairs[winner].isna() & pairs[loser].notna()).mean() > _MOST_MISSING:
        return f"unclear: {'B' if is_better else 'A'} lacks scores"
    return "better" if is_better else "worse"
