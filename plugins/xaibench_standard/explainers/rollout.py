"""Attention rollout."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import xaibench


class _Attention(TorchFunctionMode):
    """Collects each block's attention, averaged over its heads, however the network computes it."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Tensor] = []
        self.grid: tuple[int, ...] = ()
        self._last_tokens = torch.empty(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        if name == "conv2d" and not self.blocks:
            self.grid = tuple(result.shape[2:])
        elif name == "softmax" and result.ndim == 4:
            self.blocks.append(result.mean(1))
        elif name == "scaled_dot_product_attention":
            # Applied to the identity in place of the values, attention returns itself.
            query, key = args[:2]
            identity = torch.eye(key.shape[-2]).to(key).expand(*key.shape[:-1], -1)
            self.blocks.append(func(query, key, identity, *args[3:], **kwargs).mean(1))
        elif name == "multi_head_attention_forward":
            call = inspect.signature(func).bind(*args, **kwargs)
            call.arguments.update(need_weights=True, average_attn_weights=True)
            self.blocks.append(func(*call.args, **call.kwargs)[1])
        elif name == "add" and self.blocks and result.shape[1:-1] == self.blocks[0].shape[-1:]:
            self._last_tokens = result
        return result

    def reads_patches(self, logit: Tensor, patches: int) -> bool:
        """Whether the logit depends on the patches after the last residual sum."""
        if not self._last_tokens.requires_grad:
            return False
        return bool(torch.autograd.grad(logit, self._last_tokens)[0][:, -patches:].any())


class AttentionRollout(xaibench.Explainer):
    """How much a vision transformer's class token draws on each patch, through all its blocks.

    The map is the same for every class.
    """

    name = "attention-rollout"

    def explain(self, case: xaibench.Case) -> Tensor:
        module = case.model.module
        with _Attention() as attention:
            logit = module(case.image[None].clone().requires_grad_())[0, case.target]
        if not attention.blocks:
            raise xaibench.NotApplicable("the network shows no attention")
        tokens, patches = attention.blocks[0].shape[-1], math.prod(attention.grid)
        whole = all(block.shape == (1, tokens, tokens) for block in attention.blocks)
        if not (whole and attention.grid and patches < tokens < 2 * patches):
            raise xaibench.NotApplicable(
                "it needs a class token, and every block attending to one grid of patches"
            )
        if attention.reads_patches(logit, patches):
            raise xaibench.NotApplicable("the classifier pools the patches, not the class token")
        drawn = torch.eye(tokens)[0]
        for block in reversed(attention.blocks):
            drawn = (drawn + drawn @ block[0].detach().cpu()) / 2  # half takes the residual path
        return drawn[-patches:].view(attention.grid)
