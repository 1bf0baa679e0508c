import numpy as np
import pytest
import torch
from PIL import Image

import xaibench
from support import cli, model_entry, save_image, write_plugin, write_spec

BRIGHTNESS = """
class Brightness(xaibench.Explainer):
    name = "brightness"
    def explain(self, case):
        return (case.image[:1] > 0.5).float()
"""


def spot_run(folder, **model):
    """Three 60×120 photos with a white spot, whose maps are that spot as the model sees it."""
    upright = np.full((60, 120), 50, np.uint8)
    upright[10:22, 42:54] = 255
    turned = Image.Exif()
    turned[0x0112] = 6
    save_image(folder / "photos/a/plain.png", upright)
    save_image(folder / "photos/a/turned.jpg", np.rot90(upright), exif=turned, quality=100)
    save_image(folder / "photos/b/deep.png", upright.astype(np.uint16) * 257)
    plugin = write_plugin(folder / "mine.py", BRIGHTNESS, explainers="Brightness")
    models = [model_entry(2, (40, 40), **model)]
    spec = write_spec(folder, models=models, explainers=["brightness", "random"], plugins=plugin)
    assert not xaibench.run(spec, "run").failures


@pytest.mark.parametrize(
    "fitting",
    [{"resize": "stretch"}, {"resize": "crop"}, {"resize": "letterbox"}, {"short_side": 52}],
)
def test_the_heat_lies_on_its_spot_at_the_photos_own_size(fitting, tmp_path):
    spot_run(tmp_path, **fitting)
    assert cli("export", "run", "out", "--explainer", "brightness").exit_code == 0
    files = sorted((tmp_path / "out").rglob("*.png"))
    assert [file.stem for file in files] == ["plain", "turned", "deep"]
    for file in files:
        image = xaibench.read_photo(file).image
        assert image.shape == (3, 60, 120)
        # Only heat has a hue, and the middle of its scale is red.
        coloured = (image[0] - image[2] > 0.15).nonzero().float()
        assert coloured.mean(0).tolist() == pytest.approx([15.5, 47.5], abs=1.5)
        is_cropped = fitting.get("resize", "crop") == "crop"
        assert image[1, 40, 2] == pytest.approx(50 / 255 * (1 if is_cropped else 0.3), abs=0.01)


def test_only_earlier_overlays_are_overwritten(tmp_path):
    spot_run(tmp_path)
    for _ in range(2):
        assert "out: 6." in cli("export", "run", "out").output
    mine = save_image(tmp_path / "out/net/random/a/plain.png", torch.rand(3, 4, 4))
    content, refused = mine.read_bytes(), cli("export", "run", "out")
    assert (refused.exit_code, mine.read_bytes()) == (2, content)
    assert cli("export", "run", "photos").exit_code == 2
    assert not (tmp_path / "photos/net").exists()
    assert "'random'?" in cli("export", "run", "other", "--explainer", "randm").output


def test_photos_that_changed_or_are_gone_are_named(tmp_path):
    spot_run(tmp_path)
    save_image(tmp_path / "photos/a/plain.png", torch.rand(3, 60, 120))
    (tmp_path / "photos/a/turned.jpg").unlink()
    result = cli("export", "run", "out")
    said = " ".join(result.output.split())
    assert result.exit_code == 2
    assert "a/plain.png (it has changed), a/turned.jpg (it is gone)" in said
    assert {file.name for file in (tmp_path / "out").rglob("*.png")} == {"deep.png"}
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert "photos can't be found" in cli("export", "run", "out").output
