"""What changed between two runs, paired by photo."""

from collections.abc import Iterator

import pandas as pd

from xaibench import InputError
from xaibench.contracts import Comparison, Run
from xaibench.errors import listing
from xaibench_release.comparing import cues, findings, predictions, quality, scores, stress
from xaibench_release.comparing.pair import Pair, Statement, redefined


def compare(a: Run, b: Run, rebuild: bool) -> Comparison:
    """With `rebuild`, each model is also tried on the cues that only the other's run raised."""
    pairs = _pairs(a, b)
    tables = {
        "classes": predictions.by_class(pairs),
        "slices": predictions.by_slice(pairs),
        "stress": stress.by_level(pairs),
        "cues": cues.by_cue(pairs, rebuild),
    }
    statements = list(map(Statement, _setting(a, b)))
    for pair in pairs:
        own = {name: table[table["model"] == pair.name] for name, table in tables.items()}
        statements += predictions.statements(pair, own["classes"], own["slices"])
        statements += quality.statements(pair)
        statements += stress.statements(pair, own["stress"])
        statements += cues.statements(own["cues"])
        statements += findings.statements(pair)
    return Comparison(
        statements=[one.text for one in statements],
        changed=pd.concat(map(predictions.changed, pairs), ignore_index=True),
        scores=scores.changes(pairs),
        tables=tables,
        worse=[one.text for one in statements if one.shows_b_worse],
    )


def _pairs(a: Run, b: Run) -> list[Pair]:
    """Models are paired by id; two runs of one model each are paired whatever the ids."""
    ids_a, ids_b = list(a.index["models"]), list(b.index["models"])
    pairs = [Pair(a, b, name, name) for name in ids_a if name in ids_b]
    if len(ids_a) == len(ids_b) == 1:
        pairs = [Pair(a, b, ids_a[0], ids_b[0])]
    if not pairs:
        raise InputError(f"The runs share no model id: A has {listing(ids_a)}, B {listing(ids_b)}.")
    if any(pair.predictions.empty for pair in pairs):
        raise InputError("The runs share no evaluated photo, so nothing can be paired.")
    return pairs


def _setting(a: Run, b: Run) -> Iterator[str]:
    """What differs besides the models, as it could explain a change."""
    if a.manifest["hashes"]["data"] != b.manifest["hashes"]["data"]:
        yield "The photos, labels or masks differ. Photos are paired by name, with B's labels."
    for section, outcome in (("explainers", ""), ("metrics", ", which is left out")):
        if other := redefined(a, b, section):
            yield f"Settings differ for {listing(other)}{outcome}."

    def analyses(run: Run) -> set[str]:
        return {section["id"] for section in run.index["sections"] if section["status"] == "ok"}

    if only_one := sorted(analyses(a) ^ analyses(b)):
        yield f"Only one of the runs has {listing(only_one)}, which can explain other findings."
