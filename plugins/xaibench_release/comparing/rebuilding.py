"""Running one more analysis on a stored run's models, without changing its folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import xaibench
from xaibench.contracts import Run
from xaibench.errors import PLUGIN_ERRORS, reason

# Another device or thread count moves a probability by less than this.
_SAME_CONFIDENCE = 1e-3


class CannotRebuild(Exception):
    """The run's models or photos aren't there as they were. The message is a clause."""


def further_findings(run: Run, model: str, analysis: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of one spec entry, once the model is shown to be the one that the run audited."""
    # All models stay, as the split depends on whether any is trained.
    spec = run.manifest["spec"] | {"explainers": [], "metrics": [], "sample": {}, "require": []}
    with _scratch_copy(run.folder) as folder:
        _check_same(run, _run(spec | {"analyses": []}, folder), model)
        tested = _run(spec | {"analyses": [analysis]}, folder)
        (section,) = tested.index["sections"]
        if section["status"] != "ok":
            raise CannotRebuild(f"the test gave no result ({section['note'].rstrip('.')})")
        return tested.findings


def _run(spec: dict[str, Any], folder: Path) -> Run:
    try:
        return xaibench.run(spec, folder)
    except PLUGIN_ERRORS as error:
        raise CannotRebuild(f"its spec can't be run now ({reason(error).rstrip('.')})") from error


def _check_same(stored: Run, rebuilt: Run, model: str) -> None:
    then, now = stored.manifest["hashes"], rebuilt.manifest["hashes"]
    if then["data"] != now["data"]:
        raise CannotRebuild("its photos or labels have changed since the run")
    if then["weights"][model] != now["weights"].get(model):
        raise CannotRebuild("its weights have changed since the run")
    old, new = (
        run.predictions[run.predictions["model"] == model].reset_index(drop=True)
        for run in (stored, rebuilt)
    )
    decided_alike = old[["image", "predicted"]].equals(new[["image", "predicted"]])
    if not decided_alike or not np.allclose(
        old["confidence"], new["confidence"], rtol=0, atol=_SAME_CONFIDENCE, equal_nan=True
    ):
        raise CannotRebuild("it no longer gives the predictions that the run stored")


@contextmanager
def _scratch_copy(folder: Path) -> Iterator[Path]:
    """A run folder with the same store, which holds any weights that the run trained."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            shutil.copy(folder / "manifest.json", scratch)
            shutil.copytree(folder / "store", Path(scratch, "store"), copy_function=_link_or_copy)
        except OSError as error:
            raise CannotRebuild(f"its store can't be copied ({reason(error)})") from error
        yield Path(scratch)


def _link_or_copy(source: str, copy: str) -> None:
    """Arrays can take gigabytes. The store replaces their files, and never writes into one."""
    if ".safetensors" in Path(source).name:
        with suppress(OSError):  # Windows allows links only to some users.
            Path(copy).symlink_to(source)
            return
    shutil.copyfile(source, copy)
