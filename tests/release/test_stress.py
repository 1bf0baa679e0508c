"""The conditions against closed forms, and the analysis on a network whose limits are known."""

import math

import pandas as pd
import pytest
import torch

import xaibench
from support import save_image
from xaibench import Preprocessing
from xaibench_release.stress.conditions import CONDITIONS, Original
from xaibench_release.stress.judging import class_losses, holding_range, judged_levels
from xaibench_release.stress.reporting import chart
from xaibench_release.stress.trial import _original


class Brightness(torch.nn.Module):
    """Calls a photo light where its mean is over 0.5."""

    def forward(self, images):
        return 20 * (images.mean((1, 2, 3))[:, None] - 0.5)


class Grain(torch.nn.Module):
    """Calls a photo light where its pixels vary by over half a grey level."""

    def forward(self, images):
        return 255 * images.std((1, 2, 3))[:, None] - 0.5


def changed(name, level, image, pixel=1, seed=1):
    return CONDITIONS[name].change(Original(image, pixel, seed), level)


def dot(row, column, size=(61, 101)):
    image = torch.zeros(3, *size)
    image[:, row - 1 : row + 2, column - 1 : column + 2] = 1
    return image


def centre(image):
    places = torch.cartesian_prod(*map(torch.arange, image.shape[1:]))
    return (image[0].flatten() @ places.float() / image[0].sum()).tolist()


def stress(folder, shades, count=12, model=None, **options):
    for label, shade in shades.items():
        for number in range(count):
            if not (path := folder / f"photos/{label}/{number}-{shade}.png").exists():
                save_image(path, (shade + 0.02 * torch.randn(24, 24)).expand(3, -1, -1))
    entry = {"use": "python", "id": "net", "factory": f"{__file__}:Brightness", "size": 24}
    entry |= {"mean": 0, "std": 1, "classes": ["dark", "light"], "returns": "logits"}
    spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [entry | (model or {})]}
    spec |= {"analyses": [{"use": "stress"} | options], "require": [{"findings": "fragile"}]}
    run = xaibench.run(spec)
    assert not run.index["failures"]
    return run


def test_light_changes_by_its_physical_amount():
    image = 0.2 + 0.2 * torch.rand(3, 64, 64)
    assert (changed("exposure", 1, image) / image).pow(2.2).mean() == pytest.approx(2, abs=1e-4)
    assert changed("contrast", -20, image).std() / image.std() == pytest.approx(0.8, abs=1e-4)
    assert (changed("noise", 5, image) - image).std() * 255 == pytest.approx(5, rel=0.03)
    gains = (changed("white-balance", -1000, image) / image).mean((1, 2)) ** 2.2
    # Wien's approximation of Planck's law.
    wien = [math.exp(14388 * (1 / 0.55 - 1 / um) * (1 / 4500 - 1 / 5500)) for um in (0.61, 0.465)]
    assert gains.tolist() == pytest.approx([wien[0], 1, wien[1]], rel=0.01)
    errors = [(changed("compression", q, image) - image).abs().mean() for q in (90, 25)]
    assert 0 < errors[0] < errors[1]


def test_geometry_changes_by_its_physical_amount():
    image = dot(30, 70)
    assert centre(changed("shift", 10, image, seed=0)) == pytest.approx([36, 80])
    assert centre(changed("scale", 15, image)) == pytest.approx([30, 73], abs=0.1)
    turned = [30 - 20 * math.sin(math.pi / 6), 50 + 20 * math.cos(math.pi / 6)]
    assert centre(changed("rotation", 30, image)) == pytest.approx(turned, abs=0.1)
    profile = changed("blur", 1.5, image, pixel=2)[0].sum(0)
    variance = profile @ (torch.arange(101.0) - 70) ** 2 / profile.sum()
    assert variance == pytest.approx(3**2 + 2 / 3, rel=0.01)


@pytest.mark.parametrize(
    ("side", "full_size", "used", "pixel"),
    [(50, False, 50, 1), (300, False, 300, 3), (1000, False, 512, 5.12), (1000, True, 1000, 10)],
)
def test_the_resolution_at_which_photos_are_changed(side, full_size, used, pixel):
    preprocessing = Preprocessing(size=100, mean=0, std=1)
    photo = _original(torch.zeros(3, side, side), preprocessing, full_size, 0)
    assert (photo.image.shape[1], photo.oversampling) == (used, pytest.approx(pixel))


