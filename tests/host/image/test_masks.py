import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import xaibench
from support import save_image


def regions(first, second, dtype=np.uint8):
    """A 20×20 region, and one of 3×10 that touches it."""
    values = np.zeros((48, 48), dtype)
    values[5:25, 5:25], values[25:28, 10:20] = first, second
    return values


def read(tmp_path, mask, name="mask.png", **options):
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(
        tmp_path / name, **options
    )
    photo = save_image(tmp_path / "a.png", regions(0, 0))
    return xaibench.read_photo(photo, tmp_path / name).mask.numpy()


@pytest.mark.parametrize(
    ("values", "area"),
    [((60, 240), 430), ((255, 32), 430), ((1, 100), 430), ((2, 7), 430), ((3, 255), 400)],
)
def test_every_kind_of_fault_is_marked_but_not_the_ignored(tmp_path, values, area):
    assert read(tmp_path, regions(*values)).sum() == area


def test_sixteen_bit_instance_numbers(tmp_path):
    assert read(tmp_path, regions(1001, 26003, np.uint16)).sum() == 430


def test_255_is_ignored_in_a_palette(tmp_path):
    mask = Image.fromarray(regions(40, 255))
    mask.putpalette([0, 0, 0] + [128, 0, 0] * 254 + [224, 224, 192])
    assert read(tmp_path, mask).sum() == 400


@pytest.mark.parametrize("sigma", [0.5, 1, 3])
def test_a_soft_edge_is_cut_at_half(tmp_path, sigma):
    soft = ndimage.gaussian_filter(regions(255, 0), sigma)
    np.testing.assert_array_equal(read(tmp_path, soft), soft >= soft.max() / 2)


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_jpeg_noise_is_no_fault(tmp_path, quality):
    mask = regions(255, 255)
    np.testing.assert_array_equal(read(tmp_path, mask, "m.jpg", quality=quality), mask > 0)


def test_a_faint_region_with_soft_edges_counts(tmp_path):
    mask = regions(80, 0)
    mask[35:45, 35:45] = 255
    assert read(tmp_path, ndimage.gaussian_filter(mask, 1))[7:23, 7:23].all()
