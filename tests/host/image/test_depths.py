import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import xaibench
from support import model_entry, save_image

COLOURS = np.random.default_rng(0).integers(0, 65536, (5, 7, 3), np.uint16)


def planes(values, white):
    return torch.tensor(values / white, dtype=torch.float32).permute(2, 0, 1)


def test_eight_bits_are_exactly_their_value_over_255(tmp_path):
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for name in ("a.png", "a.tif"):
        image = xaibench.read_photo(save_image(tmp_path / name, levels), bits=12).image
        assert torch.equal(image[1], torch.from_numpy(levels) / 255)


@pytest.mark.parametrize("form", ["png", "lzw", "planar", "turned", "float", "with a preview"])
def test_deep_colour_keeps_every_level(tmp_path, form):
    path, options = tmp_path / "a.jpg", {"photometric": "rgb"}
    if form == "png":
        path.write_bytes(imagecodecs.png_encode(COLOURS))
    elif form == "planar":
        tifffile.imwrite(path, COLOURS.transpose(2, 0, 1), planarconfig="separate", **options)
    elif form == "turned":
        tifffile.imwrite(path, np.rot90(COLOURS), extratags=[(274, "H", 1, 6)], **options)
    elif form == "float":
        tifffile.imwrite(path, COLOURS / 65535, **options)
    else:
        tifffile.imwrite(path, COLOURS, compression="lzw", **options)
    if form == "with a preview":
        tifffile.imwrite(path, COLOURS[::2, ::2], append=True, subfiletype=1, **options)
    torch.testing.assert_close(
        xaibench.read_photo(path).image, planes(COLOURS, 65535), rtol=0, atol=1e-7
    )


def test_deep_colour_under_alpha_zero_is_black(tmp_path):
    alpha = np.uint16(65535) * (COLOURS[..., :1] > 30000)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([COLOURS, alpha])))
    expected = planes(COLOURS * (alpha > 0), 65535)
    torch.testing.assert_close(xaibench.read_photo(tmp_path / "a.png").image, expected)


def test_settings_give_the_scale(tmp_path):
    path = save_image(tmp_path / "a.png", np.array([[0, 341, 1023]], np.uint16))
    assert xaibench.read_photo(path, bits=10).image[0, 0].tolist() == pytest.approx([0, 1 / 3, 1])
    assert xaibench.read_photo(path, window=(241, 441)).image[0, 0].tolist() == [0, 0.5, 1]
    with pytest.raises(xaibench.errors.Unreadable, match=r"0 to 1023, outside 0 to 511.*`bits`"):
        xaibench.read_photo(path, bits=9)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.tif", np.uint8), ("a.tif", np.uint16), ("a.gif", np.uint8)]
)
def test_no_page_is_dropped_silently(tmp_path, name, kind):
    first, second = (Image.fromarray(np.full((4, 4), v, kind)) for v in (0, np.iinfo(kind).max))
    first.save(path := tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(xaibench.errors.Unreadable, match=r"2 pages.*`page: 1`"):
        xaibench.read_photo(path)
    assert [xaibench.read_photo(path, page=n).image.mean() for n in (1, 2)] == [0, 1]
    with pytest.raises(xaibench.errors.Unreadable, match="no page 3"):
        xaibench.read_photo(path, page=3)


def test_a_sliver_of_the_range_is_judged_over_the_dataset(tmp_path):
    def run(low, **settings):
        for number in range(2):
            values = low + np.arange(900, dtype=np.uint16).reshape(30, 30) + number
            save_image(tmp_path / f"photos/{number}.png", values)
        dataset = {"use": "folder", "root": "photos", **settings}
        return xaibench.run({"dataset": dataset, "models": [model_entry()]})

    with pytest.raises(xaibench.InputError, match=r"`window: \[29000, 29900\]`"):
        run(29000)
    with pytest.raises(xaibench.InputError, match="`bits: 10`"):
        run(0)
    assert len(run(0, bits=10).predictions) == 2
    save_image(tmp_path / "photos/bright.png", COLOURS[..., 0])
    assert len(run(0).predictions) == 3
