import re
import sys
from pathlib import Path

import pytest
import torch

import xaibench
from xaibench_quantus import bridge


@pytest.fixture
def without_opencv(tmp_path, monkeypatch):
    """Quantus and OpenCV as yet unimported, and an OpenCV that can't be loaded."""

    def forget():
        names = [name for name in sys.modules if name.partition(".")[0] in ("cv2", "quantus")]
        bridge.library.cache_clear()
        return {name: sys.modules.pop(name) for name in names}

    (tmp_path / "cv2.py").write_text('raise ImportError("libGL.so.1: cannot open shared object")')
    monkeypatch.syspath_prepend(tmp_path)
    imported = forget()
    yield
    forget()
    sys.modules.update(imported)


@pytest.mark.usefixtures("without_opencv")
def test_the_metrics_run_where_opencv_cannot_be_loaded():
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    image, heat = torch.rand(1, 3, 4, 4), torch.zeros(4, 4)
    heat[0] = 1
    (share,) = xaibench.score(net, image, [heat], "effective-complexity")
    assert share == 0.25, share.note
    (slide,) = xaibench.score(net, image, xaibench.explain(net, image, "gradient"), "continuity")
    assert slide.status == "ok", slide.note
    assert "cv2" not in sys.modules


def test_no_module_of_ours_imports_either_as_it_loads():
    host, bundles = Path(xaibench.__file__).parent, Path(bridge.__file__).parents[1]
    sources = [*host.rglob("*.py"), *bundles.glob("xaibench_*/**/*.py")]
    at_top = re.compile(r"^(import|from) (cv2|quantus)\b", re.MULTILINE)
    assert not [file for file in sources if at_top.search(file.read_text(encoding="utf-8"))]
