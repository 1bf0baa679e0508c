"""Whether a model is right for the wrong reasons."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import Field

import xaibench
from xaibench.contracts import Gap, Output, Plan
from xaibench.errors import listing, nearest
from xaibench_audit.shortcuts import regions, reporting, trial
from xaibench_audit.shortcuts.cue import Cue
from xaibench_audit.shortcuts.looks import Looks
from xaibench_audit.shortcuts.patterns import pattern_cue
from xaibench_audit.shortcuts.pool import LEAST_PHOTOS, Pool, Target, owners_of
from xaibench_audit.shortcuts.sightings import Search, at_one_place
from xaibench_audit.twins import RELATED, connected, find_pairs
from xaibench_audit.wording import counted

_MOST_CLASSES = 12
_SHOWN_FIGURES = 4
_FEW_PHOTOS = 30
_LEAST_PROPOSING = 3
_TOO_FEW = (
    f"the photos are too few to test for shortcuts: it takes {LEAST_PHOTOS} unrelated photos of "
    f"one class and {2 * LEAST_PHOTOS} of the others"
)


class Shortcuts(xaibench.Analysis):
    """Cues other than the fault that drive a class, each tested by adding and removing it.

    It needs no masks, explainers, gradients or hint of the cue. Masks sharpen its verdicts.
    """

    name = "shortcuts"
    title = "Shortcuts"
    question = "Is the model right for the right reasons?"
    findings = ("shortcut",)
    counted_verdicts = ("confirmed",)
    classes: list[str] = []
    """The classes to audit; by default the twelve with most photos."""
    per_class: int = Field(120, ge=LEAST_PHOTOS)
    """The most photos of one class that are looked at."""
    trials: int = Field(100, ge=10, le=150)
    """The most photos of other classes that a cue is added to."""
    least_effect: float = Field(0.1, gt=0, lt=1)
    """The share of predictions that a cue must flip, beyond its control, to be confirmed."""
    explainer: xaibench.Explainer | None = None
    """What shows where the model looks; by default a coarse occlusion."""

    def check(self, plan: Plan) -> None:
        for known in plan.model_classes.values():
            for name in set(self.classes) - set(known):
                message = f"'{name}' is no class of the model. {nearest(name, known)}"
                raise xaibench.InputError(message.strip(), ("classes",))

    def passes(self, plan: Plan) -> float:
        classes = len(self.classes) or min(len(plan.classes) or 4, _MOST_CLASSES)
        photos = min(len(plan.items), self.per_class * (classes + 1))
        size = max(plan.model_sizes.values())
        one_map = xaibench.resolve("explainer", self._explainer(size)).passes(size)
        # Per class, some ten cues are screened and one or two tested, most with their controls.
        trying = 15 * min(trial.SCREENING, photos / 4) + 3 * min(self.trials, photos / 2)
        return photos + classes * (regions.EXPLAINED * one_map + trying)

    def _explainer(self, size: tuple[int, int]) -> dict[str, Any]:
        stride = max(1, round((size[0] * size[1]) ** 0.5 / 8))
        default = {"use": "occlusion", "patch": 2 * stride, "stride": stride}
        return self.explainer.entry() if self.explainer else default

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        links = [(pair.first, pair.second) for pair in find_pairs(evidence.photos, RELATED)]
        groups = _groups(evidence, links)
        rows: list[list[Any]] = []
        outputs: list[Output] = []
        answers, untested = [], []
        for model_id, model in evidence.models.items():
            owners = owners_of(evidence, model_id)
            able = self._able(owners, groups)
            audited = sorted(able if self.classes else able[:_MOST_CLASSES])
            if not audited:
                untested.append(model_id)
                outputs.append(Gap("shortcut", _TOO_FEW, "Add photos", model_id))
                continue
            pool = Pool(evidence, model_id, owners, groups, audited, self.per_class)
            beyond = [name for name in able if name not in audited]
            audited = [name for name in audited if _can_propose(pool, name)]
            left_out = [name for name in self.classes or model.classes if name not in audited]
            outputs += _gaps(model_id, [name for name in left_out if name not in beyond], beyond)
            if not audited:
                untested.append(model_id)
                continue
            screened = list(self._screened(pool, audited))
            tested = [trial.try_out(pool, one, self.trials) for one in trial.shortlist(screened)]
            results = trial.judge(tested, self.least_effect)
            answers.append(_answer(pool, results, len(screened), audited, left_out))
            rows += _rows(pool, screened, results)
            outputs += _outputs(pool, results)
            model.release()
        if not answers:  # So that a limit on shortcuts is missed, and not met by default.
            raise xaibench.NotApplicable(_TOO_FEW)
        if untested:
            text = f"{listing(untested)} could not be tested, as {_TOO_FEW}."
            answers.append(xaibench.Text(text, headline=True))
        yield from answers + outputs
        if rows:
            yield from _tables(rows, self.least_effect)

    def _able(self, owners: dict[str, str], groups: dict[str, str]) -> list[str]:
        """The wanted classes that have enough photos, by default the largest first."""
        families = {(owner, groups.get(name, name)) for name, owner in owners.items()}
        sizes = Counter(owner for owner, _ in sorted(families))
        total = len({group for _, group in families})
        wanted = sorted(set(self.classes)) or [name for name, _ in sizes.most_common()]
        return [name for name in wanted if LEAST_PHOTOS <= sizes[name] <= total - 2 * LEAST_PHOTOS]

    def _screened(self, pool: Pool, audited: list[str]) -> Iterator[trial.Screened]:
        looks, step = Looks(pool), f"{pool.model_id}: looking for shortcuts"
        for done, name in enumerate(audited):
            pool.evidence.photos.report(step, done, len(audited))
            target = pool.target(pool.model.classes.index(name))
            cues = [*self._local_cues(pool, target), *looks.cues(target)]
            yield from (trial.screen(pool, target, cue) for cue in cues)
        pool.evidence.photos.report(step, len(audited), len(audited))

    def _local_cues(self, pool: Pool, target: Target) -> Iterator[Cue]:
        palette = regions.Palette(pool, target.proposing.others)
        spots = regions.hot_spots(pool, target, palette, self._explainer(pool.size))
        moving = Search(pool, target).sightings(regions.seeds(target, palette, spots))
        for sighting in (*at_one_place(pool, target), *moving):
            if cue := pattern_cue(pool, target, sighting):
                yield cue
        yield from regions.spot_cues(pool, target, spots)
        yield from regions.border_cues(pool, target)
        yield from regions.background_cues(pool, target)


def _can_propose(pool: Pool, name: str) -> bool:
    side = pool.target(pool.model.classes.index(name)).proposing
    return min(len(side.others), len(pool.unrelated(side.own))) >= _LEAST_PROPOSING


def _gaps(model_id: str, too_small: list[str], too_many: list[str]) -> Iterator[Gap]:
    if too_small:
        remedy = "Add photos, or name the classes to audit in the analysis's `classes`"
        yield Gap("shortcut", _TOO_FEW, remedy, model_id, too_small)
    if too_many:
        reason = f"only the {_MOST_CLASSES} largest classes are audited by default"
        remedy = "Name all classes to audit in the analysis's `classes`"
        yield Gap("shortcut", reason, remedy, model_id, too_many)


def _groups(evidence: xaibench.Evidence, links: list[tuple[str, str]]) -> dict[str, str]:
    """For each photo that has a relative, a name that they share."""
    firsts: dict[str, str] = {}
    given = [
        (name, firsts.setdefault(group, name)) for name, group in evidence.split.groups.items()
    ]
    return {name: group[0] for group in connected(links + given) for name in group}


def _answer(
    pool: Pool, results: list[trial.Result], proposed: int, audited: list[str], left_out: list[str]
) -> xaibench.Text:
    counts = Counter(result.verdict for result in results)
    tally = f"{counted(proposed, 'possible cue')} in {len(audited)} of its classes"
    if counts["confirmed"] or counts["suspected"]:
        sentences = [
            "Not always." if counts["confirmed"] else "Perhaps not.",
            reporting.claim(pool, results[0]),
            f"Of {tally}: {counts['confirmed'] or 'none'} confirmed, "
            f"{counts['suspected'] or 'none'} suspected.",
        ]
    else:
        sentences = [
            f"{pool.model_id} was tried on {tally}, and none is confirmed or suspected. "
            "Cues of other kinds may remain."
        ]
    if left_out:
        sentences.append(
            f"Not audited, as they have too few photos or the classes are too many: "
            f"{listing(left_out, 4)}."
        )
    fewest = min(
        len(pool.target(pool.model.classes.index(name)).testing.others) for name in audited
    )
    if fewest < _FEW_PHOTOS:
        sentences.append(
            f"With as few as {fewest} photos to test on, only a strong cue can be found."
        )
    return xaibench.Text(" ".join(sentences), headline=True, alarm=counts["confirmed"] > 0)


def _outputs(pool: Pool, results: list[trial.Result]) -> Iterator[Output]:
    for rank, result in enumerate(results, 1):
        yield (finding := reporting.finding(pool, result))
        is_open = result.verdict != "cleared"
        # What was taken for the fault gets a picture too, so that a person can check that.
        if result.added.photos and (is_open or result.added.effect >= 0.3):
            yield xaibench.Figure(
                f"shortcuts/{pool.model_id}-{rank}-{result.verdict}",
                reporting.pictures(pool, result),
                f"{result.verdict.capitalize()}: {finding.summary}",
                in_report=is_open and rank <= _SHOWN_FIGURES,
                photographic=True,
            )


def _rows(
    pool: Pool, screened: list[trial.Screened], results: list[trial.Result]
) -> Iterator[list[Any]]:
    def named(cue: Cue) -> list[Any]:
        return [pool.model_id, pool.model.classes[cue.label], cue.description]

    for result in results:
        added, note = result.added, "it acts as the fault" * (result.cue.nature == "subject")
        figures = [len(added.photos), added.effect, *added.interval, result.p]
        yield [*named(result.cue), result.verdict, *figures, note]
    for one in screened:
        if all(one.cue is not result.cue for result in results):
            yield [*named(one.cue), "set aside", *[None] * 6]


def _tables(rows: list[list[Any]], least: float) -> Iterator[Output]:
    columns = ["model", "class", "cue", "verdict", "n", "effect", "low", "high", "p", "note"]
    table = pd.DataFrame(rows, columns=columns).astype({"n": "Int64"})
    caption = (
        "The cues that were tested. The effect is the share of n photos that a cue draws to the "
        "class, less its control's share, with a 95% interval. p is corrected for the number of "
        f"tests. A mark that can't be the fault is confirmed from an effect of {least:.0%}, on "
        "adding or removing it. What may be legitimate, such as a colour, is suspected from "
        f"{trial.DOUBT * least:.0%}. The fault itself draws photos too, and is cleared."
    )
    tested = table[table["verdict"] != "set aside"]
    yield xaibench.Table("shortcuts", tested, caption, in_report=not tested.empty)
    yield xaibench.Table("shortcut-candidates", table.iloc[:, :4], in_report=False)
    yield xaibench.Text(
        "The audit looks for patterns that recur at one place or anywhere, the spots that the "
        "model looks at, corners and borders, the background where there are masks, and colour, "
        "brightness, contrast, vignetting, blur, noise and compression. Cues that did less than "
        "others on a first try, or that repeat a finding, were set aside. A control edit is as "
        "large as the cue's, but has nothing to do with it or is its opposite."
    )
