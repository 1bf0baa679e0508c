"""AttnLRP, and FullGrad with LibraGrad's rules."""

import copy

import pytest
import torch
from timm.layers import GluMlp, RmsNorm
from timm.models.deit import VisionTransformerDistilled
from torch import nn
from torch.nn import functional
from zennit.attribution import Gradient
from zennit.composites import LayerMapComposite
from zennit.rules import Gamma, Pass

import xaibench
from explaining import Then, assert_same
from support import small_net
from transformer_twins import IMAGE, TWINS, huggingface, randomised, swin, torchvision_twin, vit

RULES = {
    "attn-lrp": "lrp",
    "cp-lrp": {"use": "lrp", "composite": "cp-lrp"},
    "fullgrad": "fullgrad",
}


def explained(net, entry="lrp", image=IMAGE, **options):
    options = {"target": 1, "mean": 0.5, "std": 0.25} | options
    return xaibench.explain(net, image, entry, **options)[0]


def test_the_gamma_rule_agrees_with_zennit_on_signed_values():
    layers = [nn.Conv2d(3, 4, 4, 4), nn.GELU(), nn.Conv2d(4, 2, 3), nn.Flatten(), nn.Linear(72, 3)]
    net = randomised(nn.Sequential(*layers))
    rules = [(nn.Conv2d, Gamma(0.5)), (nn.Linear, Gamma(0.1)), (nn.GELU, Pass())]
    with Gradient(copy.deepcopy(net), LayerMapComposite(rules)) as attributor:
        _, expected = attributor((IMAGE - 0.5) / 0.25, lambda y: y * (torch.arange(3) == 1))
    found = explained(net, composite="attn-lrp", gamma=0.5, linear_gamma=0.1)
    assert_same(found.values, expected[0])


