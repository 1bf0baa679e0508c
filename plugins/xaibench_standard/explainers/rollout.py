"""Explainers that read a vision transformer's attention."""

import torch
from pydantic import PositiveInt
from torch import Tensor

import xaibench
from xaibench_standard.explainers.attention import AttentionPass


class AttentionRollout(xaibench.Explainer):
    """How much a vision transformer's class token draws on each patch, through all its blocks.

    The map is the same for every class.
    """

    name = "attention-rollout"

    def explain(self, case: xaibench.Case) -> Tensor:
        seen = AttentionPass(case)
        read = seen.read_tokens()
        if read[seen.patches].any() or seen.patches.numel() == seen.tokens:
            raise xaibench.NotApplicable("the classifier pools the patches, not the class token")
        drawn = torch.eye(seen.tokens)[read.int().argmax()]
        for block in reversed(seen.blocks):
            weights = block.weights()[0].mean(0).cpu()
            drawn = (drawn + drawn @ weights) / 2  # half takes the residual path
        return drawn[seen.patches]


class GradientAttention(xaibench.Explainer):
    """Rollout of attention times its gradient, where that is positive (Chefer and others, 2021).

    It starts from the tokens that the classifier reads: class tokens, or the pooled patches.
    """

    name = "gradient-attention"

    def explain(self, case: xaibench.Case) -> Tensor:
        seen = AttentionPass(case)
        read = seen.read_tokens().double()
        start = read / read.sum().clamp(min=1)
        gradients = torch.autograd.grad(
            seen.logit(), [block.in_graph for block in seen.blocks], materialize_grads=True
        )
        # Kept apart from the start, which for pooled patches is a constant that would drown it.
        drawn = torch.zeros_like(start)
        for block, gradient in zip(reversed(seen.blocks), reversed(gradients), strict=True):
            weighted = (block.weights()[0] * block.weights_gradient(gradient)).relu().mean(0)
            drawn = drawn + (start + drawn) @ weighted.cpu().double()
        return drawn[seen.patches]


class LeGrad(xaibench.Explainer):
    """How much more attention to a patch would raise the logit that each block's output gives.

    A block's logit is the network's own head on the mean of the block's tokens.
    """

    name = "legrad"
    kind = "sensitivity"
    heat_rule = "absolute"
    blocks: PositiveInt = 2
    """How many of the last blocks are averaged."""

    def explain(self, case: xaibench.Case) -> Tensor:
        seen, maps = AttentionPass(case), []
        for block in seen.blocks[-self.blocks :]:
            if block.mean_token is None:
                raise xaibench.NotApplicable("it needs a residual sum after each attention")
            (gradient,) = torch.autograd.grad(
                seen.logit(block.mean_token), block.in_graph, materialize_grads=True
            )
            maps.append(block.weights_gradient(gradient).relu().mean((0, 1)).cpu())
        return torch.stack(maps).mean(0)[seen.patches]

    def passes(self, size: tuple[int, int]) -> float:
        return 2
