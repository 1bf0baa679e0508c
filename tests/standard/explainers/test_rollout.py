import pytest
import torch
import torchvision
from timm.models.deit import VisionTransformerDistilled

import xaibench
from explaining import NEED_ATTENTION, assert_same
from support import small_net
from transformer_twins import IMAGE, TWINS, huggingface, swin, vit


def by_matrices(attentions):
    product = torch.eye(17)
    for attention in attentions:
        product = (attention + torch.eye(17)) / 2 @ product
    return xaibench.image.resize(product[0, 1:].view(1, 4, 4).detach(), (32, 32))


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


def hooked_pass(net):
    """The logits, and each block's attention and output."""
    attentions, outputs = [], []
    for block in net.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, out: attentions.append(out))
        block.register_forward_hook(lambda _, __, out: outputs.append(out))
    return net(IMAGE), attentions, outputs


def enlarged(patches):
    return xaibench.image.resize(patches.view(1, 4, 4).detach(), (32, 32))


HEADS = {
    "class token": ({}, slice(1)),
    "registers": ({"reg_tokens": 3}, slice(1)),
    "distilled": ({"kind": VisionTransformerDistilled}, slice(2)),
    "pooled": ({"global_pool": "avg"}, slice(1, None)),
    "no class token": ({"global_pool": "avg", "class_token": False}, slice(None)),
}


@pytest.mark.parametrize("head", HEADS)
def test_gradient_attention_is_chefers_product_of_matrices(head):
    options, read = HEADS[head]
    (found,) = xaibench.explain(vit(**options), IMAGE, "gradient-attention", target=1)
    logits, attentions, _ = hooked_pass(vit(**options))
    product = identity = torch.eye(attentions[0].shape[-1])
    gradients = torch.autograd.grad(logits[0, 1], attentions)
    for attention, gradient in zip(attentions, gradients, strict=True):
        product = (identity + (attention * gradient)[0].relu().mean(0)) @ product
    assert_same(found.values, enlarged((product - identity)[read].mean(0)[-16:]))


@pytest.mark.parametrize("blocks", [1, 2, 12])
@pytest.mark.parametrize("head", HEADS)
def test_legrad_reads_each_block_through_the_head(head, blocks):
    net = vit(**HEADS[head][0])
    (found,) = xaibench.explain(net, IMAGE, "legrad", target=1, blocks=blocks)
    maps = []
    for attention, tokens in list(zip(*hooked_pass(net)[1:], strict=True))[-blocks:]:
        logits = net.forward_head(net.norm(tokens.mean(1, keepdim=True).expand_as(tokens)))
        maps.append(torch.autograd.grad(logits[0, 1], attention)[0].relu().mean((0, 1, 2)))
    assert_same(found.values, enlarged(torch.stack(maps).mean(0)[-16:]))


@pytest.mark.parametrize("name", sorted(NEED_ATTENTION))
@pytest.mark.parametrize("twin", TWINS)
def test_any_spelling_of_attention(name, twin):
    first, second = (xaibench.explain(make(), IMAGE, name, target=1)[0] for make in TWINS[twin])
    assert_same(first.values, second.values)


@pytest.mark.parametrize("name", ["gradient-attention", "legrad"])
def test_two_classes_get_two_maps(name):
    net = huggingface("Dinov2WithRegisters")
    first, second = xaibench.explain(net, IMAGE.repeat(2, 1, 1, 1), name, target=[0, 1])
    assert (first.heat - second.heat).abs().max() > 0.2


@pytest.mark.parametrize("name", sorted(NEED_ATTENTION))
@pytest.mark.parametrize("make", [swin, lambda: vit(global_pool="map")], ids=["windows", "pooling"])
def test_attention_that_does_not_span_the_patches_is_not_applicable(name, make):
    with pytest.raises(xaibench.NotApplicable, match="one whole grid"):
        xaibench.explain(make(), IMAGE, name)
