import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import xaibench
from economies import few_bundles  # noqa: F401
from support import small_net, smooth_images

SIZE = (8, 10)
NET, IMAGES = small_net(), smooth_images(1, SIZE).repeat(2, 1, 1, 1)
UNIT = [
    "deletion",
    "insertion",
    "hoyer",
    "iou",
    "pointing-game",
    "relevance-mass",
    "relevance-rank",
]
RANGES = dict.fromkeys(UNIT, (0, 1)) | {"entropy": (0, math.log(80)), "faithfulness-gap": (-1, 1)}


@pytest.mark.parametrize("name", RANGES)
@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(
    arrays("float32", SIZE, elements=st.integers(-9, 99)),
    arrays(bool, SIZE),
    st.sampled_from([2.0**-60, 2.0**60]),
)
def test_a_score_lies_in_its_range_whatever_the_maps_scale(name, values, mask, scale):
    heat = torch.from_numpy(values)
    plain, scaled = xaibench.score(NET, IMAGES, [heat, scale * heat], name, masks=[mask] * 2)
    assert scaled == pytest.approx(plain, abs=1e-6, nan_ok=True)
    assert xaibench.resolve("metric", name).bounds in (RANGES[name], (0, None))
    if plain.status == "ok":
        assert RANGES[name][0] - 1e-9 <= plain <= RANGES[name][1] + 1e-9
    else:
        assert plain.status == "undefined"
        assert heat.clamp(min=0).unique().numel() == 1 or mask.all() or not mask.any()
