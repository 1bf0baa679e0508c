import numpy as np
import pytest
import torch
from lime.lime_base import LimeBase
from skimage.segmentation import quickshift
from sklearn.metrics import mean_squared_error, pairwise_distances

import xaibench
from support import linear_net, small_net, smooth_images


def test_the_fit_matches_the_lime_package_on_the_same_samples(monkeypatch):
    net, (image,) = small_net(), smooth_images(1, (48, 56))
    draws, rand = [], torch.rand
    monkeypatch.setattr(torch, "rand", lambda *a, **k: draws.append(rand(*a, **k)) or draws[-1])
    (made,) = xaibench.explain(net, image, "lime", samples=150, max_dist=4, target=2)
    kept = next(draw < 0.5 for draw in draws if len(draw) == 150)

    pixels = image.permute(1, 2, 0).double().numpy()
    segments = np.unique(quickshift(pixels, 0.01, 2, 4), return_inverse=True)[1].reshape(48, 56)
    assert segments.max() > 5
    np.testing.assert_array_equal(made.details["segments"], segments)
    perturbed = np.stack(
        [np.where(z[segments, None], pixels, pixels.mean((0, 1))) for z in kept.numpy()]
    )
    response = (
        net(torch.from_numpy(perturbed).permute(0, 3, 1, 2).float()).softmax(1).detach().numpy()
    )
    data = kept.double().numpy()
    distances = pairwise_distances(data, np.ones((1, data.shape[1])), metric="cosine").ravel()

    def kernel(distance):
        return np.sqrt(np.exp(-(distance**2) / 0.25**2))

    intercept, pairs, r2, _ = LimeBase(kernel).explain_instance_with_data(
        data, response, distances, 2, None, "none"
    )
    expected = np.array([weight for _, weight in sorted(pairs)])
    np.testing.assert_allclose(made.details["coefficients"], expected, atol=1e-6)
    np.testing.assert_allclose(made.values[0], expected[segments], atol=1e-6)
    mse = mean_squared_error(
        response[:, 2], data @ expected + intercept, sample_weight=kernel(distances)
    )
    assert made.details["r2"] == pytest.approx(r2, abs=1e-4)
    assert made.details["mse"] == pytest.approx(mse, rel=1e-3)
    assert made.details["intercept"] == pytest.approx(intercept, abs=1e-5)


def test_a_map_depends_on_the_seed_and_not_on_the_order_of_images():
    net, images = small_net(), smooth_images(2, (32, 32))
    options = {"samples": 60, "max_dist": 4}
    first, _ = xaibench.explain(net, images, "lime", **options)
    _, again = xaibench.explain(net, images.flip(0), "lime", **options)
    other, _ = xaibench.explain(net, images, "lime", seed=1, **options)
    assert torch.equal(first.values, again.values)
    assert not torch.equal(first.values, other.values)


def test_a_model_that_ignores_the_image_gives_a_flat_map_and_no_r2():
    (made,) = xaibench.explain(
        linear_net(torch.zeros(3, 3, 24, 24)), smooth_images(1), "lime", samples=20
    )
    assert not made.values.any()
    assert made.details["r2"] is None


@pytest.mark.parametrize("size", [(16, 16), (24, 40), (64, 64)])
def test_a_small_image_has_enough_superpixels_to_find_a_spot(size):
    image, weights = 0.5 * smooth_images(1, size), torch.zeros(2, 3, *size)
    image[0, 1, 9:13, 8:12], weights[1, 1, 9:13, 8:12] = 1, 0.1
    (made,) = xaibench.explain(linear_net(weights), image, "lime", samples=300, target=1)
    assert made.details["segments"].max() >= 11
    assert made.heat[10, 10] == 1
    assert (made.heat > 0.5).sum() <= 32
