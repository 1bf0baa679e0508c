"""Whether a model is right for the wrong reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from pydantic import Field

import xaibench
from xaibench import installed
from xaibench.contracts import Encoder, Gap, Output, Plan
from xaibench.errors import listing, nearest
from xaibench.keys import digest
from xaibench_audit.shortcuts import answers, places, trial
from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import RAISED
from xaibench_audit.shortcuts.entries import Entry, Example, LookOf
from xaibench_audit.shortcuts.pipeline import ClassAudit, gravest_first
from xaibench_audit.shortcuts.pool import LEAST_PHOTOS, Pool, Selection, owners_of
from xaibench_audit.shortcuts.questions import audited_answers, owners_by_question, questions_to
from xaibench_audit.shortcuts.reporting import line_to_paste
from xaibench_audit.twins import RELATED, connected, find_pairs

_MOST_CLASSES = 12
_LEAST_PROPOSING = 3
_TOO_FEW = (
    f"the photos are too few to test for shortcuts: it takes {LEAST_PHOTOS} unrelated photos of "
    f"one class and {2 * LEAST_PHOTOS} of the others"
)


class Shortcuts(xaibench.Analysis):
    """What each class's decision rests on, tested by adding it to other photos and removing it.

    It needs no masks, explainers, gradients or hint of the cue. Masks sharpen its verdicts.
    """

    name = "shortcuts"
    standalone = True
    title = "Shortcuts"
    question = "Is the model right for the right reasons?"
    findings = ("shortcut",)
    counted_verdicts = RAISED
    irrelevant: list[Entry] = []
    """Cues that must not matter, which are always tested in full. See docs/shortcuts.md."""
    accepted: list[Entry] = []
    """Cues that are the fault itself, in the same forms."""
    also: list[Entry] = []
    """Cues to test in full, with no word on what they are."""
    search: bool = True
    """Whether to look for other cues than those."""
    classes: list[str] = []
    """The classes to audit; by default the twelve with most photos."""
    per_class: int = Field(120, ge=LEAST_PHOTOS)
    """The most photos of one class that are looked at."""
    trials: int = Field(150, ge=10)
    """The most photos that an undecided cue is tried on."""
    least_effect: float = Field(0.1, gt=0, lt=1)
    """The share of predictions that a cue must flip, beyond its control, to count as large."""
    encoder: Encoder | None = None
    """What tells kinds of region apart; by default dinov2."""
    explainer: xaibench.Explainer | None = None
    """What shows where the model looks; by default a coarse occlusion."""

    @property
    def _entries(self) -> dict[str, list[Entry]]:
        return {"irrelevant": self.irrelevant, "accepted": self.accepted, "also": self.also}

    def _wanted_encoder(self) -> Encoder:
        return self.encoder or xaibench.resolve("encoder", None)

    def fingerprint(self, folders: bool = True) -> str:
        """A result from a stand-in encoder isn't served once the wanted one is there."""
        used = (self._wanted_encoder().available(), *installed("cue"))
        return digest(super().fingerprint(folders), [one.fingerprint() for one in used])

    def downloads(self) -> list[str]:
        return self._wanted_encoder().downloads()

    def check(self, plan: Plan) -> None:
        named = [("classes", name) for name in self.classes]
        for key, entries in self._entries.items():
            named += [(key, entry.look_of) for entry in entries if isinstance(entry, LookOf)]
            for entry in entries:
                if isinstance(entry, Example) and entry.like not in plan.items:
                    hint = nearest(entry.like, plan.items)
                    raise xaibench.InputError(
                        f"There is no photo '{entry.like}'. {hint}".strip(), (key,)
                    )
        for model, known in plan.model_classes.items():
            for key, name in named:
                # The classes of a model of values, such as "high area", are made for the audit.
                if name not in known and plan.tasks[model].has_probabilities:
                    message = f"'{name}' is no class of the model. {nearest(name, known)}"
                    raise xaibench.InputError(message.strip(), (key,))
        for entry in self.irrelevant:
            if entry in self.accepted:
                message = f"`{line_to_paste(entry)}` is both irrelevant and accepted."
                raise xaibench.InputError(message, ("accepted",))

    def passes(self, plan: Plan) -> float:
        classes = len(self.classes) or min(len(plan.classes) or 4, _MOST_CLASSES)
        photos = min(len(plan.items), self.per_class * (classes + 1))
        size = max(plan.model_sizes.values())
        one_map = xaibench.resolve("explainer", self._explainer(size)).passes(size)
        # Per class, some six cues are tested for two rounds, with their controls.
        searching = places.EXPLAINED * one_map + 6 * 2 * min(2 * trial.ROUND, photos / 2)
        stated = len(self.irrelevant + self.also) * 4 * min(self.trials, photos / 2)
        return photos + classes * (stated + (searching if self.search else 0))

    def _explainer(self, size: tuple[int, int]) -> dict[str, Any]:
        stride = max(1, round((size[0] * size[1]) ** 0.5 / 8))
        default = {"use": "occlusion", "patch": 2 * stride, "stride": stride}
        return self.explainer.entry() if self.explainer else default

    def selections(
        self, evidence: xaibench.Evidence, model_id: str, more: Sequence[Entry] = ()
    ) -> list[Selection]:
        """The photos for one model's audit: once for a classifier, and else for each question.

        `more` are entries whose examples it needs too.
        """
        entries = [*more, *(entry for listed in self._entries.values() for entry in listed)]
        examples = [entry.like for entry in entries if isinstance(entry, Example)]
        if (questions := questions_to(evidence, model_id)) is None:
            all_owners = [owners_of(evidence, model_id, examples)]
        else:
            all_owners = owners_by_question(evidence, model_id, questions, examples)
        groups = _groups(evidence)
        selections = [
            Selection(owners, groups, [], self.per_class, examples, question=question)
            for owners, question in zip_longest(all_owners, questions or ())
        ]
        able = [name for selection in selections for name in self._able(selection)]
        if questions:
            sizes = Counter(owner for owners in all_owners for owner in owners.values())
            able.sort(key=lambda name: -sizes[name])
        audited = set(able if self.classes else able[:_MOST_CLASSES])
        return [replace(one, audited=sorted(audited & {*self._able(one)})) for one in selections]

    def _able(self, selection: Selection) -> list[str]:
        """The wanted classes that have enough photos, by default the largest first."""
        owners, groups, question = selection.owners, selection.groups, selection.question
        families = {(owner, groups.get(name, name)) for name, owner in owners.items()}
        sizes = Counter(owner for owner, _ in sorted(families))
        total = len({group for _, group in families})
        wanted = sorted(set(self.classes)) or [name for name, _ in sizes.most_common()]
        wanted = [name for name in wanted if not question or name in audited_answers(question)]
        return [name for name in wanted if LEAST_PHOTOS <= sizes[name] <= total - 2 * LEAST_PHOTOS]

    def audits(
        self, pool: Pool, classes: list[str], for_training: bool = False
    ) -> list[ClassAudit]:
        """One for each of these classes that has photos enough to propose cues from."""
        finders: list[Finder] = sorted(installed("cue"), key=lambda one: one.order)
        encoder, audits = self._wanted_encoder().available(), []
        store: dict[object, Any] = {}
        for label in map(pool.model.classes.index, classes):
            target = pool.target(label)
            side = target.proposing
            if min(len(side.others), len(pool.unrelated(side.own))) >= _LEAST_PROPOSING:
                context = Context(
                    pool,
                    target,
                    encoder,
                    self._explainer(pool.size),
                    self.accepted,
                    store,
                    for_training,
                )
                tester = trial.Trial(pool, label, self.least_effect, self.trials)
                audits.append(ClassAudit(context, finders, tester))
        return audits

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        rows: list[list[Any]] = []
        outputs: list[Output] = []
        headlines: list[Output] = []
        untested = []
        for model_id, model in evidence.models.items():
            selections = self.selections(evidence, model_id)
            own: list[Output] = []
            outcomes: list[answers.Outcome] = []
            tested_on: dict[str, int] = {}
            for selection in (one for one in selections if one.audited):
                pool = Pool(evidence, model_id, selection)
                if audits := self.audits(pool, selection.audited):
                    tested_on |= {a.context.label: len(a.context.target.others) for a in audits}
                    results = gravest_first(list(self._results(pool, audits)))
                    outcomes += [
                        answers.Outcome.of(pool, one, self.least_effect) for one in results
                    ]
                    rows += answers.rows(pool, results)
                    own += answers.review(pool, results, self.least_effect)
            if not tested_on:
                untested.append(model_id)
                outputs.append(Gap("shortcut", _TOO_FEW, "Add photos", model_id))
                continue
            asked = [name for s in selections if s.question for name in audited_answers(s.question)]
            wanted = self.classes or asked or model.classes
            left_out = [name for name in wanted if name not in tested_on]
            beyond = {name for s in selections for name in self._able(s) if name not in s.audited}
            outputs += _gaps(
                model_id, [name for name in left_out if name not in beyond], sorted(beyond)
            )
            headlines += answers.answer(model_id, outcomes, tested_on, left_out)
            outputs += [*own, *self._undecided(model_id, outcomes)]
            model.release()
        if not headlines:  # So that a limit on shortcuts is missed, and not met by default.
            raise xaibench.NotApplicable(_TOO_FEW)
        if untested:
            text = f"{listing(untested)} could not be tested, as {_TOO_FEW}."
            headlines.append(xaibench.Text(text, headline=True))
        yield from headlines
        yield from self._caveats()
        yield from outputs
        if rows:
            yield from answers.tables(rows, self.least_effect)

    def _results(self, pool: Pool, audits: list[ClassAudit]) -> Iterator[trial.Result]:
        step = f"{pool.model_id}: looking for shortcuts"
        entries = dict.fromkeys(self.irrelevant + self.also)
        for done, audit in enumerate(audits):
            pool.evidence.photos.progress(step, done, len(audits))
            tested = (audit.stated(entry, entry in self.irrelevant) for entry in entries)
            stated = [result for result in tested if result]
            yield from audit.search(stated) if self.search else stated
        pool.evidence.photos.progress(step, len(audits), len(audits))

    def _undecided(self, model_id: str, outcomes: list[answers.Outcome]) -> Iterator[Output]:
        """What must not matter misses a limit until it is shown not to."""
        for entry in self.irrelevant:
            own, line = [one for one in outcomes if one.entry == entry], line_to_paste(entry)
            if not own:
                reason = f"`{line}` could not be tested, as too few of the audited photos show it"
                yield xaibench.Text(f"{reason}.", headline=True)
                yield Gap("shortcut", reason, "Give a clearer example", model_id)
            if undecided := [one.label for one in own if one.verdict == "inconclusive"]:
                remedy = "Add photos, or raise the analysis's `per_class` and `trials`"
                yield Gap("shortcut", f"`{line}` is inconclusive", remedy, model_id, undecided)

    def _caveats(self) -> Iterator[Output]:
        wanted = self._wanted_encoder()
        if (used := wanted.available()) != wanted:
            yield xaibench.Text(
                f"The weights of the encoder {wanted.name} could not be downloaded, so regions "
                f"were told apart by {used.name}, which finds less. Run it again when online.",
                headline=True,
            )


def _gaps(model_id: str, too_small: list[str], too_many: list[str]) -> Iterator[Gap]:
    if too_small:
        remedy = "Add photos, or name the classes to audit in the analysis's `classes`"
        yield Gap("shortcut", _TOO_FEW, remedy, model_id, too_small)
    if too_many:
        reason = f"only the {_MOST_CLASSES} largest classes are audited by default"
        remedy = "Name all classes to audit in the analysis's `classes`"
        yield Gap("shortcut", reason, remedy, model_id, too_many)


def _groups(evidence: xaibench.Evidence) -> dict[str, str]:
    """For each photo that has a relative, a name that they share."""
    links = [(pair.first, pair.second) for pair in find_pairs(evidence.photos, RELATED)]
    firsts: dict[str, str] = {}
    links += [
        (name, firsts.setdefault(group, name)) for name, group in evidence.split.groups.items()
    ]
    return {name: group[0] for group in connected(links) for name in group}
