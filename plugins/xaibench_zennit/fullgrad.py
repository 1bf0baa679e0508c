"""FullGrad (Srinivas and Fleuret, 2019) with LibraGrad's rules (Mehri and others, 2025)."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

import xaibench
from xaibench.image import resize
from xaibench_zennit.calls import Call
from xaibench_zennit.grids import Grids
from xaibench_zennit.linearising import CENTRING_NORMS, SHIFTS, WEIGHTED, Linearised

# The terms sum to the logit within this share of their absolute sum, unless a rule is missing.
_ROUNDING = 1e-4


class _Terms:
    """Sums of value × gradient, for each grid of the image that they lie on."""

    def __init__(self, grids: Grids) -> None:
        self._grids = grids
        self.maps: dict[torch.Size, Tensor] = {}
        self.total = self.size = 0.0

    def watch(self, tensor: Tensor, values: Tensor, channel_axis: int | None = None) -> None:
        """Add `values` times the tensor's gradient, when the backward pass reaches it."""

        def add(gradient: Tensor) -> None:
            axis = channel_axis or self._grids.channel_axis(gradient.shape)
            places = (gradient * values).sum(axis).cpu().double()
            self.total += float(places.sum())
            self.size += float(places.abs().sum())
            if (cells := self._grids.as_map(places)) is not None:
                self.maps[cells.shape] = self.maps.get(cells.shape, 0) + cells

        tensor.register_hook(add)


class _FullGradient(Linearised):
    """Collects the terms of all biases, and of the blocks' inputs."""

    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__(network, through_attention=False)
        self._grids = Grids(size)
        self.biases, self.attention_inputs, self.sums = (_Terms(self._grids) for _ in range(3))

    def observed(self, call: Call, signals: list[Tensor], result: Any) -> Any:
        is_tuple = call.name == "multi_head_attention_forward"
        output = result[0] if is_tuple else result
        has_gradient = isinstance(output, Tensor) and output.requires_grad
        if not has_gradient or self.origin(signals[0]).is_pixels:
            return result
        self._grids.note(call, signals, output)
        if call.name == "add" and [signal.shape for signal in signals] == [output.shape] * 2:
            skipped = [signal for signal in signals if self.origin(signal).since_attention is None]
            if len(skipped) == 1:
                self.attention_inputs.watch(skipped[0], skipped[0].detach().clone())
            self.sums.watch(output, output.detach().clone())
        elif (bias := _bias(call, signals, output)) is not None:
            is_channels_first = call.name in ("conv1d", "conv2d", "batch_norm", "group_norm")
            self.biases.watch(output, bias, 1 if is_channels_first else None)
            # A view loses its hook if the network changes it in place.
            output = output.clone() if output._is_view() else output
        return (output, *result[1:]) if is_tuple else output


def _bias(call: Call, signals: list[Tensor], output: Tensor) -> Tensor | None:
    """What the step gives for inputs of zero, if that may be other than zero."""
    if call.name in WEIGHTED | CENTRING_NORMS:
        bias = call.argument(2 if call.name in WEIGHTED else 3, "bias")
        if bias is None or call.name in ("linear", "layer_norm"):
            return bias
        return bias.view(-1, *[1] * (output.ndim - 2))
    if call.name not in SHIFTS | {"multi_head_attention_forward"}:
        return None
    made = call.on(*((signal, torch.zeros_like(signal)) for signal in signals))
    return made if isinstance(made, Tensor) else made[0]


class FullGrad(xaibench.Explainer):
    """The image and every bias times its gradient, under LibraGrad's rules for transformers.

    Those terms sum to the class's logit. `details` holds the `logit`, and how much of it is
    `unplaced`: the terms that lie nowhere on the image, such as the class token's.
    """

    name = "fullgrad"
    blocks: bool = True
    """Whether each residual block's input times its gradient is added too, as in FullGrad+."""
    cells: PositiveInt = 16
    """The map has the network's finest grid with at most this many cells on its shorter side, or
    else its coarsest. Finer terms are pooled, as they mostly cancel among neighbours."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        size = case.model.preprocessing.size
        found = _FullGradient(case.model.module, size)
        logit, pixels = found.relevance(case)
        pixels, biases = pixels.double().sum(0), found.biases
        missing = abs(float(logit - pixels.sum()) - biases.total)
        if missing > _ROUNDING * (biases.size + float(pixels.abs().sum() + logit.abs())):
            raise xaibench.NotApplicable("the terms don't sum to the logit, so a step lacks a rule")
        maps = list(biases.maps.values())
        unplaced = biases.total - float(sum(cells.sum() for cells in maps))
        if self.blocks:
            maps += (found.attention_inputs.maps or found.sums.maps).values()
        grid = self._grid([cells.shape for cells in maps] or [pixels.shape])
        # As relevance per pixel, so that the enlarged map keeps their sum.
        terms = [_on_grid(cells[None], grid) * cells.numel() for cells in [pixels, *maps]]
        values = torch.stack(terms).sum(0) / pixels.numel()
        return xaibench.Attribution(values, {"logit": float(logit), "unplaced": unplaced})

    def passes(self, size: tuple[int, int]) -> float:
        return 4

    def _grid(self, grids: list[torch.Size]) -> torch.Size:
        allowed = [grid for grid in grids if min(grid) <= self.cells]
        return max(allowed, key=torch.Size.numel) if allowed else min(grids, key=torch.Size.numel)


def _on_grid(cells: Tensor, grid: torch.Size) -> Tensor:
    size = (grid[0], grid[1])
    return adaptive_avg_pool2d(cells, size) if cells.numel() > grid.numel() else resize(cells, size)
