import numpy as np
import pytest
import torch
from PIL import Image

import xaibench
from support import cli, model_entry, photo_folder, save_image, write_spec
from xaibench.data import photos
from xaibench.engine.execution import execute
from xaibench.engine.setup import set_up
from xaibench.image import reading as images

STORED_AS = {
    3: Image.Transpose.ROTATE_180,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


def marked(height=20, width=32):
    """A red image with a green patch in its top left corner, and the patch's mask."""
    mask = np.zeros((height, width), bool)
    mask[:8, :8] = True
    return np.where(mask[..., None], [0, 255, 0], [255, 0, 0]).astype(np.uint8), mask


def save_turned(path, pixels, orientation, tagged=True):
    exif = Image.Exif()
    exif[0x0112] = orientation if tagged else 1
    Image.fromarray(pixels).transpose(STORED_AS[orientation]).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", [6, 8])
@pytest.mark.parametrize("mask_is", ["upright", "as stored", "tagged"])
def test_a_turned_photo_is_upright_with_its_mask_on_the_defect(
    tmp_path, orientation, mask_is, suffix
):
    pixels, mask = marked()
    path = save_image(tmp_path / "mask.png", mask)
    if mask_is != "upright":
        save_turned(path, mask, orientation, tagged=mask_is == "tagged")
    photo = xaibench.read_photo(save_turned(tmp_path / f"a{suffix}", pixels, orientation), path)
    np.testing.assert_array_equal(photo.image[1], mask)
    np.testing.assert_array_equal(photo.mask, mask)


@pytest.mark.parametrize(("orientation", "size"), [(6, (20, 20)), (3, (20, 32))])
def test_where_sizes_cannot_tell_a_mask_is_taken_as_upright(tmp_path, orientation, size):
    pixels, mask = marked(*size)
    photo = xaibench.read_photo(
        save_turned(tmp_path / "a.png", pixels, orientation), save_image(tmp_path / "m.png", mask)
    )
    np.testing.assert_array_equal(photo.mask, photo.image[1])


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("RGB", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
        ("L", "PNG"),
        ("LA", "PNG"),
    ],
)
def test_a_file_is_read_as_what_it_is(tmp_path, mode, image_format):
    picture = Image.fromarray(marked()[0]).convert(mode)
    picture.save(tmp_path / "a.JPG", image_format, lossless=True)
    photo = xaibench.read_photo(tmp_path / "a.JPG")
    expected = [76 / 255] * 3 if mode[0] == "L" else [1, 0, 0]
    assert photo.image[:, -1, -1].tolist() == pytest.approx(expected)
    assert photo.format == image_format


def test_colour_under_alpha_zero_never_reaches_the_model(tmp_path):
    pixels, mask = marked()
    save_image(tmp_path / "a.png", np.dstack([pixels, np.uint8(255) * ~mask]))
    assert not xaibench.read_photo(tmp_path / "a.png").image[:, mask].any()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_by_their_depth(tmp_path, name):
    image = xaibench.read_photo(
        save_image(tmp_path / name, np.array([[0, 13107, 65535]], np.uint16))
    ).image
    torch.testing.assert_close(image, torch.tensor([0, 0.2, 1]).expand(3, 1, 3))


@pytest.mark.parametrize("form", ["0/1", "0/255", "soft", "palette", "colour", "alpha", "16-bit"])
def test_a_thin_defect_survives_in_any_form_of_mask(tmp_path, form):
    line = np.zeros((900, 1200), np.uint8)
    line[:, 601:604] = 1
    soft = 200 * line + 40 * ((np.roll(line, 1, 1) | np.roll(line, -1, 1)) - line)
    arrays = {"0/255": 255 * line, "soft": soft, "16-bit": line * np.uint16(65535)}
    arrays |= {
        "colour": np.dstack([0 * line, 0 * line, 128 * line]),
        "alpha": np.dstack([0 * line] * 3 + [255 * line]),
    }
    mask = Image.fromarray(arrays.get(form, line))
    if form == "palette":
        mask.putpalette([255, 255, 255, 128, 0, 0])
    mask.save(tmp_path / "mask.png")
    photo = xaibench.read_photo(save_image(tmp_path / "a.png", line), tmp_path / "mask.png")
    np.testing.assert_array_equal(photo.mask, line)
    small = xaibench.Preprocessing(size=24, mean=0, std=1).fit(photo).mask
    assert small[:, 12].all()
    assert small.sum() == 24


@pytest.mark.parametrize(
    ("resize", "area"), [("stretch", 10 * 5), ("crop", 0), ("letterbox", 5 * 5)]
)
def test_image_mask_and_overlay_follow_one_geometry(resize, area):
    pixels, mask = marked(32, 64)
    photo = xaibench.Photo(torch.from_numpy(pixels).permute(2, 0, 1) / 255, torch.from_numpy(mask))
    fitted = xaibench.Preprocessing(size=40, resize=resize, mean=0, std=1).fit(photo)
    assert torch.equal(fitted.mask, fitted.image[1] > 0.5)
    assert fitted.mask.sum() == area
    drawn = np.array(xaibench.overlay(fitted.image, fitted.mask.float(), opacity=1))
    np.testing.assert_array_equal(
        (drawn == [252, 255, 164]).all(2), fitted.mask
    )  # the legend's top


def test_resizing_matches_pillow():
    image = torch.rand(1, 50, 70)
    expected = Image.fromarray(image[0].numpy()).resize((16, 12), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(xaibench.image.resize(image, (12, 16))[0], expected, atol=1e-5)


def test_bad_photos_are_skipped_named_and_counted(tmp_path):
    spec = write_spec(tmp_path, explainers=["edges"], metrics=["hoyer"])
    whole = save_image(tmp_path / "photos/a/cut.jpg", torch.rand(3, 200, 200)).read_bytes()
    (tmp_path / "photos/a/cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "photos/b/empty.png").touch()
    (tmp_path / "photos/c/huge.pbm").write_bytes(b"P4 12000 12000 ")
    result = cli("run", spec)
    assert result.exit_code == 0
    assert "Skipped 3 photos" in result.stdout
    run = xaibench.open_run("runs/spec")
    causes = {"a/cut.jpg": "truncated", "b/empty.png": "is empty", "c/huge.pbm": "megapixels"}
    assert all(cause in run.manifest["skipped"][name] for name, cause in causes.items())
    assert len(run.scores) == 6


def test_a_mask_of_another_shape_is_named(tmp_path):
    photo, mask = (
        save_image(tmp_path / "a.png", marked()[0]),
        save_image(tmp_path / "m.png", marked(32, 32)[1]),
    )
    with pytest.raises(xaibench.errors.Unreadable, match="mask is 32×32 and the photo 32×20"):
        xaibench.read_photo(photo, mask)


def test_a_large_photo_is_decoded_once_for_all_steps_and_models(tmp_path, monkeypatch):
    photo_folder(tmp_path / "photos", size=(90, 70))
    models = [model_entry(), model_entry(size=(20, 30), id="other", resize="letterbox")]
    spec = write_spec(tmp_path, models=models, explainers=["gradient"], metrics=["hoyer"])
    setup = set_up(spec)
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda p, page: decoded.append(p) or decode(p, page))
    kept = execute(setup, "kept", lambda *_: None)
    assert len(decoded) == 6
    monkeypatch.setattr(photos, "_CACHE_BYTES", 0)
    assert xaibench.run(spec, "read again").scores.equals(kept.scores)
