"""Synthetic parts whose logit is written into one pixel, so that a test sets every prediction."""

import numpy as np
from torch import nn

from support import save_image

SIDE = 12


class Detector(nn.Module):
    """Reads the logit of `defect`, in sixteenths, from one channel of the first pixel."""

    def __init__(self, channel=0, sign=1):
        super().__init__()
        self.channel, self.sign = channel, sign

    def forward(self, images):
        return self.sign * ((255 * images[:, self.channel, 0, :1]).round() - 128) / 16


def detector(defect_first=False, channel=0, **changes):
    """A spec entry. On channel 1 it is a second model, which reads the column `second_score`."""
    return {
        "use": "python",
        "id": "net",
        "factory": f"{__file__}:Detector",
        "args": {"channel": channel, "sign": -1 if defect_first else 1},
        "classes": ["defect", "ok"] if defect_first else ["ok", "defect"],
        "returns": "logits",
        "size": SIDE,
        "mean": 0,
        "std": 1,
    } | changes


def inspected_parts(folder, table):
    """A dataset entry for a table with label and score. A `tint` makes a photo bluer."""
    random, names = np.random.default_rng(0), [f"photos/{n:03}.png" for n in range(len(table))]
    for name, row in zip(names, table.to_dict("records"), strict=True):
        pixels = random.integers(60, 160, (SIDE, SIDE, 3))
        pixels += np.array([-1, 0, 1]) * int(row.get("tint", 0))
        pixels[0, 0, :2] = 128 + 16 * np.array([row["score"], row.get("second_score", 0)])
        save_image(folder / name, pixels.astype(np.uint8))
    listed = table.drop(columns=["score", "second_score", "tint"], errors="ignore")
    listed.assign(image=names).to_csv(folder / "labels.csv", index=False)
    return {"use": "table", "file": str(folder / "labels.csv")}


def scores(labels, right):
    """Those with which a detector is right or wrong on each photo."""
    return np.where((np.asarray(labels) == "defect") == np.asarray(right), 2, -2)
