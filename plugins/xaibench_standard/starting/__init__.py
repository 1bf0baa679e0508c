"""`xaibench init`: a first spec from a look at the photos and the model."""

import xaibench
from xaibench.contracts import SpecRequest, StartingSpec


@xaibench.hookimpl
def xaibench_starting_spec(request: SpecRequest) -> StartingSpec:
    from xaibench_standard.starting.spec import starting_spec

    return starting_spec(request)
