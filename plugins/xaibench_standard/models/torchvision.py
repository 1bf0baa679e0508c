"""Networks from torchvision."""

from collections.abc import Sequence
from typing import Any

from torch import nn

import xaibench
from xaibench_standard.models.published import PublishedModel, published_classes
from xaibench_standard.models.weights import load_weights

_AUXILIARY_HEADS = {"inception_v3": ("AuxLogits.",), "googlenet": ("aux1.", "aux2.")}


class TorchvisionModel(PublishedModel):
    """A torchvision classifier by name. With `train` or `weights`, it is for your classes."""

    name = "torchvision"
    arch: str
    """Such as resnet50."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    version: str = "DEFAULT"
    """Which published weights, such as IMAGENET1K_V1. They also set size, mean and std."""
    args: dict[str, Any] = {}
    """More arguments for torchvision's builder, such as num_classes: 1 for a single logit."""

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from torchvision.models import get_model

        published = self._published()
        transform = published.transforms()
        preprocessing = self.preprocessing(transform.crop_size * 2, transform.mean, transform.std)
        if self.pretrained and not self.weights:
            module = get_model(self.arch, weights=published, **self.args)
            names = self.classes or published_classes(published.meta["categories"], classes)
            if self.train:
                names = self.own_classes(classes)
                _replace_classifier(module, len(names))
        else:
            names = self.own_classes(classes)
            args: dict[str, Any] = {"num_classes": len(names)}
            if self.arch in _AUXILIARY_HEADS:
                # Fine-tuning starts from the published form, which transforms its input.
                args |= {"aux_logits": False, "transform_input": True, "init_weights": False}
            if self.arch.startswith("vit_"):
                args["image_size"] = preprocessing.size[0]
            module = get_model(self.arch, **args | self.args)
        if self.weights:
            load_weights(module, self.weights, _AUXILIARY_HEADS.get(self.arch, ()))
        return xaibench.Network(module, preprocessing, names)

    def _published(self) -> Any:
        from torchvision import models

        if self.arch not in (known := models.list_models(models)):
            hint = xaibench.nearest(self.arch, known)
            raise xaibench.InputError(f"torchvision has no '{self.arch}'. {hint}", ("arch",))
        versions = models.get_model_weights(self.arch).__members__
        if self.version not in versions:
            hint = xaibench.nearest(self.version, versions)
            raise xaibench.InputError(f"{self.arch} has no '{self.version}'. {hint}", ("version",))
        return versions[self.version]


def _replace_classifier(module: nn.Module, count: int) -> None:
    kinds = nn.Linear | nn.Conv2d  # SqueezeNet ends in a convolution
    name, last = [pair for pair in module.named_modules() if isinstance(pair[1], kinds)][-1]
    width = last.weight.shape[1]
    new = nn.Linear(width, count) if isinstance(last, nn.Linear) else nn.Conv2d(width, count, 1)
    module.set_submodule(name, new)
