"""Results as findings, sentences and pictures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor

import xaibench
from xaibench.contracts import KeyFigure, NextStep
from xaibench.errors import yaml_line
from xaibench.image import outline, resize, resize_mask, to_picture
from xaibench.plot import picture_grid
from xaibench_audit.shortcuts.cue import RAISED
from xaibench_audit.shortcuts.entries import Entry, as_data
from xaibench_audit.shortcuts.flips import Flips
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.questions import whole
from xaibench_audit.shortcuts.trial import Result

REPAIRABLE = ("classification", "multi-label")
_CHOICES = {"accepted": "It is the fault", "irrelevant": "It is irrelevant: it must not matter"}
_ROW_TITLES = {"added": "Added to two other photos", "removed": "Removed from two photos"}
_SHOWN_SIDE = 224
_NAMED_PHOTOS = 20
_LEADS = {
    "confirmed": "{model} calls photos “{label}” because of {cue}",
    "suspected": "{model} may call photos “{label}” because of {cue}",
    "unreviewed": "For “{label}”, {model} relies on {cue}",
    "accepted": "For “{label}”, {model} rightly relies on {cue}",
    "inconclusive": "For “{label}”, {model} was tested on {cue}",
    "cleared": "For “{label}”, {model} was tested on {cue}",
}


def _percent(flags: Sequence[bool]) -> str:
    return f"{sum(flags) / max(1, len(flags)):.0%}"


def line_to_paste(entry: Entry) -> str:
    return yaml_line(as_data(entry))


def _title(pool: Pool, result: Result) -> str:
    label = pool.model.classes[result.label]
    lead = _LEADS[result.verdict]
    return lead.format(model=pool.model_id, label=label, cue=result.way.description)


def claim(pool: Pool, result: Result) -> str:
    label, added = pool.model.classes[result.label], result.added
    control = f" ({_percent(added.control)} with a control edit)" if any(added.edited) else ""
    return (
        f"{_title(pool, result)}: when it was added to {len(added.photos)} other photos, "
        f"{_percent(added.edited)} became “{label}”{control}."
    )


def _advice(result: Result, limit: float) -> str:
    line = line_to_paste(result.cue.entry)
    high = max(flips.interval[1] for flips in (result.added, result.removed) if flips)
    match result.verdict:
        case "confirmed":
            return f"{result.cue.reason} The analysis `repair` takes it out of the model."
        case "suspected" | "unreviewed":
            return (
                f"{result.cue.reason} If it is the fault, add `{line}` to `accepted`; "
                "if it must not matter, to `irrelevant`."
            )
        case "accepted":
            return result.cue.reason
        case "inconclusive":
            return f"Its effect may be under {limit:.0%}, or up to {high:.0%}: add photos to tell."
    return f"An effect over {max(high, 0):.0%} is unlikely."


def _next_step(result: Result, can_repair: bool) -> NextStep | None:
    line = f"- {line_to_paste(result.cue.entry)}"
    match result.verdict:
        case "confirmed" if can_repair:
            text = "Take it out of the model: add this to `analyses`, after `shortcuts`."
            return NextStep(text, "- repair", done_by="repair")
        case "confirmed":
            text = (
                "Train on photos in which it doesn't go with the class. To have the new model "
                "tested for it, add this to `irrelevant`."
            )
            return NextStep(text, line)
        case "suspected" | "unreviewed":
            text = "If it is the fault, add this to the list `accepted` of `shortcuts`; if it must"
            return NextStep(f"{text} not matter, to `irrelevant`.", line)
        case "inconclusive":
            return NextStep("Add photos, or have it tested in full: add this to `also`.", line)
    return None


def key_figures(pool: Pool, result: Result, limit: float) -> list[KeyFigure]:
    """What each edit did. First comes the figure that the verdict rests on."""
    label, added, removed = pool.model.classes[result.label], result.added, result.removed
    figures = [
        KeyFigure(
            "Cue added",
            _percent(added.edited),
            f"of {len(added.photos)} other photos became “{label}” when the cue was added.",
        ),
        KeyFigure(
            "Control edit", _percent(added.control), "did so after a similar edit without it."
        ),
        KeyFigure("Effect", f"{added.effect:.0%}", "is the difference.", interval=added.interval),
    ]
    if removed:
        note = (
            f"of {len(removed.photos)} “{label}” photos changed class when the cue was removed "
            f"({_percent(removed.control)} with a control edit)."
        )
        is_decisive = result.verdict == "confirmed" and added.interval[0] < limit
        figure = KeyFigure("Cue removed", _percent(removed.edited), note)
        figures.insert(0 if is_decisive else len(figures), figure)
    return figures


def finding(pool: Pool, result: Result, limit: float, figure: str = "") -> xaibench.Finding:
    """With the name for a `figure`, it gets its pictures and its figures."""
    cue, added, removed = result.cue, result.added, result.removed
    label, sentences = pool.model.classes[result.label], [claim(pool, result)]
    if removed:
        sentences.append(
            f"Without it, {_percent(removed.edited)} of {len(removed.photos)} “{label}” photos "
            f"changed class ({_percent(removed.control)} with a control edit)."
        )
    remarks = [cue.reason]
    if result.parts:
        ranked = sorted(result.parts.items(), key=lambda part: -part[1])
        shares = ", ".join(f"the {name} {share:.0%}" for name, share in ranked)
        sentences.append(f"Taken alone, its parts flip: {shares}.")
        remarks.append(sentences[-1])
    examples = cue.examples[:_NAMED_PHOTOS]
    boxes = [pool.on_photo(index, cue.boxes[index]) for index in examples if cue.boxes]
    details: dict[str, Any] = {
        "cue": result.way.name,
        "description": result.way.description,
        "added": _counts(added),
        "removed": removed and _counts(removed),
        "parts": result.parts,
        "boxes": boxes,
    }
    made = xaibench.Finding(
        "shortcut",
        result.verdict,
        " ".join([*sentences, _advice(result, limit)]),
        pool.model_id,
        label,
        [pool.names[index] for index in examples],
        added.effect,
        added.interval,
        boxes[0] if boxes else None,
        {key: value for key, value in details.items() if value},
        as_data(cue.entry),
        next_step=_next_step(result, whole(pool.model).task.name in REPAIRABLE),
        alarm=result.verdict in RAISED,
    )
    if not figure:
        return made
    rows = _picture_rows(pool, result)
    seen, edited, *_ = rows.values()
    grid = picture_grid([list(row) for row in rows.values()], list(rows), legend=False)
    picture = xaibench.Figure(figure, grid, " ".join(remarks), photographic=True)
    made = replace(made, evidence=[*key_figures(pool, result, limit), picture])
    if not result.is_large:
        return made
    caption = _where_seen(result).lower()
    return replace(
        made,
        title=f"{_title(pool, result)}.",
        preview=[*((picture, caption) for picture, _ in seen[:2]), *edited[:2]],
        choices=_CHOICES if made.alarm else None,
    )


def _where_seen(result: Result) -> str:
    """A line around the subject would else seem to point at the subject."""
    is_outside = result.way.name == "background"
    return "Where it is seen: outside the line" if is_outside else "Where it is seen"


def _counts(flips: Flips) -> dict[str, int]:
    edited, control = sum(flips.edited), sum(flips.control)
    return {"photos": len(flips.photos), "flipped": edited, "flipped_by_control": control}


def _picture_rows(pool: Pool, result: Result) -> dict[str, list[tuple[Image.Image, str]]]:
    """Photos that show the cue; then photos before and after each edit, flipped ones first."""
    examples = pool.unrelated(result.cue.examples)[:6]
    rows = {_where_seen(result): [_example(pool, result, index) for index in examples]}
    trials = [("added", result.added, result.way.adding)]
    # What is left when the fault is taken out is of no interest.
    if result.removed and result.way.removing and result.verdict in RAISED[:2]:
        trials.append(("removed", result.removed, result.way.removing))
    for title, flips, change in trials:
        order = sorted(range(len(flips.photos)), key=lambda n: flips.control[n] - flips.edited[n])
        row = rows[_ROW_TITLES[title]] = []
        for index in (flips.photos[place] for place in order[:2]):
            edits = (pool.image, change.edit, change.control)
            images = torch.stack([edit(index) for edit in edits]).clamp(0, 1)
            steps = ("before", f"cue {title}", "control edit")
            decisions = pool.model.decide(pool.model(images))
            for step, image, said in zip(steps, images, decisions, strict=True):
                sureness = "" if pool.question else f" {said.confidence:.0%}"
                row.append((_picture(image), f"{step}:\n{said.predicted}{sureness}"))
    return rows


def _example(pool: Pool, result: Result, index: int) -> tuple[Image.Image, str]:
    cue, picture = result.cue, _picture(pool.image(index))
    if result.way.name.endswith(("pattern", "layout")):  # An outline would hide a thin mark.
        corners = cue.boxes[index] * torch.tensor([picture.width - 1, picture.height - 1] * 2)
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="cyan", width=2)
    elif cue.area and result.way.name != "border":
        line = outline(resize_mask(cue.area(index), (picture.height, picture.width)))
        picture.paste("cyan", mask=Image.fromarray(line.numpy()))
    return picture, pool.names[index]


def _picture(image: Tensor) -> Image.Image:
    factor = _SHOWN_SIDE / max(image.shape[1:])
    height, width = (max(1, round(side * factor)) for side in image.shape[1:])
    return to_picture(resize(image, (height, width)))
