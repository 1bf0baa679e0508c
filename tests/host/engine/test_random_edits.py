"""After any series of edits, a resumed run equals a fresh one, and repeats only what they reach.

The project's plugins log each computation with a digest of all that they used for it, which makes
an oracle: the resumed run must compute just what a fresh run does and no earlier run did.
"""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import xaibench
from host.engine.running import reference_run
from support import save_image, write_spec

LOG = """
import xaibench
from xaibench.keys import digest
def log(kind, *used):
    with open("calls.log", "a") as calls:
        print(kind, digest(*used), file=calls)
"""
FILES = {
    "logbook.py": LOG,
    "gain.py": "GAIN = 1\n",
    "shift.py": "SHIFT = 1\n",
    "net.py": """
import json, torch, gain
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.nn.Linear(3, 2)
        bias = json.load(open("bias.json"))
        self.add_bias = lambda logits: logits + bias
    def forward(self, images):
        return self.add_bias(gain.GAIN * self.last(images.mean((2, 3))))
""",
    "maps.py": """
import xaibench, shift
from logbook import log
VERSION = 1
class Lit(xaibench.Explainer):
    name = "lit"
    power: float = 1
    def explain(self, case):
        logits = case.model.module(case.image[None]).detach()
        log("map", case.image, logits, self.power, shift.SHIFT, VERSION)
        return VERSION * case.image**self.power * logits[0, case.target] + shift.SHIFT
@xaibench.hookimpl
def xaibench_explainers(): return [Lit]
""",
    "scores.py": """
import xaibench
from logbook import log
VERSION = 1
class Sum(xaibench.Metric):
    name = "sum"
    better = "higher"
    reads: str = ""
    def score(self, case, attribution):
        extra = getattr(case, self.reads, 0)
        log("score", attribution.values, self.reads, extra, VERSION)
        return VERSION * float(attribution.values.sum() + (extra * case.image).sum())
@xaibench.hookimpl
def xaibench_metrics(): return [Sum]
""",
    "training.py": """
import copy, xaibench
from xaibench.keys import seed_from
from logbook import log
VERSION = 1
class Nudge(xaibench.Trainer):
    name = "nudge"
    masks: bool = False
    def fit(self, data):
        photos = [data.photos.read(name) for name in data.photos]
        used = [(photo.image, photo.mask if self.masks else None) for photo in photos]
        module = copy.deepcopy(data.model.network.module)
        log("training", used, data.labels, VERSION, data.model.module(photos[0].image[None]))
        module.last.bias.data += seed_from(used, data.labels, VERSION) / 2**60
        return module, {}
@xaibench.hookimpl
def xaibench_trainers(): return [Nudge]
""",
    "analyses.py": """
import pandas as pd, xaibench
from logbook import log
VERSION = 1
class Look(xaibench.Analysis):
    name = "look"
    at: str
    def analyse(self, evidence):
        photos = evidence.photos
        values = {
            "pixels": lambda: [photos.cached(n, lambda p: float(p.image.sum())) for n in photos],
            "masks": lambda: [(p.image * p.mask + p.image).sum() for p in map(photos.read, photos)],
            "labels": lambda: [item.label for item in photos.items.values()],
            "scores": lambda: evidence.scores[["value", "label"]].values.tolist(),
        }[self.at]()
        log("analysis", self.at, values, VERSION)
        yield xaibench.Table("seen", pd.DataFrame({"value": [*map(str, values)], "v": VERSION}))
@xaibench.hookimpl
def xaibench_analyses(): return [Look]
""",
}
PHOTOS = 10


