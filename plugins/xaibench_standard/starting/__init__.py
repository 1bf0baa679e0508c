"""`xaibench init`: a first spec from a look at the photos and the model."""

import xaibench


@xaibench.hookimpl
def xaibench_starting_spec(request: xaibench.SpecRequest) -> xaibench.StartingSpec:
    from xaibench_standard.starting.spec import starting_spec

    return starting_spec(request)
