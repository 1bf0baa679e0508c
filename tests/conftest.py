import os
import sys
from pathlib import Path

import pytest
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
