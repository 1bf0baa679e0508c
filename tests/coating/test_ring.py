import numpy as np
import pytest
import torch

import xaibench
from support import save_image, smooth_images
from xaibench_coating import find_ring

# Degrees clockwise from three o'clock, and depth from the outer edge (0) to the inner (1).
MARKS = [(10, 0.3), (65, 0.5), (120, 0.7), (200, 0.35), (250, 0.6), (340, 0.5)]
GEOMETRIES = {
    "plain": {},
    "off-centre in a wide photo": {"shape": (420, 700), "centre": (470, 195)},
    "elliptical and tilted": {"stretch": 1.08, "tilt": 0.6, "centre": (215, 204)},
    "uneven light": {"light": 0.6, "stretch": 1.04, "tilt": 2},
    "dark on bright": {"ring": 0.3, "ground": 0.8, "light": 0.2},
    "colour alone": {"ring": (0.7, 0.5, 0.3), "ground": 0.5},
    "dim and noisy": {"ring": 0.2, "ground": 0.05, "grain": 0.02},
    "small in its photo": {"shape": (900, 900), "centre": (600, 300)},
}


def ring_photo(
    shape=(420, 420),
    centre=(210, 210),
    radii=(180, 130),
    stretch=1,
    tilt=0,
    light=0,
    ring=0.6,
    ground=0.1,
    grain=0.005,
    marks=MARKS,
):
    """A photo, with green marks under its mask, and each pixel's true angle and depth."""
    y, x = np.indices(shape) + 0.5 - np.reshape(centre[::-1], (2, 1, 1))

    def unit_radius(angle):
        return 1 / np.hypot(np.cos(angle - tilt) / stretch, np.sin(angle - tilt) * stretch)

    angle = np.arctan2(y, x) % (2 * np.pi)
    depth = (radii[0] - np.hypot(x, y) / unit_radius(angle)) / (radii[0] - radii[1])
    mask = np.zeros(shape, bool)
    for degrees, deep in marks:
        at = np.radians(degrees)
        distance = unit_radius(at) * np.interp(deep, (0, 1), radii)
        mask |= np.hypot(x - distance * np.cos(at), y - distance * np.sin(at)) < 4
    colours = [np.resize(colour, (3, 1, 1)) for colour in (ring, ground, (0, 1, 0))]
    image = np.where(mask, colours[2], np.where((depth >= 0) & (depth <= 1), *colours[:2]))
    image = image * (1 + light * x / (shape[1] / 2))
    image = image + np.random.default_rng(0).normal(0, grain, image.shape)
    photo = xaibench.Photo(torch.tensor(image).float().clamp(0, 1), torch.tensor(mask))
    return photo, torch.tensor(np.degrees(angle)), torch.tensor(depth)


def places(marked):
    """The angle and depth of each blob in an unrolled mask, in order of angle."""
    from skimage.measure import label, regionprops

    size = len(marked)
    centres = [np.add(blob.centroid, 0.5) for blob in regionprops(label(marked.numpy()))]
    lines = [(*divmod(row / (size / 8), 1), column) for row, column in centres]
    return np.array(sorted((45 * (line + column / size), depth) for line, depth, column in lines))


def greenness(image):
    return image[1] - torch.maximum(image[0], image[2])


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_marks_land_at_their_angle_and_radius_and_come_back(geometry):
    photo, _, depth = ring_photo(**geometry)
    ring = find_ring(photo.image)
    unrolled = ring.unroll(photo, 448)
    assert unrolled.image.shape == (3, 448, 448)
    for marked in (greenness(unrolled.image) > 0.3, unrolled.mask):
        errors = np.abs(places(marked) - MARKS).max(0)
        assert errors[0] < 0.3  # degrees, which is a pixel
        assert errors[1] < 0.02  # of a ring 50 pixels wide

    back = ring.roll_up(unrolled.mask) > 0.5
    assert back[photo.mask].float().mean() > 0.97
    assert back.sum() < 1.3 * photo.mask.sum()
    inside, outside = (depth - 0.5).abs() < 0.45, (depth - 0.5).abs() > 0.53
    rolled = ring.roll_up(unrolled.image)
    assert (rolled - photo.image)[:, inside].abs().mean() < 0.02
    assert not rolled[:, outside].any()


def test_the_unrolled_photo_is_896_square_with_no_background_in_it():
    photo, *_ = ring_photo(stretch=1.08, tilt=1, marks=[])
    lines = find_ring(photo.image).unroll(photo).image.view(3, 8, 112, 896)
    assert (lines[:, :, 4:-4] - 0.6).abs().max() < 0.05


def test_a_map_of_any_size_rolls_back_to_its_angles():
    photo, angle, depth = ring_photo(stretch=1.05, centre=(205, 215))
    columns = (torch.arange(200) + 0.5) / 200
    degrees = (45 * (torch.arange(8)[:, None] + columns)).repeat_interleave(12, 0)
    inside = ((depth - 0.5).abs() < 0.45) & ((angle - 180).abs() < 179)
    assert (find_ring(photo.image).roll_up(degrees) - angle)[inside].abs().max() < 0.2


