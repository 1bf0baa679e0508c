"""The one way in which Quantus is called: a new object, one image, and only its formula.

Calling a Quantus metric as a whole would also normalise across images, wrap the model, keep
state, draw from numpy's global generator and refuse some valid maps.
"""

from typing import Any

import numpy as np
from torch import Tensor

import xaibench


def batch(tensor: Tensor) -> np.ndarray:
    """A batch of one, as a copy: Quantus changes some arrays in place."""
    return np.array(tensor.numpy()[None], dtype=float)


def built(name: str, **parameters: Any) -> Any:
    import quantus

    return getattr(quantus, name)(normalise=False, disable_warnings=True, **parameters)


def evaluate(metric: Any, case: xaibench.Case, values: Tensor, mask: Tensor | None = None) -> float:
    (value,) = metric.evaluate_batch(
        model=None,
        x_batch=batch(case.image),
        y_batch=np.array([case.target]),
        a_batch=batch(values),
        s_batch=None if mask is None else batch(mask),
    )
    return float(value)
