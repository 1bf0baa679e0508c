"""Relative stability: a map's relative change, over that of the image or of the model's state."""

from contextlib import ExitStack
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

import xaibench
from xaibench_quantus.bridge import batch, new_metric
from xaibench_quantus.robustness import UnderNoise


class RelativeStability(UnderNoise):
    """The largest ratio over the noisy copies that keep the model's prediction."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        neighbours = self.neighbours(case)
        images = torch.cat([case.image[None], neighbours])
        logits = case.shared(
            ("noisy logits", self.samples, self.radius), lambda: case.model(images)
        )
        if case.target_detail is None:
            clean, *noisy = (set(decision.classes) for decision in case.model.decide(logits))
            kept = [classes == clean for classes in noisy]
        else:
            kept = (case.target_score(logits[1:], "margin") > 0).tolist()
        if not any(kept):
            raise xaibench.Undefined("the noise changed the prediction in every sample")
        states = self.states(case, images, logits)
        metric = new_metric(self.quantus_class)
        objective = getattr(metric, f"{self.name.replace('-', '_')}_objective")
        # Quantus divides by 1e-6 where the map is 0, so the map's scale must not be arbitrary.
        peak = attribution.values.abs().max()

        def ratio(state: Tensor, changed: Tensor) -> float:
            maps = (batch((one / peak).expand(3, -1, -1)) for one in (attribution.values, changed))
            return float(objective(batch(states[0]), batch(state), *maps)[0])

        ratios = list(compress(map(ratio, states[1:], self.maps(case, neighbours)), kept))
        return xaibench.Score(max(ratios), {"ratios": ratios})

    def states(self, case: xaibench.Case, images: Tensor, logits: Tensor) -> Tensor:
        """What the map's change is compared with."""
        return images

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 1 + self.samples * (1 + explaining)


class RelativeInputStability(RelativeStability):
    """The largest ‖(a − a′) / a‖ / ‖(x − x′) / x‖ over noisy copies with the same prediction."""

    name = "relative-input-stability"
    quantus_class = "RelativeInputStability"


class RelativeOutputStability(RelativeStability):
    """The largest ‖(a − a′) / a‖ over the change of the logits, under noise."""

    name = "relative-output-stability"
    quantus_class = "RelativeOutputStability"

    def states(self, case: xaibench.Case, images: Tensor, logits: Tensor) -> Tensor:
        return logits


class RelativeRepresentationStability(RelativeStability):
    """The largest ‖(a − a′) / a‖ over the relative change of the last features, under noise.

    The last features are what the last layer with weights is given.
    """

    name = "relative-representation-stability"
    quantus_class = "RelativeRepresentationStability"

    def states(self, case: xaibench.Case, images: Tensor, logits: Tensor) -> Tensor:
        key = ("last features", self.samples, self.radius)
        return case.shared(key, lambda: self._last_features(case, images))

    def _last_features(self, case: xaibench.Case, images: Tensor) -> Tensor:
        module, latest, features = case.model.module, {}, []

        def remember(layer: nn.Module, inputs: Any) -> None:
            if inputs and isinstance(inputs[0], Tensor):
                latest["input"] = inputs[0]

        with ExitStack() as hooks, torch.no_grad():
            for layer in module.modules():
                # TorchScript takes no hooks.
                if list(layer.parameters(False)) and not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_pre_hook(remember))
            for rows in case.model.batches(len(images)):
                module(images[rows])
                if not latest:
                    raise xaibench.NotApplicable("the model doesn't show its layers")
                features.append(latest["input"].reshape(len(images[rows]), -1).cpu())
        return torch.cat(features)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return super().passes(size, explaining) + 2 * self.samples