def test_single_pixels_of_a_mask_survive_shrinking():
    photo, angle, depth = ring_photo(marks=[])
    mask = torch.zeros_like(photo.mask)
    for degrees in range(20, 360, 45):
        mask.view(-1)[((angle - degrees).abs() + 20 * (depth - 0.5).abs()).argmin()] = True
    small = find_ring(photo.image).unroll(xaibench.Photo(photo.image, mask, {"cue": mask}), 32)
    assert len(places(small.mask)) == 8
    assert torch.equal(small.regions["cue"], small.mask)


def test_a_large_fault_across_both_edges_does_not_move_the_ring():
    photo, angle, _ = ring_photo(marks=[])
    ring = find_ring(torch.where((angle > 100) & (angle < 170), 0.1, photo.image))
    assert ring.outer.centre == pytest.approx((210, 210), abs=0.5)
    assert (ring.outer.radius, ring.inner.radius) == pytest.approx((180, 130), abs=0.5)


def test_a_thin_ring_keeps_its_two_edges_apart():
    ring = find_ring(ring_photo((700, 700), (340, 350), (250, 238), marks=[])[0].image)
    assert (ring.outer.radius, ring.inner.radius) == pytest.approx((250, 238), abs=1)


def test_the_clearest_of_nested_bands_is_chosen_unless_one_is_named():
    coated, *_ = ring_photo(radii=(140, 100), ring=0.5, ground=0, marks=[])
    housing, *_ = ring_photo(radii=(190, 50), ring=0.3, ground=0.1, marks=[])
    image = coated.image + housing.image
    for band, radii in {None: (140, 100), 1: (190, 140), 2: (140, 100), 3: (100, 50)}.items():
        ring = find_ring(image, band)
        assert (ring.outer.radius, ring.inner.radius) == pytest.approx(radii, abs=1)
    with pytest.raises(xaibench.errors.Unreadable, match="band 4: the part shows 3"):
        find_ring(image, 4)


NO_RING = {
    "blank": lambda: torch.full((3, 200, 200), 0.5),
    "black": lambda: torch.zeros(3, 200, 200),
    "one pixel": lambda: torch.ones(3, 1, 1),
    "noise": lambda: torch.rand(3, 300, 300),
    "clouds": lambda: smooth_images(1, (300, 300))[0],
    "disc": lambda: ring_photo(radii=(180, 0), marks=[])[0].image,
    "half a ring": lambda: ring_photo(centre=(0, 210), marks=[])[0].image,
    "square frame": lambda: torch.nn.functional.pad(
        torch.nn.functional.pad(torch.zeros(3, 160, 160), [40] * 4, value=0.8), [30] * 4
    ),
}


@pytest.mark.parametrize("make", NO_RING.values(), ids=NO_RING)
def test_a_photo_without_a_ring_is_refused(make):
    with pytest.raises(xaibench.errors.Unreadable, match="no ring"):
        find_ring(make())


def test_a_ring_that_leaves_the_photo_is_refused():
    with pytest.raises(xaibench.errors.Unreadable, match="runs out of the photo"):
        find_ring(ring_photo(centre=(160, 210))[0].image)


def test_own_photos_and_masks_are_unrolled_from_files(tmp_path):
    photo, *_ = ring_photo(stretch=1.05)
    save_image(tmp_path / "photos/pitted/1.jpg", photo.image, quality=90)
    save_image(tmp_path / "masks/pitted/1.png", photo.mask.numpy())
    entry = {"use": "rings", "root": tmp_path / "photos", "masks": tmp_path / "masks", "size": 224}
    dataset = xaibench.resolve("dataset", entry)
    (item,) = dataset.items()
    assert (item.name, item.label, dataset.is_synthetic()) == ("pitted/1.jpg", "pitted", False)
    assert places(dataset.read(item).mask) == pytest.approx(np.array(MARKS), abs=0.3)
    as_taken = xaibench.resolve("dataset", entry | {"unroll": False}).read(item)
    assert torch.equal(as_taken.mask, photo.mask)


@pytest.mark.parametrize(
    ("options", "cause"), [({"masks": "."}, "needs `root`"), ({"size": 100}, "multiple of 8")]
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(xaibench.InputError, match=cause):
        xaibench.resolve("dataset", {"use": "rings", **options})


def test_real_photos_of_other_things_hold_no_ring(real_data):
    photos = sorted(real_data.glob("pv/*/*.jpg"))[::40]
    photos += sorted(real_data.glob("magnetic-tile/images/*/*.jpg"))[::40]
    assert photos
    for path in photos:
        with pytest.raises(xaibench.errors.Unreadable, match="ring"):
            find_ring(xaibench.read_photo(path).image)
