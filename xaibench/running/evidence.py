"""What an analysis is given, and how its outputs are stored."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from xaibench.case import Subject, call_explainer, seeded
from xaibench.contracts.analysis import Analysis, Figure, Finding, Gap, Output, Table, Text
from xaibench.contracts.attribution import Attribution
from xaibench.errors import PLUGIN_ERRORS, NotApplicable, Undefined, reason
from xaibench.forward.classifier import Classifier
from xaibench.imaging.figures import figure_files, figure_style
from xaibench.imaging.images import Photo
from xaibench.keys import digest, open_reads, seed_from
from xaibench.planning.photos import Photos
from xaibench.planning.plan import Plan
from xaibench.planning.split import Split
from xaibench.results.run import Run
from xaibench.running.examination import Bench
from xaibench.spec.resolver import Entry, resolve
from xaibench.storage.store import Store


@dataclass(frozen=True)
class Setting:
    """The live parts of a run."""

    plan: Plan
    photos: Photos
    split: Split
    benches: dict[str, Bench]
    store: Store


class Evidence(Run):
    """A run so far, with its photos and models, so that an analysis can experiment.

    An analysis runs again when the photos, split, models or seed change; and when the maps or
    scores change, if it read them or `plan`.
    """

    resolve = staticmethod(resolve)

    def __init__(self, folder: Path, index: dict[str, Any], setting: Setting, name: str) -> None:
        super().__init__(folder, index)
        self._setting = setting
        self.photos = setting.photos
        self.split = setting.split
        self.models: dict[str, Classifier] = {n: b.model for n, b in setting.benches.items()}
        self.seed = seed_from(setting.plan.settings.seed, name)
        self.generator = torch.Generator().manual_seed(self.seed)

    @property
    def plan(self) -> Plan:
        open_reads().add("results")
        return self._setting.plan

    def view(self, model: str, image: str) -> Photo:
        """A photo as this model sees it."""
        return self.photos.read(image, self.models[model].preprocessing)

    def explain(self, model: str, explainer: Any, image: torch.Tensor, target: int) -> Attribution:
        """Explain any 3×H×W image at the model's size with any spec entry. Nothing is stored."""
        bench = self._setting.benches[model]
        subject = Subject("", Photo(image), None, target, bench.model, bench.seed, bench.background)
        return call_explainer(resolve("explainer", explainer), subject)

    def load(self, key: str) -> Any:
        return self._setting.store.load(key)

    def _table(self, name: str) -> pd.DataFrame:
        if name in ("maps", "scores"):
            open_reads().add("results")
        table = super()._table(name)
        # Which photos are explained is in `maps`; leaving it out here keeps the sample off the key.
        return table.drop(columns="explained") if name == "images" else table

    def _row(self, table: str, *place: str) -> dict[str, Any]:
        open_reads().add("results")
        return super()._row(table, *place)


def analyse(run: Run, setting: Setting, host_code: str) -> Iterable[dict[str, Any]]:
    """One section of the report per analysis."""
    plan, photos = setting.plan, setting.photos
    models = {name: bench.model_key for name, bench in setting.benches.items()}
    given = digest(
        host_code, photos.digest, setting.split, models, plan.settings.seed, run.index["synthetic"]
    )
    spec = {
        key: value for key, value in plan.written().items() if key not in ("analyses", "require")
    }
    results = digest(spec, run.index["maps"], run.index["scores"])

    def current(read: str) -> str | None:
        if read.startswith("background:"):
            return given
        return results if read == "results" else plan.resolver.current(read)

    for entry in plan.analyses.values():
        section: dict[str, Any] = {"id": entry.id, "title": entry.component.title or entry.id}
        section |= {"question": entry.component.question, "findings": [], "gaps": []}
        step = f"Analysis: {entry.id}"
        photos.report(step, 0, 1)
        try:
            if entry.id in plan.left_out:
                raise NotApplicable(plan.left_out[entry.id])
            evidence = Evidence(run.folder, run.index, setting, entry.component.name)
            work = partial(_outputs, entry, evidence)
            record = setting.store.get(digest(given, entry.key, entry.id), work, current)
            outputs = record.load()
            stored = {"key": record.key, "findings": outputs["findings"], "gaps": outputs["gaps"]}
            yield section | stored | {"status": "ok", "note": ""}
        except PLUGIN_ERRORS as error:
            status = error.status if isinstance(error, NotApplicable | Undefined) else "failed"
            yield section | {"status": status, "note": reason(error)}
        photos.report(step, 1, 1)


def _outputs(entry: Entry[Analysis], evidence: Evidence) -> dict[str, Any]:
    blocks, findings, gaps = [], [], []
    # Names of a second entry of one analysis must not collide with the first's.
    prefix = "" if entry.id == entry.component.name else f"{entry.id}-"
    with seeded(evidence.seed), figure_style():
        for output in entry.component.analyse(evidence):
            if isinstance(output, Finding):
                findings.append(_finding(output))
            elif isinstance(output, Gap):
                gaps.append(asdict(output) | {"classes": list(output.classes)})
            else:
                blocks.append(_block(output, prefix))
    return {"blocks": blocks, "findings": findings, "gaps": gaps}


def _finding(finding: Finding) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(finding).items() if value is not None}
    return {"class" if key == "label" else key: value for key, value in fields.items()}


def _block(output: Output, prefix: str) -> dict[str, Any]:
    if isinstance(output, Text):
        return {"type": "text", **asdict(output)}
    if not isinstance(output, Table | Figure):
        raise TypeError(
            f"an analysis yields Text, Table, Figure, Finding or Gap, not {type(output)}"
        )
    block = {"name": prefix + output.name, "caption": output.caption, "in_report": output.in_report}
    if isinstance(output, Figure):
        files = figure_files(output.picture, output.photographic)
        return block | {"type": "figure", "files": files}
    frame = output.frame.astype(object).where(output.frame.notna(), None)
    return block | {
        "type": "table",
        "columns": list(map(str, frame)),
        "rows": frame.values.tolist(),
    }
