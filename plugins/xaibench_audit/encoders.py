"""Encoders, by which the audits tell kinds of region apart."""

import functools
import itertools
import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import xaibench
from xaibench.contracts import Encoder, Predictor
from xaibench.image import resize
from xaibench_audit.filters import OPPONENTS, blur

# A coarser feature map is too coarse to outline anything.
_LEAST_SIDE = 6


class Dinov2(Encoder):
    """The patch tokens of a self-supervised vision transformer from timm: 88 MB to download.

    Offline and without its weights, `colour-texture` stands in for it.
    """

    name = "dinov2"
    arch: str = "vit_small_patch14_dinov2.lvd142m"
    """Any timm vision transformer with published weights."""
    size: PositiveInt = 168
    """The side at which it sees a photo: a multiple of its patch size."""
    depth: PositiveInt = 6
    """How many of its blocks are run. Later ones mix the whole photo into each patch."""
    device: str = "cpu"
    """Where it runs, such as cuda."""
    not_in_key = ("device",)

    def available(self) -> Encoder:
        return self if _has_weights(self.arch) else ColourTexture()

    def downloads(self) -> list[str]:
        return [f"timm/{self.arch}"]

    def patches(self, image: Tensor, model: Predictor | None = None) -> Tensor:
        return self.batch_patches([image])[0]

    @torch.no_grad()
    def batch_patches(self, images: list[Tensor], model: Predictor | None = None) -> list[Tensor]:
        device = torch.device(self.device)
        network = _transformer(self.arch, self.size, device)
        mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        resized = torch.stack([resize(image, (self.size, self.size)) for image in images])
        given = (resized - mean.view(3, 1, 1)) / std.view(3, 1, 1)
        (tokens,) = network.forward_intermediates(
            given.to(device),
            [self.depth - 1],
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        return list(tokens.movedim(1, -1).cpu())


@functools.cache
def _has_weights(arch: str) -> bool:
    import huggingface_hub as hub

    place = (f"timm/{arch}", "model.safetensors")
    if isinstance(hub.try_to_load_from_cache(*place), str):
        return True
    try:
        hub.hf_hub_download(*place)
    except hub.errors.RepositoryNotFoundError as error:
        raise xaibench.InputError(f"timm has no weights for '{arch}'.", ("arch",)) from error
    except Exception:  # Each HTTP library has errors of its own for being offline.
        return False
    return True


@functools.lru_cache(maxsize=1)
def _transformer(arch: str, size: int, device: torch.device) -> Any:
    import huggingface_hub as hub
    import timm

    # From the file, so that no request is made once it is there.
    weights = {"file": hub.try_to_load_from_cache(f"timm/{arch}", "model.safetensors")}
    with torch.random.fork_rng(devices=[]):
        network = timm.create_model(
            arch, pretrained=True, pretrained_cfg_overlay=weights, img_size=size
        )
    return network.eval().to(device)


class OwnFeatures(Encoder):
    """The audited model's last feature map of at least 6×6. It needs a PyTorch model."""

    name = "own-features"
    reads_model = True

    @torch.no_grad()
    def patches(self, image: Tensor, model: Predictor | None = None) -> Tensor:
        if model is None:
            raise xaibench.NotApplicable("`own-features` needs a model")
        maps: list[Tensor] = []

        def keep(layer: nn.Module, given: Any, output: Any) -> None:
            if isinstance(output, Tensor) and (found := _as_patches(output)) is not None:
                maps[:] = [found.clone()]

        with nn.modules.module.register_module_forward_hook(keep):
            model.module.network(model.module.normalise(image[None]))
        if not maps:
            raise xaibench.NotApplicable("the model shows no feature map: choose another `encoder`")
        return maps[0].cpu()


def _as_patches(output: Tensor) -> Tensor | None:
    if output.ndim == 4 and min(output.shape[2:]) >= _LEAST_SIDE:
        return output[0].movedim(0, -1)
    if output.ndim == 3 and (side := math.isqrt(output.shape[1])) >= _LEAST_SIDE:
        return output[0, -side * side :].unflatten(0, (side, side))  # without the class token
    return None


class ColourTexture(Encoder):
    """Each patch's colour, and its contrast at three scales. It needs no download."""

    name = "colour-texture"

    def patches(self, image: Tensor, model: Predictor | None = None) -> Tensor:
        colours = torch.tensordot(OPPONENTS, resize(image, (128, 128)), 1)
        layers = [colours, *(blur(colours, sigma) for sigma in (1, 2, 5))]
        bands = torch.stack([finer - coarser for finer, coarser in itertools.pairwise(layers)])
        energy = torch.cat([bands[:, 0].abs(), torch.hypot(bands[:, 1], bands[:, 2])])
        mean, energy = functional.avg_pool2d(colours, 8), functional.avg_pool2d(energy, 8)
        # Weighted so that a clear change of either kind is a step of about 1.
        weights = torch.tensor([4.0, 8, 8]).view(3, 1, 1)
        return torch.cat([weights * mean, 0.5 * (energy + 0.005).log()]).movedim(0, -1)
