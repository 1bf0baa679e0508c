"""Networks from timm."""

from collections.abc import Sequence
from typing import Any

import xaibench
from xaibench.contracts import Channels
from xaibench.errors import nearest
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.published import PublishedModel, published_classes, timm_geometry
from xaibench_standard.models.saved_classes import ordered_names
from xaibench_standard.models.weights import load_weights

# Where timm.models.load_checkpoint looks first.
_AVERAGED = ("state_dict_ema", "model_ema")
# In timm's own list, an embedding's width (0, or CLIP's 512 and up) is a multiple of this, and no
# classifier's is.
_EMBEDDING_STEP = 64


class TimmModel(PublishedModel):
    """A timm network by name. With `train` or `weights`, it gets a classifier for your classes."""

    name = "timm"
    arch: str
    """Such as efficientnet_b0.ra_in1k, hf-hub:OWNER/NAME or local-dir:PATH."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    args: dict[str, Any] = {}
    """More arguments for timm.create_model, such as num_classes: 1 for a single logit."""
    channels: Channels = "rgb"
    """What the network takes."""

    def downloads(self) -> list[str]:
        return [f"timm/{self.arch}"] if self.pretrained and not self.weights else []

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        import timm

        published = self._published()
        pretrained = self.pretrained and not self.weights
        if pretrained and not any(published.get(k) for k in ("url", "hf_hub_id", "file")):
            advice = "Give `weights`, or set `pretrained: false`."
            raise xaibench.InputError(f"timm has no weights for '{self.arch}'. {advice}", ("arch",))
        unchanged = pretrained and not self.train
        if unchanged:
            self._check_classifier(published.get("num_classes", 0))
        size = self.size or published["input_size"][1:]
        geometry = timm_geometry(published, size) if unchanged else None
        preprocessing = self.preprocessing(
            size, published["mean"], published["std"], self.channels, geometry
        )
        checkpoint = Checkpoint(self.weights) if self.weights else None
        heads = published.get("classifier") or ()
        heads = [heads] if isinstance(heads, str) else heads
        names: Sequence[str] | None = self.saved_classes(checkpoint, classes)
        named = ordered_names(published.get("label_names"), classes)
        if not names and named and not self.train:
            fits = checkpoint and any(checkpoint.outputs(head) == len(named) for head in heads)
            names = named if unchanged or fits else None
        if not names:
            names = _usual_classes(published, classes) if unchanged else self.own_classes(classes)
        args: dict[str, Any] = {"in_chans": 1} if self.channels == "grey" else {}
        if published.get("fixed_input_size"):
            args["img_size"] = preprocessing.size
        if names and not pretrained:
            args["num_classes"] = len(names)
        module = timm.create_model(self.arch, pretrained=pretrained, **args | self.args)
        if names and pretrained and self.train:
            module.reset_classifier(len(names))
        if checkpoint:
            load_weights(
                module,
                checkpoint,
                self.weights_key,
                preferred=_AVERAGED,
                classifier=tuple(f"{head}." for head in heads),
                will_train=self.train is not None,
            )
        return xaibench.Network(module, preprocessing, names or None)

    @property
    def _has_own_config(self) -> bool:
        """Whether `arch` names a repository or a folder, not an entry of timm's list."""
        return ":" in self.arch

    def _check_classifier(self, outputs: int) -> None:
        """timm would return an embedding, or fill a new classifier with random numbers."""
        advice = "Train one with `train: head`, or give your own `weights`."
        if outputs == 0 or (outputs % _EMBEDDING_STEP == 0 and not self._has_own_config):
            message = f"'{self.arch}' is a backbone, published without a classifier. {advice}"
            raise xaibench.InputError(message, ("arch",))
        if (wanted := self.args.get("num_classes", outputs)) != outputs:
            message = f"'{self.arch}' has no published classifier with {wanted} outputs. {advice}"
            raise xaibench.InputError(message, ("args",))

    def _published(self) -> dict[str, Any]:
        import timm

        if self._has_own_config:
            try:
                return dict(timm.create_model(self.arch, pretrained=False).pretrained_cfg)
            except (OSError, ValueError, KeyError, RuntimeError) as error:
                message = f"timm can't read a model's config.json from '{self.arch}': {error}"
                raise xaibench.InputError(message, ("arch",)) from None
        try:
            return timm.get_pretrained_cfg(self.arch, allow_unregistered=False).to_dict()
        except RuntimeError:
            known = timm.list_pretrained() if "." in self.arch else timm.list_models()
            hint = nearest(self.arch, known)
            raise xaibench.InputError(f"timm has no '{self.arch}'. {hint}", ("arch",)) from None


def _usual_classes(published: dict[str, Any], classes: Sequence[str]) -> Sequence[str]:
    """For a classifier that comes without names: ImageNet's, or the dataset's if as many."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if subset := infer_imagenet_subset(published):
        return published_classes(ImageNetInfo(subset).label_descriptions(), classes)
    return classes if max(published["num_classes"], 2) == len(classes) else []
