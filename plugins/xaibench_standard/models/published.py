"""What networks from a model zoo share."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import xaibench


class PublishedModel(xaibench.Model):
    weights: Path | None = None
    """Your own checkpoint of this network, in place of the published weights."""
    classes: list[str] | None = None
    """In output order. By default the dataset's, sorted; the published ones if it is unchanged."""
    size: xaibench.Size | None = None
    """Height and width. Like mean and std, by default what the network was published with."""
    resize: xaibench.Resize = "stretch"
    """How a photo of another shape is fitted."""
    mean: xaibench.Mean | None = None
    """What is subtracted from values in [0, 1]."""
    std: xaibench.Std | None = None
    """What they are then divided by."""

    def own_classes(self, classes: Sequence[str]) -> Sequence[str]:
        """The classes of a network that is yours, or is about to be trained."""
        if not (self.classes or classes):
            raise xaibench.InputError(
                "The photos have no labels, so list the network's classes under `classes`."
            )
        return self.classes or classes

    def preprocessing(
        self,
        size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        channels: xaibench.Channels = "rgb",
    ) -> xaibench.Preprocessing:
        """The published values, unless the spec gives others."""
        mean, std = self.mean or mean, self.std or std
        count = 1 if channels == "grey" else 3
        if not {len(mean), len(std)} <= {1, count}:
            raise xaibench.InputError(
                f"The network takes {count} channel(s): give a mean and std that fit.", ("mean",)
            )
        given = {"size": self.size or size, "mean": mean, "std": std}
        return xaibench.Preprocessing(resize=self.resize, channels=channels, **given)


def published_classes(words: Sequence[str], classes: Sequence[str]) -> Sequence[str]:
    """Distinct names for the outputs; WordNet ids if the dataset has ImageNet's own folders."""
    from timm.data import ImageNetInfo

    ids = ImageNetInfo().label_names()
    if len(words) == len(ids) and "tench" in words[0] and set(classes) & set(ids):
        return ids
    counts = Counter(words)
    return [word if counts[word] == 1 else f"{word} ({n})" for n, word in enumerate(words)]
