"""The analysis `repair`."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field, TypeAdapter

import xaibench
from xaibench.contracts import Gap, Output, Plan, Predictor
from xaibench_audit.repair import files, reporting, splits, verdicts
from xaibench_audit.repair.all_layers import is_trainable
from xaibench_audit.repair.fitting import Fitted, fitted
from xaibench_audit.repair.proof import prove
from xaibench_audit.repair.shortcut import Shortcut, rebuilt
from xaibench_audit.repair.taking_over import taken_over
from xaibench_audit.repair.variants import Variants, for_proof, for_training
from xaibench_audit.shortcuts.analysis import Shortcuts
from xaibench_audit.shortcuts.cue import RAISED
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pool import LEAST_PHOTOS, Pool
from xaibench_audit.shortcuts.questions import asked, whole
from xaibench_audit.shortcuts.reporting import REPAIRABLE, line_to_paste

Found = dict[str, Any]
"""A finding of `shortcuts`, as in findings.json."""


class Repair(xaibench.Analysis):
    """Takes the confirmed shortcuts out of a model, and writes its new weights.

    It follows `shortcuts`, and trains on each photo with and without each cue.
    """

    name = "repair"
    title = "Repair"
    tasks = REPAIRABLE
    findings = ("repair",)
    counted_verdicts = ("failed", "partial", "inconclusive")
    per_class: int = Field(120, ge=LEAST_PHOTOS)
    """The most photos of one class that are trained on, and the most that prove the result."""
    deeper: bool = True
    """Whether to train all layers if the last one isn't enough."""
    photos: bool = False
    """Write the edited photos, for your own training, and train nothing. ONNX models always do."""

    def check(self, plan: Plan) -> None:
        if not plan.classes:
            raise xaibench.NotApplicable("the dataset has no labels to train on")
        self._audit(plan)

    def _audit(self, plan: Plan) -> Shortcuts:
        for entry in plan.analyses.values():
            if isinstance(entry.component, Shortcuts):
                return entry.component
            if isinstance(entry.component, Repair):
                break
        raise xaibench.InputError("`repair` needs the analysis `shortcuts` before it.")

    def passes(self, plan: Plan) -> float:
        return 10 * min(len(plan.items), self.per_class * len(plan.classes))

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        for model_id, model in evidence.models.items():
            found = [
                f
                for f in evidence.findings
                if (f["kind"], f.get("model")) == ("shortcut", model_id)
            ]
            if any(finding["verdict"] == "confirmed" for finding in found):
                yield from self._repair(evidence, model_id, found)
                model.release()
                continue
            text = f"No shortcut of {model_id} is confirmed, so nothing was changed."
            if any(finding["verdict"] in RAISED for finding in found):
                text += " To have a finding repaired, mark it as `irrelevant`."
            yield xaibench.Text(text, headline=True)

    def _repair(
        self, evidence: xaibench.Evidence, model_id: str, found: list[Found]
    ) -> Iterator[Output]:
        audit = self._audit(evidence.plan)
        unwanted = _unwanted(found, audit.irrelevant)
        model = original = evidence.models[model_id]
        # A multi-label model's labels in turn, each on the weights that the last has left.
        for selection in audit.selections(evidence, model_id, [*map(_entry, unwanted)]):
            classes = selection.question.answers if selection.question else model.classes
            own = [finding for finding in unwanted if finding["class"] in classes]
            if any(finding["verdict"] == "confirmed" for finding in own):
                selection, has_split = splits.by_labels(evidence, selection)
                pool = Pool(evidence, model_id, replace(selection, per_class=self.per_class))
                pool = pool if model is original else pool.with_model(model)
                earlier = [finding for finding in found if finding["class"] in classes]
                model = yield from self._repair_pool(pool, audit, own, earlier)
                if not has_split:
                    yield _note_on_holding_out(pool)
        if model is not original:
            yield files.weights_file(model_id, model.network.module)

    def _repair_pool(
        self, pool: Pool, audit: Shortcuts, unwanted: list[Found], found: list[Found]
    ) -> Generator[Output, None, Predictor]:
        """Returns the repaired model, or the old one if nothing was trained."""
        model, limit = whole(pool.model), audit.least_effect
        audited = sorted({finding["class"] for finding in found})
        audits = {one.context.label: one for one in audit.audits(pool, audited, for_training=True)}
        shortcuts = []
        for finding in unwanted:
            label, is_confirmed = finding["class"], finding["verdict"] == "confirmed"
            shortcut = label in audits and rebuilt(audits[label], _entry(finding), is_confirmed)
            if shortcut:
                shortcuts.append(shortcut)
            elif is_confirmed:
                yield _not_in_training(finding)
        if not any(shortcut.is_confirmed for shortcut in shortcuts):
            return model
        training, test = splits.training_and_test(pool)
        data = for_training(pool, shortcuts, training)
        if self.photos or not is_trainable(model, pool.image(0)):
            yield from self._for_own_training(data)
            return model
        validation = splits.for_validation(pool, training)
        result = fitted(shortcuts, data, validation, limit, self.deeper)
        yield from _proven(shortcuts, for_proof(pool, shortcuts, test), result, limit)
        yield from taken_over(pool.with_model(result.model), list(audits.values()), found)
        return result.model

    def _for_own_training(self, data: Variants) -> Iterator[Output]:
        pool = data.pool
        why = "" if self.photos else f"{pool.model_id} can't be trained here. "
        count = (data.rows["kind"] != "original").sum()
        yield xaibench.Text(
            f"{why}{count} edited copies of the training photos, with and without the confirmed "
            f"cues, are in edited-photos/{pool.name}, in a folder per class. Train on them "
            "together with your own, and audit the new model.",
            headline=True,
        )
        yield Gap("repair", "only photos were written", "Train on them", pool.model_id)
        yield from files.edited_photos(data)


