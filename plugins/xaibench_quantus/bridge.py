"""The one way in which Quantus is called: a new object, one image, and only its formula.

Calling a Quantus metric as a whole would also normalise across images, wrap the model, keep
state, draw from numpy's global generator and refuse some valid maps.
"""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, cast

import numpy as np
from torch import Tensor

import xaibench


def batch(tensor: Tensor) -> np.ndarray:
    """A batch of one, as a copy: Quantus changes some arrays in place."""
    return np.array(tensor.numpy()[None], dtype=float)


@functools.cache
def library() -> ModuleType:
    """Quantus, also where OpenCV can't be loaded, as in a container without libGL.

    It imports OpenCV for perturbations that no metric here uses, so an empty module stands in.
    """
    try:
        importlib.import_module("cv2")
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")
        try:
            importlib.import_module("quantus")
        finally:
            del sys.modules["cv2"]  # Other code must get the real error.
    import quantus

    return cast(ModuleType, quantus)


def new_metric(name: str, **parameters: Any) -> Any:
    return getattr(library(), name)(normalise=False, disable_warnings=True, **parameters)


def evaluate(metric: Any, case: xaibench.Case, values: Tensor, mask: Tensor | None = None) -> float:
    (value,) = metric.evaluate_batch(
        model=None,
        x_batch=batch(case.image),
        y_batch=np.array([case.target]),
        a_batch=batch(values),
        s_batch=None if mask is None else batch(mask),
    )
    return float(value)
