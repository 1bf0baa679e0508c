"""The study at its two sizes."""

from pathlib import Path

import xaibench


class Coating(xaibench.Study):
    """Which explainer is correct, clean and fast on coated rings? Synthetic parts, or your own."""

    name = "coating"
    spec = Path(__file__).with_name("coating.yaml")


class CoatingQuick(xaibench.Study):
    """The coating study at 448×448 instead of 896×896."""

    name = "coating-quick"
    spec = Path(__file__).with_name("coating-quick.yaml")
