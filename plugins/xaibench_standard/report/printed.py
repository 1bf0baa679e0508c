"""What the terminal shows of a run, and of a comparison of two."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from xaibench import Table, Text
from xaibench.contracts import Comparison, Run
from xaibench.wording import passed_over
from xaibench_standard.report import summary
from xaibench_standard.report.wording import claim, foremost, interval, number, with_class_names

# How many of each are printed. The files hold them all.
_MOST_SKIPPED, _MOST_CHANGES, _MOST_REASONS = 5, 15, 3


def of_run(run: Run) -> Iterator[Text | Table]:
    yield from _quality(run)
    for model, statements in run.manifest.get("verified", {}).items():
        yield from (Text(f"{model}: {statement}") for statement in statements)
    for model, part in run.summary().groupby("model", sort=False):
        headings = ["", "mean", "95% interval", "n", "left out"]
        yield _table(f"Scores of {model}", headings, _score_rows(run, part))
    for section in run.index["sections"]:
        yield from _answer(run, section)
    yield from (Text(line, alarm=True) for line in _left_out(run))
    if run.index["requirements"]:
        verdict = summary.verdict(run)
        yield Text(verdict.line, headline=True, alarm=verdict.state != "met")


def of_comparison(comparison: Comparison) -> Iterator[Text | Table]:
    yield from (Text(line, alarm=line in comparison.worse) for line in comparison.statements)
    if len(changed := comparison.changed):
        shown = changed.head(_MOST_CHANGES).fillna("–")
        if changed["model"].nunique() == 1:  # leaves room for the photos' names
            shown = shown.drop(columns="model")
        yield Table(f"Changed predictions ({len(shown)} of {len(changed)})", shown)
    for model, part in comparison.scores.groupby("model", sort=False):
        rows = (
            (f"{r.metric} of {r.explainer}", *_mean_cells(r), r.verdict) for r in part.itertuples()
        )
        yield _table(f"Scores of {model}, B less A", ["", "change", "95% interval", "n", ""], rows)
    if comparison.worse:
        yield Text("B is shown to be worse than A:", headline=True)
        yield from (Text(f"  {line}", alarm=True) for line in comparison.worse[:_MOST_REASONS])
        if more := len(comparison.worse[_MOST_REASONS:]):
            yield Text(f"  And {more} more, above.")
    else:
        yield Text("B is not shown to be worse than A.", headline=True)


def _table(title: str, headings: list[str], rows: Iterable[tuple[object, ...]]) -> Table:
    return Table(title, pd.DataFrame(list(rows), columns=headings, dtype=object))


def _mean_cells(row: Any) -> tuple[str, str, int]:
    return number(row.mean), interval(row.low, row.high), row.n


def _quality(run: Run) -> Iterator[Table]:
    def of_class(label: object) -> str:
        return f" of {label}" if isinstance(label, str) else ""

    if len(accuracy := run.accuracy()):
        shares = (
            (r.model, f"{r.accuracy:.1%}", f"{r.low:.1%} to {r.high:.1%}", r.n)
            for r in accuracy.itertuples()
        )
        title = "Accuracy on synthetic data" if run.index["synthetic"] else "Accuracy"
        yield _table(title, ["model", "accuracy", "95% interval", "n"], shares)
    if len(quality := run.quality):
        measures = (
            (r.model, r.name + of_class(r.label), number(r.value), interval(r.low, r.high))
            for r in quality.itertuples()
        )
        yield _table("Quality", ["model", "measure", "value", "95% interval"], measures)


def _score_rows(run: Run, means: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    for metric, declared in run.index["metrics"].items():
        yield f"{metric} ({declared['better']} is better)", "", "", "", ""
        for row in means[means["metric"] == metric].itertuples():
            control = " (control)" if run.index["explainers"][row.explainer]["control"] else ""
            yield f"  {row.explainer}{control}", *_mean_cells(row), row.left_out


def _answer(run: Run, section: Any) -> Iterator[Text]:
    """An analysis's headlines, and the foremost of its bad news."""
    blocks = run.blocks(section)
    texts = [block for block in blocks if block.get("headline")]
    raised = [one for one in section["findings"] if one.get("alarm") or one.get("title")]
    said = [block["text"] for block in texts]
    findings = [one for one in foremost(raised) if one["summary"] not in said]
    if not (texts or findings):
        return

    def named(text: str, source: dict[str, Any]) -> Text:
        return Text(with_class_names(text, run.class_names), alarm=bool(source.get("alarm")))

    yield Text(section.get("question") or section["title"], headline=True)
    for block in texts:
        yield named(block["text"], block)
        yield from _next_step(run, block.get("next_step"))
    for finding, following in zip(findings, [*findings[1:], {}], strict=False):
        position, step = section["findings"].index(finding), finding.get("next_step")
        evidence = [block for block in blocks if block.get("finding") == position]
        yield named(f"{finding['verdict'].capitalize()}: {claim(finding)}", finding)
        figures = [f"{b['value']} {b['note']}" for b in evidence if b["type"] == "key-figure"]
        remarks = [block["text"] for block in evidence if block["type"] == "text"]
        yield from (named(f"  {line}", {}) for line in figures[:1] + remarks)
        if step != following.get("next_step"):
            yield from _next_step(run, step)
    yield Text("")


def _next_step(run: Run, step: dict[str, str] | None) -> Iterator[Text]:
    if not step:
        return
    if done := summary.section_that_takes(run, step):
        yield Text(f"  Next: See {done['title']}, which this run includes.")
        return
    yield Text(f"  Next: {step['text']} {step['where']}".rstrip())
    if step["line"]:
        yield Text(f"    {step['line']}")


def _left_out(run: Run) -> Iterator[str]:
    if skipped := run.manifest["skipped"]:
        yield f"Skipped {len(skipped)} photos (all are in images.csv):"
        yield from (f"  {name}: {skipped[name]}" for name in list(skipped)[:_MOST_SKIPPED])
    if unused := run.manifest.get("passed_over"):
        yield passed_over(unused)
    for section in run.index["sections"]:
        if section["status"] not in ("ok", "failed"):
            yield f"Left out {section['id']}: {section['note']}"
