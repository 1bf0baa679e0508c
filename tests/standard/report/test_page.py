"""The report in a real browser."""

import pandas as pd
import yaml
from playwright.sync_api import expect

import xaibench
from audit.rules import audit, with_verdict, write_photos

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}


def shown(page):
    return page.locator("#cards h3").all_inner_texts()


def photos(run, query):
    return sorted(run.predictions.query(query)["image"])


def is_in_view(locator):
    return 0 <= locator.bounding_box()["y"] < locator.page.viewport_size["height"]


def test_the_first_screen_gives_the_verdict_and_marks_bad_news(page, run):
    verdict = page.inner_text("#verdict")
    assert verdict.startswith("1 of 2 requirements is missed, and a part of the run failed.")
    assert "must be at least 0.99" in verdict
    assert "at least 0.1," not in verdict
    assert "<i>no</i> luck" in verdict
    recalls = run.predictions.groupby(["model", "label"])["correct"].mean()
    worst = page.locator("#answers .key.bad", has_text="Worst class")
    assert worst.locator("b").all_inner_texts() == [
        f"{recalls[model].min():.1%}" for model in ("net", "other")
    ]
    assert all(is_in_view(one.locator(".mark")) for one in worst.all())
    answers = page.inner_text("#answers")
    assert "Guessing gets 33.3%" in answers
    assert "Is the model right for the right reasons?" in answers.split("Not tested in this run")[1]
    assert "No photo of these classes was explained: c." in page.inner_text("#left-out")
    assert page.locator("main i:not(.plot i), main b b").count() == 0
    page.click("#answers a.word >> text=95% interval")
    assert "Where the true figure probably lies" in page.inner_text(":target")
    page.click("#answers .copy >> nth=0")
    assert yaml.safe_load(page.evaluate("String(getSelection())")) == [
        {"recall": 0.8, "class": recalls["net"].idxmin()}
    ]


def test_every_wrong_photo_is_listed_and_tables_lead_to_their_photos(page, run):
    page.select_option("[name=model]", "other")
    page.select_option("[name=outcome]", "wrong")
    wrong = photos(run, "model == 'other' and label != predicted")
    if len(wrong) > len(shown(page)):
        page.click("#more")
    assert sorted(shown(page)) == wrong
    assert page.inner_text("[name=count]").startswith(f"{len(wrong)} of {len(wrong)} shown")
    matrix = page.locator("figure", has_text="What net calls")
    cell = matrix.locator("tr", has_text="<b>x").locator("a").first
    cell.click()
    said = page.input_value("[name=predicted]")
    expected = photos(run, f"model == 'net' and label == '<b>x' and predicted == '{said}'")
    assert sorted(shown(page)) == expected
    assert len(expected) == int(cell.inner_text())
    assert is_in_view(page.locator("#controls"))
    page.locator("tr", has_text="line = left").first.locator("a").first.click()
    assert sorted(shown(page)) == sorted(
        f"{c}/{n}.png" for c in ("<b>x", "b", "c") for n in range(6)
    )
    assert "(model: net, group: line = left)" in page.inner_text("[name=count]")


def test_the_address_holds_the_state_and_the_reader_keeps_their_place(page, run):
    first = shown(page)
    page.locator("#more").scroll_into_view_if_needed()
    last = page.locator("#cards article").nth(len(first) - 1)
    place = last.bounding_box()
    page.click("#more")
    assert (len(shown(page)), last.bounding_box()) == (72, place)
    page.select_option("[name=sort]", "hoyer of gradient")
    assert is_in_view(page.locator("#cards article").first)
    page.select_option("[name=model]", "net")
    by_score = run.scores.query("model == 'net' and explainer == 'gradient'").sort_values("value")
    assert shown(page)[:6] == by_score["image"].tolist()
    page.check("[name=descending]")
    page.select_option("[name=label]", "b")
    page.go_back()
    page.reload()
    assert (page.input_value("[name=label]"), page.is_checked("[name=descending]")) == ("", True)
    assert shown(page)[:6] == by_score["image"].tolist()[::-1]
    page.goto(page.url.split("#")[0] + "#photos?label=gone&set=99&shown=x&photo=nothing")
    expect(page.locator("[name=model]")).to_have_value("")
    assert shown(page) == first


