"""Run a spec again and again, each time killing it at a random moment of the next named step.

Usage: kill_repeatedly.py SPEC OUT STEP... It forks, so that all is imported only once.
"""

import contextlib
import gc
import os
import random
import signal
import sys
import tempfile
import threading
from pathlib import Path

import torch

from xaibench.engine.execution import execute
from xaibench.engine.setup import set_up


def run_until_killed(spec, out, step, delay):
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def progress(name, done, total):
        # A step that an earlier run has finished doesn't come again. Writing always does.
        if (step in name or "Writing" in name) and timer.ident is None:
            timer.start()

    execute(set_up(spec), out, progress)
    timer.join()


if __name__ == "__main__":
    spec, out, *steps = sys.argv[1:]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # A tiny run imports and caches all that the others need. With one thread, forking is safe.
    tiny = ["dataset.per_class=5", "models.0.train.epochs=1", "sample.total=2"]
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        execute(set_up(spec, tiny), "out", lambda *_: None)
    gc.freeze()
    for number, step in enumerate(steps):
        if not (child := os.fork()):
            torch.set_num_threads(threads)  # training rounds differently with another count
            run_until_killed(spec, out, step, random.Random(number).uniform(0, 0.15))
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        # As a user would whose run was killed twice on one job, by chance.
        Path(out, "store/deaths.json").unlink(missing_ok=True)
