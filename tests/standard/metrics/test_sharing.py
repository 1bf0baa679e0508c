"""Work that doesn't depend on the map is done once per photo, and changes no score."""

from pathlib import Path

import pytest

import xaibench
from support import model_entry, photo_folder
from xaibench.model.predictor import BatchedPredictor

SHARING = {
    "cells": ["faithfulness-estimate", "infidelity", "non-sensitivity"],
    "others": [
        {"use": "infidelity", "id": "white", "fill": "white"},
        {"use": "infidelity", "id": "coarse", "grid": 3},
        *("faithfulness-correlation", "sensitivity-n", "irof", "mprt", "efficient-mprt"),
    ],
    "noise": [
        *("max-sensitivity", "avg-sensitivity", "local-lipschitz", "relative-input-stability"),
        *("relative-output-stability", "relative-representation-stability"),
    ],
    "other noise": [{"use": "relative-output-stability", "id": "wide", "radius": 0.05}],
}
EXPLAINERS = ["gradient", "input-x-gradient"]


def run(metrics):
    dataset = {"use": "folder", "root": photo_folder(Path("photos"), ["a"], 1)}
    models = [model_entry() | {"classes": list("abc")}]
    spec = {"dataset": dataset, "models": models, "explainers": EXPLAINERS, "metrics": metrics}
    return xaibench.run(spec, out="out")


def calls(monkeypatch, owner, name):
    seen, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(1) or method(*a, **k))
    return seen


def test_single_cells_are_hidden_once_for_all_metrics_and_explainers(monkeypatch):
    seen = calls(monkeypatch, BatchedPredictor, "mixtures")
    assert run(SHARING["cells"]).scores["status"].tolist() == ["ok"] * 6
    assert len(seen) == 1


def test_noisy_copies_are_explained_once_per_explainer(monkeypatch):
    seen = calls(monkeypatch, xaibench.Case, "explain")
    assert run(SHARING["noise"]).scores["status"].tolist() == ["ok"] * 12
    assert len(seen) == 2 * 10


def test_scores_are_those_without_sharing(monkeypatch, tmp_path):
    metrics = [metric for part in SHARING.values() for metric in part]
    together = run(metrics).scores["value"].tolist()
    (tmp_path / "out").rename(tmp_path / "first")
    monkeypatch.setattr(xaibench.Case, "shared", lambda case, key, make: make())
    assert run(metrics).scores["value"].tolist() == pytest.approx(together, rel=1e-4)
