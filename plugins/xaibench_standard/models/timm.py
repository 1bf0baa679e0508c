"""Networks from timm."""

from collections.abc import Sequence
from pathlib import Path

import xaibench
from xaibench_standard.models.weights import load_weights


class TimmModel(xaibench.Model):
    """A timm network by name. With `train` or `weights`, it gets a classifier for your classes."""

    name = "timm"
    arch: str
    """Such as efficientnet_b0.ra_in1k."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    weights: Path | None = None
    """Your own checkpoint of this network."""
    classes: list[str] | None = None
    """In output order; by default the dataset's, sorted, or ImageNet's for an unchanged network."""
    size: xaibench.Size | None = None
    """Height and width. Like mean and std, by default what the network was published with."""
    resize: xaibench.Resize = "stretch"
    """How a photo of another shape is fitted."""
    mean: xaibench.Mean | None = None
    std: xaibench.Std | None = None

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        import timm

        published = self._published()
        size = self.size or published["input_size"][1:]
        pretrained = self.pretrained and not self.weights
        names = self.classes or (None if pretrained and not self.train else classes) or None
        module = timm.create_model(
            self.arch,
            pretrained=pretrained,
            **({"img_size": size} if published.get("fixed_input_size") else {}),
            **({"num_classes": len(names)} if names and not pretrained else {}),
        )
        if pretrained and self.train:
            module.reset_classifier(len(names or ()))
        elif pretrained and not names and (subset := timm.data.infer_imagenet_subset(module)):
            known = timm.data.ImageNetInfo(subset)
            words = known.label_descriptions()
            # Some words name two classes; folders named by WordNet id are ImageNet's own layout.
            ids = known.label_names()
            unique = [
                w if words.count(w) == 1 else f"{w} ({n})" for w, n in zip(words, ids, strict=True)
            ]
            names = ids if set(classes) & set(ids) else unique
        if self.weights:
            load_weights(module, self.weights)
        preprocessing = xaibench.Preprocessing(
            size=size,
            resize=self.resize,
            mean=self.mean or module.pretrained_cfg["mean"],
            std=self.std or module.pretrained_cfg["std"],
        )
        return xaibench.Network(module, preprocessing, names)

    def _published(self) -> dict:
        import timm

        try:
            return timm.get_pretrained_cfg(self.arch, allow_unregistered=False).to_dict()
        except RuntimeError:
            known = timm.list_pretrained() if "." in self.arch else timm.list_models()
            hint = xaibench.nearest(self.arch, known)
            raise xaibench.InputError(f"timm has no '{self.arch}'. {hint}", ("arch",)) from None
