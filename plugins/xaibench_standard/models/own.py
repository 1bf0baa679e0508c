"""What networks that come without published settings share."""

from collections.abc import Sequence

from torch import nn

import xaibench
from xaibench_standard.models.verified import VerifiedModel


class OwnModel(xaibench.Preprocessing, VerifiedModel):
    """A network whose preprocessing the spec has to state."""

    def network(self, module: nn.Module, classes: Sequence[str]) -> xaibench.Network:
        given = {field: getattr(self, field) for field in xaibench.Preprocessing.model_fields}
        names = self.classes or classes or None
        return xaibench.Network(module, xaibench.Preprocessing(**given), names)
