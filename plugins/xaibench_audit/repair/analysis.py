"""The analysis `repair`."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field, TypeAdapter

import xaibench
from xaibench.contracts import Gap, Output, Plan, Predictor
from xaibench.keys import seed_from
from xaibench_audit.repair import fitting, reporting
from xaibench_audit.repair.proof import Proof, prove
from xaibench_audit.repair.variants import Shortcut, Variants, rebuilt, variants
from xaibench_audit.shortcuts import reporting as audit_reporting
from xaibench_audit.shortcuts.analysis import Shortcuts
from xaibench_audit.shortcuts.cue import RAISED
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pipeline import ClassAudit, gravest_first
from xaibench_audit.shortcuts.pool import LEAST_PHOTOS, Pool, Selection
from xaibench_audit.shortcuts.questions import Answering, asked, true_answers, whole

_HELD_OUT, _VALIDATION = 0.4, 0.2
# Under this accuracy in a group, the features that the last layer gets may lack the fault.
_GOOD_ENOUGH = 0.75
# A cue has taken over if its effect has grown by this much.
_GROWTH = 0.1


class Repair(xaibench.Analysis):
    """Takes the confirmed shortcuts out of a model, and writes its new weights.

    It follows `shortcuts`, and trains on each photo with and without each cue.
    """

    name = "repair"
    title = "Repair"
    tasks = audit_reporting.REPAIRABLE
    findings = ("repair",)
    counted_verdicts = ("failed",)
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
        self, evidence: xaibench.Evidence, model_id: str, found: list[dict[str, Any]]
    ) -> Iterator[Output]:
        audit = self._audit(evidence.plan)
        confirmed = [
            (finding["class"], TypeAdapter(Entry).validate_python(finding["entry"]))
            for finding in found
            if finding["verdict"] == "confirmed"
        ]
        model = original = evidence.models[model_id]
        # A multi-label model's labels in turn, each on the weights that the last has left.
        for selection in audit.selections(evidence, model_id, [entry for _, entry in confirmed]):
            classes = selection.question.answers if selection.question else model.classes
            if own := [(label, entry) for label, entry in confirmed if label in classes]:
                selection, has_training = self._labelled(evidence, selection)
                pool = Pool(evidence, model_id, selection)
                pool = pool if model is original else pool.with_model(model)
                earlier = [finding for finding in found if finding["class"] in classes]
                model = yield from self._repair_pool(pool, audit, own, earlier, has_training)
        if model is not original:
            yield reporting.weights_file(model_id, model.network.module)

    def _repair_pool(
        self,
        pool: Pool,
        audit: Shortcuts,
        confirmed: list[tuple[str, Entry]],
        found: list[dict[str, Any]],
        has_training: bool,
    ) -> Generator[Output, None, Predictor]:
        """Returns the repaired model, or the old one if nothing was trained."""
        evidence, model_id, model = pool.evidence, pool.model_id, whole(pool.model)
        audited = sorted({finding["class"] for finding in found})
        audits = {one.context.label: one for one in audit.audits(pool, audited, for_training=True)}
        shortcuts = []
        for label, entry in confirmed:
            if shortcut := label in audits and rebuilt(audits[label], entry):
                shortcuts.append(shortcut)
                continue
            line = audit_reporting.line_to_paste(entry)
            reason = f"too few training photos of “{label}” show `{line}`"
            summary = f"The repair of {model_id} failed for one cue: {reason}."
            step = reporting.MORE_PHOTOS
            yield xaibench.Finding(
                "repair", "failed", summary, model_id, label, next_step=step, alarm=True
            )
        if not shortcuts:
            return model
        held_out, items = pool.held_out or (), evidence.photos.items
        labelled = [index for index, name in enumerate(pool.names) if items[name].label is not None]
        training = [index for index in labelled if pool.names[index] not in held_out]
        test = [index for index in labelled if pool.names[index] in held_out]
        data = variants(pool, shortcuts, training, all_ways=True)
        if self.photos or not fitting.is_trainable(model, pool.image(0)):
            yield from self._for_own_training(pool, data)
        else:
            fitted = self._fit(pool, shortcuts, data, audit.least_effect)
            model = model.with_network(replace(model.network, module=fitted.network))
            repaired = asked(model, pool.question)
            data = variants(pool, shortcuts, test, all_ways=False)
            outputs = [data.outputs(one) for one in (pool.model, repaired)]
            before, after = (prove(pool, shortcuts, data, logits) for logits in outputs)
            verdicts = list(reporting.findings(pool, shortcuts, before, after, audit.least_effect))
            verdicts = list(reporting.with_pictures(verdicts, pool, shortcuts, data, outputs))
            yield from reporting.answer(verdicts, before, after, fitted.depth)
            yield from verdicts
            yield reporting.figures(pool, shortcuts, before, after)
            yield from _taken_over(pool.with_model(model), list(audits.values()), found)
        if not has_training:
            yield xaibench.Text(
                f"The dataset has no training photos, so the repair of {model_id} uses "
                f"{len(training)} of the evaluated ones, and holds {len(test)} out. Judge the new "
                "model on those or on new photos, and not on the whole dataset.",
                headline=True,
            )
        return model

    def _labelled(
        self, evidence: xaibench.Evidence, selection: Selection
    ) -> tuple[Selection, bool]:
        """By their labels alone, with the evaluation set held out; and whether that left any."""
        items, evaluated = evidence.photos.items, set(evidence.split.evaluation)
        owners = {name: item.label for name, item in items.items() if item.label}
        if selection.question:
            (owners,) = true_answers(evidence, [selection.question])
        if not (has_training := bool(owners.keys() - evaluated)):
            evaluated = _share_of(owners, selection.groups, _HELD_OUT, evidence.seed)
        classes = sorted(set(owners.values()))
        owners |= {
            name: selection.owners[name] for name in selection.examples if name not in owners
        }
        changes = {
            "audited": classes,
            "per_class": self.per_class,
            "held_out": frozenset(evaluated),
        }
        return replace(selection, owners=owners, **changes), has_training  # type: ignore[arg-type]

    def _fit(
        self, pool: Pool, shortcuts: list[Shortcut], data: Variants, limit: float
    ) -> fitting.Fitted:
        """The depth is chosen on some of the training photos, and not on those that prove it."""
        labels = {pool.names[row.photo]: str(row.label) for row in data.rows.itertuples()}
        groups = dict(zip(pool.names, pool.groups, strict=True))
        aside = _share_of(labels, groups, _VALIDATION, pool.evidence.seed)
        is_validation = torch.tensor([pool.names[index] in aside for index in data.rows["photo"]])

        model, own, offset = whole(pool.model), slice(None), torch.zeros(1)
        if isinstance(pool.model, Answering):
            own = slice(pool.model.question.index, pool.model.question.index + 1)
            offset = pool.model.logits_for(torch.zeros(1, len(model.classes)))  # the threshold

        def validated(fitted: fitting.Fitted) -> Proof:
            return prove(pool, shortcuts, data, fitted.logits + offset, is_validation)

        def merit(fitted: fitting.Fitted) -> float:
            proof = validated(fitted)
            accuracies = [one.value for one in proof.with_cue + proof.without_cue]
            return sum(accuracies) / len(accuracies) - proof.most_flips / 2

        shallow = fitting.last_layer(model, data, is_validation, own)
        if shallow is not None:
            proof = validated(shallow)
            is_enough = proof.most_flips <= limit and proof.worst_group.high >= _GOOD_ENOUGH
            # Earlier layers would learn to tell a real camera from its imitation.
            if is_enough or data.is_varied or not self.deeper:
                return shallow
        progress = pool.evidence.photos.progress
        deep = fitting.all_layers(
            model, shallow.network if shallow else None, data, is_validation, progress, own
        )
        return max([shallow, deep], key=merit) if shallow else deep

    def _for_own_training(self, pool: Pool, data: Variants) -> Iterator[Output]:
        why = "" if self.photos else f"{pool.model_id} can't be trained here. "
        count = (data.rows["kind"] != "original").sum()
        yield xaibench.Text(
            f"{why}{count} edited copies of the training photos, with and without the confirmed "
            f"cues, are in edited-photos/{pool.name}, in a folder per class. Train on them "
            "together with your own, and audit the new model.",
            headline=True,
        )
        yield Gap("repair", "only photos were written", "Train on them", pool.model_id)
        yield from reporting.edited_photos(pool, data)


def _share_of(labels: dict[str, str], groups: dict[str, str], share: float, seed: int) -> set[str]:
    """That share of each class's groups of photos."""
    by_class = defaultdict(set)
    for name, label in labels.items():
        by_class[label].add(groups.get(name, name))
    chosen: set[str] = set()
    for own in by_class.values():
        chosen.update(
            sorted(own, key=lambda group: seed_from(seed, group))[: round(share * len(own))]
        )
    return {name for name in labels if groups.get(name, name) in chosen}


