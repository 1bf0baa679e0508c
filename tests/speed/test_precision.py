"""float32 is computed in full, and reduced precision only when the spec asks for it."""

import torch
from torch import nn

import xaibench
from support import write_spec
from xaibench.devices import full_float32


def test_tf32_is_off_inside_and_restored_after():
    before = torch.backends.cudnn.conv.fp32_precision
    with full_float32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_a_plugins_own_autocast_sees_its_new_weights():
    layer, found = nn.Linear(1, 1, bias=False), []
    with full_float32():
        for weight in (1, 2):
            layer.weight.data.fill_(weight)
            with torch.autocast("cpu"):
                found.append(layer(torch.ones(1, 1)).item())
    assert found == [1, 2]


def test_reduced_precision_is_explicit_keyed_and_reported(tmp_path):
    spec = write_spec(tmp_path, explainers=["gradient"], metrics=["hoyer"])
    exact = xaibench.run(spec, "out")
    reduced = xaibench.run(spec, "out", overrides=["precision=bfloat16"])
    difference = (exact.predictions["confidence"] - reduced.predictions["confidence"]).abs().max()
    assert 1e-5 < difference < 0.02
    assert reduced.manifest["computed"] == 12
    assert "bfloat16 (logits off by" in reduced.manifest["forward_paths"]["net"]["forward"]
