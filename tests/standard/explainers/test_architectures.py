"""The most telling cases of benchmarks/bench_architectures.py."""

import pytest

from architectures import compare, misses

TINY_VIT = {"depth": 2, "embed_dim": 24, "layer": "blocks.1.norm1"}
CASES = {
    "test_resnet": {},
    "test_convnext": {},
    "vit_tiny_patch16_224": TINY_VIT | {"reg_tokens": 12},
    "cait_xxs24_224": TINY_VIT | {"layer": "blocks"},
    "swin_tiny_patch4_window7_224": {"depths": (1, 1, 1, 1), "embed_dim": 24},
}


@pytest.mark.parametrize("name", CASES)
def test_maps_equal_plain_computations(name):
    errors, taken = compare(name, **CASES[name])
    assert not misses(errors), errors
    assert errors["grad-cam"] is not None
    assert taken["forward"] != "plain"
