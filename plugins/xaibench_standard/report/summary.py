"""What the report opens with: the verdict, the key figures, and each analysis's answer."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from xaibench import stats
from xaibench.contracts import LOW_RECALL, KeyFigure, PhotoFilter, Run
from xaibench.errors import counted
from xaibench_standard.report.gallery import has_classes
from xaibench_standard.report.wording import foremost, number


@dataclass(frozen=True)
class Verdict:
    """The run in one line. `state` is met, missed, doubtful or unset."""

    state: str
    line: str
    reasons: list[str]


def verdict(run: Run) -> Verdict:
    requirements, failures = run.index["requirements"], run.failed_steps
    missed = [one["summary"] for one in requirements if not one["met"]]
    count, so_far = len(requirements), " so far" if run.index.get("unfinished") else ""
    if missed:
        line = f"{len(missed)} of {count} requirements {'are' if missed[1:] else 'is'} missed"
        state, line = "missed", line if count > 1 else "The requirement is missed"
    elif count:
        state = "doubtful" if failures or so_far else "met"
        line = f"All {count} requirements are met" if count > 1 else "The requirement is met"
    elif run.manifest["spec"].get("require"):
        state, line = "doubtful", "The requirements have not been judged"
    else:
        state = "doubtful" if failures else "unset"
        line, so_far = "No requirements were set: this is neither a pass nor a fail", ""
    if failures:
        so_far += f", {'but' if count and not missed else 'and'} a part of the run failed"
    return Verdict(state, f"{line}{so_far}.", missed)


def key_figures(run: Run, blocks: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """By model: its task's figures, and then those of the analyses."""
    given = [one for one in blocks if one["type"] == "key-figure" and "finding" not in one]
    figures, predictions = {}, run.grouped(run.predictions).dropna(subset="correct")
    for model in run.index["models"]:
        rows, quality = (table[table["model"] == model] for table in (predictions, run.quality))
        own = [_accuracy(run, model, rows), *_measures(run, model, quality, len(rows) > 0)]
        own.append(_worst_class(run, model, rows, quality))
        figures[model] = [asdict(one) for one in own if one]
        figures[model] += [one for one in given if one["model"] in (None, model)]
    return figures


def _accuracy(run: Run, model: str, rows: pd.DataFrame) -> KeyFigure | None:
    if rows.empty:
        return None
    (measured,) = stats.accuracy(rows).itertuples()
    note = f"{rows['correct'].sum()} of {measured.n} photos are right."
    guessing = 0.0
    if run.index["models"][model].get("has_probabilities", True):
        guessing = rows["label"].value_counts(normalize=True, dropna=False).max()
        note += f" Guessing gets {guessing:.1%}."
    wrong = PhotoFilter(model, outcome="wrong") if measured.accuracy < 1 else None
    is_no_better = bool(wrong and measured.low <= guessing)
    value, ends = f"{measured.accuracy:.1%}", (measured.low, measured.high)
    return KeyFigure("Accuracy", value, note, model, is_no_better, wrong, ends)


def _measures(run: Run, model: str, quality: pd.DataFrame, has_accuracy: bool) -> list[KeyFigure]:
    """Not settings and counts; and beside an accuracy, only what has an interval."""
    better = run.index["models"][model].get("measures", {})
    rows = quality[quality["label"].isna() & quality["name"].map(better).isin(["higher", "lower"])]
    return [
        KeyFigure(
            row.name.capitalize() if row.name.islower() else row.name,
            number(row.value),
            f"{better[row.name].capitalize()} is better.",
            model,
            interval=None if math.isnan(row.low) else (row.low, row.high),
        )
        for row in rows.dropna(subset="low" if has_accuracy else "value").itertuples()
    ]


def _worst_class(
    run: Run, model: str, rows: pd.DataFrame, quality: pd.DataFrame
) -> KeyFigure | None:
    recalls = quality[quality["name"] == "recall"].dropna(subset=["label", "value"])
    if recalls.empty and has_classes(run, model):
        recalls = stats.accuracy(rows, ["label"]).rename(columns={"accuracy": "value"})
    if len(recalls) < 2 or recalls["value"].min() == 1:
        return None
    worst = recalls.sort_values(["value", "label"]).iloc[0]
    note, ends = f"of “{worst['label']}” is recognised.", (worst["low"], worst["high"])
    is_label = any(worst["label"] in label.split(";") for label in rows["label"].dropna())
    photos = PhotoFilter(model, worst["label"], outcome="wrong") if is_label else None
    alarm = bool(worst["value"] < LOW_RECALL)
    return KeyFigure("Worst class", f"{worst['value']:.1%}", note, model, alarm, photos, ends)


def answers(sections: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The sections that have something to say: those with pictures first, then bad news."""
    made = []
    for section in sections:
        texts = [one for one in section["blocks"] if one["type"] == "text" and one["headline"]]
        raised = [one for one in section["findings"] if one.get("alarm") or one["preview"]]
        shown = foremost(raised)
        alarm = section["status"] == "failed" or any(one.get("alarm") for one in texts + raised)
        if texts or raised or section["status"] != "ok":
            more = len(raised) - len(shown)
            rest = counted(more, "more finding") if more else ""
            made.append(section | {"texts": texts, "shown": shown, "rest": rest, "alarm": alarm})
    return sorted(made, key=lambda s: (not any(f["preview"] for f in s["shown"]), not s["alarm"]))


def section_that_takes(run: Run, step: dict[str, str]) -> Any:
    """That of the analysis which carries a next step out, if the run has it."""
    ids = {one["id"] for one in run.manifest["spec"]["analyses"] if one["use"] == step["done_by"]}
    return next((s for s in run.index["sections"] if s["id"] in ids and s["status"] == "ok"), None)
