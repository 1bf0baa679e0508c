"""What a job can't do to other jobs, or to the process."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pandas as pd
import pytest
import torch

import xaibench
from host.engine.running import reference_run, run_with
from support import model_entry, write_plugin, write_spec
from xaibench.model.predictor import BatchedPredictor


@pytest.mark.parametrize(
    "damage",
    [
        "torch.set_grad_enabled(False)",
        "torch.set_default_dtype(torch.float64)",
        "torch.set_default_device('meta')",
        "case.model.network.module[0].weight.data.zero_()",
        "case.model.classes.clear(); case.model.preprocessing = None",
    ],
)
def test_a_plugin_spoils_no_other_result(tmp_path, damage):
    source = f"""
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            {damage}
            return case.image
    """
    sections = {"metrics": [{"use": "deletion", "steps": 3}], "sample": {"total": 2}}
    beside = run_with(tmp_path, source, explainers=["mine", "grad-cam", "random"], **sections)
    alone = reference_run(
        write_spec(tmp_path, explainers=["grad-cam", "random"], **sections), "alone"
    )
    others = beside.scores.query("explainer != 'mine'").reset_index(drop=True)
    pd.testing.assert_frame_equal(others, alone.scores)
    assert torch.is_grad_enabled()
    assert torch.zeros(1).dtype == torch.float32


BATCHED = """
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain_batch(self, cases):
            if any(case.name == "b/1.png" for case in cases) and case_fails():
                raise ValueError("on purpose")
            logits = cases[0].model(torch.stack([case.image for case in cases]))
            maps = [case.image * logit[case.target] for case, logit in zip(cases, logits)]
            return [xaibench.Attribution(one, {"batch": len(cases)}) for one in maps]

    def case_fails():
        return __import__("os").path.exists("fail")

    class Count(xaibench.Metric):
        name = "count"
        better = "higher"
        def score_batch(self, cases, maps):
            return [len(cases)] * len(cases)
"""


def test_components_take_batches_and_one_bad_case_fails_alone(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", BATCHED, "Mine", "Count")
    spec = write_spec(tmp_path, plugins=[plugin], explainers=["mine"], metrics=["count"])
    together = xaibench.run(spec, "together")
    assert together.scores["value"].tolist() == [6] * 6
    Path("fail").touch()
    apart = xaibench.run(spec, "apart")
    assert apart.maps.query("status != 'ok'")["image"].tolist() == ["b/1.png"]
    first, second = (run.attribution("net", "mine", "c/0.png") for run in (together, apart))
    assert (first.details["batch"], second.details["batch"]) == (6, 1)
    torch.testing.assert_close(first.values, second.values)


def test_draws_from_a_global_generator_do_not_depend_on_the_batch(tmp_path):
    source = """
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain_batch(self, cases):
            return [torch.rand(4, 4) for _ in cases]

    class Drawn(xaibench.Metric):
        name, better = "drawn", "higher"
        def score_batch(self, cases, maps):
            return [float(one.values.sum() + torch.rand(())) for one in maps]
    """
    plugin = write_plugin(tmp_path / "mine.py", source, "Mine", "Drawn")
    spec = write_spec(tmp_path, plugins=[plugin], explainers=["mine"], metrics=["drawn"])
    xaibench.run(spec, "out", overrides=["sample.total=2"])
    pd.testing.assert_frame_equal(
        xaibench.run(spec, "out").scores, reference_run(spec, "fresh").scores
    )


TWICE = """
import os, sys, xaibench.engine.execution, xaibench.spec.registry
xaibench.spec.registry.Registry()
for _ in range(2):
    if not (child := os.fork()):  # so that everything is imported only once
        xaibench.run(sys.argv[1], "out")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_job_that_ends_the_process_is_named_tried_again_and_then_given_up(tmp_path):
    source = f"""
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            if case.name == "b/0.png" and __import__("os").getpid() != {os.getpid()}:
                __import__("os")._exit(70)
            return case.image
    """
    plugin = write_plugin(tmp_path / "mine.py", source, "Mine")
    spec = write_spec(tmp_path, plugins=[plugin], explainers=["mine"], metrics=["hoyer"])
    crashes = subprocess.run([sys.executable, "-c", TWICE, spec], capture_output=True, text=True)
    assert crashes.stdout.split() == ["70", "70"]
    assert "during mine on b/0.png for net. It is tried again." in crashes.stderr
    for _ in range(2):
        maps = xaibench.run(spec, "out").maps.set_index("image")
        assert maps.query("status != 'ok'").index.tolist() == ["b/0.png"]
        assert "ended the process twice" in maps["note"]["b/0.png"]


def test_a_run_keeps_no_model_or_photo_alive(tmp_path, monkeypatch):
    made, build = [], BatchedPredictor.__init__

    def noting(model, *arguments, **options):
        made.append(weakref.ref(model))
        build(model, *arguments, **options)

    monkeypatch.setattr(BatchedPredictor, "__init__", noting)
    dataset = {"use": "synthetic", "per_class": 5, "size": 32}
    models = [model_entry(4, train={"use": "head", "epochs": 2})]
    run = xaibench.run(
        write_spec(tmp_path, dataset=dataset, models=models, explainers=["gradient"])
    )
    gc.collect()
    assert len(made) > 2
    assert not run.failures
    assert not any(model() for model in made)
    assert not [one for one in gc.get_objects() if type(one).__name__ == "PhotoReader"]


def test_an_error_in_a_plugin_names_its_line(tmp_path):
    source = """
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            return case.image[7]
    """
    assert "(mine.py, line 7)" in run_with(tmp_path, source, explainers=["mine"]).failures[0]