def test_a_wrong_photo_opens_large_with_its_maps_by_mouse_and_keyboard(page):
    card, viewer = page.locator("#cards article").first, page.locator("#viewer")
    assert card.locator(".badge").inner_text() == "wrong"
    card.click()
    boxes = [tile.bounding_box() for tile in viewer.locator(".tile").all()]
    assert len(boxes) == 3
    assert len({box["y"] for box in boxes}) == 1
    assert boxes[0]["width"] > 2 * card.locator(".tile").first.bounding_box()["width"]
    assert "hoyer" in viewer.inner_text()
    assert "edges (control)" in viewer.inner_text()
    assert "gradient (control)" not in viewer.inner_text()
    tile = viewer.locator(".has-signed").first
    viewer.locator("[name=opacity]").fill("20")
    assert tile.locator(".heat").evaluate("node => getComputedStyle(node).opacity") == "0.2"
    for layer, kind in (("::after", "png"), ("::before", "jpeg")):
        style = tile.evaluate(f"node => getComputedStyle(node, '{layer}').backgroundImage")
        assert style.startswith(f'url("data:image/{kind}')
    viewer.locator("[name=signed]").check()
    assert [tile.locator(kind).is_visible() for kind in (".signed", ".heat")] == [True, False]
    page.keyboard.press("ArrowRight")
    page.reload()
    assert viewer.locator("h3").inner_text() == shown(page)[1]
    page.keyboard.press("Escape")
    expect(page.locator("#cards .open").nth(1)).to_be_focused()
    assert "photo=" not in page.url
    page.keyboard.press("Enter")
    expect(viewer).to_be_visible()
    page.go_back()
    expect(viewer).to_be_hidden()


def test_a_phone_has_legible_charts_and_opens_a_photo_by_touch(visit, run):
    page = visit(run, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for chart in page.locator("img.figure").all():
        assert chart.bounding_box()["width"] >= 0.64 * chart.evaluate("node => node.naturalWidth")
    page.locator("#cards article").first.tap()
    assert page.locator("#viewer .photo").bounding_box()["width"] > 300
    page.tap("#viewer [name=close]")
    expect(page.locator("#viewer")).to_be_hidden()


def test_a_mailed_page_stands_alone_and_prints_in_full(page, run):
    targets = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
    ids = page.eval_on_selector_all("[id]", "all => all.map(node => `#${node.id}`)")
    assert {one.split("?")[0] for one in targets if not one.startswith("data:")} <= set(ids)
    for path in ("predictions.csv", "tables/classification-by-class.csv", "figures/confusion.png"):
        with page.expect_download() as download:
            page.click(f"[download='{path.rpartition('/')[2]}']")
        assert download.value.path().read_bytes() == (run.folder / path).read_bytes()
    page.locator("table.means th button", has_text="mean").focus()
    for sign in (1, -1):
        page.keyboard.press("Enter")
        means = pd.to_numeric(page.locator("table.means td:nth-child(3)").all_inner_texts())
        assert means.tolist() == sorted(run.summary()["mean"].round(3))[::sign]
    page.select_option("[name=label]", "b")
    spec = page.locator("#repeat pre")
    assert not spec.is_visible()
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert spec.is_visible()
    assert "(true class: b)" in page.inner_text("#controls")
    assert not page.is_visible("[name=label]")


def test_a_review_gives_lines_that_keep_the_specs_own_and_decide_the_next_run(visit, tmp_path):
    write_photos(tmp_path, "cast")
    settings = {"classes": ["bad"], "search": False, "also": ["colour"], "irrelevant": ["blur"]}
    run = audit("cast", analysis=settings)
    (cue,) = with_verdict(run, "suspected")
    page = visit(run)
    assert "No requirements were set" in page.inner_text("#verdict")
    lead = page.locator("#answers .lead")
    assert is_in_view(lead.locator("img").first)
    assert lead.locator(".mark").count() == 1
    assert yaml.safe_load(lead.locator(".copyable code").inner_text()) == [cue["entry"]]

    def entry():
        (written,) = yaml.safe_load("analyses:\n" + page.text_content(".review pre"))["analyses"]
        return written

    page.check("[value=accepted]")
    assert (entry()["accepted"], entry()["irrelevant"]) == ([cue["entry"]], ["blur"])
    page.check("[value=irrelevant]")
    assert entry()["irrelevant"] == ["blur", cue["entry"]]
    assert "accepted" not in entry()
    assert xaibench.resolve("analysis", entry()).classes == ["bad"]
    assert len(with_verdict(audit("cast", analysis=entry()), "confirmed")) == 1
