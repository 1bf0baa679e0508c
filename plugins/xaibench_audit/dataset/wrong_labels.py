"""Photos whose label is probably wrong, likeliest first."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Encoder, Gap, NextStep, Output, Photos, Predictor
from xaibench.errors import counted
from xaibench.plot import picture_grid
from xaibench.stats import in_turns
from xaibench_audit.dataset.held_out import codes
from xaibench_audit.dataset.label_noise import pooled, true_class_chances
from xaibench_audit.dataset.pictures import captioned

KIND = "suspect-label"
_LEAST_GROUPS = 10
"""Fewer different photos don't show what a class looks like."""
_WORTH_A_LOOK, _WITH_POOR_FEATURES = 0.2, 0.5
"""The least chance of being wrong for which a label is a finding. Where the features tell little,
every label's chance drifts towards the highest rate of wrong ones that is considered."""
_LEAST_AGREEMENT = 0.75
"""Features that agree with fewer labels than this, on average over the classes, miss wrong ones."""
_MOST_AT_ONCE = 5000
"""Time grows with the cube of the photos that are compared, so more are divided into parts."""
_BATCH, _BATCH_PIXELS = 8, 40_000_000
"""A transformer takes a third longer for a photo alone. Large photos come in smaller batches."""
_ROWS, _COLUMNS = 3, 6
_ADVICE = "Look at it, and correct its label if it is wrong."


def label_check(
    photos: Photos,
    labelled: pd.DataFrame,
    encoder: Encoder,
    model: Predictor | None,
    most: int,
    seed: int,
) -> Iterator[Output]:
    """`labelled` has image, label and group. Up to `most` of them are checked."""
    sample = in_turns(labelled, "label", seed)[:most]
    sizes = sample.groupby("label")["group"].nunique()
    sample = sample[sample["label"].map(sizes) >= _LEAST_GROUPS]
    reason = f"it takes two classes, and {_LEAST_GROUPS} different photos of each"
    if sample["label"].nunique() < 2:
        yield xaibench.Text(f"Labels were not checked: {reason}.")
        yield Gap(KIND, reason, "Add photos, or raise `label_photos`")
        return
    if too_small := sorted(set(labelled["label"]) - set(sample["label"])):
        yield Gap(KIND, reason, "Add photos", classes=too_small)
    if len(labelled) > most:
        remedy = f"Give `dataset-audit` `label_photos: {len(labelled)}`"
        yield Gap(KIND, f"only {most} of {len(labelled)} labels were checked", remedy)
    describe, features = functools.partial(_features, encoder, model), []
    checked = photos.only(sample["image"])
    largest = max(one.width * one.height for one in checked.facts.values())
    batch = max(1, min(_BATCH, _BATCH_PIXELS // largest))
    for row in checked.cached_in_batches(describe, batch):
        features.append(row)
        photos.progress("Checking labels", len(features), len(sample))
    yield from _report(photos, ranked_labels(torch.stack(features), sample), len(labelled), encoder)


def _features(encoder: Encoder, model: Predictor | None, images: list[Tensor]) -> list[Tensor]:
    if model:
        images = [model.preprocessing.fit(xaibench.Photo(image)).image for image in images]
    return [pooled(patches.float()) for patches in encoder.batch_patches(images, model)]


def ranked_labels(features: Tensor, photos: pd.DataFrame) -> pd.DataFrame:
    """`photos` with the `chance` that each label is wrong and the likeliest other class."""
    parts = codes(photos["group"]) % math.ceil(len(photos) / _MOST_AT_ONCE)
    tables = [_judged(features[parts == n], photos[(parts == n).numpy()]) for n in parts.unique()]
    return pd.concat(tables).sort_values("log_odds", ascending=False, kind="stable")


def _judged(features: Tensor, photos: pd.DataFrame) -> pd.DataFrame:
    labels, classes = codes(photos["label"]), sorted(set(photos["label"]))
    chances, said = true_class_chances(features, labels, codes(photos["group"]))
    others = chances.scatter(1, labels[:, None], -math.inf)
    # Log-odds still tell photos apart where their chances have all rounded to 1.
    log_odds = others.logsumexp(1) - chances.gather(1, labels[:, None])[:, 0]
    return photos[["image", "label"]].assign(
        suggested=[classes[index] for index in others.argmax(1)],
        chance=log_odds.sigmoid().numpy(),
        log_odds=log_odds.numpy(),
        agrees=(said == labels).numpy(),
    )


def _report(photos: Photos, ranked: pd.DataFrame, total: int, encoder: Encoder) -> Iterator[Output]:
    agreement = ranked.groupby("label")["agrees"].mean().mean()
    is_poor = agreement < _LEAST_AGREEMENT
    suspects = ranked[ranked["chance"] >= (_WITH_POOR_FEATURES if is_poor else _WORTH_A_LOOK)]
    checked = f"{len(ranked)} labels" + (f" (out of {total})" if len(ranked) < total else "")
    text = f"None of {checked} stands out as wrong."
    if len(suspects):
        text = f"Of {checked}, {len(suspects)} may be wrong: look at them, likeliest first."
    if is_poor:
        reason = f"the features of `{encoder.name}` agree with only {agreement:.0%} of the labels"
        text += f" Wrong ones can be missed, as {reason}."
        yield Gap(KIND, reason, "Choose another `encoder`, or add photos")
    yield xaibench.Text(text, headline=True, alarm=len(suspects) > 0)
    yield xaibench.Text(
        "To check a label, the photo's class is predicted from all other groups of photos, on the "
        f"features of `{encoder.name}`. That agrees with {agreement:.0%} of the labels, on average "
        "over the classes."
    )
    if len(suspects):
        caption = (
            f"The {counted(min(len(suspects), _ROWS * _COLUMNS), 'photo')} most likely to have a "
            "wrong label, each with that label and the class that it looks like."
        )
        figure = _pictures(photos, suspects[: _ROWS * _COLUMNS])
        yield xaibench.Figure("suspect-labels", figure, caption, photographic=True)
    yield xaibench.Table("label-check", ranked, in_report=False)
    step = NextStep.gating(_ADVICE, KIND)
    for row in suspects.itertuples():
        summary = f"{row.image} is labelled {row.label} but looks like {row.suggested}. {_ADVICE}"
        details = {"suggested": row.suggested, "chance": row.chance}
        yield xaibench.Finding(
            KIND,
            "suspected",
            summary,
            label=row.label,
            images=[row.image],
            details=details,
            next_step=step,
            alarm=True,
        )


def _pictures(photos: Photos, suspects: pd.DataFrame) -> Any:
    cells = [
        captioned(photos, row.image, f"labelled {row.label}", f"looks like {row.suggested}")
        for row in suspects.itertuples()
    ]
    rows: list[Any] = [cells[start : start + _COLUMNS] for start in range(0, len(cells), _COLUMNS)]
    return picture_grid(rows, [""] * len(rows), legend=False)
