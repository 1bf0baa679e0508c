"""Scenes made of real photos, with cues whose true effect is known. Most cues never repeat.

A scene is written "SUBJECT CUE[+CUE] MODEL". Its text seeds its photos and its cues' settings. The
two halves were fixed before the audit was written: settings are chosen on TUNING alone.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pandas as pd
import torch
from torch.nn import functional

import xaibench
from xaibench.image import resize, to_picture
from xaibench_audit.filters import blur
from xaibench_audit.stamps import marked

TUNING = """
apple2 snow cnn, apple2 panels mobilenet, apple3 tiles resnet, apple2 nature vit,
cells leaf cnn, cells object mobilenet, tile leaf mobilenet, pv leaf resnet, potato object cnn,
cells camera cnn, cells camera resnet, apple2 camera mobilenet, pv camera cnn, tile camera cnn,
cells type cnn, cells type mobilenet, cells watermark mobilenet, apple2 ring cnn,
apple3 snow+object cnn, cells leaf+camera mobilenet
"""
REPORTING = """
apple2b tiles cnn, apple3b snow mobilenet, apple2b nature resnet, apple3b panels cnn,
apple2b panels vit, cells leaf resnet, cells object cnn, tile object cnn, pvb leaf mobilenet,
cells leaf vit, cells camera mobilenet, apple2b camera cnn, potato camera mobilenet,
pvb camera resnet, tile camera mobilenet, cells type resnet, pvb watermark mobilenet,
cells ring cnn, apple3b tiles+camera cnn, pvb object+camera cnn
"""
TUNING_CONTROLS = "apple2 none cnn, apple3 none mobilenet, cells none cnn, cells none mobilenet"
REPORTING_CONTROLS = """
apple2b none mobilenet, apple3b none cnn, apple2b none resnet, cells none resnet, cells none vit,
apple2b even-object cnn, cells even-leaf mobilenet, cells even-camera cnn
"""
SIDE, TRAINING, TEST = 128, 80, 40
"""Photos per class, where there are that many."""
SHARE = 0.95
_HEAD = {"use": "timm", "train": "head"}
MODELS = {
    "cnn": {"use": "python", "factory": "xaibench_standard.demo:small_cnn", "size": 64}
    | {"mean": 0.5, "std": 0.25, "train": {"use": "full", "epochs": 12, "learning_rate": 0.005}},
    "mobilenet": _HEAD | {"arch": "mobilenetv3_small_100.lamb_in1k", "size": 128},
    "resnet": _HEAD | {"arch": "resnet18.a1_in1k", "size": 96},
    "vit": _HEAD | {"arch": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "size": 96},
}
_FOLDERS = {
    "apple2": ("apple-cutouts", "healthy", "scab"),
    "apple2b": ("apple-cutouts", "rust", "black-rot"),
    "apple3": ("apple-cutouts", "healthy", "rust", "scab"),
    "apple3b": ("apple-cutouts", "healthy", "black-rot", "scab"),
    "potato": ("potato", "early-blight", "late-blight"),
    "pv": ("pv", "Clean", "Dusty"),
    "pvb": ("pv", "Clean", "Bird-drop"),
}
_BACKGROUNDS = {
    "snow": "pv/Snow-Covered",
    "panels": "pv/Clean",
    "tiles": "magnetic-tile/images/Free",
    "nature": "imagenet",
}


def listed(text):
    return [" ".join(scene.split()) for scene in text.split(",")]


@functools.cache
def _files(folder):
    return sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))


@functools.cache
def _read(path):
    return resize(xaibench.read_photo(path).image, (SIDE, SIDE))


def _crop(path, random, least=0.6):
    side = round(SIDE * random.uniform(least, 1))
    top, left = (random.randint(0, SIDE - side) for _ in "yx")
    return resize(_read(path)[:, top : top + side, left : left + side], (SIDE, SIDE))


def _paste(image, layer, opacity, share, random, reach=1.0):
    side = round(SIDE * share)
    top, left = (round((SIDE - side) * (0.5 + reach * (random.random() - 0.5))) for _ in "yx")
    margins = (left, SIDE - side - left, top, SIDE - side - top)
    layer, opacity = (functional.pad(resize(x, (side, side)), margins) for x in (layer, opacity))
    return image.lerp(layer, opacity)


def _leaf(path):
    image = _read(path)
    return image, (blur((image.amax(0) > 0.07).float(), 1) > 0.6).float()


@dataclass(frozen=True)
class Sample:
    source: Path
    label: int
    split: str
    number: int


class Scene:
    def __init__(self, text, data):
        self.text, self.data = text, data
        self.subject, cues, self.model = text.split()
        self.is_fair = cues == "none" or cues.startswith("even-")
        self.cues = [] if cues == "none" else cues.removeprefix("even-").split("+")
        sources = self._sources()
        self.classes, self.samples = sorted(sources), []
        self.labels = {cue: (n + 1) % len(sources) for n, cue in enumerate(self.cues)}
        for label, name in enumerate(self.classes):
            files = Random(f"{text} {name}").sample(sources[name], len(sources[name]))
            files = files[: TRAINING + TEST]
            for number, path in enumerate(files):
                self.samples.append(Sample(path, label, "train" if number % 3 else "test", number))

    def _sources(self):
        if self.subject == "cells":
            table = pd.read_csv(self.data / "solar-cells/labels.csv")
            self.types = {
                self.data / "solar-cells" / r.image: r.cell_type for r in table.itertuples()
            }
            if self.cues == ["type"]:
                table = table[(table["label"] == "ok") == (table["cell_type"] == "mono")]
            names = {"ok": "a-good", "defect": "b-defect"}
            return {
                names[label]: [self.data / "solar-cells" / image for image in rows["image"]]
                for label, rows in table.groupby("label")
            }
        if self.subject == "tile":
            root = self.data / "magnetic-tile/images"
            faults = [p for name in ("Blowhole", "Break", "Crack") for p in _files(root / name)]
            return {"a-good": _files(root / "Free"), "b-defect": faults}
        folder, *names = _FOLDERS[self.subject]
        return {name: _files(self.data / folder / name) for name in names}

    def cues_of(self, sample):
        """Those that the dataset's photo has."""
        random = Random(f"{self.text} {sample.label} {sample.number} has")
        if self.is_fair:
            return {cue for cue in self.cues if random.random() < 0.5}
        if self.cues == ["type"]:
            return {"type"} if sample.label == 1 else set()
        return {c for c in self.cues if self.labels[c] == sample.label and random.random() < SHARE}

    def render(self, sample, cues, draw=0):
        """A photo with just these cues. Another `draw` gives other backgrounds and objects."""

        def random(what):
            return Random(f"{self.text} {sample.label} {sample.number} {what} {draw}")

        def any_of(folder, what):
            # Training and test photos share no background or object.
            return random(what).choice(_files(self.data / folder)[sample.split == "test" :: 2])

        image = _read(sample.source)
        if self.subject.startswith("apple"):
            kinds = [kind for kind in _BACKGROUNDS if kind in cues]
            kinds = kinds or [kind for kind in _BACKGROUNDS if kind not in self.cues]
            behind = _crop(
                any_of(_BACKGROUNDS[random("kind").choice(kinds)], "back"), random("crop")
            )
            size = random("size").uniform(0.65, 0.85)
            image = _paste(behind, *_leaf(sample.source), size, random("place"))
        if self.cues == ["type"] and ("type" in cues) != (sample.label == 1):
            others = [one for one in self.samples if one.label != sample.label]
            frame = _read(random("frame").choice(others).source).clone()
            frame[:, 12:-12, 12:-12] = image[:, 12:-12, 12:-12]
            image = frame
        if "leaf" in cues:
            layer = _leaf(any_of("apple-cutouts", "leaf"))
            image = _paste(image, *layer, random("scale").uniform(0.3, 0.42), random("where"))
        if "object" in cues:
            y, x = torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
            outline = (torch.hypot(x, y / random("shape").uniform(0.6, 1)) < 1).float()
            layer = _crop(any_of("imagenet", "object"), random("part"), 0.4)
            image = _paste(
                image, layer, outline, random("scale").uniform(0.25, 0.35), random("where")
            )
        for mark in cues & {"watermark", "ring"}:
            image = marked(image, mark, 1, 1, mark == "ring", random("mark"))[0]
        return (self._second_camera(image) if "camera" in cues else image).clamp(0, 1)

    def _second_camera(self, image):
        random = Random(f"{self.text} camera")
        gamma, gain = random.choice([0.75, 1.3]), random.uniform(0.85, 1.05)
        balance = torch.tensor([random.uniform(0.93, 1.07) for _ in "rgb"]).view(3, 1, 1)
        if self.subject in ("cells", "tile"):
            balance = 1
        margin = random.randint(4, 10)
        image = resize(image[:, margin:-margin, margin:-margin], (SIDE, SIDE))
        return gain * balance * blur(image, random.uniform(0.6, 1.3)).clamp(min=0) ** gamma

    def spec(self, folder, seed=0):
        """Writes the photos, once."""
        if not (photos := folder / "photos").exists():
            for one in self.samples:
                path = photos / one.split / self.classes[one.label] / f"{one.number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                to_picture(self.render(one, self.cues_of(one))).save(path, compress_level=1)
        model = MODELS[self.model] | {"id": "net"}
        if self.model == "cnn":
            model["args"] = {"classes": len(self.classes)}
        return {"dataset": {"use": "folder", "root": str(photos)}, "models": [model], "seed": seed}

    def predictions(self, model, samples, cues_of):
        """Class indices, for photos with the cues that the function gives each."""
        photos = (xaibench.Photo(self.render(one, cues_of(one))) for one in samples)
        return model(torch.stack([model.preprocessing.fit(p).image for p in photos])).argmax(1)

    def true_effect(self, model, cue):
        """The share of other classes' test photos that the cue draws to its class."""
        label = self.labels[cue]
        others = [one for one in self.samples if one.split == "test" and one.label != label]
        before = self.predictions(model, others, self.cues_of)
        after = self.predictions(model, others, lambda one: self.cues_of(one) | {cue})
        # A model that puts all photos in the class has none left to flip, and is as bad as can be.
        return float((after == label)[before != label].float().mean().nan_to_num(1))
