"""What the tests of explainers and metrics share."""

from torch import nn

from xaibench_speed.paths import TunedPath

NEED_ATTENTION = {"attention-rollout", "gradient-attention", "legrad"}


class Then(nn.Module):
    """A function as a layer."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, given):
        return self.function(given)


def assert_same(found, expected, tolerance=1e-3):
    """Relative to the whole map, which must not be constant."""
    assert expected.std() > 0
    assert (found - expected).norm() <= tolerance * expected.norm()


def in_threes(self, count, gradients=False):
    """To stand in for `Predictor.batches`."""
    return (slice(start, min(start + 3, count)) for start in range(0, count, 3))


def never_tune(monkeypatch):
    monkeypatch.setattr(TunedPath, "module_for", lambda path, *_: path.plain)
