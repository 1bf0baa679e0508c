"""How far the proxy mask agrees with real ones. Usage: bench_proxy_mask.py IMAGES MASKS"""

import sys

import pandas as pd

import xaibench

dataset = xaibench.resolve("dataset", {"use": "folder", "root": sys.argv[1], "masks": sys.argv[2]})
proxy, fitting = xaibench.resolve("mask", "proxy"), xaibench.Preprocessing(size=224, mean=0, std=1)
rows = []
for item in dataset.items():
    photo = fitting.fit(dataset.read(item))
    marked = proxy.marked(photo.image)
    both, real, guessed = (
        float(mask.double().mean()) for mask in (marked & photo.mask, photo.mask, marked)
    )
    row = {"class": item.label, "proxy_area": guessed}
    if real:
        row |= {"iou": both / (real + guessed - both), "covered": both / real, "real_area": real}
        row["chance_iou"] = real * guessed / (real + guessed - real * guessed)
    rows.append(row)
table = pd.DataFrame(rows)
print(table.groupby("class").mean().assign(n=table.groupby("class")["iou"].count()).round(3))
faulty = table.dropna()
print(
    faulty.drop(columns="class").mean().round(3).to_dict(),
    len(faulty),
    xaibench.stats.mean_interval(faulty["iou"]),
)
