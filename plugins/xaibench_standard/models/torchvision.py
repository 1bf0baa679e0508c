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
_FAMILIES = ("segmentation", "detection")
"""The tasks for which torchvision.models has a submodule of that name."""


class TorchvisionModel(PublishedModel):
    """A torchvision classifier, segmenter or detector by name.

    With `train` or `weights`, it is for your classes.
    """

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
        if self.task_name in _FAMILIES:
            return self._spatial_network(published, classes)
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

    def _spatial_network(self, published: Any, classes: Sequence[str]) -> xaibench.Network:
        from torchvision.models import get_model

        checkpoint = Checkpoint(self.weights) if self.weights else None
        if self.pretrained and not checkpoint:
            module = get_model(self.arch, weights=published, **self.args)
            names = self.classes or published_classes(published.meta["categories"], classes)
        else:
            names = self.saved_classes(checkpoint, classes) or self.own_classes(classes)
            args = {"num_classes": len(names), "weights_backbone": None}
            module = get_model(self.arch, **args | self.args)
        if checkpoint:
            load_weights(module, checkpoint, self.weights_key, unused=("aux_classifier.",))
        if self.task_name == "detection":  # It resizes and normalises by itself.
            size = module.transform.fixed_size or (module.transform.min_size[-1],) * 2
            return xaibench.Network(module, self.preprocessing(size, (0,), (1,)), names)
        transform = published.transforms()
        preprocessing = self.preprocessing(transform.resize_size * 2, transform.mean, transform.std)
        return xaibench.Network(module, preprocessing, names)

    def _published(self) -> Any:
        from torchvision import models

        family = getattr(models, self.task_name) if self.task_name in _FAMILIES else models
        if self.arch not in (known := models.list_models(family)):
            hint = nearest(self.arch, known)
            for task in _FAMILIES:
                if self.arch in models.list_models(getattr(models, task)):
                    raise xaibench.InputError(f"{self.arch} needs `task: {task}`.", ("arch",))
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
