"""Networks from timm."""

from collections.abc import Sequence
from typing import Any

import xaibench
from xaibench_standard.models.published import PublishedModel, published_classes
from xaibench_standard.models.weights import load_weights


class TimmModel(PublishedModel):
    """A timm network by name. With `train` or `weights`, it gets a classifier for your classes."""

    name = "timm"
    arch: str
    """Such as efficientnet_b0.ra_in1k."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    args: dict[str, Any] = {}
    """More arguments for timm.create_model, such as num_classes: 1 for a single logit."""
    channels: xaibench.Channels = "rgb"
    """What the network takes."""

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        import timm

        published = self._published()
        pretrained = self.pretrained and not self.weights
        if pretrained and not any(published.get(k) for k in ("url", "hf_hub_id", "file")):
            advice = "Give `weights`, or set `pretrained: false`."
            raise xaibench.InputError(f"timm has no weights for '{self.arch}'. {advice}", ("arch",))
        preprocessing = self.preprocessing(
            published["input_size"][1:], published["mean"], published["std"], self.channels
        )
        names = self.classes if pretrained and not self.train else self.own_classes(classes)
        args: dict[str, Any] = {"in_chans": 1} if self.channels == "grey" else {}
        if published.get("fixed_input_size"):
            args["img_size"] = preprocessing.size
        if names and not pretrained:
            args["num_classes"] = len(names)
        module = timm.create_model(self.arch, pretrained=pretrained, **args | self.args)
        if names and pretrained and self.train:
            module.reset_classifier(len(names))
        if not names and (subset := timm.data.infer_imagenet_subset(module)):
            names = published_classes(timm.data.ImageNetInfo(subset).label_descriptions(), classes)
        if self.weights:
            load_weights(module, self.weights)
        return xaibench.Network(module, preprocessing, names)

    def _published(self) -> dict[str, Any]:
        import timm

        try:
            return timm.get_pretrained_cfg(self.arch, allow_unregistered=False).to_dict()
        except RuntimeError:
            known = timm.list_pretrained() if "." in self.arch else timm.list_models()
            hint = xaibench.nearest(self.arch, known)
            raise xaibench.InputError(f"timm has no '{self.arch}'. {hint}", ("arch",)) from None
