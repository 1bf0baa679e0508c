"""`expect`: comparing our predictions with those of the user's own pipeline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

import xaibench
from xaibench.errors import listing, nearest
from xaibench_standard.datasets.sheet import Sheet

# A GPU's TF32, or a confidence rounded to two digits, differs by less than this.
_TOLERANCE = 0.01


def compare_with_expected(
    file: Path, ours: pd.DataFrame, classes: Sequence[str], task: xaibench.Task | None = None
) -> str:
    """Say on how many photos they agree, or raise `InputError` with the likely cause."""
    is_classifier = task is None or task.name == "classification"
    theirs = _read(file, ours["image"], classes if is_classifier else None)
    both = ours.dropna(subset="predicted").merge(theirs, on="image", suffixes=("", "_expected"))
    if both.empty:
        raise _error(f"{file} names none of the evaluated photos, such as {ours['image'].iloc[0]}.")
    other_class = both["predicted"] != both["predicted_expected"]
    if not is_classifier:
        other_class = ~both["predicted"].combine(both["predicted_expected"], _agree).astype(bool)
    gaps = (both["confidence"] - both["confidence_expected"]).abs()
    if is_classifier and len(classes) == 2:
        # With one logit, people often write down one class's probability, whichever is predicted.
        second = both["confidence"].where(both["predicted"] == classes[1], 1 - both["confidence"])
        readings = [gaps, *((p - both["confidence_expected"]).abs() for p in (second, 1 - second))]
        gaps = min(readings, key=lambda distances: distances.sum())
    wrong = both[other_class | (gaps > _TOLERANCE)]
    if wrong.empty:
        checked = "predictions and confidences" if gaps.notna().any() else "predictions"
        return f"Its {checked} equal those in {file.name}, on {len(both)} of {len(ours)} photos."
    first = (both[other_class] if other_class.any() else wrong).iloc[0]
    expected = first["predicted_expected"]
    if pd.notna(first["confidence_expected"]):
        expected += f" ({first['confidence_expected']:.3f})"
    raise _error(
        f"The predictions differ from what {file.name} expects: {other_class.sum()} of {len(both)} "
        f"photos get another class, and {len(wrong) - other_class.sum()} more another confidence. "
        f"{first['image']} is {first['predicted']} ({first['confidence']:.3f}) here, and "
        f"{expected} there. {_likely_cause(both)}"
    )


def _agree(ours: str, theirs: str) -> bool:
    """The same classes in any order, or the same numbers."""
    first, second = ([part.strip() for part in cell.split(";")] for cell in (ours, theirs))
    try:
        pairs = zip(map(float, first), map(float, second), strict=True)
        if all(math.isclose(*pair, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE**2) for pair in pairs):
            return True
    except ValueError:
        pass
    return set(first) == set(second)


def _likely_cause(both: pd.DataFrame) -> str:
    pairs = both[["predicted", "predicted_expected"]].drop_duplicates()
    renamed = (pairs["predicted"] != pairs["predicted_expected"]).any()
    if renamed and all(pairs[column].is_unique for column in pairs):
        return "One class always stands for another, so check the order in `classes`."
    return (
        "Compare `size`, `resize`, `short_side`, `interpolation`, `channels`, `mean`, `std` and "
        "`weights` with your pipeline."
    )


def _read(file: Path, images: Iterable[str], classes: Sequence[str] | None) -> pd.DataFrame:
    """Without `classes`, a prediction may be any text."""
    by_ending = defaultdict(list)
    for image in images:
        parts = PurePosixPath(image).parts
        for start in range(len(parts)):
            by_ending[parts[start:]].append(image)
    # An output's number stands for its class, unless a class has that name.
    names = {str(position): name for position, name in enumerate(classes or ())}
    names |= {name: name for name in classes or ()}
    found: dict[str, tuple[str, float]] = {}
    try:
        sheet = Sheet(file, {"label": "predicted"})
    except xaibench.InputError as error:
        raise _error(f"It needs the columns image and predicted. {error}") from None
    column = next((name for name in sheet.others if name.casefold() == "confidence"), "")
    for line, row in sheet.rows.items():
        place = f"{file}, line {line}"
        image, predicted = sheet.cell(line, "image"), sheet.cell(line, "label")
        if classes and predicted not in names:
            hint = nearest(predicted, classes)
            raise _error(f"{place}: '{predicted}' is no class of the model. {hint}")
        confidence = _share(row.get(column, "") if column else "", place)
        matches = _photos_named(image, by_ending)
        if len(matches) > 1:
            raise _error(f"{place}: {image} could be {listing(matches, 3)}.")
        found |= dict.fromkeys(matches, (names.get(predicted, predicted), confidence))
    rows = [(image, *values) for image, values in found.items()]
    return pd.DataFrame(rows, columns=["image", "predicted", "confidence"])


def _photos_named(cell: str, by_ending: dict[tuple[str, ...], list[str]]) -> list[str]:
    """A cell may hold a longer path than a photo's name, or only the end of that name."""
    parts = PurePosixPath(cell.replace("\\", "/")).parts
    for start in range(len(parts)):
        if (name := "/".join(parts[start:])) in by_ending.get(parts[start:], ()):
            return [name]
    return by_ending.get(parts, [])


def _share(cell: str, place: str) -> float:
    try:
        value = float(cell.replace(",", ".").removesuffix("%") or "nan")
    except ValueError:
        raise _error(f"{place}: the confidence '{cell}' is no number.") from None
    return value / 100 if cell.endswith("%") else value


def _error(message: str) -> xaibench.InputError:
    return xaibench.InputError(message, ("expect",))
