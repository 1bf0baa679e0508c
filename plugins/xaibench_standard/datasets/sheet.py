"""A CSV file as people save it, and what its columns mean."""

import csv
import io
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

import xaibench
from xaibench.errors import listing, nearest
from xaibench.names import composed

Row = dict[str, str]
Columns = Mapping[str, str | list[str]]

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
# Taken for a column that the table doesn't have under its own name, if just one of them is there.
_OTHER_NAMES = {
    "image": (
        *("filename", "file", "path", "filepath", "img", "photo"),
        *("imagepath", "imagename", "imagefile", "imageid", "imgpath"),
    ),
    "label": ("class", "classname", "category", "labels"),
    "mask": ("maskpath",),
    "split": (),
    "group": (),
}
# As spreadsheets, pandas and numpy write them: 1, 1.0, 1,0, 1.000e+00 or TRUE.
_ON = re.compile(r"1([.,]0*)?(e[-+]?0+)?|true", re.I)
_OFF = re.compile(r"(0([.,]0*)?(e[-+]?0+)?|false)?", re.I)
# Roboflow's column for photos without a class.
_UNLABELLED = "unlabeled"


class Sheet:
    """A table's rows by line number, and the names of the columns that have a role."""

    def __init__(self, file: Path, given: Columns, has_masks: bool = False) -> None:
        self.file, self._given = file, given
        (self._header_line, self._header), *lines = self._from_header_on()
        self.rows: dict[int, Row] = {}
        for line, cells in lines:
            if any(cells[len(self._header) :]):
                raise self.error(line, "there are more cells than columns; quote the file name")
            if any(cells) and list(map(_plain, cells)) != list(map(_plain, self._header)):
                self.rows[line] = dict(itertools.zip_longest(self._header, cells, fillvalue=""))
        self.roles = {role: name for role in _OTHER_NAMES if (name := self._column_for(role))}
        self.others = [name for name in self._header if name and name not in self.roles.values()]
        has_only_masks = (has_masks or "mask" in self.roles) and not self.others
        self._label_columns = (
            [] if "label" in self.roles or has_only_masks else self._find_label_columns()
        )
        # Several label columns hold a regression's values, unless one of them is only 0 and 1.
        self._are_values = not any(
            all(_is_binary(row[name]) for row in self.rows.values()) for name in self._label_columns
        )
        self.others = [name for name in self.others if name not in self._label_columns]
        self.listed = tuple(name for name in self._label_columns if name.lower() != _UNLABELLED)
        """The label's columns, where it has one for each class or value."""

    def cell(self, line: int, role: str) -> str:
        return self.rows[line][self.roles[role]] if role in self.roles else ""

    def label(self, line: int) -> str | None:
        """As an `Item` takes it."""
        cells = {name: self.rows[line][name] for name in self._label_columns}
        if not any(cells.values()):
            return self.cell(line, "label") or None
        if self._are_values:
            return ";".join(cells.values())
        if odd := [name for name, cell in cells.items() if not _is_binary(cell)]:
            raise self.error(line, f"'{odd[0]}' is {cells[odd[0]]!r}, and neither 0 nor 1")
        hot = ";".join(name for name, cell in cells.items() if _ON.fullmatch(cell))
        return None if hot.lower() == _UNLABELLED else hot

    def error(self, line: int, problem: str) -> xaibench.InputError:
        return xaibench.InputError(f"{self.file}, line {line}: {problem}.", ("file",))

    def _from_header_on(self) -> list[tuple[int, list[str]]]:
        """The header is the first of the rows that name the most columns."""
        try:
            text = self.file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            message = f"{self.file} is not UTF-8 text. Save it as 'CSV UTF-8'."
            raise xaibench.InputError(message, ("file",)) from None
        candidates = [
            (self._roles_named(cells), delimiter, position)
            for delimiter in _DELIMITERS
            for position, (_, cells) in enumerate(_lines(text, delimiter, _MOST_TITLE_ROWS))
        ]
        named, delimiter, position = max(candidates, key=lambda c: c[0], default=(0, "", 0))
        if not named:
            start = text.strip().partition("\n")[0][:80]
            raise xaibench.InputError(
                f"{self.file} has no header with the columns image and label. If they have other "
                f"names, set `columns: {{image: NAME, label: NAME}}`. It starts: {start!r}",
                ("file",),
            )
        return _lines(text, delimiter)[position:]

    def _roles_named(self, cells: list[str]) -> int:
        names = set(map(_plain, cells))
        return sum(
            not names.isdisjoint([role, *others, _plain(str(self._given.get(role, role)))])
            for role, others in _OTHER_NAMES.items()
        )

    def _column_for(self, role: str) -> str | None:
        if (given := self._given.get(role)) is not None:
            if isinstance(given, list) and role != "label":
                raise xaibench.InputError(f"Only one column can be the {role}.", ("columns",))
            return None if isinstance(given, list) else self._named(given)
        taken = {_plain(name) for name in self._given.values() if isinstance(name, str)}
        free = [name for name in self._header if _plain(name) not in taken]
        found = [name for name in free if _plain(name) == role]
        if len(found) > 1:
            raise self.error(self._header_line, f"the column '{role}' is given twice")
        found = found or [name for name in free if _plain(name) in _OTHER_NAMES[role]]
        if len(found) > 1 or (role == "image" and not found):
            raise self._undecided(role, found or free)
        return found[0] if found else None

    def _named(self, given: str) -> str:
        found = [name for name in self._header if name == given]
        found = found or [name for name in self._header if _plain(name) == _plain(given)]
        if not found:
            hint = nearest(given, self._header)
            raise xaibench.InputError(f"{self.file} has no column '{given}'. {hint}", ("columns",))
        if len(found) > 1:
            raise self.error(self._header_line, f"the column '{given}' is given twice")
        return found[0]

    def _find_label_columns(self) -> list[str]:
        if (given := self._given.get("label")) is not None:
            return [self._named(name) for name in given]
        rows = self.rows.values()
        filled = [name for name in self.others if any(row[name] for row in rows)]
        binary = [name for name in filled if all(_is_binary(row[name]) for row in rows)]
        # Beside other columns, one of which may be the label, a few flags prove nothing.
        is_one_hot = all(sum(bool(_ON.fullmatch(row[n])) for n in binary) == 1 for row in rows)
        if len(binary) < 2 or not (binary == filled or is_one_hot):
            raise self._undecided("label", [*self.others, "[] for none"])
        return [self._named(name) for name in binary]

    def _undecided(self, role: str, choices: list[str]) -> xaibench.InputError:
        return self.error(
            self._header_line,
            f"which column holds the {role}? Set `columns: {{{role}: NAME}}`; the candidates are: "
            f"{listing(choices)}",
        )


def _lines(text: str, delimiter: str, most: int | None = None) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [
        (reader.line_num, [composed(cell.strip()) for cell in cells])
        for cells in itertools.islice(reader, most)
    ]


def _plain(name: str) -> str:
    """Equal for `File name`, `file_name` and `filename`."""
    return re.sub(r"[\s_-]", "", composed(name).casefold())


def _is_binary(cell: str) -> bool:
    return bool(_ON.fullmatch(cell) or _OFF.fullmatch(cell))
