"""How well each model classifies, and which mistakes it makes."""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field

import xaibench
from xaibench.contracts import LOW_RECALL, Cell, NextStep, Output, PhotoFilter, Plan
from xaibench.errors import check_among, counted, yaml_line
from xaibench.stats import class_scores
from xaibench_standard.analyses.classification import calibration, confusion
from xaibench_standard.analyses.classification.detector import Detector
from xaibench_standard.analyses.classification.operating_point import operating_points
from xaibench_standard.analyses.classification.shares import Share
from xaibench_standard.analyses.classification.thresholds import Aim


class Classification(xaibench.Analysis):
    """Precision, recall and F1 per class, confusion matrices and calibration. For two classes also
    escapes, false rejects, ROC and precision-recall curves, and the threshold for a wanted recall.
    """

    name = "classification"
    standalone = True
    title = "Classification"
    tasks = ("classification",)
    question = "Which mistakes does it make?"
    defect: str | None = None
    """Which of two classes must be caught. By default it is told from names such as ok and NG."""
    recall: float = Field(0.95, gt=0, le=1)
    """The share of that class that the proposed threshold catches."""
    confidence: float = Field(0.9, ge=0, lt=1)
    """How sure it is to do so on new photos. With 0, it just reaches `recall` on those at hand."""

    def check(self, plan: Plan) -> None:
        if not plan.classes:
            raise xaibench.NotApplicable("the dataset has no labels")
        for model, classes in plan.model_classes.items():
            check_among([self.defect], classes, f"class of {model}", "defect")
        if self.defect and all(len(classes) != 2 for classes in plan.model_classes.values()):
            raise xaibench.InputError("`defect` is for a model with two classes.", ("defect",))

    def passes(self, plan: Plan) -> float:
        has_two_classes = any(len(classes) == 2 for classes in plan.model_classes.values())
        return len(plan.split.validation) if has_two_classes else 0

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        labelled = evidence.grouped(evidence.predictions.dropna(subset="label"))
        if labelled.empty:
            raise xaibench.NotApplicable("no evaluation photo has a label")
        predictions = labelled.fillna({"predicted": "none"})
        detectors, forecasts = [], {}
        for name, rows in labelled.groupby("model", sort=False):
            model = evidence.models[name]
            is_classifier = model.task.name == "classification"
            if is_classifier and len(model.classes) == 2:
                detectors.append(Detector.of(evidence, name, rows, self.defect))
                forecasts[name] = detectors[-1].forecasts()
                continue
            yield _worst_class(name, rows)
            if is_classifier:
                forecasts[name] = calibration.Forecasts.of_predicted_class(rows)
        yield from operating_points(evidence, detectors, Aim(self.recall, self.confidence))
        yield from confusion.outputs(predictions, evidence.class_names)
        yield from _by_class(evidence, predictions)
        yield from calibration.outputs(forecasts, evidence.seed)


def _worst_class(model: str, rows: pd.DataFrame) -> xaibench.Text:
    is_right = rows["predicted"] == rows["label"]
    if is_right.all():
        return xaibench.Text(f"{model} gets all {len(rows)} labelled photos right.", headline=True)
    worst = is_right.groupby(rows["label"]).mean().idxmin()
    own = rows[rows["label"] == worst]
    recall = Share.among(is_right[own.index], own["group"])
    sentence = (
        f"The worst class of {model} is {worst}: it gets {recall.hits} of its "
        f"{counted(recall.count, 'photo')} right."
    )
    if len(mistakes := own["predicted"][~is_right[own.index]].value_counts()):
        sentence += f" Its commonest mistake is to call one {mistakes.index[0]}."
    if recall.value >= LOW_RECALL:
        return xaibench.Text(sentence, headline=True)
    step = NextStep(
        "Check the labels of its wrong photos, and train on more like them.",
        f"- {yaml_line({'recall': LOW_RECALL, 'class': worst})}",
        "To gate on it, add to `require`:",
    )
    return xaibench.Text(sentence, headline=True, alarm=True, next_step=step)


def _by_class(evidence: xaibench.Evidence, predictions: pd.DataFrame) -> Iterator[Output]:
    classes = class_scores(predictions)
    macro = classes.groupby("model", sort=False)["f1"].mean().rename("macro_f1")
    yield xaibench.Table(
        "classification", evidence.accuracy().join(macro, on="model"), in_report=False
    )
    figures = ", ".join(f"{value:.3f} for {model}" for model, value in macro.items())
    yield xaibench.Text(f"F1 joins precision and recall. Its mean over the classes is {figures}.")
    never = " Precision is 0 for a class that is never predicted."
    caption = "Per class." + (never if (classes["precision"] == 0).any() else "")
    cells = {
        (place, "recall"): Cell(PhotoFilter(model, label), bool(recall < LOW_RECALL))
        for place, (model, label, recall) in enumerate(classes[["model", "class", "recall"]].values)
    }
    shares = ["precision", "recall"]
    yield xaibench.Table("classification-by-class", classes, caption, shares=shares, cells=cells)