def _taken_over(
    pool: Pool, audits: list[ClassAudit], earlier: list[dict[str, Any]]
) -> Iterator[Output]:
    """The audit of the new model, without the maps and the search for moving marks."""
    results, limit = [], audits[0].trial.limit
    for audit in audits:
        context = replace(audit.context, pool=pool, explainer=None, for_training=False)
        results += replace(audit, context=context, trial=replace(audit.trial, pool=pool)).search([])
    grown = []
    for result in gravest_first(results):
        alike = (pool.model.classes[result.label], result.way.name)
        before = [f["effect"] for f in earlier if (f["class"], f["details"]["cue"]) == alike]
        is_new = result.added.effect > max(before, default=0) + _GROWTH
        if result.verdict == "confirmed" or (result.verdict in RAISED and is_new):
            grown.append(result)
            name = f"repair/{pool.name}-{len(grown)}"
            yield reporting.remaining(audit_reporting.finding(pool, result, limit, name))
    text = f"The repaired {pool.model_id} was audited too, and no other cue has taken over."
    if grown:
        text = "Review what the repaired model relies on."
        if grown[0].verdict == "confirmed":
            text = "A shortcut remains after the repair."
    yield xaibench.Text(
        text, headline=bool(grown), alarm=bool(grown) and grown[0].verdict == "confirmed"
    )