class Attending(nn.Module):
    """Pixels are tokens, and their own queries, keys and values."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 2, bias=False)

    def forward(self, images):
        tokens = images.flatten(2).mT
        return self.head(functional.scaled_dot_product_attention(*[tokens] * 3, scale=1).flatten(1))


def test_attention_follows_the_papers_rules_for_relevance():
    net, image = Attending(), torch.rand(1, 3, 2, 2)
    tokens = ((image - 0.5) / 0.25)[0].flatten(1).T
    scores = tokens @ tokens.T
    weights = scores.softmax(1)
    output = weights @ tokens
    at_output = output * net.head.weight[1].view(4, 3)
    # Each term of a matrix product gives half of its share to each of its factors.
    halves = weights[:, :, None] * tokens * (at_output / output)[:, None] / 2
    at_weights, at_values = halves.sum(2), halves.sum(0)
    at_scores = scores * (at_weights - weights * at_weights.sum(1, keepdim=True))
    halves = tokens[:, None] * tokens * (at_scores / scores)[:, :, None] / 2
    expected = at_values + halves.sum(1) + halves.sum(0)
    found = explained(net, image=image, linear_gamma=0)
    assert_same(found.values.flatten(1).T, expected.detach())
    assert found.note == "AttnLRP"


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("twin", [*TWINS, "swin"])
def test_any_spelling_of_attention(rules, twin):
    nets = [make() for make in TWINS.get(twin, (swin, lambda: swin(fused=False)))]
    if (rules, twin) == ("fullgrad", "torchvision"):
        # Inside torch's attention, the values' bias is counted at the tokens that receive it.
        for net in nets:
            for name, parameter in net.named_parameters():
                parameter.data *= not name.endswith(("qkv.bias", "in_proj_bias"))
    assert_same(*(explained(net, RULES[rules]).values for net in nets))


class WrittenOutNorm(nn.LayerNorm):
    def forward(self, given):
        centred = given - given.mean(-1, keepdim=True)
        deviation = torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-6)
        return centred / deviation * self.weight + self.bias


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("written_out", "plain"),
    [
        ({"norm_layer": WrittenOutNorm}, {}),
        ({"act_layer": lambda: Then(lambda x: x * x.sigmoid())}, {"act_layer": nn.SiLU}),
        ({"act_layer": lambda: nn.SiLU(inplace=True)}, {"act_layer": nn.SiLU}),
    ],
    ids=["norm", "gate", "in place"],
)
def test_any_spelling_of_norms_and_activations(rules, written_out, plain):
    assert_same(*(explained(vit(**how), RULES[rules]).values for how in (written_out, plain)))


NETWORKS = {
    "vit": vit,
    "distilled": lambda: vit(kind=VisionTransformerDistilled),
    "registers and layer scale": lambda: vit(reg_tokens=2, init_values=1.0),
    "gated, with RMS norm": lambda: vit(mlp_layer=GluMlp, act_layer=nn.SiLU, norm_layer=RmsNorm),
    "attention pooling": lambda: vit(global_pool="map"),
    "torchvision": torchvision_twin,
    "swin": swin,
    "dinov2": lambda: huggingface("Dinov2WithRegisters", use_swiglu_ffn=True),
    "group norm": lambda: randomised(small_net().insert(1, nn.GroupNorm(2, 6))),
}


def without_biases(net):
    for name, tensor in net.state_dict().items():
        if "weight" not in name and ("bias" in name or tensor.ndim > 1 or "mean" in name):
            tensor.zero_()
    return net


@pytest.mark.parametrize("network", NETWORKS)
def test_with_constant_attention_and_no_biases_relevance_is_conserved(network):
    found = explained(without_biases(NETWORKS[network]()), composite="cp-lrp")
    assert abs(found.details["start"]) > 0.01
    assert found.details["arrived"] == pytest.approx(found.details["start"], rel=1e-3)


@pytest.mark.parametrize("network", NETWORKS)
def test_fullgrad_sums_to_the_logit(network):
    net = NETWORKS[network]()
    outputs = net((IMAGE - 0.5) / 0.25)
    logit = getattr(outputs, "logits", outputs)[0, 1].item()
    found = explained(net, "fullgrad", blocks=False)
    assert found.values.std() > 0
    assert found.values.sum().item() + found.details["unplaced"] == pytest.approx(logit, abs=1e-4)


@pytest.mark.parametrize("blocks", [True, False])
def test_fullgrad_is_the_sum_over_a_transformer_with_libragrads_rules_written_in(blocks):
    net, watched = vit(fused=False, reg_tokens=2, img_size=(16, 32)), []
    wide = IMAGE[:, :, :16]
    found = explained(net, "fullgrad", wide, blocks=blocks)

    def balanced(layer, inputs, output):
        (given,) = inputs
        if isinstance(layer, nn.LayerNorm):
            deviation = (given.var(-1, correction=0, keepdim=True) + layer.eps).sqrt().detach()
            output = (given - given.mean(-1, keepdim=True)) / deviation * layer.weight + layer.bias
        if isinstance(layer, nn.GELU):
            output = given * torch.special.ndtr(given).detach()
        if isinstance(layer, nn.Linear | nn.LayerNorm) and output.ndim == 3:
            watched.append((output, layer.bias))
        if blocks and layer in net.blocks:
            watched.append((given, given))
        return output

    for layer in net.modules():
        layer.register_forward_hook(balanced)
    for block in net.blocks:
        block.attn.attn_drop.register_forward_hook(lambda _, __, weights: weights.detach())
    # The patches' embedding is the image's term and the convolution's bias together.
    net.pos_drop.register_forward_hook(lambda _, __, tokens: watched.append((tokens, tokens)))
    logit = net((wide - 0.5) / 0.25)[0, 1]
    gradients = torch.autograd.grad(logit, [tensor for tensor, _ in watched])
    tokens = sum((g * values).sum(-1) for g, (_, values) in zip(gradients, watched, strict=True))
    expected = xaibench.image.resize(tokens[0, 3:].view(1, 2, 4).detach(), (16, 32)) / 8**2
    assert_same(found.values, expected)


@pytest.mark.parametrize("rules", RULES)
def test_normalisation_inside_the_network_gives_the_same_map(rules):
    inside = nn.Sequential(Then(lambda images: (images - 0.5) / 0.25), vit())
    found = explained(inside, RULES[rules], mean=0, std=1)
    assert_same(found.values, explained(vit(), RULES[rules]).values)


def test_a_layer_norm_that_the_logits_do_not_pass_leaves_zennits_rules_in_place():
    second = Then(lambda logits: {"logits": logits, "other": functional.layer_norm(logits, (3,))})
    found = explained(nn.Sequential(small_net(), second))
    assert_same(found.values, explained(small_net(), composite="epsilon-plus-flat").values)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("step", "named"),
    [(torch.sin, "sin"), (torch.sigmoid, "sigmoid other than as a factor")],
)
def test_a_step_without_a_rule_is_named(rules, step, named):
    with pytest.raises(xaibench.NotApplicable, match=named):
        explained(vit(act_layer=lambda: Then(step)), RULES[rules])


def test_fullgrad_notices_a_bias_that_it_cannot_see():
    net = vit(act_layer=lambda: Then(lambda x: torch.maximum(x, torch.tensor(0.5))))
    with pytest.raises(xaibench.NotApplicable, match="don't sum to the logit"):
        explained(net, "fullgrad")


def test_biases_cannot_be_left_out():
    with pytest.raises(xaibench.NotApplicable, match="biases"):
        explained(vit(), biases=False)
