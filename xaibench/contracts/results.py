"""A run's tables, maps and findings, read from its folder alone: no plugin or photo is needed."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from xaibench import stats
from xaibench.contracts.attribution import Attribution
from xaibench.contracts.records import NO_MAP, ImageRow, Index, ResultRow, Section
from xaibench.errors import nearest
from xaibench.image import resize
from xaibench.image.pictures import decoded
from xaibench.keys import note_read

COLUMNS = {
    "images": list(ImageRow.__annotations__),
    "predictions": ["model", "image", "label", "predicted", "confidence", "correct"],
    "quality": ["model", "name", "value", "low", "high", "label"],
    "maps": ["model", "explainer", "image", "target", "seconds", "status", "note"],
    "scores": [
        *("model", "explainer", "metric", "image", "label", "predicted", "confidence"),
        *("value", "status", "note", "target"),
    ],
}
# How many of a table's first columns pick a row.
_PLACES = {"predictions": 2, "maps": 3, "scores": 4}


def _repeats(score: dict[str, Any]) -> list[dict[str, Any]]:
    return list(score.get("repeats") or [score | {"repeat": 0}])


class Results:
    """The tables, maps and findings of a run. Each table is a fresh DataFrame."""

    def __init__(self, index: Index, load: Callable[[str], Any]) -> None:
        self._index, self._load = index, load

    @property
    def images(self) -> pd.DataFrame:
        """Every photo of the dataset. `split` is training, validation, evaluation or empty."""
        return self._table("images")

    @property
    def predictions(self) -> pd.DataFrame:
        """One row per model and evaluated photo. `correct` is empty where that has no answer."""
        return self._table("predictions")

    @property
    def quality(self) -> pd.DataFrame:
        """Each model's figures besides accuracy, as its task measures them; `label` is a class."""
        return self._table("quality")

    @property
    def maps(self) -> pd.DataFrame:
        """One row per map, with the class index that it explains and how long it took."""
        return self._table("maps")

    @property
    def scores(self) -> pd.DataFrame:
        """One row per model, explainer, metric, photo and target. Only `ok` rows have a value."""
        return self._table("scores").astype({"value": float})

    @property
    def repeats(self) -> pd.DataFrame:
        """The values that `scores` holds the means of: one row per score and repeat."""
        done = (row for row in self._part("scores") if row["status"] == "ok")
        columns = ["model", "explainer", "metric", "image", "target", "repeat", "value"]
        return pd.DataFrame([row | one for row in done for one in _repeats(row)], columns=columns)

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The entries of findings.json. An analysis gets those of the analyses before it."""
        return [finding for section in self._part("sections") for finding in section["findings"]]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that the analyses produced, by name."""
        blocks = (block for section in self._part("sections") for block in self.blocks(section))
        return {block["name"]: block["frame"] for block in blocks if block["type"] == "table"}

    @property
    def files(self) -> dict[str, bytes]:
        """The files that the analyses wrote, by their paths in the run folder."""
        blocks = (block for section in self._part("sections") for block in self.blocks(section))
        return {block["name"]: block["content"] for block in blocks if block["type"] == "file"}

    @property
    def class_names(self) -> dict[str, str]:
        """Readable names of the classes that go by a code, such as a WordNet id."""
        note_read("results:class_names")
        return dict(self._index.get("class_names", {}))

    @property
    def bounds(self) -> dict[str, stats.Bounds]:
        """Each metric's least and greatest possible score, or None where it declares none."""
        metrics = self._part("metrics")
        return {name: tuple(metrics[name].get("bounds", (None, None))) for name in metrics}

    def grouped(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` with a `group` column, so that intervals count photos of one part as one draw."""
        note_read("groups")
        groups = {row["image"]: row["group"] or row["image"] for row in self._index["images"]}
        return rows.assign(group=rows["image"].map(groups))

    def accuracy(self) -> pd.DataFrame:
        """Each model's accuracy, with its 95% interval from `low` to `high`."""
        return stats.accuracy(self.grouped(self.predictions))

    def summary(self) -> pd.DataFrame:
        """The mean of each metric, per model and explainer."""
        by = ["model", "explainer", "metric"]
        return stats.summarise(self.grouped(self.scores), by, bounds=self.bounds)

    def outputs(self, model: str, image: str) -> Tensor:
        """What the model gave for an evaluated photo: for a classifier, its logits."""
        outputs: Tensor = self._load(self._row("predictions", None, model, image)["key"])["outputs"]
        return outputs

    def attribution(
        self, model: str, explainer: str, image: str, target: int | None = None
    ) -> Attribution:
        """A stored map, with its photo. Where a photo has several, `target` chooses one."""
        row = self._row("maps", target, model, explainer, image)
        rules = {key: self._part("explainers")[explainer][key] for key in ("heat_rule", "kind")}
        made = Attribution.stored(self._load(row["key"]), target=row["target"], **rules)
        # Earlier releases stored only thumbnails.
        key = self._index.get("photos", self._index["thumbnails"]).get(model, {}).get(image)
        if key is None:
            return made
        size = (made.values.shape[1], made.values.shape[2])
        return replace(made, photo=resize(decoded(self._load(key)["photo"]), size))

    def details(
        self,
        model: str,
        explainer: str,
        metric: str,
        image: str,
        target: int | None = None,
        repeat: int | None = None,
    ) -> dict[str, Any]:
        """What a metric stored beside its value, such as a curve.

        By default it is that of the photo's first target and of the first repeat.
        """
        row = self._row("scores", target, model, explainer, metric, image)
        keys = [one["key"] for one in _repeats(row) if repeat in (None, one["repeat"])]
        if not keys:
            raise KeyError(f"{model}, {explainer}, {metric}, {image} has no repeat {repeat}")
        return dict(self._load(keys[0])["details"])

    def blocks(self, section: Section) -> list[dict[str, Any]]:
        """An analysis's text, tables, figures and files."""
        is_done = section["status"] == "ok"
        blocks = self._load(str(section["key"]))["blocks"] if is_done else []
        for block in blocks:
            if block["type"] == "table":
                block["frame"] = pd.DataFrame(block["rows"], columns=block["columns"])
        return blocks

    def _part(self, name: str) -> Any:
        note_read(f"results:{name}")
        if name not in self._index:
            raise KeyError(f"a standalone analysis can't read {name}")
        return self._index[name]  # type: ignore[literal-required]

    def _table(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self._part(name), columns=COLUMNS[name])

    @cached_property
    def _rows(self) -> dict[tuple[str, ...], list[dict[str, Any]]]:
        rows = defaultdict(list)
        for table, width in _PLACES.items():
            for row in self._index.get(table, ()):  # type: ignore[attr-defined]
                rows[table, *(row[column] for column in COLUMNS[table][:width])].append(row)
        return dict(rows)

    def _row(self, table: str, target: int | None, *place: str) -> dict[str, Any]:
        note_read(f"results:{table}")
        rows = self._rows.get((table, *place), [])
        row = next((row for row in rows if target in (None, row.get("target"))), None)
        if row is None:
            for column, wanted in zip(COLUMNS[table], place, strict=False):
                if wanted not in (known := {row[column] for row in self._part(table)}):
                    hint = nearest(wanted, known)
                    raise KeyError(f"No {table} for the {column} '{wanted}'. {hint}")
            raise KeyError(f"{', '.join(place)} is not part of the run")
        if row.get("status", "ok") != "ok":
            raise KeyError(f"{', '.join(place)} is {row['status']}: {row['note']}")
        if not row.get("key"):
            raise KeyError(f"Nothing is stored for {', '.join(place)}")
        return row


class Run(Results):
    """The results of a run, as `xaibench.run` and `xaibench.open_run` return them."""

    def __init__(self, folder: Path, index: Index, load: Callable[[str], Any]) -> None:
        super().__init__(index, load)
        self.folder = folder
        """The run folder, which holds report.html."""
        self.load = load
        self.index = index
        """What the run consists of, with the key of each result; see docs/run-folder.md."""

    @property
    def manifest(self) -> dict[str, Any]:
        """The resolved spec, the versions, the device, and hashes of the data and weights."""
        return dict(self.index["manifest"])

    @property
    def failed_steps(self) -> list[str]:
        """What failed: models, analyses, and maps and scores counted by their cause."""
        causes = Counter(
            f"{row['model']}, {row.get('metric', row['explainer'])}: {row['note']}"
            for row in self.rows_without_value()
            if row["status"] == "failed"
        )
        counted = [f"{cause} ({count}×)" for cause, count in causes.most_common()]
        return [*self.index["failures"], *counted]

    @property
    def failures(self) -> list[str]:
        """What failed, and which requirements were missed. Any gives exit status 1."""
        missed = [f"Missed: {r['summary']}" for r in self.index["requirements"] if not r["met"]]
        return [*self.failed_steps, *missed]

    def rows_without_value(self) -> list[ResultRow]:
        """The maps and scores that aren't ok, but for scores that only lack their map."""
        rows = self.index["maps"] + self.index["scores"]
        return [row for row in rows if row["status"] != "ok" and not row["note"].startswith(NO_MAP)]

    def _repr_html_(self) -> str:
        tables = [self.accuracy(), self.summary()]
        shown = [t.to_html(index=False, float_format="{:.3g}".format) for t in tables if len(t)]
        lines = [*self.failures, f"Report: {self.folder / 'report.html'}"]
        title = self.index["title"] + (" (synthetic data)" if self.index["synthetic"] else "")
        return f"<h4>{escape(title)}</h4>{''.join(shown)}<p>{'<br>'.join(map(escape, lines))}</p>"


@dataclass(frozen=True)
class Comparison:
    """What changed from run A to run B."""

    statements: list[str]
    """The comparison in sentences, as `xaibench compare` prints it."""
    changed: pd.DataFrame
    """The photos whose prediction differs; those that B newly gets wrong come first."""
    scores: pd.DataFrame
    """Per model, explainer and metric: the mean of B less A, and a verdict."""
    tables: dict[str, pd.DataFrame]
    """Both models' results by class, slice, level of stress and cue."""
    worse: list[str]
    """The statements that show B to be worse."""
