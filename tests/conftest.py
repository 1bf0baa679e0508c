import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers that each take every core would wait for one another.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.fixture(scope="module", autouse=True)
def _cheap_garbage_collection():
    """A run collects garbage whenever it puts a model aside, and would go through every import."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded_and_elsewhere(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a spec's files add their folders


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds pv/ and magnetic-tile/. The photos can't be part of the repository."""
    if not os.environ.get("XAIBENCH_DATA"):
        pytest.skip("XAIBENCH_DATA is not set")
    return Path(os.environ["XAIBENCH_DATA"])
