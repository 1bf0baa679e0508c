"""One run with all that a page can show, and a browser that tolerates no error and no request."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import xaibench
from support import model_entry, photo_folder, write_plugin, write_spec

BROKEN = """
class Broken(xaibench.Analysis):
    '''Fails.'''
    name = "broken"
    def analyse(self, evidence):
        raise RuntimeError("<i>no</i> luck")
"""


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Two untrained models on 36 photos and an unreadable one. The class c is not explained."""
    folder, classes = tmp_path_factory.mktemp("report"), ["<b>x", "b", "c"]
    for tree in ("photos", "masks"):
        photo_folder(folder / tree, classes, per_class=12)
    (folder / "photos/b/empty.png").touch()
    rows = [f"{c}/{n}.png,{c},{'left' if n < 6 else 'right'}" for c in classes for n in range(12)]
    lines = ["image,label,line", *rows, "b/empty.png,b,left"]
    (folder / "photos/labels.csv").write_text("\n".join(lines))
    spec = write_spec(
        folder,
        plugins=[write_plugin(folder / "broken.py", BROKEN, analyses="Broken")],
        dataset={"use": "table", "file": "photos/labels.csv", "masks": "masks"},
        models=[model_entry(), model_entry(id="other", std=0.05)],
        explainers=["gradient", "edges"],
        metrics=["hoyer"],
        analyses=["classification", {"use": "slices", "search": False, "properties": []}, "broken"],
        sample={"per_class": 3, "skip_classes": ["c"]},
        require=[{"accuracy": limit, "model": "net", "max_unmeasured": 1} for limit in (0.1, 0.99)],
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
def visit(browser, tmp_path):
    """Opens a copy of a run's page that has no other file beside it, as when it is mailed."""
    contexts, complaints = [], []

    def visit(run, **options):
        address = shutil.copy(run.folder / "report.html", tmp_path / "mailed.html").as_uri()
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda event: complaints.append(event))
        page.on(
            "request",
            lambda sent: sent.url.startswith((address, "data:")) or complaints.append(sent.url),
        )
        page.goto(address)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture
def page(visit, run):
    return visit(run)
