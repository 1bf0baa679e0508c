"""One image and network, scored by us and by a direct, careful call of Quantus."""

import numpy as np
import pytest
import torch
from torch import nn

import xaibench
from support import small_net, smooth_images


class Pair:
    size = (16, 24)

    def __init__(self):
        self.net = small_net()
        self.image = smooth_images(1, self.size)
        self.target = int(self.net(self.image).argmax())
        self.mask = torch.zeros(1, *self.size, dtype=torch.bool)
        self.mask[0, 3:9, 5:15] = True

    def explained(self, explainer="gradient", **options):
        return xaibench.explain(self.net, self.image, explainer, target=self.target, **options)[0]

    def ours(self, metric, attribution, **parameters):
        options = {"masks": self.mask, "target": self.target, **parameters}
        (score,) = xaibench.score(self.net, self.image, [attribution], metric, **options)
        assert score.status == "ok", score.note
        return score

    def theirs(self, name, values, model=None, x=None, call=None, **parameters):
        import quantus

        options = {"normalise": False, "abs": False, "return_aggregate": False, **parameters}
        image = self.image if x is None else x
        result = getattr(quantus, name)(disable_warnings=True, **options)(
            model=(self.net if model is None else model).eval(),
            x_batch=image.numpy().copy(),
            y_batch=np.array([self.target]),
            a_batch=values.numpy()[None].copy(),
            **{"channel_first": True, "softmax": False, "device": "cpu", **(call or {})},
        )
        return result if isinstance(result, dict) else np.asarray(result[0], dtype=float)

    def by_cells(self, name, values, grid, call=None, scale=1, **parameters):
        """Quantus's features are one switch per cell, so that it removes whole pixels to black."""
        net, image, size = self.net, self.image, self.size

        class Switched(nn.Module):
            def forward(self, switches):
                return scale * net(image * nn.functional.interpolate(switches, size))

        cell = (size[0] // grid[0], size[1] // grid[1])
        sums = nn.functional.avg_pool2d(values, cell, divisor_override=1).sum(0, keepdim=True)
        switches = torch.ones(1, 1, *grid)
        return self.theirs(
            name, sums, Switched(), switches, call, perturb_baseline=0.0, **parameters
        )

    @staticmethod
    def gradients(model, inputs, targets, **_):
        images = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
        logits = model(images)[range(len(images)), np.asarray(targets)]
        return torch.autograd.grad(logits.sum(), images)[0].numpy()


@pytest.fixture
def pair(monkeypatch):
    # Quantus calls np.trapz, which numpy 2.4 lacks.
    monkeypatch.setattr(np, "trapz", getattr(np, "trapezoid", None) or np.trapz, raising=False)
    return Pair()


@pytest.fixture
def spy():
    """The gradient, noting each image and network that it is given."""
    calls = []

    class Spy(xaibench.Explainer):
        name, kind, heat_rule = "spy", "sensitivity", "absolute"

        def explain(self, case):
            calls.append((case.image, case.model.network.module, case.target))
            return case.model.gradient(case.image[None], case.target)[0]

    return Spy, calls
