import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import xaibench
from support import cli, model_entry, write_plugin, write_spec
from xaibench.sources.digests import versions_in_use
from xaibench_dask.cluster import connected

PLUGIN = """
    import os, pathlib

    class Remote(xaibench.Explainer):
        name = "remote"
        def explain(self, case):
            import scales
            doom = pathlib.Path(os.environ["DOOM"])
            if case.name == "b/1.png" and doom.exists():
                doom.unlink()
                os.kill(os.getpid(), 9)
            if case.name == "c/0.png":
                raise ValueError("on purpose")
            facts = {"process": os.getpid(), "file": __file__, "model": id(case.model)}
            values = scales.SCALE * (case.image - case.background(3).mean(0)).abs()
            return xaibench.Attribution(values, facts | {"threads": torch.get_num_threads()})

    class Clock(xaibench.Metric):
        name = "clock"
        better = "higher"
        timing = True
        def score(self, case, attribution):
            return os.getpid()
"""
NETWORK = """
import torch
from scales import SCALE

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 3, 5)
    def forward(self, images):
        return SCALE * self.layer(images).relu().mean((2, 3))
"""


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.setenv("DOOM", str(tmp_path / "doom"))
    (project := tmp_path / "project").mkdir()
    (project / "scales.py").write_text("SCALE = 3\n")
    (project / "net.py").write_text(NETWORK)
    return write_spec(
        project,
        models=[model_entry(factory="net.py:Net", args={})],
        explainers=["remote", "gradient", {"use": "lime", "samples": 30, "max_dist": 3}],
        metrics=["faithfulness-gap", "clock"],
        plugins=[write_plugin(project / "plugin.py", PLUGIN, "Remote", "Clock")],
    )


def assert_like_one_process(spec, **where):
    Path("doom").touch()
    spread = xaibench.run(spec, "spread", **where)
    assert not Path("doom").exists()
    alone = xaibench.run(spec, "alone")
    pd.testing.assert_frame_equal(spread.scores, alone.scores, atol=1e-5)
    assert spread.failures == ["net, remote: ValueError: on purpose (plugin.py, line 15) (1×)"]
    images = spread.maps.query("explainer == 'remote' and status == 'ok'")["image"]
    facts = pd.DataFrame([spread.attribution("net", "remote", image).details for image in images])
    assert os.getpid() not in set(facts["process"])
    assert not any(Path(file).is_relative_to(spec.parent) for file in facts["file"])
    assert facts.groupby("process")["model"].nunique().max() == 1
    assert xaibench.run(spec, "spread").manifest["computed"] == 1  # the failed map alone
    return facts


def test_two_workers_give_the_same_scores_though_one_is_killed(spec):
    environment = dict(os.environ)
    facts = assert_like_one_process(spec, workers=2)
    assert dict(os.environ) == environment
    assert 2 * facts["threads"].max() <= max(2, os.cpu_count())


@pytest.fixture
def address(tmp_path, spec):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    )
    commands = [
        [*dask, "scheduler", "--port", str(port), *local],
        [*dask, "worker", f"127.0.0.1:{port}", "--nthreads", "1", *local],
    ]
    processes = [
        psutil.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL) for command in commands
    ]
    yield f"tcp://127.0.0.1:{port}"
    for process in processes:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        process.wait()


def test_a_separate_cluster_gives_the_same_scores_and_other_versions_are_refused(
    spec, address, monkeypatch
):
    from distributed import Client

    with Client(address, timeout=120) as client:
        client.wait_for_workers(1)
    assert_like_one_process(spec, cluster=address)
    monkeypatch.setitem(versions_in_use, "rich", "0.1")
    result = cli("run", spec, "--cluster", address, "--out", "refused")
    assert result.exit_code == 2
    assert "is refused: it has rich" in result.output
    assert "not 0.1" in result.output


def test_a_local_cluster_listens_on_loopback_only():
    with connected(1, None, {}):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [link for process in family for link in process.net_connections()]
    assert {link.laddr.ip for link in sockets if link.status == "LISTEN"} == {"127.0.0.1"}
