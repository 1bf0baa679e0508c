"""Photos listed in a CSV file."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

import xaibench
from xaibench.errors import listing
from xaibench.names import composed, existing
from xaibench_standard.datasets.files import PhotoFiles
from xaibench_standard.datasets.formats import is_photo
from xaibench_standard.datasets.matching import Marking, match, sources_in
from xaibench_standard.datasets.sheet import Sheet
from xaibench_standard.datasets.splits import split_parts


class LabelTable(PhotoFiles):
    """Photos listed in a CSV file with the columns image and label, and optionally mask, split
    and group.

    The file is UTF-8, with commas, semicolons or tabs. Rows above the header, blank rows and the
    header's letter case don't matter. An empty label means unlabelled. In place of label there can
    be a column of 0 and 1 for each class. Other columns are kept as metadata.
    """

    name = "table"
    file: Path
    """The CSV file."""
    root: Path | None = None
    """The folder that its paths are relative to; by default the file's own."""
    columns: dict[Literal["image", "label", "mask", "split", "group"], str | list[str]] = {}
    """The columns' names where they differ, as in `{label: choice}`. The label takes a list for
    one-hot columns or a regression's several values, and an empty one for none."""

    def items(self) -> Iterator[xaibench.Item]:
        columns = {str(role): name for role, name in self.columns.items()}
        sheet = Sheet(self.file, columns, has_masks=self.masks is not None)
        finder = _Finder(self.root or self.file.parent, sheet)
        paths = {line: finder.find(line, "image") for line in sheet.rows}
        names = {
            line: PurePosixPath(Path(os.path.relpath(path, finder.root)).as_posix())
            for line, path in paths.items()
        }
        _check_rows(sheet, names)
        markings = {}
        if self.masks and names:
            sources = sources_in(self.masks, finder.root, paths.values())
            markings = match(list(names.values()), sources)
        parts = split_parts({sheet.cell(line, "split") for line in sheet.rows})
        for line, row in sheet.rows.items():
            if (split := sheet.cell(line, "split")) and split not in parts:
                raise sheet.error(line, f"the split '{split}' is none of train, val and test")
            if sheet.cell(line, "mask"):
                marking = Marking.from_file(finder.find(line, "mask"))
            else:
                marking = markings.get(names[line], Marking())
            yield marking.item(
                str(names[line]),
                sheet.label(line),
                paths[line],
                split=parts.get(split),
                group=sheet.cell(line, "group") or None,
                listed=sheet.listed,
                metadata={column: row[column] for column in sheet.others},
            )

    def passed_over(self) -> dict[str, int]:
        items = list(self.items())
        used = {file for item in items for file in (item.path, item.mask)}
        folders = {item.path.parent for item in items if item.path}
        count = sum(file not in used for folder in folders for file in _photos_in(folder))
        return {"beside the photos but not in the table": count} if count else {}


class _Finder:
    """Finds the file that a cell means."""

    def __init__(self, root: Path, sheet: Sheet) -> None:
        self.root, self._sheet = root, sheet
        self._by_stem = cache(_photos_by_stem)

    def find(self, line: int, role: str) -> Path:
        cell = self._sheet.cell(line, role).replace("\\", "/")
        if not cell:
            raise self._sheet.error(line, f"the {role} is empty")
        path = self.root / cell
        # Labelling tools write paths from the root of their own server.
        if not path.exists() and (below_root := self.root / cell.lstrip("/")).exists():
            return below_root
        if not path.exists() and (found := self._by_stem(path.parent).get(path.name)):
            if len(found) > 1:
                names = listing(file.name for file in found)
                raise self._sheet.error(line, f"{cell} needs its extension, as there are {names}")
            return found[0]
        try:
            return existing(path)
        except xaibench.InputError as error:
            message = f"{self._sheet.file}, line {line}: {error}"
            raise xaibench.InputError(message, ("file",)) from None


def _photos_in(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("[!.]*")) if is_photo(file)]


def _photos_by_stem(folder: Path) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for photo in _photos_in(folder):
        by_stem[composed(photo.stem)].append(photo)
    return by_stem


def _check_rows(sheet: Sheet, names: dict[int, PurePosixPath]) -> None:
    """Refuse a photo that is listed twice, and a class or group that is spelt in two ways."""
    first_lines: dict[PurePosixPath, int] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, name in names.items():
        if first_lines.setdefault(name, line) != line:
            raise sheet.error(line, f"{name} is already listed on line {first_lines[name]}")
        for role in ("label", "group"):
            cell = sheet.cell(line, role)
            usual = spellings.setdefault((role, " ".join(cell.casefold().split())), cell)
            if usual != cell:
                raise sheet.error(line, f"{cell!r} and {usual!r} differ only in case or spaces")
