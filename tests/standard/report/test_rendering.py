"""What the page holds, as far as that needs no browser; and results in a notebook."""

import io
import re

import pytest
import yaml
from PIL import Image

import xaibench
from support import photo_folder, small_net, smooth_images, write_spec
from xaibench.contracts import Run
from xaibench.engine.folder import output_files
from xaibench.errors import yaml_line
from xaibench_standard.report import embedding, printed, summary, tables, thumbnails
from xaibench_standard.report.writer import StandardWriter

MET, MISSED = ({"met": met, "summary": "a limit"} for met in (True, False))
GOING = {"unfinished": "The run has not ended."}


def changed(run, has_limits=True, **parts):
    index = run.index | {"failures": []} | parts
    if not has_limits:
        index["manifest"] = run.manifest | {"spec": run.manifest["spec"] | {"require": []}}
    return Run(run.folder, index, run.load)


def page_of(run):
    return output_files(run, StandardWriter())["report.html"]


def text_of(run):
    return " ".join(page_of(run).decode().split())


@pytest.mark.parametrize(
    ("requirements", "parts", "state", "line"),
    [
        ([MET, MET], {}, "met", "All 2 requirements are met."),
        ([MET, MISSED], {}, "missed", "1 of 2 requirements is missed."),
        ([MET], GOING, "doubtful", "The requirement is met so far."),
        ([], GOING, "doubtful", "The requirements have not been judged so far."),
        ([MET], {"failures": ["x"]}, "doubtful", "is met, but a part of the run failed."),
        ([], {"has_limits": False}, "unset", "this is neither a pass nor a fail."),
    ],
)
def test_only_a_whole_run_that_meets_its_requirements_is_a_pass(
    run, requirements, parts, state, line
):
    verdict = summary.verdict(changed(run, requirements=requirements, **parts))
    assert verdict.state == state
    assert verdict.line.endswith(line)
    if requirements:
        *_, last = printed.of_run(changed(run, requirements=requirements, **parts))
        assert (last.text, last.alarm) == (verdict.line, state != "met")


def test_the_terminal_gives_a_shared_step_once_and_none_that_the_run_has_taken(run):
    def lines(done_by):
        step = {"text": "Do so.", "where": "", "line": "- line", "done_by": done_by}
        finding = {"kind": "cue", "verdict": "confirmed", "summary": "Long.", "next_step": step}
        found = [finding | {"title": title} for title in ("One.", "Two.")]
        first, *rest = run.index["sections"]
        parts = printed.of_run(changed(run, sections=[first | {"findings": found}, *rest]))
        texts = [part.text.strip() for part in parts if isinstance(part, xaibench.Text)]
        return texts[texts.index("Confirmed: One.") + 1 :][:3]

    assert lines("repair") == ["Confirmed: Two.", "Next: Do so.", "- line"]
    assert lines("slices") == ["Confirmed: Two.", "Next: See Slices, which this run includes.", ""]


def test_an_unfinished_run_says_so_before_any_figure(run):
    page = text_of(changed(run, **GOING))
    assert page.index("The run has not ended.") < page.index('class="keys"')


def test_past_the_limit_the_page_says_how_many_wrong_photos_it_shows(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_WRONG", 2)
    photo_folder(tmp_path / "photos", per_class=3)
    run = xaibench.run(write_spec(tmp_path))
    page, wrong = text_of(run), 9 - run.predictions["correct"].sum()
    assert f"2 of the {wrong} wrong ones" in page
    assert page.count(">wrong</span>") == 2


def test_a_page_keeps_to_its_size_and_drops_maps_before_wrong_photos(run, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_DOWNLOAD_BYTES", 2000)
    whole = page_of(run)
    monkeypatch.setattr(embedding, "MAX_PAGE_BYTES", len(whole) - 20_000)
    page = page_of(run)
    assert len(page) <= embedding.MAX_PAGE_BYTES
    assert page.count(b">wrong</span>") == (~run.predictions["correct"]).sum()
    assert b"no room for its maps" in page
    assert b"predictions.csv (only in the run" in page
    assert not re.search(rb'href="(?!#|data:)', page)


@pytest.mark.parametrize("entry", ["NO", "a\nb", 1e-5, {"like": "a: #1, [ü].png", "box": [0, 1]}])
def test_a_line_to_paste_is_one_line_and_means_its_entry(entry):
    assert "\n" not in yaml_line(entry)
    assert yaml.safe_load(f"- {yaml_line(entry)}") == [entry]


def test_a_table_joins_its_intervals_and_drops_empty_columns():
    rows = [["a", 0.25, 0.5, None, 3, 0], [None, 1.0, 1.0, None, None, 0]]
    made = tables.columns(["name", "low", "high", "empty", "n", "left_out"], rows)
    assert {column.name: column.texts for column in made} == {
        "name": ["a", "–"],
        "interval": ["0.250 to 0.500", "–"],
        "n": ["3", "–"],
    }
    assert [column.numbers is not None for column in made] == [False, True, True]


def test_a_notebook_shows_a_summary_and_an_overlay(run):
    assert f"{run.summary()['mean'][0]:.3g}" in run._repr_html_()
    (fresh,) = xaibench.explain(small_net(), smooth_images(1), "gradient")
    for made in (fresh, run.attribution("net", "gradient", run.maps["image"][0])):
        assert Image.open(io.BytesIO(made._repr_png_())).size == (48, 24)
