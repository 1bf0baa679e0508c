"""What the explainers' tests share."""

from torch import nn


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
