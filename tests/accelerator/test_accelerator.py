import subprocess
import sys
from pathlib import Path


def test_every_component_gives_the_cpus_results_on_a_stand_in_accelerator():
    folder = Path(__file__).parent
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", folder / "on_stand_in.py"],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
