"""How each model bears the changes that both runs' `stress` tried."""

from collections.abc import Iterator

import pandas as pd

from xaibench.contracts import Run
from xaibench.errors import listing
from xaibench_release.comparing.pair import Pair, Statement, clearly_exceeds, entries_of

_KEYS = ["condition", "level"]
_COLUMNS = ["model", *_KEYS, "mild", "class", "loss_a", "loss_b", "verdict"]


def by_level(pairs: list[Pair]) -> pd.DataFrame:
    """Per condition, level and class: the share of the photos that each model loses to it."""
    rows = []
    for pair in pairs:
        of_a, of_b = _losses(pair.a), _losses(pair.b)
        if of_a is None or of_b is None:
            continue
        for row in pair.joined(of_a, of_b, [*_KEYS, "class"]).to_dict("records"):
            a, b = ([row[key + end] for key in ("low", "loss", "high")] for end in ("_a", ""))
            # Among so many levels, a difference counts only where one model is shown to be fragile.
            verdict = "no clear change"
            if row["is_fragile"] and clearly_exceeds(b, a):
                verdict = "worse"
            elif row["is_fragile_a"] and clearly_exceeds(a, b):
                verdict = "better"
            figures = {"loss_b": row["loss"], "verdict": verdict}
            rows.append(row | {"model": pair.name, **figures})
    return pd.DataFrame(rows, columns=_COLUMNS)


def _losses(run: Run) -> pd.DataFrame | None:
    """From the run's first `stress` that has results."""
    for entry in entries_of(run, "stress"):
        prefix, tables = "" if entry["id"] == "stress" else f"{entry['id']}-", run.tables
        if (levels := tables.get(f"{prefix}stress")) is not None:
            levels = levels.assign(is_fragile=levels["mild"] & (levels["verdict"] == "confirmed"))
            losses = tables[f"{prefix}stress-by-class"].astype({"low": float, "high": float})
            keys = ["model", *_KEYS]
            return losses.merge(levels[[*keys, "mild", "is_fragile"]], on=keys)
    return None


def statements(pair: Pair, table: pd.DataFrame) -> Iterator[Statement]:
    """From this pair's rows of `by_level`: one for each condition that clearly changed."""
    clear = table[table["verdict"] != "no clear change"]
    clear = clear.assign(size=(clear["loss_b"] - clear["loss_a"]).abs())
    clear = clear.sort_values(["verdict", "size"], ascending=False)
    for row in clear.drop_duplicates(["condition", "verdict"]).to_dict("records"):
        photos = "all photos" if pd.isna(row["class"]) else f"the {row['class']} photos"
        yield Statement(
            f"B bears {row['condition']} {row['verdict']}: at {row['level']:g}, the errors on "
            f"{photos} change by {100 * row['loss_b']:+.0f} points, and by "
            f"{100 * row['loss_a']:+.0f} for A.",
            row["verdict"] == "worse",
        )
    if same := [name for name in table["condition"].unique() if name not in {*clear["condition"]}]:
        yield Statement(f"Under mild stress, there is no clear change for {listing(same)}.")
    if table.empty and all(entries_of(run, "stress") for run, _ in pair.sides):
        yield Statement("Stress can't be compared, as the runs tried no level in common.")
