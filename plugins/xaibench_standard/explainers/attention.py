"""Recording a vision transformer's attention, however the network computes it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import xaibench
from xaibench.contracts import require_gradient
from xaibench_standard.explainers.feature_maps import Recording

_SUMS = {"add", "iadd"}
_Step = tuple[Callable[..., Any], Any, dict[str, Any], Any]


@dataclass
class Block:
    """One attention, and the residual sums that follow it."""

    shape: torch.Size
    """Of its weights: batch×heads×queries×keys."""
    weights: Callable[[], Tensor]
    """Computed on demand, as fused attention never holds them."""
    in_graph: Tensor
    """The weights; or, where attention is fused, their product with `values`."""
    values: Tensor | None = None
    mean_token: Tensor | None = None
    """Of the block's output, in the shape of all tokens."""

    def weights_gradient(self, gradient: Tensor) -> Tensor:
        """Heads×queries×keys, from a gradient with respect to `in_graph`."""
        if self.values is not None:
            gradient = gradient @ self.values.detach().mT
        return gradient.reshape(self.shape)[0]


class _Attention(TorchFunctionMode):
    """Collects the blocks, and the head: every step after the last residual sum."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.layout = Recording(images)
        self.blocks: list[Block] = []
        self.last_tokens: Tensor | None = None
        self.head: list[_Step] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").strip("_")
        if name == "multi_head_attention_forward":
            return self._multi_head(func, args, kwargs)
        if self.blocks:
            result = func(*args, **kwargs)
        else:  # by the first attention, the patches have their places among the tokens
            result = self.layout.__torch_function__(func, types, args, kwargs)
        self.head.append((func, args, kwargs, result))
        if name == "softmax" and _is_attention(result, args[1] if args[1:] else kwargs.get("dim")):
            weights = result if result.ndim == 4 else result[None]
            self.blocks.append(Block(weights.shape, weights.detach, result))
        elif name == "scaled_dot_product_attention":
            self._fused(func, args, kwargs, result)
        elif name in _SUMS and self.blocks:
            self._note_sum(args, result)
        return result

    def _multi_head(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call = inspect.signature(func).bind(*args, **kwargs)
        is_wanted = call.arguments.get("need_weights", True)
        is_averaged = call.arguments.get("average_attn_weights", True)
        call.arguments.update(need_weights=True, average_attn_weights=False)
        output, weights = func(*call.args, **call.kwargs)
        # What torch returns is a view, made after the weights were applied.
        applied = weights if weights._base is None else weights._base
        self.blocks.append(Block(weights.shape, weights.detach, applied))
        if not is_wanted:
            return output, None
        return output, weights.mean(-3) if is_averaged else weights

    def _fused(self, func: Callable[..., Any], args: Any, kwargs: Any, result: Tensor) -> None:
        options = dict(kwargs)
        named = [options.pop(name) for name in ("query", "key", "value") if name in options]
        query, key, values = [*args, *named][:3]
        shape = torch.Size((1,) * (4 - query.ndim) + (*query.shape[:-1], key.shape[-2]))

        @torch.no_grad()
        def weights() -> Tensor:
            # Applied to the identity in place of the values, attention returns its weights.
            identity = torch.eye(key.shape[-2]).to(key).expand(*key.shape[:-1], -1)
            return func(query, key, identity, *args[3:], **options).reshape(shape)

        self.blocks.append(Block(shape, weights, result, values))

    def _note_sum(self, terms: Any, result: Tensor) -> None:
        tokens = self.blocks[0].shape[-1]
        is_residual = all(getattr(term, "shape", None) == result.shape for term in terms)
        if is_residual and result.shape[:-1] in ((1, tokens), (tokens, 1)):
            self.blocks[-1].mean_token = result.mean((0, 1)).expand_as(result)
            self.last_tokens, self.head = result, []


def _is_attention(weights: Tensor, axis: Any) -> bool:
    is_square = weights.ndim == 3 and weights.shape[1] == weights.shape[2]
    return (weights.ndim == 4 or is_square) and axis in (-1, weights.ndim - 1)


class AttentionPass:
    """One pass through a transformer whose blocks all attend over one grid of patches."""

    def __init__(self, case: xaibench.Case) -> None:
        module = case.model.module
        self._case, self._images = case, case.image[None].clone().requires_grad_()
        with _Attention(self._images) as attention:
            self._logits = module(self._images)
        self.blocks, self._head = attention.blocks, attention.head
        if not self.blocks:
            raise xaibench.NotApplicable("the network shows no attention")
        self.tokens = self.blocks[0].shape[-1]
        is_global = all(
            (block.shape[0], *block.shape[2:]) == (1, self.tokens, self.tokens)
            for block in self.blocks
        )
        places = attention.layout.as_map(torch.arange(self.tokens).view(1, -1, 1), -1)
        if not is_global or attention.last_tokens is None or places is None:
            raise xaibench.NotApplicable(
                "it needs every block to attend over one whole grid of patches, not within "
                "windows, across channels or to pool"
            )
        self.patches = places[0]
        """The token at each place of the grid."""
        self._last_tokens = attention.last_tokens

    def logit(self, last_tokens: Tensor | None = None) -> Tensor:
        """The target's logit; or what the head makes of other tokens than the last block's."""
        require_gradient(self._logits, self._images)
        logits = self._logits if last_tokens is None else self._head_on(last_tokens.clone())
        return self._case.target_score(logits, "logit")[0]

    def read_tokens(self) -> Tensor:
        """Which tokens the head reads. Without a gradient to tell, the first."""
        if not (self._last_tokens.requires_grad and self._logits.requires_grad):
            return torch.arange(self.tokens) == 0
        logit = self._case.target_score(self._logits, "logit")[0]
        (gradient,) = torch.autograd.grad(
            logit, self._last_tokens, retain_graph=True, materialize_grads=True
        )
        return gradient.flatten(0, 1).any(1).cpu()

    def _head_on(self, tokens: Tensor) -> Tensor:
        """Make the head's steps again, which spares a pass through the blocks."""
        new = {id(self._last_tokens): tokens}

        def swapped(tensor: Tensor) -> Tensor:
            return new.get(id(tensor), tensor)

        for func, args, kwargs, result in self._head:
            if any(id(leaf) in new for leaf in tree_leaves((args, kwargs))):
                args, kwargs = tree_map_only(Tensor, swapped, (args, kwargs))
                pairs = zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True)
                new |= {id(old): made for old, made in pairs if isinstance(old, Tensor)}
        if id(self._logits) not in new:
            raise xaibench.NotApplicable("the logits don't follow from the last block's tokens")
        return new[id(self._logits)]
