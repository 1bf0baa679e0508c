"""Write the label table of the magnetic-tile photos, with masks, tiles and a split by tile.

    python tests/benchmarks/magnetic_table.py DATA/magnetic-tile labels.csv

Use it as `dataset: {use: table, file: labels.csv, root: DATA/magnetic-tile}`. The photos and masks
are those of Huang and others, "Saliency of magnetic tile surface defects".
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

# A tile was shot at up to six exposures, under file numbers that are usually within 150 of each
# other and at most 360 apart. Joining two tiles by mistake is harmless; parting one would leak.
LARGEST_GAP = 400
FOLDS = ("test", "test", "val", *["train"] * 5)


def label_table(root):
    photos = sorted(root.glob("images/*/*.jpg"))
    if not photos:
        sys.exit(f"{root} has no photos in images/CLASS/.")
    table = pd.DataFrame(
        {
            "image": f"images/{photo.parent.name}/{photo.name}",
            "label": photo.parent.name,
            "mask": f"masks/{photo.parent.name}/{photo.stem}.png",
        }
        for photo in photos
    )
    # Across classes, as one tile can be filed under two.
    numbers = table["image"].str.extract(r"num_(\d+)")[0].astype(int).sort_values()
    tiles = (numbers.diff() > LARGEST_GAP).cumsum()
    table["group"] = "tile-" + numbers.groupby(tiles).transform("min").astype(str)
    folds = StratifiedGroupKFold(len(FOLDS)).split(table, table["label"], table["group"])
    for split, (_, rows) in zip(FOLDS, folds, strict=True):
        table.loc[rows, "split"] = split
    return table


if __name__ == "__main__":
    labels = label_table(Path(sys.argv[1]))
    labels.to_csv(sys.argv[2], index=False)
    print(labels.groupby(["label", "split"])["group"].agg(photos="size", tiles="nunique").unstack())
