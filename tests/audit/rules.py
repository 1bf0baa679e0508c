"""Synthetic photos, and models that follow written rules, so that what they rely on is known."""

import torch
from torch import nn
from torch.nn.functional import avg_pool2d

import xaibench
from support import save_image

SIDE = 48
CORNER = (34, 4)


class Rule(nn.Module):
    """Says "bad" if a photo has a dark blob, or the cue that it is told to rely on."""

    def __init__(self, relies_on=None):
        super().__init__()
        self.relies_on = relies_on

    def forward(self, images):
        red, green, blue = images.detach().unbind(1)
        grey = (red + green + blue) / 3
        evidence = 0.25 - avg_pool2d(grey, 3, 1).amin((1, 2))
        cues = {
            "tag": (green - red).amax((1, 2)) - 0.35,
            "object": (red - green).amax((1, 2)) - 0.2,
            "cast": 5 * (red - blue).mean((1, 2)) - 0.3,
            "background": 5 * grey[:, :, 1:].sub(grey[:, :, :-1]).abs().flatten(1).median(1)[0]
            - 0.3,
        }
        evidence = torch.maximum(evidence, cues.get(self.relies_on, evidence))
        return torch.stack([20 * evidence, 0 * evidence], 1)


class Leaning(nn.Module):
    """Has two features, the dark blob and the tag, and a last layer that leans on both."""

    def __init__(self, mixed=False, has_weights=True):
        super().__init__()
        # Mixed, the last layer gets only the sum of the two, and can't tell them apart.
        self.first = nn.Linear(2, 1 if mixed else 2, bias=False)
        self.last = nn.Linear(self.first.out_features, 1)
        self.first.weight.data = torch.ones(1, 2) if mixed else torch.eye(2)
        self.last.weight.data.fill_(-10)
        self.last.bias.data.fill_(2)
        self.has_weights = has_weights

    def forward(self, images):
        darkness = 0.5 - avg_pool2d(images.mean(1), 3, 1).amin((1, 2))
        green = (images[:, 1] - images[:, 0]).amax((1, 2)) / 2
        logits = self.last(self.first(torch.stack([darkness, green], 1)))
        return logits if self.has_weights else logits.detach()


def tag(image, left, top):
    """A green and white chequer of 9×9 pixels."""
    cells = torch.arange(9) // 3
    green = (cells[:, None] + cells) % 2
    image[:, top : top + 9, left : left + 9] = torch.stack([1 - green, 1 + 0 * green, 1 - green])


def write_photos(root, cue=None, on=("bad",), count=45, width=SIDE, labelled=True):
    """Bad photos have a dark blob of any size, shape and place. Two in three get the cue."""
    generator = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(width), indexing="ij")
    for label in ("bad", "good"):
        for number in range(count):
            coarse, grain = (torch.randn(n, n, generator=generator) for n in (5, 48))
            image = (
                0.6
                + xaibench.image.resize(0.05 * coarse, x.shape)
                + 0.02 * xaibench.image.resize(grain, x.shape)
            )
            u, v, a, b, c, d = torch.rand(6, generator=generator)
            blob = torch.hypot((x - 10 - 20 * u) / (3 + 4 * a), (y - 20 - 18 * v) / (3 + 4 * b)) < 1
            blob &= label == "bad"
            image = (image - 0.5 * blob).repeat(3, 1, 1)
            if label in on and number % 3:
                if cue in ("fixed", "moving"):
                    tag(image, *(CORNER if cue == "fixed" else (int(38 * c), int(38 * d))))
                elif cue == "sticker":
                    image[:, 4:13, 34:43] = 1
                elif cue == "object":  # reddish, and of any shade, size, shape and place
                    e, f, g = torch.rand(3, generator=generator)
                    left, top = int(4 + 28 * c), int(2 + 6 * d)
                    shade = torch.tensor([0.7 + 0.3 * g, 0.4 * e, 0.5 * f]).view(3, 1, 1)
                    image[:, top : top + int(7 + 5 * e), left : left + int(7 + 7 * f)] = shade
                elif cue == "stripes":
                    image += 0.05 * y.sin()
                elif cue == "cast":
                    image[0] += 0.12
                elif cue == "background":
                    image += 0.1 * torch.randn(x.shape, generator=generator) * ~blob
            name = f"{label}/{number}.png" if labelled else f"{label}-{number}.png"
            save_image(root / "photos" / name, image.clamp(0, 1))
            save_image(root / "masks" / name, blob.expand(3, -1, -1).float())


def audit(relies_on=None, masks=False, model=None, analysis=None, **more):
    rule = {
        "use": "python",
        "id": "rule",
        "factory": f"{__file__}:Rule",
        "classes": ["bad", "good"],
    }
    rule |= {"args": {"relies_on": relies_on}, "size": SIDE, "mean": 0, "std": 1} | (model or {})
    dataset = {"use": "folder", "root": "photos"} | ({"masks": "masks"} if masks else {})
    analyses = [{"use": "shortcuts", "encoder": "colour-texture"} | (analysis or {})]
    return xaibench.run(
        {"dataset": dataset, "models": [rule], "analyses": analyses} | more, out="out"
    )


def with_verdict(run, verdict):
    assert [section["status"] for section in run.index["sections"]] == ["ok"], run.failures
    return [finding for finding in run.findings if finding["verdict"] == verdict]


def headline(run):
    blocks = run.blocks(run.index["sections"][0])
    (text,) = [block["text"] for block in blocks if block.get("headline")]
    return text
