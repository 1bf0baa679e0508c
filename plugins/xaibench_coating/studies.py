"""The study at its two sizes."""

from pathlib import Path

import yaml

import xaibench


class Coating(xaibench.Study):
    """Which explainer is correct, clean and fast on coated rings? Synthetic parts, or your own."""

    name = "coating"
    spec = Path(__file__).with_name("coating.yaml")


def _quick() -> dict:
    spec = yaml.safe_load(Coating.spec.read_bytes())
    spec["dataset"]["size"] = spec["models"][0]["size"] = 448
    spec["dataset"]["source"]["size"] = 640
    return spec | {"title": f"{spec['title']} (quick)"}


class CoatingQuick(xaibench.Study):
    """The coating study at 448×448 instead of 896×896."""

    name = "coating-quick"
    spec = _quick()
