import os
import subprocess
import sys

SCRIPT = """
import sys
import torch
import xaibench

net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
image, heat = torch.rand(1, 3, 4, 4), torch.zeros(4, 4)
heat[0] = 1
(share,) = xaibench.score(net, image, [heat], "effective-complexity")
assert share == 0.25, share.note
(slide,) = xaibench.score(net, image, xaibench.explain(net, image, "gradient"), "continuity")
assert slide.status == "ok", slide.note
assert "cv2" not in sys.modules
"""


def test_the_metrics_run_where_opencv_cannot_be_loaded(tmp_path):
    (tmp_path / "cv2.py").write_text('raise ImportError("libGL.so.1: cannot open shared object")')
    path = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run(
        [sys.executable, "-c", SCRIPT], check=True, env=os.environ | {"PYTHONPATH": path}
    )
