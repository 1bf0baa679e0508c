"""Comparing four explainers, on the tuned path, with plain computations on a timm network."""

import contextlib
import math
from unittest.mock import patch

import timm
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn.functional import interpolate

import xaibench
from support import smooth_images
from xaibench.model.predictor import BatchedPredictor
from xaibench_speed import incremental, paths

CLASSES = 5
# Rounding flips a few ReLUs, which the gradient shows. Occlusion and LIME subtract close numbers.
TOLERANCES = {"gradient": 2e-2, "grad-cam": 1e-3, "occlusion": 5e-3, "lime": 5e-3}


def fit_statistics(norm, inputs):
    channels = inputs[0].transpose(0, 1).flatten(1)
    norm.running_mean = channels.mean(1)
    # With a floor, or a nearly constant channel would be blown up.
    norm.running_var = channels.var(1) + 0.1 * channels.var(1).mean()


def live_network(name, side, **arguments):
    """Random weights, with no branch scaled to nothing and batch norm fitted to some images."""
    torch.manual_seed(0)
    with contextlib.suppress(Exception):
        if timm.get_pretrained_cfg(name).fixed_input_size:
            arguments.setdefault("img_size", side)
    net = timm.create_model(name, num_classes=CLASSES, **arguments)
    hooks = contextlib.ExitStack()
    for weight in net.parameters():
        if weight.abs().max() < 1e-3:
            weight.data.normal_(0, 0.2 if weight.squeeze().ndim < 2 else 0.02)
    for layer in net.eval().modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            hooks.enter_context(layer.register_forward_pre_hook(fit_statistics))
    with hooks, torch.no_grad():
        net(smooth_images(6, (side, side), seed=1))
    with torch.no_grad():
        # A saturated softmax would leave occlusion and LIME nothing to measure.
        spread = net.eval()(smooth_images(1, (side, side))).std().clamp(min=1)
        for weight in net.parameters():
            if len(weight) == CLASSES:
                weight /= spread
    return net.requires_grad_(False)


def plain_gradients(net, image, target):
    """At the image and at copies that differ in the last digits, where a ReLU at 0 may flip.

    In one batch, as torch's own gradient of a single image can be wrong: see `repair_batch_norm`.
    """
    copies = image.repeat(12, 1, 1, 1)
    copies[1:] += 3e-7 * torch.randn_like(copies[1:])
    return torch.autograd.grad(net(copies.requires_grad_())[:, target].sum(), copies)[0]


def plain_grad_cam(net, image, target, layer):
    """At the named layer, or else at timm's own features or its last attention's input."""
    kept = []
    with contextlib.ExitStack() as hooks:
        if layer:
            hook = net.get_submodule(layer).register_forward_hook(
                lambda *call: kept.append(call[2])
            )
            hooks.enter_context(hook)
        features = net.forward_features(image.clone().requires_grad_())
        logit = net.forward_head(features)[0, target]
    features = kept[-1] if layer else features
    both = torch.cat([features.detach(), torch.autograd.grad(logit, features)[0]])
    if both.ndim == 3:
        side = math.isqrt(both.shape[1] - getattr(net, "num_reg_tokens", 0))
        both = both[:, -(side**2) :].mT.unflatten(2, (side, side))
    elif both.shape[2] != both.shape[3]:
        both = both.permute(0, 3, 1, 2)
    cam = (both[0] * both[1].mean((1, 2), keepdim=True)).sum(0).relu()
    return interpolate(cam[None, None], image.shape[2:], mode="bilinear")[0]


def plain_occlusion(net, image, target, window):
    starts = range(0, image.shape[2], window)
    batch = image.repeat(1 + len(starts) ** 2, 1, 1, 1)
    for copy, (y, x) in zip(batch[1:], ((y, x) for y in starts for x in starts), strict=True):
        copy[:, y : y + window, x : x + window] = image[0].mean((1, 2), keepdim=True)
    log_p = (net(batch).double().softmax(1)[:, target] + 1e-8).log()
    return (log_p[0] - log_p[1:]).clamp(min=0).view(len(starts), -1)


def plain_lime(net, target, image, cover, segments, kept):
    logits = [net(torch.where(part[:, None, segments], image, cover)) for part in kept.split(25)]
    response = torch.cat(logits).double().softmax(1)[:, target]
    weights = torch.exp(-((1 - kept.double().mean(1).sqrt()) ** 2) / 0.25**2).sqrt()
    fit = Ridge().fit(kept.double().numpy(), response.numpy(), weights.numpy())
    return torch.from_numpy(fit.coef_)[segments][None]


def compare(name, side=64, layer=None, **arguments):
    """Each explainer's relative error, or None where it doesn't apply; and the paths taken."""
    net, image = live_network(name, side, **arguments), smooth_images(1, (side, side))
    calls, mixtures = [], BatchedPredictor.mixtures

    def explained(explainer, images=image, **options):
        return xaibench.explain(net, images, explainer, target=target, **options)[0]

    def error(found, expected):
        return float((found - expected).norm() / expected.norm())  # NaN if the map is all zero

    with (
        patch.object(paths, "_PASSES_THAT_REPAY_TUNING", 0),
        patch.object(incremental, "LEAST_WORK", 0),
        patch.object(BatchedPredictor, "mixtures", lambda *a: calls.append(a) or mixtures(*a)),
    ):
        target = int(net(image).argmax())
        found = explained("gradient").values
        errors = {"gradient": min(error(found, one) for one in plain_gradients(net, image, target))}
        grid = explained("occlusion", patch=side // 4, stride=side // 4).details["grid"]
        errors["occlusion"] = error(grid, plain_occlusion(net, image, target, side // 4))
        found = explained("lime", samples=paths.LEAST_MIXTURES).values
        ((model, *mixed),) = calls
        errors["lime"] = error(found, plain_lime(net, target, *mixed))
        # A class that nothing speaks for has an empty map, which would show nothing.
        pair = torch.cat([image, image.flip(3)])  # as a photo alone takes the plain module
        try:
            for target in range(CLASSES):
                if (cam := explained("grad-cam", pair)).values.any():
                    errors["grad-cam"] = error(
                        cam.values, plain_grad_cam(net, image, target, layer)
                    )
                    break
            note = cam.note
        except xaibench.NotApplicable as refusal:
            errors["grad-cam"], note = None, f"not-applicable: {refusal}"
    return errors, model.fast_path.names | {"grad-cam": note}


def misses(errors):
    """The explainers that gave a map other than the plain one."""
    found = {name: errors.get(name, float("nan")) for name in TOLERANCES}
    return [name for name, e in found.items() if e is not None and not e <= TOLERANCES[name]]
