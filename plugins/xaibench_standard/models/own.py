"""What networks that come without published settings share."""

from collections.abc import Sequence

from torch import nn

import xaibench


class OwnModel(xaibench.Preprocessing, xaibench.Model):
    classes: list[str] | None = None
    """The network's classes in output order; by default the dataset's, sorted."""

    def network(self, module: nn.Module, classes: Sequence[str]) -> xaibench.Network:
        given = {field: getattr(self, field) for field in xaibench.Preprocessing.model_fields}
        names = self.classes or classes or None
        return xaibench.Network(module, xaibench.Preprocessing(**given), names)
