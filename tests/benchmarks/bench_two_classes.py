"""Whether maps follow the class: two ImageNet photos side by side, explained once for each.

    python tests/benchmarks/bench_two_classes.py ARCH PICTURE.png PHOTO PHOTO...

Photos lie in folders named by WordNet id, and the first half is paired with the second. It prints
the mean share of a map's heat that is on its own class's half, where a class-blind map has 0.5.
"""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from timm.data import ImageNetInfo
from torchvision.transforms.functional import to_tensor
from torchvision.utils import save_image

import xaibench
from xaibench.image import pictures

EXPLAINERS = ["attention-rollout", "gradient-attention", "legrad", "lrp", "fullgrad", "grad-cam"]
SIDE, SHOWN = 224, 8


def main(arch, picture, *photos):
    net = timm.create_model(arch, pretrained=True).eval()
    scaling = {key: net.pretrained_cfg[key] for key in ("mean", "std")}
    count, classes = len(photos) // 2, ImageNetInfo().label_names()
    pairs = list(zip(photos[:count], photos[count:], strict=False))
    targets = [classes.index(Path(photo).parent.name) for pair in pairs for photo in pair]
    images = torch.stack([torch.cat(list(map(half, pair)), 2) for pair in pairs])
    images = images.repeat_interleave(2, 0)
    rows = [images[:SHOWN]]
    for name in EXPLAINERS:
        try:
            maps = xaibench.explain(net, images, name, target=targets, **scaling)
        except xaibench.NotApplicable as refusal:
            print(f"{name}: {refusal}")
            continue
        halves = torch.stack([one.heat.view(SIDE, 2, -1).sum((0, 2)) for one in maps])
        own = torch.where(torch.arange(len(maps)) % 2 == 0, *halves.T) / halves.sum(1)
        print(f"{name}: {own.nan_to_num(0.5).mean():.2f} over {len(maps)} maps")
        heats = (pictures.stretched(one.heat) for one in maps[:SHOWN])
        rows.append(torch.stack([pictures.coloured(heat) for heat in heats]))
    save_image(torch.cat(rows), picture, nrow=len(rows[0]))


def half(photo):
    return to_tensor(ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE // 2, SIDE)))


if __name__ == "__main__":
    main(*sys.argv[1:])
