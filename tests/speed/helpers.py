"""What the tests of the tuned path share."""

import pytest
import torch

import xaibench

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def classifier(module, size):
    preprocessing = xaibench.Preprocessing(size=size, mean=0.5, std=0.25)
    return xaibench.predictor(xaibench.Network(module, preprocessing), torch.device("cpu"))
