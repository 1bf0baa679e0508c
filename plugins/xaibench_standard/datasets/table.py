"""Photos listed in a CSV file."""

import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path

import xaibench
from xaibench_standard.datasets.splits import SPLIT_NAMES

_COLUMNS = ("image", "label", "mask", "split", "group")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20


class LabelTable(xaibench.Dataset):
    """Photos listed in a CSV file with the columns image and label, and optionally mask, split
    and group.

    The file is UTF-8, with commas, semicolons or tabs. Rows above the header, blank rows, other
    columns and the header's letter case don't matter. An empty label means unlabelled.
    """

    name = "table"
    file: Path
    """The CSV file."""
    root: Path | None = None
    """The folder that its paths are relative to; by default the file's own."""

    def items(self) -> Iterator[xaibench.Item]:
        root = self.root or self.file.parent
        first_lines: dict[str, int] = {}
        spellings: dict[tuple[str, str], str] = {}
        for line, row in self._rows():
            if not row.get("image"):
                raise self._error(line, "the image is empty")
            path = self._existing(root, row["image"], line)
            name = Path(os.path.relpath(path, root)).as_posix()
            if first_lines.setdefault(name, line) != line:
                raise self._error(line, f"{name} is already listed on line {first_lines[name]}")
            label, split = row.get("label", ""), row.get("split", "").lower()
            for column in ("label", "group"):
                cell = xaibench.composed(row.get(column, ""))
                usual = spellings.setdefault((column, " ".join(cell.casefold().split())), cell)
                if usual != cell:
                    raise self._error(line, f"{cell!r} and {usual!r} differ only in case or spaces")
            if split and split not in SPLIT_NAMES:
                raise self._error(line, f"the split '{split}' is none of train, val and test")
            mask = self._existing(root, row["mask"], line) if row.get("mask") else None
            group = row.get("group") or None
            yield xaibench.Item(name, label or None, path, mask, SPLIT_NAMES.get(split), group)

    def _rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        try:
            text = self.file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            message = f"{self.file} is not UTF-8 text. Save it as 'CSV UTF-8'."
            raise xaibench.InputError(message, ("file",)) from None
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            for _, (line, cells) in zip(range(_MOST_TITLE_ROWS), rows, strict=False):
                header = [cell.casefold() for cell in cells]
                if "image" in header and "label" in header:
                    return self._by_column(header, line, rows)
        start = text.strip().partition("\n")[0][:80]
        message = (
            f"{self.file} has no header with the columns image and label. It starts: {start!r}"
        )
        raise xaibench.InputError(message, ("file",))

    def _by_column(
        self, header: list[str], header_line: int, rows: Iterator[tuple[int, list[str]]]
    ) -> Iterator[tuple[int, dict[str, str]]]:
        if twice := [column for column in _COLUMNS if header.count(column) > 1]:
            raise self._error(header_line, f"the column '{twice[0]}' is given twice")
        for line, cells in rows:
            if any(cells[len(header) :]):
                raise self._error(line, "there are more cells than columns; quote the file name")
            if any(cells) and [cell.casefold() for cell in cells] != header:
                yield line, dict(zip(header, cells, strict=False))

    def _existing(self, root: Path, cell: str, line: int) -> Path:
        try:
            return xaibench.existing(root / cell.replace("\\", "/"))
        except xaibench.InputError as error:
            raise xaibench.InputError(f"{self.file}, line {line}: {error}", ("file",)) from None

    def _error(self, line: int, problem: str) -> xaibench.InputError:
        return xaibench.InputError(f"{self.file}, line {line}: {problem}.", ("file",))
