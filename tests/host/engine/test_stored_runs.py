"""A run folder of every released format opens, whole, without its plugins or photos."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import xaibench
from support import cli

STORED = sorted((Path(__file__).parents[1] / "stored-runs").iterdir())


def test_there_is_one_for_the_current_format():
    assert STORED[-1].name == f"format-{xaibench.engine.folder.FORMAT_VERSION}"


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_run_opens(stored, tmp_path):
    run = xaibench.open_run(shutil.copytree(stored, tmp_path / "run"))
    expected = pd.read_csv(stored / "scores.csv")
    assert run.scores["value"].tolist() == pytest.approx(expected["value"].tolist(), nan_ok=True)
    assert run.scores["status"].tolist() == expected["status"].tolist()
    for row in run.scores.query("metric == 'peak'").itertuples():
        assert run.attribution(row.model, row.explainer, row.image).values.max() == pytest.approx(
            row.value
        )
    row = run.scores.query("metric == 'deletion'").iloc[0]
    assert run.details(*row[["model", "explainer", "metric", "image"]])["curve"][
        0
    ] == pytest.approx(row["confidence"], abs=1e-5)
    assert run.tables["classification"]["n"].item() == len(run.predictions)
    assert cli("report", run.folder).exit_code == 0
    assert (run.folder / "figures/confusion.png").is_file()
    assert "Largest attribution." in (run.folder / "report.html").read_text()
