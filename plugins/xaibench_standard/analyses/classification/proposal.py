"""The threshold that is proposed for a wanted recall, and what is said about it."""

import math
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import NextStep
from xaibench.errors import yaml_line
from xaibench_standard.analyses.classification import thresholds
from xaibench_standard.analyses.classification.detector import Detector, Point, with_scores
from xaibench_standard.analyses.classification.thresholds import Aim
from xaibench_standard.training.head import Head


@dataclass(frozen=True)
class Proposal:
    """A threshold, with what it gives on photos that didn't choose it."""

    point: Point
    defects: pd.Series
    """The group of each defect that chose it."""


def propose(evidence: xaibench.Evidence, detector: Detector, aim: Aim) -> Proposal | None:
    photos, is_second = detector.scored, detector.is_second
    validation = _validation_photos(evidence, detector)
    choosing = photos if validation is None else validation
    if (threshold := thresholds.threshold_for(aim, choosing, is_second)) is None:
        return None
    if validation is None:
        origin = "cross-validation"
        flagged = thresholds.flagged_out_of_fold(aim, photos, is_second, evidence.seed)
    else:
        origin = "validation"
        flagged = thresholds.flagged(photos["probability"], threshold, is_second)
    if flagged is None:
        return None
    defects = choosing["group"][choosing["positive"]]
    return Proposal(Point.of(threshold, origin, photos, flagged), defects)


def _validation_photos(evidence: xaibench.Evidence, detector: Detector) -> pd.DataFrame | None:
    """None if no photo of the positive class was kept apart from training and evaluation."""
    names = evidence.split.validation
    # That trainer ends by training on the validation photos too.
    if not names or isinstance(evidence.plan.models[detector.model].component.train, Head):
        return None
    model, photos = evidence.models[detector.model], evidence.photos

    def outputs(photo: xaibench.Photo) -> Tensor:
        return model(photo.image[None])[0]

    logits = [photos.cached(name, outputs, preprocessing=model.preprocessing) for name in names]
    rows = pd.DataFrame({"image": names, "label": [photos.items[name].label for name in names]})
    scored = with_scores(
        evidence.grouped(rows), torch.stack(logits), model.classes, detector.positive
    )
    scored = scored.dropna(subset="probability")
    return scored if scored["positive"].any() else None


def next_step(detector: Detector, aim: Aim, proposal: Proposal | None) -> NextStep:
    wanted = _wanted(detector, aim)
    if proposal is None:
        return NextStep(
            f"Evaluate more photos, so that a threshold can be found to catch {wanted}."
        )
    text = (
        f"To catch {wanted}, give the model this threshold. It then rejects "
        f"{proposal.point.false_rejects.value:.0%} of the {detector.negative} photos."
    )
    if not _is_sure(aim, proposal):
        text += f" It rests on only {len(proposal.defects)} such photos, so it may fall short."
    return NextStep(text, f"threshold: {yaml_line(proposal.point.threshold)}")


def advice(detector: Detector, aim: Aim, proposal: Proposal | None) -> str:
    if proposal is None:
        sentences = [
            f"No threshold is proposed for {detector.model} to catch {_wanted(detector, aim)}: "
            "there are too few of them, or it gives some a probability of 0."
        ]
    elif proposal.point.origin == "validation":
        sentences = [
            _promise(detector, aim, proposal),
            "It was chosen on the validation set. The table gives what it does on the evaluation "
            "set.",
        ]
    else:
        sentences = [
            _promise(detector, aim, proposal),
            "No validation photos were kept apart, so it was chosen on the evaluation set. The "
            "table gives what it does there by cross-validation.",
        ]
    if not detector.knows_defect:
        sentences.append(
            f"To catch the other class, give this analysis `defect: {detector.negative}`."
        )
    return " ".join(sentences)


def _promise(detector: Detector, aim: Aim, proposal: Proposal) -> str:
    opening = f"With `threshold: {proposal.point.threshold}`, {detector.model} catches"
    if not aim.confidence:
        return f"{opening} {_wanted(detector, aim)} that chose it."
    if _is_sure(aim, proposal):
        return (
            f"{opening} at least {100 * aim.recall:g}% of new {detector.positive} photos, with "
            f"{100 * aim.confidence:g}% confidence."
        )
    opening += f" all {len(proposal.defects)} {detector.positive} photos that chose it."
    if math.isinf(aim.defects_needed):
        return f"{opening} No number of photos can show that it catches every new one."
    return (
        f"{opening} From so few, the confidence that it catches {100 * aim.recall:g}% of new ones "
        f"is only {aim.best_chance(proposal.defects):.0%}. It takes {aim.defects_needed} "
        f"independent ones to reach {100 * aim.confidence:g}%."
    )


def _is_sure(aim: Aim, proposal: Proposal) -> bool:
    return aim.best_chance(proposal.defects) >= aim.confidence


def _wanted(detector: Detector, aim: Aim) -> str:
    return f"{100 * aim.recall:g}% of the {detector.positive} photos"
