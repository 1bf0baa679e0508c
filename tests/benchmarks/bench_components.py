"""Times every installed explainer and metric at its defaults, beside what its passes must cost.

python tests/benchmarks/bench_components.py PHOTO SETTING [--cli] [--only NAME...]

Times are CPU seconds per photo, so run it on one thread. `own` is the component alone, after a
warm-up; `floor` is the passes that it made, at the tuned path's rate. `call` is a whole call of
`xaibench.explain` or `score` for one photo. With --cli, `xaibench run` does the work instead, with
three explainers under each metric, and `check` is what `xaibench check` expected.
"""

import argparse
import functools
import json
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import timm
import torch
from typer.testing import CliRunner

import xaibench
from xaibench.cli.main import app
from xaibench.engine.estimate import estimate
from xaibench.engine.setup import set_up
from xaibench_standard.demo import small_cnn

SETTINGS = {
    "small": (None, (64, 64)),
    "224": ("resnet18.tv_in1k", (224, 224)),
    "wide": ("mobilenetv3_small_100.lamb_in1k", (384, 512)),
}
SCALING = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
JUDGED = ["gradient", "input-x-gradient", "edges"]
METHODS = {"explainer": "explain", "metric": "score", "analysis": "analyse"}
# Only so that a warm-up is short.
FEWER = {"samples": 100, "orders": 1, "maps": 8}


def network(setting):
    arch = SETTINGS[setting][0]
    torch.manual_seed(0)
    return (timm.create_model(arch, pretrained=True) if arch else small_cnn(4)).eval()


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def seconds(work, *arguments, **options):
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


class Meter:
    """Notes the time and the passes of each outermost call of a component."""

    def __init__(self, model):
        self.rows, self.passes, self.busy = defaultdict(list), Counter(), False
        forward, mixtures = type(model.module).forward, type(model).mixtures

        def counted(module, images):
            self.passes[images.requires_grad and torch.is_grad_enabled()] += len(images)
            return forward(module, images)

        def counted_mixtures(model, image, cover, segments, kept):
            before = self.passes[False]
            logits = mixtures(model, image, cover, segments, kept)
            self.passes[False] = before + len(kept)
            return logits

        type(model.module).forward, type(model).mixtures = counted, counted_mixtures
        batch = torch.rand(next(model.batches(10**6)).stop, 3, *model.preprocessing.size)
        self.forward, self.gradient = (
            min(seconds(work, batch) for _ in range(4)) / len(batch)
            for work in (model, functools.partial(model.gradient, target=0))
        )
        print(f"a pass: {self.forward * 1e3:.2f} ms; a gradient: {self.gradient * 1e3:.2f} ms")

    def watch(self, kind, name):
        cls = type(xaibench.resolve(kind, name))
        method = getattr(cls, METHODS[kind])

        def watched(component, *arguments):
            if self.busy:
                return method(component, *arguments)
            self.busy, self.passes, start = True, Counter(), time.process_time()
            try:
                result = method(component, *arguments)
                return list(result) if kind == "analysis" else result
            finally:
                own, self.busy = time.process_time() - start, False
                floor = self.passes[False] * self.forward + self.passes[True] * self.gradient
                row = {"passes": self.passes[False], "gradients": self.passes[True]}
                self.rows[component.name].append(row | {"floor": floor, "own": own})

        setattr(cls, METHODS[kind], watched)


def through_python(meter, net, image, names):
    mask = torch.zeros(1, *image.shape[1:])
    mask[:, 10:40, 20:50] = 1
    maps = xaibench.explain(net, image, "gradient", **SCALING)
    for kind, name in names:
        work = functools.partial(xaibench.explain, net, image, name, **SCALING)
        if kind == "metric":
            work = functools.partial(xaibench.score, net, image, maps, name, masks=mask, **SCALING)
        given = dict(xaibench.resolve(kind, name))
        try:
            work(**{key: n for key, n in FEWER.items() if given.get(key, 0) > n})
            call = seconds(work)
        except xaibench.NotApplicable:
            continue
        if meter.rows[name]:
            yield {"name": name, **meter.rows[name][-1], "call": call}


def through_cli(meter, setting, image, names, folder):
    for part, picture in (("photos", image), ("masks", (image > image.median()).float())):
        (folder / part / "0").mkdir(parents=True)
        for number, axes in enumerate(([], [2])):
            xaibench.image.to_picture(picture.flip(axes)).save(
                folder / part / "0" / f"{number}.png"
            )
    classes = range(network(setting)(image[None]).shape[1])
    model = {"use": "python", "factory": f"{__file__}:network", "args": {"setting": setting}}
    spec = {
        "dataset": {"use": "folder", "root": "photos", "masks": "masks"},
        "models": [model | SCALING | {"size": image.shape[1:], "classes": list(map(str, classes))}],
        "explainers": list(dict.fromkeys(JUDGED + [n for kind, n in names if kind == "explainer"])),
        "metrics": [{"use": name, "for": JUDGED} for kind, name in names if kind == "metric"],
        "analyses": ["classification", "ranking"],
    }
    (file := folder / "spec.yaml").write_text(json.dumps(spec))
    with patch("time.perf_counter", time.process_time):
        expected = estimate(set_up(file), Path("unused")).set_index("step")["seconds"] / 2
    for name in spec["analyses"]:
        meter.watch("analysis", name)
    meter.rows.clear()
    print(f"the run: {seconds(cli, 'run', file, '--out', folder / 'out'):.1f} s")
    for name, rows in meter.rows.items():
        yield {"name": name, **pd.DataFrame(rows).sum() / 2, "check": expected.get(name)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("setting", choices=SETTINGS)
    parser.add_argument("--cli", action="store_true")
    parser.add_argument("--only", nargs="+", help="components, or the kinds explainer and metric")
    arguments = parser.parse_args()
    net, size = network(arguments.setting), SETTINGS[arguments.setting][1]
    preprocessing = xaibench.Preprocessing(size=size, **SCALING)
    image = preprocessing.fit(xaibench.read_photo(arguments.photo)).image
    meter = Meter(xaibench.predictor(xaibench.Network(net, preprocessing), torch.device("cpu")))
    names = [
        (kind, listed["name"])
        for kind in ("explainer", "metric")
        for listed in json.loads(cli("list", f"{kind}s", "--json"))
        if listed["bundle"] != "preset" and listed["name"] != "map-folder"
        if {kind, listed["name"]} & set(arguments.only or [kind])
    ]
    for kind, name in names:
        meter.watch(kind, name)
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(
            through_cli(meter, arguments.setting, image, names, Path(folder))
            if arguments.cli
            else through_python(meter, net, image, names)
        )
    table["over the floor"] = table["own"] - table["floor"]
    print(table.sort_values("over the floor", ascending=False).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
