"""Auditing a model that is no classifier: each yes or no of its task counts as two classes."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, Predictor, Question

SURE = 0.9
"""A model that is this sure of another class than the label has seen something of that class."""


class Answering:
    """As much of a two-class `Predictor` as the audit uses, for one question to a model."""

    def __init__(self, model: Predictor, question: Question) -> None:
        self.whole, self.question = model, question
        self.preprocessing, self.classes = model.preprocessing, list(question.answers)

    def logits_for(self, outputs: Tensor) -> Tensor:
        margins = self.question.margin(outputs).cpu()
        return torch.stack([-margins, margins], dim=1) / 2

    def __call__(self, images: Tensor) -> Tensor:
        return self.predict(len(images), images.__getitem__)

    def predict(self, count: int, make: Callable[[slice], Tensor]) -> Tensor:
        # Batch by batch, as a segmenter's outputs for all would fill the memory.
        parts = [self.logits_for(self.whole(make(rows))) for rows in self.whole.batches(count)]
        return torch.cat(parts) if parts else torch.empty(0, 2)

    def score(self, logits: Tensor, target: int, scale: str) -> Tensor:
        assert scale == "margin"
        return (logits[:, target] - logits[:, 1 - target]).double()

    def decide(self, logits: Tensor) -> list[Decision]:
        """Without a confidence, as a margin is no probability."""
        chosen = (logits[:, 1] > logits[:, 0]).int().tolist()
        return [Decision(self.classes[index], classes=(index,)) for index in chosen]


def asked(model: Predictor, question: Question | None) -> Predictor:
    """A classifier is audited as it is."""
    return model if question is None else cast(Predictor, Answering(model, question))


def whole(model: Predictor | Answering) -> Predictor:
    return model.whole if isinstance(model, Answering) else model


def questions_to(evidence: xaibench.Evidence, model_id: str) -> list[Question] | None:
    """None for a classifier."""
    if (task := evidence.models[model_id].task).name == "classification":
        return None
    predictions = evidence.predictions_of(model_id)
    return list(task.questions(predictions)) if predictions else []


def audited_answers(question: Question) -> Sequence[str]:
    return question.answers if question.is_two_sided else question.answers[1:]


def true_answers(evidence: xaibench.Evidence, questions: list[Question]) -> list[dict[str, str]]:
    """For each question, by photo, where it is known."""
    answers: list[dict[str, str]] = [{} for _ in questions]
    for name, item in evidence.photos.items.items():
        read = functools.cache(functools.partial(evidence.photos.read, name))
        for question, known in zip(questions, answers, strict=True):
            if (truth := question.truth(item, read)) is not None:
                known[name] = question.answers[truth]
    return answers


def owners_by_question(
    evidence: xaibench.Evidence, model_id: str, questions: list[Question], examples: Sequence[str]
) -> list[dict[str, str]]:
    """The true answer, unless there is none or the model is sure of another."""
    model, all_owners = evidence.models[model_id], true_answers(evidence, questions)
    rows = evidence.predictions.dropna(subset="predicted")
    rows = rows[rows["model"] == model_id]
    for question, owners in zip(questions, all_owners, strict=True):
        is_unlabelled = not owners
        for row in rows.itertuples():
            is_sure = model.task.has_probabilities and row.confidence > SURE
            if is_unlabelled or is_sure:
                is_said = question.answers[1] in model.task.classes_in(row.predicted)
                # A weak segmenter is sure of the background, and the truth knows better.
                if is_said or row.image not in owners or not model.task.is_spatial:
                    owners[row.image] = question.answers[is_said]
        answering = Answering(model, question)
        for name in set(examples) - owners.keys():
            if name not in evidence.photos.items:
                raise xaibench.InputError(f"The example '{name}' can't be read: see images.csv.")
            image = evidence.view(model_id, name).image[None]
            owners[name] = answering.decide(answering(image))[0].predicted
    return all_owners