class Project:
    """Every edit sets a value that the project never had before."""

    def __init__(self, seed):
        self.random, self.count, self.power = random.Random(seed), 1, 1
        self.labels = ["ab"[number % 2] for number in range(PHOTOS)]
        for name, text in FILES.items():
            Path(name).write_text(text)
        for number in range(PHOTOS):
            self.photo(number), self.mask(number)
        self.weights(), self.config()

    def photo(self, number=None):
        save_image(Path(f"photos/{self.pick(number)}.png"), torch.rand(3, 8, 8))

    def mask(self, number=None):
        save_image(Path(f"masks/{self.pick(number)}.png"), (torch.rand(8, 8) < 0.5).numpy())

    def pick(self, number):
        return self.random.randrange(PHOTOS) if number is None else number

    def label(self):
        number = self.random.choice([2, 3, 4, 5, 8, 9])
        self.labels[number] = "a" if self.labels[number] == "b" else "b"

    def weights(self):
        save_file({"last.weight": torch.randn(2, 3), "last.bias": torch.randn(2)}, "w.safetensors")

    def config(self):
        Path("bias.json").write_text(str(self.count / 10))

    def helper(self):
        name = self.random.choice(["gain", "shift"])
        Path(f"{name}.py").write_text(f"{name.upper()} = {self.count}\n")

    def plugin(self):
        name = self.random.choice(["maps.py", "scores.py", "training.py", "analyses.py"])
        Path(name).write_text(FILES[name].replace("VERSION = 1", f"VERSION = {self.count}"))

    def comment(self):
        with Path(self.random.choice(list(FILES))).open("r+") as file:
            text = file.read()
            file.seek(0)
            file.write(f"# edit {self.count}\n{text}")

    def parameter(self):
        self.power = self.count

    def run(self, out, start=xaibench.run):
        rows = [f"{n}.png,{c},{'train' if n < 6 else 'test'}" for n, c in enumerate(self.labels)]
        Path("labels.csv").write_text("\n".join(["image,label,split", *rows]))
        model = {"use": "python", "factory": "net.py:Net", "weights": "w.safetensors", "size": 8}
        model |= {"mean": 0, "std": 1, "classes": ["a", "b"]}
        spec = write_spec(
            Path.cwd(),
            dataset={"use": "table", "file": "labels.csv", "root": "photos", "masks": "masks"},
            models=[
                model | {"id": "plain"},
                model | {"id": "trained", "train": "nudge"},
                model | {"id": "with masks", "train": {"use": "nudge", "masks": True}},
            ],
            explainers=[{"use": "lit", "power": self.power}],
            metrics=[{"use": "sum", "sweep": {"reads": ["", "mask", "label"]}}],
            analyses=[{"use": "look", "sweep": {"at": ["pixels", "masks", "labels", "scores"]}}],
            plugins=["maps.py", "scores.py", "training.py", "analyses.py"],
        )
        Path("calls.log").write_text("")
        run = start(spec, out)
        assert not run.failures
        return run, Path("calls.log").read_text().splitlines()


EDITS = ["photo", "mask", "label", "weights", "config", "helper", "plugin", "comment", "parameter"]


@pytest.mark.parametrize("seed", range(2))
def test_a_resumed_run_equals_a_fresh_one_and_repeats_nothing(seed):
    torch.manual_seed(seed)
    project = Project(seed)
    earlier = set(project.run("out")[1])
    for edit in project.random.sample([*EDITS, "photo", "mask", "plugin"], 12):
        project.count += 1
        getattr(project, edit)()
        shutil.rmtree("fresh", ignore_errors=True)
        resumed, computed = project.run("out")
        fresh, needed = project.run("fresh", reference_run)
        for table in ("predictions", "scores"):
            pd.testing.assert_frame_equal(getattr(resumed, table), getattr(fresh, table), rtol=1e-5)
        assert resumed.manifest["hashes"] == fresh.manifest["hashes"], edit
        assert resumed.tables.keys() == fresh.tables.keys()
        for name, table in fresh.tables.items():
            assert resumed.tables[name].equals(table), edit
        assert sorted(computed) == sorted(set(needed) - earlier), edit
        earlier |= set(needed)
