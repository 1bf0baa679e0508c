"""Fitted photos equal what the libraries of training scripts give, bit for bit."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import CenterCrop, Grayscale, InterpolationMode, Resize, v2

import xaibench

SHAPES = [(61, 47), (40, 83), (13, 18), (24, 24), (24, 27), (300, 251)]


def noise(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    return Image.fromarray(pixels)


def preprocessing(**settings):
    return xaibench.Preprocessing(**{"size": 24, "mean": 0, "std": 1} | settings)


def fitted(picture, **settings):
    return preprocessing(**settings).fit(xaibench.Photo(transforms.ToTensor()(picture))).image


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [Resize((24, 24))]),
        ({"size": (20, 30)}, [Resize((20, 30))]),
        ({"channels": "grey"}, [Grayscale(3), Resize((24, 24))]),
        ({"resize": "crop"}, [Resize(24), CenterCrop(24)]),
        ({"short_side": 29}, [Resize(29), CenterCrop(24)]),
        ({"short_side": 21}, [Resize(21), CenterCrop(24)]),
        ({"short_side": 29, "size": (20, 32)}, [Resize(29), CenterCrop((20, 32))]),
        ({"short_side": 31, "resize": "stretch"}, [Resize((31, 31)), CenterCrop(24)]),
        *(
            ({"interpolation": name}, [Resize((24, 24), InterpolationMode(name))])
            for name in ("bicubic", "nearest", "lanczos", "box", "hamming")
        ),
        (
            {"interpolation": "uint8-bicubic"},
            [v2.PILToTensor(), v2.Resize((24, 24), InterpolationMode.BICUBIC), v2.ToPILImage()],
        ),
    ],
)
def test_the_same_pixels_as_torchvision(settings, steps):
    pipeline = transforms.Compose([*steps, transforms.ToTensor()])
    for picture in map(noise, SHAPES):
        assert torch.equal(fitted(picture, **settings), pipeline(picture)), picture.size


def test_resizing_after_to_tensor():
    picture = noise((61, 47))
    expected = Resize((24, 24))(transforms.ToTensor()(picture))
    torch.testing.assert_close(fitted(picture, interpolation="float-bilinear"), expected)


@pytest.mark.parametrize("method", ["linear", "cubic", "area", "nearest"])
def test_the_same_pixels_as_opencv(method):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    picture, flag = noise((40, 83)), getattr(cv2, f"INTER_{method.upper()}")
    # 83 × 27 / 40 = 56.03, and the margins of 3 and 32 pixels start at 1 and 16.
    expected = cv2.resize(np.array(picture), (56, 27), interpolation=flag)[1:25, 16:40]
    found = fitted(picture, interpolation=f"opencv-{method}", short_side=27, crop_rounding="down")
    assert torch.equal(found, transforms.ToTensor()(expected))


@pytest.mark.parametrize("settings", [{}, {"channels": "grey"}, {"interpolation": "bicubic"}])
def test_a_deeper_photo_keeps_its_levels(settings):
    image = torch.zeros(3, 300, 300)
    image[:, -60:] = 40 / 65535
    found = preprocessing(**settings).fit(xaibench.Photo(image)).image
    torch.testing.assert_close(found[:, -1], image[:, -1, :24], atol=1e-8, rtol=0)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("rounding", ["nearest", "down"])
def test_masks_and_maps_follow_the_photo(resize, rounding):
    mask = torch.zeros(54, 54, dtype=torch.bool)
    mask[10:20, 30:44] = True
    fit = preprocessing(resize=resize, short_side=27, crop_rounding=rounding)
    photo = fit.fit(xaibench.Photo(mask.float().repeat(3, 1, 1), mask))
    offset = {"nearest": 2, "down": 1}[rounding]
    assert photo.mask.nonzero()[0].tolist() == [5 - offset, 15 - offset]
    assert torch.equal(photo.mask, photo.image[0] > 0.5)
    assert torch.equal(photo.mask, fit.fit_map(-mask.float()) < -0.5)
