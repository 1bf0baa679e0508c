"""Recognising how a folder holds its photos, labels and masks."""

import os
from contextlib import suppress
from pathlib import Path

import xaibench
from xaibench.errors import listing
from xaibench_standard.datasets.annotation_files import ANNOTATION_SUFFIXES, read_coco


def layout(folder: Path) -> dict[str, str | None]:
    """A label table; or the photos' folder, with masks if they stand beside it or inside it."""
    if folder.is_file():
        return {"table": shown(folder)}
    inside = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    masks = inside.pop("masks", None) or inside.pop("ground_truth", None)
    if masks is None and (annotations := _annotations(folder, inside)):
        masks = inside.pop(annotations.name.lower(), annotations)
    tables = [file for file in sorted(folder.glob("*.[cC][sS][vV]")) if _is_label_table(file)]
    if len(tables) > 1:
        names = listing(table.name for table in tables)
        raise xaibench.InputError(f"{folder} has several label tables ({names}). Give init one.")
    if tables:
        return {"table": shown(tables[0]), "masks": shown(masks) if masks else None}
    if masks:
        root = next(iter(inside.values())) if len(inside) == 1 else folder
        return {"root": shown(root), "masks": shown(masks)}
    beside = (folder.parent / name for name in ("masks", "ground_truth"))
    parallel = (
        one for one in beside if any((one / path.name).is_dir() for path in inside.values())
    )
    masks = next(parallel, None)
    return {"root": shown(folder), "masks": shown(masks) if masks else None}


def _annotations(folder: Path, inside: dict[str, Path]) -> Path | None:
    """A folder of YOLO, VOC or COCO files by its usual name, or a single COCO file."""
    for name in ("labels", "annotations"):
        files = inside[name].rglob("*") if name in inside else ()
        if any(file.suffix.lower() in ANNOTATION_SUFFIXES for file in files):
            return inside[name]
    found = []
    for file in folder.glob("*.json"):
        with suppress(xaibench.InputError):
            found += [file] if read_coco(file) else []
    return found[0] if len(found) == 1 else None


def _is_label_table(file: Path) -> bool:
    with suppress(xaibench.InputError):
        items = xaibench.resolve("dataset", {"use": "table", "file": file}).items()
        return next(iter(items), None) is not None
    return False


def shown(path: Path) -> str:
    """Relative where that is short, so that the project can be moved."""
    with suppress(ValueError):  # on another drive
        relative = Path(os.path.relpath(path))
        if relative.parts[:2] != ("..", ".."):
            return relative.as_posix()
    return path.as_posix()
