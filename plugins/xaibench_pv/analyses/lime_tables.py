"""The paper's LIME tables, from one row per model and photo.

Rows have the columns model, image, label, predicted, class, confidence, r2, mse and superpixels.
"""

import pandas as pd

from xaibench.stats import grouped_share_interval, summarise


def summary(fits: pd.DataFrame) -> pd.DataFrame:
    """Per model and figure: n, the value and its interval. Deciles are over all rows."""
    low = fits["r2"] < fits["r2"].quantile(0.1)
    shares = {
        "low_r2_share": low.where(fits["r2"].notna()),
        "high_k_share": fits["superpixels"] > fits["superpixels"].quantile(0.9),
    }
    ranges = {"r2": (None, 1), "confidence": (0, 1), "superpixels": (1, None)}
    parts = [
        summarise(fits, ["model"], column, bounds).assign(figure=column)
        for column, bounds in ranges.items()
    ]
    tenth = fits.groupby("model", sort=False)["r2"].quantile(0.1).to_numpy()
    parts.insert(1, parts[0][["model", "n", "left_out"]].assign(figure="r2_p10", mean=tenth))
    for figure, flags in shares.items():
        flagged = fits.assign(flag=flags.astype(float))
        part = summarise(flagged, ["model"], "flag")
        known = (rows.dropna(subset="flag") for _, rows in flagged.groupby("model", sort=False))
        part[["low", "high"]] = [
            grouped_share_interval(rows["flag"], rows.get("group")) for rows in known
        ]
        parts.append(part.assign(figure=figure))
    table = pd.concat(parts, ignore_index=True).rename(columns={"mean": "value"})
    return table[["figure", "model", "n", "left_out", "value", "low", "high"]]


def worst_tail(
    fits: pd.DataFrame, count: int, confidence_weight: float, superpixel_weight: float
) -> pd.DataFrame:
    fits = fits.dropna(subset="r2")
    above_least = fits["superpixels"] - fits["superpixels"].min()
    badness = (
        (1 - fits["r2"])
        + confidence_weight * (1 - fits["confidence"])
        + superpixel_weight * above_least / max(above_least.max(), 1)
    )
    ranked = fits.assign(badness=badness).sort_values(["badness", "image"], ascending=[False, True])
    chosen = ranked.groupby(["model", "class"]).head(count)
    order = {model: place for place, model in enumerate(fits["model"].unique())}
    return chosen.sort_values("class", kind="stable").sort_values(
        "model", kind="stable", key=lambda models: models.map(order)
    )


def exemplars(fits: pd.DataFrame, least_confidence: float) -> pd.DataFrame:
    """Per model, the best fit of the confident, correct photos and the worst of the confident."""
    lines = []
    for _, rows in fits.dropna(subset="r2").groupby("model", sort=False):
        rank = rows["r2"].rank(ascending=False, method="min").astype(int)
        percentile = (len(rows) - rank) / (len(rows) - 1) if len(rows) > 1 else 1.0
        ranked = rows.assign(rank=rank, percentile=percentile).sort_values(["rank", "image"])
        confident = ranked[ranked["confidence"] >= least_confidence]
        correct = confident[confident["label"] == confident["predicted"]]
        for exemplar, wanted, end in (("best", correct, 0), ("worst", confident, -1)):
            row = (ranked if wanted.empty else wanted).iloc[end]
            lines.append({**row, "exemplar": exemplar, "fallback": wanted.empty})
    columns = ["model", "exemplar", "image", "label", "predicted", "confidence", "r2", "mse"]
    return pd.DataFrame(lines, columns=[*columns, "rank", "percentile", "fallback"])
