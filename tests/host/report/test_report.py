"""The report in a real browser, and results in a notebook."""

import io
import os
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import xaibench
from support import model_entry, photo_folder, small_net, smooth_images, write_spec
from xaibench.engine import thumbnails
from xaibench.report import tables


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for tree in ("photos", "masks"):
        photo_folder(folder / tree, ["<b>x", "b", "c"], per_class=3)
    spec = write_spec(
        folder,
        dataset={"use": "folder", "root": "photos", "masks": "masks"},
        models=[model_entry(), model_entry(id="other", std=0.05)],
        explainers=["gradient", "edges"],
        metrics=["hoyer"],
        analyses=["classification"],
    )
    return xaibench.run(spec, folder / "out")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, run):
    page, complaints, address = browser.new_page(), [], (run.folder / "report.html").as_uri()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on(
        "request",
        lambda sent: sent.url.startswith((address, "data:")) or complaints.append(sent.url),
    )
    page.goto(address)
    yield page
    page.close()
    assert not complaints


def shown(page):
    return page.locator("#cards h3").all_inner_texts()


def test_filters(page, run):
    assert len(shown(page)) == 12
    assert {name.split("/")[0] for name in shown(page)} == {"<b>x", "b", "c"}
    page.select_option("[name=sort]", "name")
    page.click("#more")
    assert len(shown(page)) == 18
    page.select_option("[name=model]", "other")
    page.select_option("[name=label]", "<b>x")
    assert shown(page) == [f"<b>x/{number}.png" for number in range(3)]
    page.select_option("[name=label]", "")
    page.select_option("[name=outcome]", "wrong")
    assert (
        shown(page)
        == run.predictions.query("model == 'other' and label != predicted")["image"].tolist()
    )


def test_sorting_photos_by_a_score(page, run):
    page.select_option("[name=model]", "net")
    page.select_option("[name=sort]", "hoyer of gradient")
    expected = (
        run.scores.query("model == 'net' and explainer == 'gradient'")
        .sort_values("value")["image"]
        .tolist()
    )
    assert shown(page) == expected
    page.check("[name=descending]")
    assert shown(page) == expected[::-1]


def test_sorting_a_table_by_keyboard(page, run):
    page.locator("table.means th button", has_text="mean").focus()
    for sign in (1, -1):
        page.keyboard.press("Enter")
        means = page.locator("table.means td:nth-child(3)").all_inner_texts()
        assert means == [f"{mean:.3f}" for mean in sorted(run.summary()["mean"])[::sign]]


def test_the_slider_and_the_signed_scale(page):
    tile = page.locator("#cards .has-signed").first
    page.locator("[name=opacity]").fill("20")
    assert tile.locator(".heat").evaluate("node => getComputedStyle(node).opacity") == "0.2"
    assert tile.evaluate("node => getComputedStyle(node, '::after').backgroundImage").startswith(
        'url("data:image/png'
    )
    assert tile.evaluate("node => getComputedStyle(node, '::before').backgroundImage").startswith(
        'url("data:image/jpeg'
    )
    page.check("[name=signed]")
    assert tile.locator(".signed").is_visible()
    assert not tile.locator(".heat").is_visible()


def test_links_lead_somewhere_and_a_phone_needs_no_sideways_scrolling(page, run):
    for target in page.eval_on_selector_all(
        "a", "links => links.map(link => link.getAttribute('href'))"
    ):
        assert (
            page.locator(target).count() == 1
            if target[0] == "#"
            else (run.folder / target).is_file()
        )
    page.set_viewport_size({"width": 360, "height": 700})
    figure = page.locator("img.figure").first
    assert figure.bounding_box()["width"] < 360
    figure.click()
    assert figure.bounding_box()["width"] > 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_large_run_shows_a_stated_selection(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_TILES", 6)
    page = (
        xaibench.run(write_spec(tmp_path, explainers=["edges"])).folder / "report.html"
    ).read_text()
    assert "A selection of 3 from 6 photos" in page
    assert page.count("<article") == 3


def test_a_table_joins_its_intervals_and_drops_empty_columns():
    rows = [["a", 0.25, 0.5, None, 3], [None, 1.0, 1.0, None, None]]
    made = tables.columns(["name", "low", "high", "empty", "n"], rows)
    assert {column.name: column.texts for column in made} == {
        "name": ["a", "–"],
        "interval": ["0.250 to 0.500", "–"],
        "n": ["3", "–"],
    }
    assert [column.numbers is not None for column in made] == [False, True, True]


def test_the_first_screen_gives_the_accuracy_of_guessing_and_what_was_not_tested(page):
    answers = page.inner_text("#answers")
    assert "Always guessing the commonest class gets 33.3%" in answers
    assert "Is the model right for the right reasons?\nNot tested in this run" in answers
    assert answers.count("Which explainer can be trusted?") == 1


def test_a_notebook_shows_a_summary_and_an_overlay(run):
    assert f"{run.summary()['mean'][0]:.3g}" in run._repr_html_()
    (fresh,) = xaibench.explain(small_net(), smooth_images(1), "gradient")
    for made in (fresh, run.attribution("net", "gradient", "b/0.png")):
        assert Image.open(io.BytesIO(made._repr_png_())).size == (48, 24)
