"""`require:`, which makes a run a gate."""

import math
from collections.abc import Iterator
from itertools import chain

from xaibench import InputError
from xaibench.contracts import Plan, Run, Verdict
from xaibench.errors import check_among, listing
from xaibench_release.limits.findings import count_findings
from xaibench_release.limits.means import measure_means
from xaibench_release.limits.quality import plain_name
from xaibench_release.limits.rates import measure_rates, slicing_analyses
from xaibench_release.limits.settings import WORST, Settings
from xaibench_release.slices.columns import metadata_table


class Limit(Settings):
    """One requirement: a bound on accuracy, recall, precision, a task's own measure of quality, a
    metric's mean, or findings.
    """

    name = "limit"

    def check(self, plan: Plan) -> None:
        is_spatial = any(task.is_spatial for task in plan.tasks.values())
        if self.rate and not is_spatial and all(one.label is None for one in plan.items.values()):
            raise InputError(f"A limit on {self.rate} needs labels, and the dataset has none.")
        # Masks and YOLO's files name no classes, and a regression's outputs are none.
        own = plan.model_classes.values() if is_spatial or self.quality else ()
        check_among([self.label], chain(plan.classes, *own), "class of the dataset", "class")
        if self.quality:
            measures = {name for task in plan.tasks.values() for name in task.measures}
            if plain_name(self.quality) not in map(plain_name, measures):
                check_among([self.quality], measures, "measure of the model's task", "quality")
        if self.slice:
            columns = list(metadata_table(plan.items))
            check_among([self.slice], [WORST, *columns], "column to slice by", "slice")
            if not (columns or slicing_analyses(plan)):
                message = "There are no slices. Add the analysis `slices`, or columns to the table."
                raise InputError(message, ("slice",))
        check_among([self.model], plan.models, "model of this spec", "model")
        check_among([self.metric], plan.metrics, "metric of this spec", "metric")
        scored = plan.metrics[self.metric].explainers or () if self.metric else ()
        check_among([self.explainer], scored, "scored explainer", "explainer")
        kinds = {kind for entry in plan.analyses.values() for kind in entry.component.findings}
        check_among([self.findings], kinds, "finding of its analyses", "findings")

    def judge(self, run: Run, plan: Plan) -> Iterator[Verdict]:
        least = getattr(self, self.rate) if self.rate else self.min
        most = 0 if self.findings and self.min is None and self.max is None else self.max
        ends = {"at least": least, "at most": most}
        bounds = [f"{words} {bound:g}" for words, bound in ends.items() if bound is not None]
        measure = (
            count_findings if self.findings else measure_means if self.metric else measure_rates
        )
        for measured in measure(run, plan, self):
            value, subject = measured.value, measured.subject
            if self.skip_classes:
                subject += f" (without {listing(self.skip_classes)})"
            within = (least is None or value >= least) and (most is None or value <= most)
            found = "could not be measured" if math.isnan(value) else f"is {value:.4g}"
            rule = f"{subject} must be {' and '.join(bounds)}"
            summary = f"{rule}, and {found}{measured.remark}"
            if measured.gaps:
                summary += f". Not covered: {'. Also, '.join(measured.gaps)}"
            figures = {"value": float(value), "least": least, "most": most, **measured.details}
            details = figures | {"not_covered": measured.gaps}
            yield Verdict(bool(within) and not measured.gaps, summary, rule, details)
