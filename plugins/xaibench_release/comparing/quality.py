"""How the measures of a model's own task changed."""

from collections.abc import Iterator

import pandas as pd

from xaibench_release.comparing.pair import Pair, Statement, clearly_exceeds


def statements(pair: Pair) -> Iterator[Statement]:
    """Each overall measure, and a class's where it clearly changed. Not for a classifier."""
    model = pair.b.index["models"][pair.new]
    if model.get("task", "classification") == "classification":
        return
    better = model.get("measures", {})
    for row in pair.joined(pair.a.quality, pair.b.quality, ["name", "label"]).to_dict("records"):
        old, new = ([row[key + end] for key in ("low", "value", "high")] for end in ("_a", ""))
        if better.get(row["name"], "neither") == "neither" or pd.isna([old[1], new[1]]).any():
            continue
        is_overall, has_intervals = pd.isna(row["label"]), pd.notna([old[0], new[0]]).all()
        rises, falls = clearly_exceeds(new, old), clearly_exceeds(old, new)
        is_worse = falls if better[row["name"]] == "higher" else rises
        if not has_intervals:
            # Without an interval, chance is no excuse: a gate must not pass on what isn't known.
            verdict = "with no interval to tell that from chance" if rises or falls else "no change"
        elif rises or falls:
            verdict = f"so B is {'worse' if is_worse else 'better'}"
        else:
            verdict = "which chance can explain"
        if is_overall or (has_intervals and (rises or falls)):
            subject = row["name"] if is_overall else f"{row['name']} of {row['label']}"
            yield Statement(
                f"The {subject} goes from {old[1]:.4g} to {new[1]:.4g}, {verdict}.", is_worse
            )
