"""Fixtures that leave out slow work which a test isn't about. A conftest.py imports them."""

from pathlib import Path

import pytest

from xaibench_standard.report import page, thumbnails


@pytest.fixture
def report_page():
    """For a test that reads report.html, or is to show that it can be written."""


@pytest.fixture(autouse=True)
def few_pages(request, monkeypatch):
    if "report_page" not in request.fixturenames:
        monkeypatch.setattr(page, "render", lambda *_: b"")
        monkeypatch.setattr(thumbnails, "choose", lambda *_: {})


@pytest.fixture
def drawn_figures(report_page):
    """For a test that is to show that its figures can be drawn, and put on the page."""


@pytest.fixture(autouse=True)
def few_figures(request, monkeypatch):
    """Figures are built, but only drawn for `drawn_figures`: once each, and coarsely."""
    from matplotlib.figure import Figure

    save, is_wanted = Figure.savefig, "drawn_figures" in request.fixturenames

    def savefig(figure, stream, format, **options):
        if is_wanted and format in ("png", "jpg"):
            save(figure, stream, format=format, **options | {"dpi": 40})

    monkeypatch.setattr(Figure, "savefig", savefig)


@pytest.fixture
def all_bundles():
    """For a test that needs the audit or the tuned path."""


@pytest.fixture(autouse=True)
def few_bundles(request, _seeded_and_elsewhere):
    """Looking for near-duplicates and tuning a network take most of a small run."""
    if "all_bundles" not in request.fixturenames:
        Path("registry.yaml").write_text(
            "bundles: {audit: {enabled: false}, speed: {enabled: false}}"
        )
