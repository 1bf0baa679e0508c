"""The top level of a spec. Entries stay raw here; the resolver makes components of them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from xaibench.contracts.component import Parameters
from xaibench.contracts.plan import Sample, as_list
from xaibench.devices import Precision

LISTS = ("models", "explainers", "metrics", "analyses")
SECTIONS = ("dataset", *LISTS)
"""The keys that hold components."""
REQUIRED = ("dataset", "models")
MAX_REPEATS = 100


class Splitting(Parameters):
    """How photos are held out when the dataset has no split of its own."""

    holdout: float = Field(0.2, gt=0, lt=1)
    keep_groups: bool = True
    """Whether copies, look-alikes and the dataset's groups stay on one side."""


def _as_sample(value: Any) -> Any:
    return {"auto": True} if value == "auto" else value


class Settings(Parameters):
    """Everything in a spec but its components."""

    title: str = ""
    sample: Annotated[
        Sample, BeforeValidator(_as_sample, json_schema_input_type=Sample | Literal["auto"])
    ] = Sample()
    split: Splitting = Splitting()
    target: str = "predicted"
    """What is explained: predicted, label, or the name of a class."""
    seed: int = 0
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    """How many seeds explainers and metrics are run with. A photo's score is their mean."""
    precision: Precision = "float32"
    """16 bits are faster on some hardware, and change the results."""
    plugins: Annotated[list[Path], BeforeValidator(as_list)] = []