def _entry(finding: Found) -> Entry:
    return TypeAdapter(Entry).validate_python(finding["entry"])


def _unwanted(found: list[Found], irrelevant: list[Entry]) -> list[Found]:
    """The confirmed findings, and one for each irrelevant cue that a stronger one may hide."""
    unwanted = [finding for finding in found if finding["verdict"] == "confirmed"]
    for finding in sorted(found, key=lambda one: -one["effect"]):
        if (entry := _entry(finding)) in irrelevant and entry not in map(_entry, unwanted):
            unwanted.append(finding)
    return unwanted


def _proven(
    shortcuts: list[Shortcut], data: Variants, result: Fitted, limit: float
) -> Iterator[Output]:
    pool = data.pool
    outputs = [data.outputs(model) for model in (pool.model, asked(result.model, pool.question))]
    before, after = (prove(shortcuts, data, logits) for logits in outputs)
    each = list(verdicts.findings(shortcuts, before, after, limit))
    pairs = zip(verdicts.with_pictures(each, data, outputs), shortcuts, strict=True)
    found = [finding for finding, shortcut in pairs if shortcut.is_confirmed or finding.alarm]
    yield from reporting.answer(found, before, after, result.depth)
    yield from found
    yield from reporting.figures(shortcuts, before, after)


def _not_in_training(finding: Found) -> xaibench.Finding:
    model_id, label = finding["model"], finding["class"]
    reason = f"too few training photos of “{label}” show `{line_to_paste(_entry(finding))}`"
    summary = f"The repair of {model_id} failed for one cue: {reason}."
    return xaibench.Finding(
        "repair", "failed", summary, model_id, label, next_step=verdicts.MORE_PHOTOS, alarm=True
    )


def _note_on_holding_out(pool: Pool) -> xaibench.Text:
    training, test = splits.training_and_test(pool)
    return xaibench.Text(
        f"The dataset lacks labelled training or test photos, so the repair of {pool.model_id} "
        f"trains on {len(training)} of its photos, and holds {len(test)} out. Judge the new "
        "model on those or on new photos, and not on the whole dataset.",
        headline=True,
    )
