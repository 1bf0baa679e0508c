"""Networks from torchvision."""

from collections.abc import Sequence
from typing import Any

from torch import nn

import xaibench
from xaibench.errors import nearest
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.published import PublishedModel, last_layer, published_classes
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

    def downloads(self) -> list[str]:
        return [f"torchvision/{self.arch}"] if self.pretrained and not self.weights else []

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from torchvision.models import get_model

        published = self._published()
        transform = published.transforms()
        geometry = {
            "resize": "crop",
            "short_side": transform.resize_size[0],
            "interpolation": transform.interpolation.value,
        }
        unchanged = self.pretrained and not (self.weights or self.train)
        preprocessing = self.preprocessing(
            transform.crop_size * 2,
            transform.mean,
            transform.std,
            geometry=geometry if unchanged else None,
        )
        checkpoint = Checkpoint(self.weights) if self.weights else None
        if self.pretrained and not self.weights:
            module = get_model(self.arch, weights=published, **self.args)
            names = self.classes or published_classes(published.meta["categories"], classes)
            if self.train:
                names = self.own_classes(classes)
                _replace_classifier(module, len(names))
        else:
            names = self.saved_classes(checkpoint, classes) or self.own_classes(classes)
            args: dict[str, Any] = {"num_classes": len(names)}
            if self.arch in _AUXILIARY_HEADS:
                # Fine-tuning starts from the published form, which transforms its input.
                args |= {"aux_logits": False, "transform_input": True, "init_weights": False}
            if self.arch.startswith("vit_"):
                args["image_size"] = preprocessing.size[0]
            module = get_model(self.arch, **args | self.args)
        if checkpoint:
            load_weights(
                module,
                checkpoint,
                self.weights_key,
                unused=_AUXILIARY_HEADS.get(self.arch, ()),
                classifier=(f"{last_layer(module)}.",),
                will_train=self.train is not None,
            )
        return xaibench.Network(module, preprocessing, names)

    def _published(self) -> Any:
        from torchvision import models

        if self.arch not in (known := models.list_models(models)):
            hint = nearest(self.arch, known)
            raise xaibench.InputError(f"torchvision has no '{self.arch}'. {hint}", ("arch",))
        versions = models.get_model_weights(self.arch).__members__
        if self.version not in versions:
            hint = nearest(self.version, versions)
            raise xaibench.InputError(f"{self.arch} has no '{self.version}'. {hint}", ("version",))
        return versions[self.version]


def _replace_classifier(module: nn.Module, count: int) -> None:
    name = last_layer(module)
    last: Any = module.get_submodule(name)
    width = last.weight.shape[1]
    new = nn.Linear(width, count) if isinstance(last, nn.Linear) else nn.Conv2d(width, count, 1)
    module.set_submodule(name, new)
