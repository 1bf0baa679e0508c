"""Run a spec again and again, each time killing it at a random moment of the next named step.

Usage: kill_repeatedly.py SPEC OUT STEP... It forks, so that torch is imported only once.
"""

import os
import random
import signal
import sys
import threading
from pathlib import Path

import matplotlib.figure  # noqa: F401
import torch._dynamo

from xaibench.engine.execution import execute
from xaibench.engine.setup import set_up


def run_until_killed(spec, out, step, delay):
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def report(name, done, total):
        if step in name and timer.ident is None:
            timer.start()

    execute(set_up(spec), out, report)
    timer.join()


if __name__ == "__main__":
    spec, out, *steps = sys.argv[1:]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    set_up(spec)  # reads and caches all sources; with one thread, forking after it is safe
    for number, step in enumerate(steps):
        if not (child := os.fork()):
            torch.set_num_threads(threads)  # training rounds differently with another count
            run_until_killed(spec, out, step, random.Random(number).uniform(0, 0.15))
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        # As a user would whose run was killed twice on one job, by chance.
        Path(out, "store/deaths.json").unlink(missing_ok=True)
