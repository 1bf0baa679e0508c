"""Results as findings, sentences and pictures."""

from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor

import xaibench
from xaibench.image import resize, to_picture
from xaibench.plot import picture_grid
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.trial import Flips, Result

_SHOWN_SIDE = 224
_NAMED_PHOTOS = 20


def _percent(flags: Tensor) -> str:
    return f"{float(flags.float().mean()) if len(flags) else 0:.0%}"


def claim(pool: Pool, result: Result) -> str:
    label, added = pool.model.classes[result.cue.label], result.added
    lead = {
        "confirmed": "{0} calls photos “{1}” because of {2}",
        "suspected": "{0} may call photos “{1}” because of {2}",
        "cleared": "For “{1}”, {0} was tested on {2}",
    }
    sentence = lead[result.verdict].format(pool.model_id, label, result.cue.description)
    return (
        f"{sentence}: when it was added to {len(added.photos)} other photos, "
        f"{_percent(added.edited)} became “{label}” "
        f"({_percent(added.control)} with a control edit)."
    )


def finding(pool: Pool, result: Result) -> xaibench.Finding:
    cue, added, removed = result.cue, result.added, result.removed
    label, sentences = pool.model.classes[cue.label], [claim(pool, result)]
    if removed:
        sentences.append(
            f"Without it, {_percent(removed.edited)} of {len(removed.photos)} “{label}” photos "
            f"changed class ({_percent(removed.control)} with a control edit)."
        )
    if result.verdict != "cleared" or not result.why:
        sentences.append(cue.reason)
    examples = cue.examples[:_NAMED_PHOTOS]
    boxes = [_on_photo(pool, index, cue.boxes[index]) for index in examples if cue.boxes]
    details: dict[str, Any] = {
        "cue": cue.name,
        "description": cue.description,
        "p": result.p,
        "added": _counts(added),
    }
    details |= {"removed": _counts(removed)} if removed else {}
    details |= {"boxes": boxes} if boxes else {}
    return xaibench.Finding(
        "shortcut",
        result.verdict,
        " ".join(filter(None, [*sentences, result.why])),
        pool.model_id,
        label,
        [pool.names[index] for index in examples],
        added.effect,
        added.interval,
        boxes[0] if boxes else None,
        details,
    )


def _counts(flips: Flips) -> dict[str, int]:
    edited, control = int(flips.edited.sum()), int(flips.control.sum())
    return {"photos": len(flips.photos), "flipped": edited, "flipped_by_control": control}


def _on_photo(pool: Pool, index: int, box: Tensor) -> tuple[float, float, float, float]:
    """A box in what the model sees, in fractions of the photo before it was cropped or padded."""
    facts = pool.evidence.photos.facts[pool.names[index]]
    fitting = pool.model.preprocessing
    ratio = facts.width / facts.height * fitting.size[0] / fitting.size[1]
    covers = torch.tensor([1.0, 1.0])
    if fitting.resize != "stretch":
        covers = torch.tensor([ratio, 1 / ratio])
        covers = covers.clamp(min=1) if fitting.resize == "crop" else covers.clamp(max=1)
    left, top, right, bottom = (
        round(edge, 4) for edge in ((box - 0.5) / covers.repeat(2) + 0.5).clamp(0, 1).tolist()
    )
    return left, top, right, bottom


def pictures(pool: Pool, result: Result) -> Any:
    """Photos that show the cue; then photos before and after each edit, flipped ones first."""
    cue = result.cue
    examples = pool.unrelated(cue.examples)[:6]
    rows: list[Any] = [
        [(_picture(pool.image(i), cue.boxes.get(i)), pool.names[i]) for i in examples]
    ]
    titles = ["where it is seen"]
    trials = [("added", result.added, cue.adding[result.way])]
    trials += [("removed", result.removed, cue.removing[result.way])] if result.removed else []
    for title, flips, change in trials:
        order = (flips.edited & ~flips.control).byte().argsort(descending=True, stable=True)
        row = []
        for index in (flips.photos[place] for place in order[:2]):
            images = torch.stack(
                [pool.image(index), change.edit(index), change.control(index)]
            ).clamp(0, 1)
            steps, decisions = (
                ("before", f"cue {title}", "control edit"),
                pool.model.decide(pool.model(images)),
            )
            for step, image, said in zip(steps, images, decisions, strict=True):
                row.append((_picture(image), f"{step}\n{said.predicted} {said.confidence:.0%}"))
        rows.append(row)
        titles.append(f"{title}, two photos")
    return picture_grid(rows, titles, legend=False)


def _picture(image: Tensor, box: Tensor | None = None) -> Image.Image:
    factor = _SHOWN_SIDE / max(image.shape[1:])
    height, width = (max(1, round(side * factor)) for side in image.shape[1:])
    picture = to_picture(resize(image, (height, width)))
    if box is not None:
        corners = box * torch.tensor([width - 1, height - 1] * 2)
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="cyan", width=2)
    return picture
