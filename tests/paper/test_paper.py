import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.integrate import trapezoid

import xaibench
from support import model_entry, photo_folder, write_spec
from xaibench.image import stretched
from xaibench_paper.escaping import escaped
from xaibench_paper.table import ScoreTables

AWKWARD = r"[a_b] 5% & $x^2$ \input{y} #~<é> LRP-ε 猫"
CLASSES = ["n01440764", "n01443537", "n01484850"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    photo_folder(folder / "photos", CLASSES)
    spec = write_spec(
        folder,
        models=[model_entry(id="my/net_1")],
        explainers=[
            "random",
            {"use": "gradient", "id": AWKWARD},
            {"use": "occlusion", "patch": 8, "stride": 8},
            "attention-rollout",
        ],
        metrics=[{"use": "deletion", "steps": 8}, {"use": "insertion", "steps": 8}, "hoyer"],
        analyses=[{"use": "paper", "images": ["n01443537/1.png", "n01440764/0.png"]}],
        repeats=2,
    )
    made = xaibench.run(spec, out=folder / "out")
    assert not made.failures
    return made


def test_the_table_has_the_reports_means_and_intervals(run):
    lines = (run.folder / "paper/scores.tex").read_text().splitlines()
    summary = run.summary().dropna(subset="mean")
    for name, rows in summary.groupby("explainer"):
        place = next(n for n, line in enumerate(lines) if line.startswith(escaped(name)))
        means, intervals = (line.split(" & ")[-3:] for line in lines[place : place + 2])
        for row, mean, interval in zip(rows.itertuples(), means, intervals, strict=True):
            others = summary.loc[summary["metric"] == row.metric, "mean"]
            best = others.min() if row.metric == "deletion" else others.max()
            assert f"{row.mean:.3f}" in mean
            assert ("mathbf" in mean) == (f"{row.mean:.3f}" == f"{best:.3f}")
            assert f"[{row.low:.3f}, {row.high:.3f}]" in interval
    assert r"attention-rollout & -- & -- & -- \\" in lines
    assert "averaged over 2 seeds" in "".join(lines)


def test_large_small_and_missing_values_and_more_metrics_than_fit():
    means = {
        "large": [2.5e6, 3e4],
        "tiny": [1e-5, -2e-4],
        "c": [-1e-9, 1],
        "d": [1, 1],
        "e": [1, 2],
    }
    rows = [
        ["net", explainer, metric, n, mean, np.nan, np.nan]
        for metric, pair in means.items()
        for explainer, n, mean in zip("xy", (9, 4), pair, strict=True)
    ]
    summary = pd.DataFrame(
        rows, columns=["model", "explainer", "metric", "n", "mean", "low", "high"]
    )
    source = ScoreTables(dict.fromkeys(means, "lower"), {"y"}, 3, 1, "synthetic photos").source(
        summary
    )
    assert r"x & $2.50 \cdot 10^{6}$ & $1.00 \cdot 10^{-5}$ & $\mathbf{0.000}$ \\" in source
    assert r"y (control) & $\mathbf{1.000}$ & $2.000$ \\" in source
    assert source.count("$n = 4$") == 5
    assert source.count("synthetic") == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_table_and_any_text_compile(run):
    shutil.copy(run.folder / "paper/scores.tex", "scores.tex")
    letters = escaped("".join(map(chr, range(0x400))))
    body = "\n".join(re.findall(r".{1,200}(?:\}|$)", letters))
    Path("main.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}\input{{scores}} {body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "main.tex"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout


def test_text_stays_text():
    assert escaped(r"[a_b]--\x{é}") == r"{[}a\_b{]}-{}-\textbackslash{}x\{\'{e}\}"
    assert escaped("α\n猫") == r"\ensuremath{\alpha} U+732B"


def test_the_area_under_a_mean_curve_is_the_mean_score(run):
    means = run.summary().set_index(["explainer", "metric"])["mean"]
    curves = run.tables["paper-curves"].groupby(["explainer", "metric"])
    assert len(curves) == 6
    for place, curve in curves:
        area = trapezoid(curve["mean"], curve["fraction"])
        assert area == pytest.approx(means[place], abs=1e-4)
        assert set(curve["n"]) == {6}


def test_a_second_run_computes_nothing(run):
    again = xaibench.run(run.folder.parent / "spec.yaml", out=run.folder)
    assert (again.manifest["computed"], again.index["sections"]) == (0, run.index["sections"])


def test_only_what_draws_varies_over_seeds(run):
    seeds = run.tables["paper-seeds"]
    assert ((seeds["sd"] > 0) == (seeds["explainer"] == "random")).all()


def test_the_grid_keeps_every_pixel_of_a_map(run):
    grid = np.array(Image.open(run.folder / "paper/maps-my-net_1-raster.png").convert("RGB"))
    file = run.folder.parent / "photos/n01443537/1.png"
    stored = run.attribution("my/net_1", "random", "n01443537/1.png")
    tile = xaibench.overlay(xaibench.image.read_photo(file).image, stretched(stored.heat))
    # Neighbouring pixels of noise differ, so each is found as a run of its exact colour.
    lines = [line[np.r_[True, (line[1:] != line[:-1]).any(1)]].tobytes() for line in grid]
    assert all(any(row.tobytes() in line for line in lines) for row in np.array(tile))


def test_wordnet_ids_get_their_names(run):
    assert run.class_names == dict(
        zip(CLASSES, ["tench", "goldfish", "great white shark"], strict=True)
    )
    page = (run.folder / "report.html").read_text()
    assert ">goldfish (n01443537)</option>" in page
    assert "<h3>n01443537/1.png</h3>" in page
    predictions = pd.read_csv(run.folder / "predictions.csv")
    assert predictions.loc[0, ["label", "label_name"]].tolist() == ["n01440764", "tench"]


def test_a_photo_for_the_grid_must_exist_and_be_explained(tmp_path):
    def with_images(*images):
        analyses, sample = [{"use": "paper", "images": list(images)}], {"images": "a/0.png"}
        return write_spec(tmp_path, explainers=["edges"], analyses=analyses, sample=sample)

    with pytest.raises(xaibench.InputError, match=r"'a/9\.png' is no photo"):
        xaibench.run(with_images("a/9.png"))
    made = xaibench.run(with_images("a/1.png"))
    assert not made.failures
    assert "not explained: a/1.png" in (made.folder / "report.html").read_text()
