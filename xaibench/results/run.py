"""A finished run, read from its folder alone: no plugin or photo is needed."""

import json
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from xaibench.contracts.attribution import Attribution
from xaibench.contracts.explanation import Bounds
from xaibench.errors import InputError, nearest
from xaibench.imaging.pictures import decoded
from xaibench.results import stats
from xaibench.storage.folder import STORE, read_manifest
from xaibench.storage.store import Store

Row = dict[str, Any]
INDEX = f"{STORE}/index.json"
COLUMNS = {
    "images": [
        *("image", "label", "split", "group", "width", "height", "format"),
        *("has_mask", "explained", "skipped"),
    ],
    "predictions": ["model", "image", "label", "predicted", "confidence"],
    "maps": ["model", "explainer", "image", "target", "seconds", "status", "note"],
    "scores": [
        *("model", "explainer", "metric", "image", "label", "predicted", "confidence"),
        *("value", "status", "note"),
    ],
}


class Run:
    """The tables, maps and findings of a run. Each table is a fresh DataFrame."""

    def __init__(self, folder: Path, index: dict[str, Any]) -> None:
        self.folder = folder
        self.index = index
        """What the run consists of, with the key of each result; see docs/run-folder.md."""

    @property
    def manifest(self) -> dict[str, Any]:
        return dict(self.index["manifest"])

    @property
    def images(self) -> pd.DataFrame:
        """Every photo of the dataset. `split` is training, validation, evaluation or empty."""
        return self._table("images")

    @property
    def predictions(self) -> pd.DataFrame:
        return self._table("predictions")

    @property
    def maps(self) -> pd.DataFrame:
        """One row per map, with the class index that it explains and how long it took."""
        return self._table("maps")

    @property
    def scores(self) -> pd.DataFrame:
        return self._table("scores")

    @property
    def findings(self) -> list[dict[str, Any]]:
        return [finding for section in self.index["sections"] for finding in section["findings"]]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """What the analyses produced, by name."""
        blocks = (block for section in self.index["sections"] for block in self.blocks(section))
        return {block["name"]: block["frame"] for block in blocks if block["type"] == "table"}

    @property
    def failures(self) -> list[str]:
        """What failed, and which requirements were missed. Any gives exit status 1."""
        failed = [row for table in ("maps", "scores") for row in self.index[table]]
        causes = pd.Series(
            f"{row['model']}, {row.get('metric', row['explainer'])}: {row['note']}"
            for row in failed
            if row["status"] == "failed" and not row["note"].startswith("no map: ")
        )
        counted = [f"{cause} ({n}×)" for cause, n in causes.value_counts().items()]
        missed = [f"Missed: {r['summary']}" for r in self.index["requirements"] if not r["met"]]
        return [*self.index["failures"], *counted, *missed]

    @property
    def bounds(self) -> dict[str, Bounds]:
        """Each metric's least and greatest possible score, or None where it declares none."""
        metrics = self.index["metrics"]
        return {name: tuple(metrics[name].get("bounds", (None, None))) for name in metrics}

    def grouped(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` with a `group` column, so that intervals count photos of one part as one draw."""
        groups = {row["image"]: row["group"] or row["image"] for row in self.index["images"]}
        return rows.assign(group=rows["image"].map(groups))

    def accuracy(self) -> pd.DataFrame:
        return stats.accuracy(self.grouped(self.predictions))

    def summary(self) -> pd.DataFrame:
        """The mean of each metric, per model and explainer."""
        by = ["model", "explainer", "metric"]
        return stats.summarise(self.grouped(self.scores), by, bounds=self.bounds)

    def attribution(self, model: str, explainer: str, image: str) -> Attribution:
        row = self._row("maps", model, explainer, image)
        declared = self.index["explainers"][explainer]
        rules = {key: declared[key] for key in ("heat_rule", "kind")}
        made = Attribution.stored(self.load(row["key"]), target=row["target"], **rules)
        thumbnail = self.index.get("thumbnails", {}).get(model, {}).get(image)
        return replace(made, photo=decoded(self.load(thumbnail)["photo"])) if thumbnail else made

    def details(self, model: str, explainer: str, metric: str, image: str) -> dict[str, Any]:
        """What a metric kept beside its value, such as a curve."""
        return dict(
            self.load(self._row("scores", model, explainer, metric, image)["key"])["details"]
        )

    def blocks(self, section: dict[str, Any]) -> list[dict[str, Any]]:
        """An analysis's outputs."""
        blocks = self.load(section["key"])["blocks"] if section["status"] == "ok" else []
        for block in blocks:
            if block["type"] == "table":
                block["frame"] = pd.DataFrame(block["rows"], columns=block["columns"])
        return blocks

    def load(self, key: str) -> Any:
        with closing(Store(self.folder / STORE)) as store:
            return store.load(key)

    def _repr_html_(self) -> str:
        tables = [self.accuracy(), self.summary()]
        shown = [t.to_html(index=False, float_format="{:.3g}".format) for t in tables if len(t)]
        lines = [*self.failures, f"Report: {self.folder / 'report.html'}"]
        title = self.index["title"] + " (synthetic data)" * self.index["synthetic"]
        return f"<h4>{escape(title)}</h4>{''.join(shown)}<p>{'<br>'.join(map(escape, lines))}</p>"

    def _table(self, name: str) -> pd.DataFrame:
        table = pd.DataFrame(self.index[name], columns=COLUMNS[name])
        return table.astype({"value": float}) if name == "scores" else table

    @cached_property
    def _rows(self) -> dict[str, dict[tuple[str, ...], dict[str, Any]]]:
        return {
            table: {tuple(row[c] for c in COLUMNS[table][:width]): row for row in self.index[table]}
            for table, width in (("maps", 3), ("scores", 4))
        }

    def _row(self, table: str, *place: str) -> dict[str, Any]:
        row = self._rows[table].get(place)
        if row is None:
            for column, wanted in zip(COLUMNS[table], place, strict=False):
                if wanted not in (known := {row[column] for row in self.index[table]}):
                    raise KeyError(
                        f"No {table} for the {column} '{wanted}'. {nearest(wanted, known)}"
                    )
        if row is None or row["status"] != "ok":
            cause = f"{row['status']}: {row['note']}" if row else "not part of the run"
            raise KeyError(f"{', '.join(place)} is {cause}")
        return row


def open_run(folder: str | Path) -> Run:
    """Open a stored run."""
    folder = Path(folder).absolute()
    read_manifest(folder)
    try:
        return Run(folder, json.loads((folder / INDEX).read_bytes()))
    except (OSError, ValueError):
        raise InputError(
            f"The run in {folder} is unfinished. Run its spec again to resume."
        ) from None
