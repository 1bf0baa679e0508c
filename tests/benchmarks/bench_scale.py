"""CPU seconds of every feature against the number of photos, by the command line and from Python.

OMP_NUM_THREADS=1 python tests/benchmarks/bench_scale.py FOLDER [--photos N...]
    [--via cli python] [--work NAME...]

The photos are small and synthetic, and the networks and the encoder cost almost nothing, so the
time is our own. A run's steps are timed by its lines of progress. From Python, all work is done in
one process, which has paid for the imports in a small run beforehand.
"""

import argparse
import io
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir, redirect_stderr
from pathlib import Path

import pandas as pd
import psutil
from scale_project import TASKS, add_photo, write_project

import xaibench

# The lines of progress with which a step begins, and its name.
STEPS = {
    "Reading photos": "reading",
    "Grouping photos": "twins",
    "net: predicting": "predictions",
    "net: explaining": "maps and scores",
    "Storing photos": "report",
    "Analysis: ([a-z-]+)": r"\1",
    "Blind tests": "blind tests",
    "Checking labels": "wrong labels",
    "Writing the report": "report",
}


class Steps(io.TextIOBase):
    """Takes a run's lines of progress, and adds up the time from each to the next."""

    def __init__(self, clock, start):
        self.seconds, self._clock = Counter(), clock
        self._step, self._start = "start", start

    def write(self, text):
        for pattern, name in STEPS.items():
            if found := re.match(pattern, text):
                self.end(self._clock())
                self._step = found.expand(name)
        return len(text)

    def end(self, now):
        self.seconds[self._step] += now - self._start
        self._start = now


def by_command_line(command, *arguments):
    """The seconds of each step, and the peak memory in GB."""
    if command in ("run", "check"):
        arguments = (arguments[0], "--out", arguments[1])
    line = [sys.executable, "-m", "xaibench", command, *arguments]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    steps, said = Steps(lambda: sum(process.cpu_times()[:2]), 0), ""
    for said in process.stderr:
        steps.write(said)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, (line, said)
    steps.end(usage.ru_utime + usage.ru_stime)
    return steps.seconds, usage.ru_maxrss * 1024 / 1e9


def from_python(command, *arguments):
    if command not in ("run", "compare"):
        return None
    steps = Steps(time.process_time, time.process_time())
    with redirect_stderr(steps):
        if command == "run":
            failures = xaibench.run(*arguments, progress=True).failures
            assert not failures, failures
        else:
            xaibench.compare(*arguments)
    steps.end(time.process_time())
    return steps.seconds, None


def classifier():
    yield "check", ("check", "classifier.yaml", "runs/a")
    yield "all analyses", ("run", "classifier.yaml", "runs/a")
    yield "report", ("report", "runs/a")
    yield "export", ("export", "runs/a", "runs/overlays")
    shutil.copytree("runs/a/store", "runs/b/store", copy_function=_linked_if_array)
    shutil.copy("runs/a/manifest.json", "runs/b")
    yield "the repaired model", ("run", "repaired.yaml", "runs/b")
    yield "compare", ("compare", "runs/a", "runs/b")
    Path("spec.yaml").unlink(missing_ok=True)
    yield "init", ("init", "photos", "--model", "net.py:classifier")


def _linked_if_array(source, target):
    (os.link if "arrays" in Path(source).parts else shutil.copy)(source, target)


def tasks():
    """In one folder, so that the twins are searched only once."""
    for task in TASKS:
        yield task, ("run", f"{task}.yaml", "runs/a")


def growth():
    yield "few analyses", ("run", "growth.yaml", "runs/a")
    yield "again", ("run", "growth.yaml", "runs/a")
    added = add_photo()
    try:
        yield "one more photo", ("run", "growth.yaml", "runs/a")
    finally:
        added.unlink()


WORK = {work.__name__: work for work in (classifier, tasks, growth)}
VIA = {"cli": by_command_line, "python": from_python}


def measure(folder, photos, via, works):
    if not (project := folder / str(photos)).exists():
        write_project(project, photos)
    with chdir(project):
        shutil.rmtree("runs", ignore_errors=True)
        for name, command in (one for work in works for one in WORK[work]()):
            if (result := VIA[via](*command)) is None:
                continue
            seconds, peak = result
            parts = {"in all": sum(seconds.values()), **(seconds if len(seconds) > 1 else {})}
            parts |= {"peak GB": peak} if peak else {}
            shown = ", ".join(f"{step} {value:.2f}" for step, value in parts.items())
            print(f"{photos} photos, {via}, {name}: {shown}", flush=True)
            for step, value in parts.items():
                yield {"photos": photos, "via": via, "work": name, "step": step, "value": value}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the photos and the runs")
    parser.add_argument("--photos", nargs="+", type=int, default=[100, 10_000])
    parser.add_argument("--via", nargs="+", choices=VIA, default=list(VIA))
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    given = parser.parse_args()
    folder, rows = given.folder.absolute(), []
    if "python" in given.via:
        list(measure(folder, 20, "python", ["growth"]))
    for photos in given.photos:
        for via in given.via:
            rows += measure(folder, photos, via, given.work)
    table = pd.DataFrame(rows).pivot_table("value", ["work", "step"], ["photos", "via"], sort=False)
    print(table.to_string(float_format="{:.2f}".format, na_rep="–"))


if __name__ == "__main__":
    main()
