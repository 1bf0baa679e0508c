"""The jobs of one model before it is explained: training, predictions and measures of quality."""

import copy
import math
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts.model import Trainer, TrainingData
from xaibench.contracts.records import PredictionRow
from xaibench.contracts.task import Decision, Measure, Prediction, Target
from xaibench.engine.context import RunContext
from xaibench.engine.fingerprint import model_key
from xaibench.engine.jobs import Job, Readable, Step
from xaibench.engine.scheduler import unknown
from xaibench.errors import InputError, NotFinite, as_input_error, listing
from xaibench.isolation import seeded
from xaibench.keys import seed_from
from xaibench.spec.validation import Inside


class ModelJobs:
    """One model of a spec, trained if need be, with its predictions on the evaluation set."""

    def __init__(self, name: str, context: RunContext) -> None:
        self.name, self.predictor = name, context.setup.predictors[name]
        self._context, self._setup, self._scheduler = context, context.setup, context.scheduler
        self._photos, self._split = context.photos, context.split
        self.key = model_key(self.predictor, self._scheduler)
        self.training: dict[str, Any] | None = None
        """What the trainer reports."""
        self.verified: list[str] = []
        """What the predictions have confirmed about the model's settings."""
        self._predictions: dict[str, Job] = {}
        self._decisions: dict[str, Decision] = {}

    def readable(self, names: list[str]) -> Readable:
        """What a job may read of this model's settings, and of these photos."""
        return {
            **self._photos.readable(names),
            "threshold": lambda _: self.predictor.task.given_threshold,
        }

    def train(self, trainer: Trainer) -> None:
        """Replace the model with the trained one. Raises `InputError` if that fails."""
        training, validation = self._split.training, self._split.validation
        names, seed = training + validation, self._setup.settings.seed
        items, task = self._setup.plan.items, self.predictor.task
        labels = {name: task.training_target(items[name], self.predictor.classes) for name in names}

        def progress(step: str, done: int, total: int) -> None:
            self._scheduler.progress(f"{self.name}: {step}", done, total)

        data = TrainingData(
            self.predictor, self._photos.all.only(names), labels, training, validation, progress
        )
        passes = trainer.passes(len(names))
        step = Step("training", self._fit, trainer.fingerprint, self.name, passes=passes)
        given = (self.key, seed, labels, training, validation)
        job = Job(step, (trainer, data), given, self.readable(names))
        self._scheduler.run(f"{self.name}: training", [job])
        if job.outcome is None:  # in a dry run
            self.key = unknown()
            return
        if not job.is_ok:
            raise InputError(job.outcome.note)
        stored = self._scheduler.load(job.outcome)
        self.predictor.release()
        network = copy.deepcopy(self.predictor.private_network)
        network.module.load_state_dict(stored["changed"], strict=False)
        self.predictor, self.training = self.predictor.with_network(network), stored["facts"]
        self.predictor.fast_path.expect(math.inf)
        self.key = model_key(self.predictor, self._scheduler)

    def _fit(self, subject: tuple[Trainer, TrainingData]) -> dict[str, Any]:
        trainer, data = subject
        with seeded(seed_from(self._setup.settings.seed, "training")), self.predictor.working_on():
            module, facts = trainer.fit(data)
            before, after = self.predictor.private_network.module.state_dict(), module.state_dict()
        if {n: t.shape for n, t in after.items()} != {n: t.shape for n, t in before.items()}:
            raise ValueError(f"'{trainer.name}' must return a network with the same layers")
        changed = {n: t for n, t in after.items() if not torch.equal(t.cpu(), before[n].cpu())}
        return {"changed": changed, "facts": facts}

    def predict(self) -> list[PredictionRow]:
        """One row per evaluated photo. Raises `InputError` if the model fails on all of them."""
        step = Step(
            "predictions", self._outputs_of, model=self.name, batched=True, passes=1, photos=1
        )
        readable = self.readable([])
        self._predictions = {
            name: Job(step, name, (self.key, self._photos.facts[name].pixels), readable, name)
            for name in self._split.evaluation
        }
        batch = next(self.predictor.batches(len(self._predictions))).stop
        self._scheduler.run(f"{self.name}: predicting", self._predictions.values(), batch)
        outcomes = {name: job.outcome for name, job in self._predictions.items() if job.outcome}
        lost = {name: outcome for name, outcome in outcomes.items() if outcome.status != "ok"}
        for note in dict.fromkeys(outcome.note for outcome in lost.values()):
            photos = [name for name, outcome in lost.items() if outcome.note == note]
            if len(photos) == len(self._predictions) and lost[photos[0]].status == "failed":
                raise InputError(note)
            self._context.note_failure(
                f"The model {self.name} failed on {listing(photos, 3)}: {note}"
            )
        return list(map(self._row, self._predictions))

    def verify(self, rows: list[PredictionRow]) -> None:
        """Raise `InputError` if the predictions show that a setting of the model is wrong."""
        entry, table = self._setup.plan.models[self.name], pd.DataFrame(rows).drop(columns="key")
        table["group"] = list(map(self._split.group_of, table["image"]))
        with (
            self._setup.document.locating_errors(),
            Inside(*entry.where),
            as_input_error("The model can't be checked"),
        ):
            self.verified = list(entry.component.verify(table, self.predictor.classes))

    def put_aside(self) -> None:
        """Free its memory for the run's other models, if there are any."""
        if len(self._setup.predictors) > 1 and not self._scheduler.dry_run:
            self.predictor.release()

    def _outputs_of(self, names: list[str]) -> list[dict[str, Tensor]]:
        images = [self._photos.read(name, self.predictor.preprocessing).image for name in names]
        outputs = self.predictor(torch.stack(images))
        # A logit of minus infinity rules its class out, and harms nothing.
        if not outputs.flatten(1).amax(1).isfinite().all():
            raise NotFinite("it gave NaN or infinite outputs")
        return [{"outputs": self.predictor.task.condensed(row)} for row in outputs]

    def outputs(self, name: str) -> Tensor:
        outcome = self._predictions[name].outcome
        assert outcome is not None
        outputs: Tensor = self._scheduler.load(outcome)["outputs"]
        return outputs

    def has_decided(self, name: str) -> bool:
        """Whether the photo has a prediction."""
        return name in self._decisions

    def _row(self, name: str) -> PredictionRow:
        job, item, task = self._predictions[name], self._setup.plan.items[name], self.predictor.task
        if job.is_ok:
            decision = self._decisions[name] = task.decide(
                self.outputs(name), self.predictor.classes
            )
            correct = task.is_correct(decision, item)
        else:
            # A missing prediction counts as wrong, wherever one could have been right.
            has_answer = task.is_correct(Decision(""), item) is not None
            decision, correct = None, False if has_answer else None
        return PredictionRow(
            model=self.name,
            image=name,
            label=item.label,
            predicted=decision.predicted if decision else None,
            confidence=float(decision.confidence) if decision else math.nan,
            correct=correct if correct is None else bool(correct),
            key=job.outcome.key if job.outcome else None,
        )

    def targets(self, name: str) -> list[Target]:
        """What is explained on a photo."""
        if self._predictions[name].outcome is None:  # in a dry run
            return [Target(0, unknown())]
        if not self.has_decided(name):
            return []
        wanted, classes, task = (
            self._setup.settings.target,
            self.predictor.classes,
            self.predictor.task,
        )
        chosen = self._decisions[name].classes
        if wanted == "label":
            chosen = task.true_classes(self._setup.plan.items[name], classes) or chosen
        elif wanted != "predicted":
            chosen = (classes.index(wanted) if wanted in classes else int(wanted),)
        return task.targets(self.outputs(name), chosen)

    def quality(self) -> list[dict[str, Any]]:
        """The task's measures of this model."""
        step = Step("quality", self._measure, model=self.name)
        groups = {name: self._split.group_of(name) for name in self._decisions}
        outputs = [job.outcome and job.outcome.key for job in self._predictions.values()]
        job = Job(step, groups, (self.key, groups, outputs), self.readable(self._split.evaluation))
        if (outcome := self._scheduler.outcome(job)).status == "failed":
            self._context.note_failure(
                f"The quality of {self.name} wasn't measured: {outcome.note}"
            )
        measures = self._scheduler.load(outcome)["measures"] if job.is_ok else []
        return [{"model": self.name, **measure} for measure in measures]

    def _measure(self, groups: dict[str, str]) -> dict[str, Any]:
        photos, model = self._photos.all, self.predictor
        predictions = [
            Prediction(
                item=photos.items[name],
                group=group,
                classes=model.classes,
                preprocessing=model.preprocessing,
                outputs=partial(self.outputs, name),
                photo=partial(photos.read, name),
            )
            for name, group in groups.items()
        ]
        return {"measures": list(map(_as_row, model.task.quality(predictions)))}


def _as_row(measure: Measure) -> dict[str, Any]:
    return vars(measure) | {key: float(getattr(measure, key)) for key in ("value", "low", "high")}
