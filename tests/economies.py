"""Fixtures that leave out slow work which a test isn't about. A conftest.py imports them."""

from pathlib import Path

import pytest


@pytest.fixture
def drawn_figures():
    """For a test that is to show that its figures can be drawn."""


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
