"""The two specs, and the dataset that says where its photos are to be had."""

from collections.abc import Iterable
from pathlib import Path

import yaml

import xaibench


class Photos(xaibench.Dataset):
    """Your copy of the photovoltaic study's photos, in class folders."""

    name = "pv-photos"
    root: Path | None = None
    """The folder that holds the class folders."""
    masks: Path | None = None
    """A parallel tree of real masks, which then replace the proxy."""

    def items(self) -> Iterable[xaibench.Item]:
        return self._folder().items()

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        return self._folder().read(item)

    def passed_over(self) -> dict[str, int]:
        return self._folder().passed_over()

    def _folder(self) -> xaibench.Dataset:
        if self.root is None:
            raise xaibench.InputError(
                "The study's photos can't be shipped with xaibench. Download 'Solar Panel Images "
                "Clean and Faulty Images' from https://www.kaggle.com/datasets/pythonafroz/"
                "solar-panel-images and add --set dataset.root=FOLDER, where FOLDER holds the "
                "six class folders."
            )
        folder = {"use": "folder", "root": self.root, "masks": self.masks}
        return xaibench.resolve("dataset", folder)


class Pv(xaibench.Study):
    """The photovoltaic study: five networks under LIME, occlusion and Integrated Gradients."""

    name = "pv"
    spec = Path(__file__).with_name("pv.yaml")


def _quick() -> dict:
    spec = yaml.safe_load(Pv.spec.read_bytes())
    return spec | {
        "title": f"{spec['title']} (quick)",
        "models": [
            model for model in spec["models"] if model["id"] in ("baseline", "efficientnet-b0")
        ],
        "explainers": [
            entry | {"samples": 400}
            if isinstance(entry, dict) and entry["use"] == "lime"
            else entry
            for entry in spec["explainers"]
        ],
        "sample": {"per_class": 4},
    }


class PvQuick(xaibench.Study):
    """The photovoltaic study with two networks, four photos per class and 400 LIME samples."""

    name = "pv-quick"
    spec = _quick()