@pytest.mark.usefixtures("report_page")
def test_one_class_that_suffers_is_fragile_until_mild_or_the_threshold_changes(tmp_path):
    # 0.45 reaches 0.5 at +0.33 stops, and 0.8 falls to it at −1.5.
    shades = {"dark": 0.45, "light": 0.8}
    run = stress(tmp_path, shades)
    (finding,) = run.findings
    assert (finding["verdict"], finding["class"], finding["effect"]) == ("confirmed", "dark", 1)
    assert (finding["details"]["condition"], finding["details"]["holds"]) == (
        "exposure",
        [-1, 0.25],
    )
    assert "from −1 to +0.25 EV" in (run.folder / "report.html").read_text()
    table = run.tables["stress"].set_index(["model", "condition", "level"])
    assert table.loc[("net", "exposure", 0.5), ["changed", "accuracy"]].tolist() == [0.5, 0.5]
    assert set(CONDITIONS) - set(run.tables["stress"]["condition"]) == {"white-balance"}
    assert run.failures
    assert not stress(tmp_path, shades, conditions=["exposure"], mild={"exposure": 0.3}).failures
    assert not stress(tmp_path, shades, model={"threshold": 0.9}, conditions=["exposure"]).failures


def test_noise_is_added_to_a_large_photo_before_it_is_reduced(tmp_path):
    """Bilinear resizing by 1/n leaves 2/(3n) of the noise: of 20 grey levels, 0.2 at 1,600 pixels.
    Added at 512 pixels, 0.6 would be left.
    """
    save_image(tmp_path / "photos/dark/flat.png", torch.full((3, 1600, 1600), 0.4))
    model = {"factory": f"{__file__}:Grain", "interpolation": "float-bilinear"}
    run = stress(tmp_path, {}, model=model, conditions=["noise"], mild={"noise": 60})
    changes = run.tables["stress"].set_index("level")["changed"]
    assert changes.to_dict() == {2: 0, 5: 0, 10: 0, 20: 0, 60: 1}


@pytest.mark.usefixtures("drawn_figures")
def test_without_labels_a_changed_decision_counts(tmp_path):
    (finding,) = stress(tmp_path, {".": 0.45}, conditions=["exposure", "blur"]).findings
    assert "changes the decision on 100% of “dark” photos" in finding["summary"]


def test_a_level_in_doubt_gets_more_photos_and_too_few_miss_the_limit(tmp_path):
    run = stress(tmp_path, {"dark": 0.45, "light": 0.8}, conditions=["exposure"], photos=6)
    counts = run.tables["stress"].set_index("level")["n"]
    assert (counts[0.5], counts[-0.5], run.findings[0]["verdict"]) == (24, 6, "confirmed")
    assert "under 10 photos were tried" in run.failures[0]


@pytest.mark.parametrize(
    ("broken", "fixed", "group_size", "verdict"),
    [
        (1, 0, 1, "holds"),
        (3, 2, 1, "holds"),
        (4, 0, 1, "inconclusive"),
        (5, 0, 1, "suspected"),
        (12, 0, 1, "confirmed"),
        (12, 0, 6, "inconclusive"),
        (10, 10, 1, "suspected"),
    ],
)
def test_verdicts_on_hand_worked_counts(broken, fixed, group_size, verdict):
    place = pd.RangeIndex(40)
    rows = pd.DataFrame({"was_right": place < 40 - fixed, "is_right": place >= broken})
    rows = rows.assign(changed=rows["was_right"] != rows["is_right"], group=place // group_size)
    rows = rows.assign(condition="blur", level=0.5, is_labelled=True, **{"class": "a"})
    levels = judged_levels(rows, class_losses(rows), {"blur": 1}, 0.1)
    assert levels["verdict"].item() == verdict
    assert levels["loss"].item() == pytest.approx((broken - fixed) / 40)
    assert holding_range(levels) == (0, 0.5 if verdict == "holds" else 0)


def test_many_classes_are_drawn_as_all_photos_and_the_worst():
    place = pd.RangeIndex(80)
    rows = pd.DataFrame({"class": (place // 10).astype(str), "group": place, "changed": place < 8})
    rows = rows.assign(condition="blur", level=1.0, is_labelled=True, was_right=True)
    rows["is_right"] = ~rows["changed"]
    losses = class_losses(rows)
    figure = chart(judged_levels(rows, losses, {"blur": 1}, 0.1), losses, {"blur": 1}, 0.1)
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines[:2]] == [[0, 10], [0, 80]]


def test_an_impossible_mild_amount_is_refused():
    with pytest.raises(xaibench.InputError, match="contrast must be under 100"):
        xaibench.resolve("analysis", {"use": "stress", "mild": {"contrast": 120}})
