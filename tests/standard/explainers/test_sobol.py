import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d

import xaibench
from explaining import Then

WHITE = torch.ones(1, 3, 8, 12)


def indices(score, **options):
    """For a logit that is a function of how much each cell of a 2×2 grid is shown."""

    def logits(images):
        shown = adaptive_avg_pool2d(images.mean(1), 2).flatten(1)
        return torch.stack([torch.zeros(len(images)), score(*shown.T)], 1)

    settings = {"cells": 2, "samples": 2560, "fill": "black", "returns": "logits"} | options
    return xaibench.explain(Then(logits), WHITE, "sobol", target=1, **settings)[0]


def test_a_sum_is_shared_by_the_squares_of_its_weights():
    found = indices(lambda a, b, c, d: a - 2 * b + 3 * c)
    assert found.details["grid"].flatten() == pytest.approx([1 / 14, 4 / 14, 9 / 14, 0], abs=0.01)


def test_an_interaction_counts_for_both_cells():
    # A product of two uniform numbers has variance 7/144. With either one fixed, 4/144 is left.
    found = indices(lambda a, b, c, d: 5 * a * d)
    assert found.details["grid"].flatten() == pytest.approx([4 / 7, 0, 0, 4 / 7], abs=0.02)


def test_a_score_that_never_moves_gives_an_empty_map():
    assert not indices(lambda a, b, c, d: 5 * a, fill="white", samples=20).values.any()


@pytest.mark.parametrize(("samples", "passes"), [(800, 800), (149, 100), (1, 100)])
def test_passes_are_whole_rounds(samples, passes):
    sobol = xaibench.resolve("explainer", {"use": "sobol", "samples": samples})
    assert sobol.passes((224, 224)) == sobol.design(49, 0).shape[:2].numel() == passes
