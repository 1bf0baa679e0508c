"""The run folder: claiming it, writing a run's files into it, opening it and cleaning it."""

import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import filelock

from xaibench.contracts.report_writer import ReportWriter
from xaibench.contracts.results import Run
from xaibench.engine.files import UNFINISHED, write_atomically, write_json
from xaibench.engine.store import Store
from xaibench.errors import PLUGIN_ERRORS, InputError, reason
from xaibench.names import is_run_folder
from xaibench.report.outputs import analysis_files, result_files, sections_with_blocks

FORMAT_VERSION = 2
MANIFEST, STORE = "manifest.json", "store"
INDEX, USED = f"{STORE}/index.json", f"{STORE}/used.json"
_LOCK = ".xaibench.lock"


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    write_json(folder / MANIFEST, {"tool": "xaibench", "format_version": FORMAT_VERSION, **content})
    (folder / STORE).mkdir(exist_ok=True)


def mark_started(folder: Path, start: dict[str, Any]) -> None:
    """Say that the folder is unfinished, and keep the list of the files that we wrote into it."""
    earlier = read_manifest(folder) if is_run_folder(folder) else {}
    write_manifest(folder, {"complete": False, **start, "files": earlier.get("files", [])})
    (folder / USED).unlink(missing_ok=True)  # so that `clean` spares this run's work


def read_manifest(folder: Path) -> dict[str, Any]:
    if not is_run_folder(folder):
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST} written by xaibench.")
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        writer = manifest.get("versions", {}).get("xaibench", "a newer release")
        raise InputError(
            f"{folder} has format version {manifest['format_version']} (xaibench {writer}), and "
            f"this release reads up to version {FORMAT_VERSION}. Upgrade xaibench to open it."
        )
    return manifest


def check_usable(folder: Path) -> None:
    """Refuse a place that holds someone else's files."""
    if is_run_folder(folder):
        read_manifest(folder)
    elif folder.is_file() or {file.name for file in folder.glob("*")} - {_LOCK, UNFINISHED}:
        raise InputError(
            f"{folder} exists and xaibench didn't make it, so it is left alone. "
            "Choose a new or empty folder with --out."
        )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only writer. The lock dies with the process, so a killed run leaves none behind."""
    check_usable(folder)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is using {folder}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def open_run(folder: str | Path) -> Run:
    """Open a stored run. Neither its plugins nor its photos are needed."""
    folder = Path(folder).absolute()
    is_complete = read_manifest(folder).get("complete")
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"The run in {folder} is unfinished. Run its spec again to resume."
        ) from None
    if not is_complete:
        message = "The latest run in %s is unfinished. These are the results of the one before."
        logging.getLogger("xaibench").warning(message, folder)
    if "quality" not in index:
        _upgrade_format_1(index)
    index["quality"] = [{"label": None} | measure for measure in index["quality"]]
    return stored_run(folder, index)


def stored_run(folder: Path, index: Any) -> Run:
    def load(key: str) -> Any:
        with closing(Store(folder / STORE)) as store:
            return store.load(key)

    return Run(folder, index, load)


def _upgrade_format_1(index: dict[str, Any]) -> None:
    """It held only classifiers, with one target per photo."""
    index["quality"] = []
    for row in index["predictions"]:
        row["correct"] = None if row["label"] is None else row["label"] == row["predicted"]
    targets = {(row["model"], row["image"]): row["target"] for row in index["maps"]}
    for row in index["scores"]:
        row["target"] = targets[row["model"], row["image"]]
    for section in index["sections"]:
        section["gaps"] = []


def output_files(run: Run, writer: ReportWriter | None) -> dict[str, bytes]:
    """By their paths in the run folder. If the report fails, that is a failure of the run."""
    sections = sections_with_blocks(run)
    files = result_files(run) | analysis_files(sections)
    try:
        return files | (writer.write(run, sections, files) if writer else {})
    except PLUGIN_ERRORS as error:
        run.index["failures"].append(f"The report can't be written: {reason(error)}")
        return files


def write_outputs(run: Run, writer: ReportWriter | None) -> None:
    """The tables, figures and report and, last, the manifest."""
    files, earlier = output_files(run, writer), read_manifest(run.folder)
    # Only files that xaibench wrote are removed, never ones that the user put here.
    for stale in {*earlier.get("files", []), "report.html"} - set(files):
        if (run.folder / stale).resolve().is_relative_to(run.folder.resolve()):
            (run.folder / stale).unlink(missing_ok=True)
    manifest = {**run.manifest, "failures": run.failures, "files": sorted(files)}
    manifest["format_version"] = earlier["format_version"]
    write_manifest(run.folder, {"complete": False, **manifest})
    for name, content in files.items():
        write_atomically(run.folder / name, content)
    write_manifest(run.folder, {"complete": True, **manifest})


def clean(folder: Path) -> tuple[int, int]:
    """Drop the results that the last run didn't use. Gives their number, and the bytes freed."""

    def size() -> int:
        return sum(file.stat().st_size for file in (folder / STORE).rglob("*") if file.is_file())

    read_manifest(folder)
    with claimed(folder):
        if not (read_manifest(folder)["complete"] and (folder / USED).is_file()):
            raise InputError(f"Run the spec of {folder} to its end first, to see what it uses.")
        run = open_run(folder)
        if len(run.index["models"]) < len(run.manifest["spec"]["models"]):
            raise InputError(
                f"A model failed in {folder}, so what it uses isn't known. Mend that first."
            )
        before = size()
        with closing(Store(folder / STORE, writable=True)) as store:
            dropped = store.keep_only(json.loads((folder / USED).read_bytes()))
    return dropped, before - size()
