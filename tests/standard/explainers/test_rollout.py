import pytest
import timm
import torch
import torchvision

import xaibench
from explaining import assert_same
from support import small_net, smooth_images

IMAGE = smooth_images(1, (32, 32))


def by_matrices(attentions):
    product = torch.eye(17)
    for attention in attentions:
        product = (attention + torch.eye(17)) / 2 @ product
    return xaibench.image.resize(product[0, 1:].view(1, 4, 4).detach(), (32, 32))


def vit(**options):
    net = timm.models.VisionTransformer(32, 8, embed_dim=8, depth=3, num_heads=2, **options)
    for block in net.blocks:
        block.attn.qkv.weight.data.normal_()
    return net.eval()


@pytest.mark.parametrize("fused", [True, False])
def test_timms_vit(fused):
    net, seen = vit(), []
    for block in net.blocks:
        block.attn.fused_attn = fused
    (found,) = xaibench.explain(net, IMAGE, "attention-rollout")
    for block in net.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, out: seen.append(out[0].mean(0)))
    net(IMAGE)
    assert_same(found.values, by_matrices(seen))


def test_torchs_own_attention():
    net, inputs = torchvision.models.VisionTransformer(32, 8, 2, 2, 8, 16).eval(), []
    (found,) = xaibench.explain(net, IMAGE, "attention-rollout")
    for block in net.encoder.layers:
        block.ln_1.register_forward_hook(lambda _, __, output: inputs.append(output))
    net(IMAGE)
    pairs = zip(net.encoder.layers, inputs, strict=True)
    assert_same(found.values, by_matrices(b.self_attention(x, x, x)[1][0] for b, x in pairs))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (small_net, "no attention"),
        (lambda: vit(global_pool="avg", class_token=False), "class token"),
        (lambda: vit(global_pool="avg"), "class token"),
    ],
)
def test_other_networks_are_not_applicable(make, reason):
    with pytest.raises(xaibench.NotApplicable, match=reason):
        xaibench.explain(make(), IMAGE, "attention-rollout")
