"""On a clock that only the network's passes move, so that the estimate can be held to the run."""

import pytest

import xaibench
from support import write_spec
from xaibench.contracts.module import LogitModule
from xaibench.engine.estimate import estimate
from xaibench.engine.setup import set_up

UNDER_NOISE = ["max-sensitivity", "avg-sensitivity", "relative-output-stability"]


@pytest.mark.parametrize(
    "metrics",
    [
        ["faithfulness"],
        ["selectivity", "irof"],
        ["faithfulness-estimate", "infidelity", "non-sensitivity"],
        [*UNDER_NOISE, {"use": "local-lipschitz", "samples": 20}],
        ["mprt", "efficient-mprt", "random-logit"],
    ],
)
def test_shared_work_and_explaining_again_are_counted_as_they_run(metrics, tmp_path, monkeypatch):
    clock, forward = [0.0], LogitModule.forward

    def ticking(module, images):
        clock[0] += len(images) * (3 if images.requires_grad else 1) / 1000
        return forward(module, images)

    monkeypatch.setattr(LogitModule, "forward", ticking)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    # The network has no attention, so nothing is scored for the first.
    explainers = ["attention-rollout", "random", "gradient", {"use": "smoothgrad", "samples": 8}]
    spec = write_spec(tmp_path, explainers=explainers, metrics=metrics)
    expected = estimate(set_up(spec), tmp_path / "out").query("model == 'net'")["seconds"].sum()
    clock[0] = 0
    xaibench.run(spec, out="out")
    assert expected == pytest.approx(clock[0], rel=0.25)
