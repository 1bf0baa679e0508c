"""The models here follow written rules, so what they rely on is known. None has a gradient."""

import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.nn.functional import avg_pool2d

import xaibench
from support import photo_folder, save_image
from xaibench_audit.shortcuts.edges import Finder, edges, steps
from xaibench_audit.shortcuts.mark import _crossings, _integrated
from xaibench_audit.shortcuts.trial import Flips

SIDE = 48
CORNER = (34, 4)


class Rule(nn.Module):
    """Says "bad" if a photo has a dark blob, or the cue that it is told to rely on."""

    def __init__(self, relies_on=None):
        super().__init__()
        self.relies_on = relies_on

    def forward(self, images):
        red, green, blue = images.detach().unbind(1)
        grey = (red + green + blue) / 3
        evidence = 0.25 - avg_pool2d(grey, 3, 1).amin((1, 2))
        cues = {
            "tag": (green - red).amax((1, 2)) - 0.35,
            "cast": 5 * (red - blue).mean((1, 2)) - 0.3,
            "background": 5 * grey[:, :, 1:].sub(grey[:, :, :-1]).abs().flatten(1).median(1)[0]
            - 0.3,
        }
        evidence = torch.maximum(evidence, cues.get(self.relies_on, evidence))
        return torch.stack([20 * evidence, 0 * evidence], 1)


def tag(image, left, top):
    """A green and white chequer of 9×9 pixels."""
    cells = torch.arange(9) // 3
    green = (cells[:, None] + cells) % 2
    image[:, top : top + 9, left : left + 9] = torch.stack([1 - green, 1 + 0 * green, 1 - green])


def write_photos(root, cue=None, on=("bad",), count=45, width=SIDE, labelled=True):
    """Bad photos have a dark blob of any size, shape and place. Two in three get the cue."""
    generator = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(width), indexing="ij")
    for label in ("bad", "good"):
        for number in range(count):
            coarse, grain = (torch.randn(n, n, generator=generator) for n in (5, 48))
            image = (
                0.6
                + xaibench.image.resize(0.05 * coarse, x.shape)
                + 0.02 * xaibench.image.resize(grain, x.shape)
            )
            u, v, a, b, c, d = torch.rand(6, generator=generator)
            blob = torch.hypot((x - 10 - 20 * u) / (3 + 4 * a), (y - 20 - 18 * v) / (3 + 4 * b)) < 1
            blob &= label == "bad"
            image = (image - 0.5 * blob).repeat(3, 1, 1)
            if label in on and number % 3:
                if cue in ("fixed", "moving"):
                    tag(image, *(CORNER if cue == "fixed" else (int(38 * c), int(38 * d))))
                elif cue == "sticker":
                    image[:, 4:13, 34:43] = 1
                elif cue == "stripes":
                    image += 0.05 * y.sin()
                elif cue == "cast":
                    image[0] += 0.12
                elif cue == "background":
                    image += 0.1 * torch.randn(x.shape, generator=generator) * ~blob
            name = f"{label}/{number}.png" if labelled else f"{label}-{number}.png"
            save_image(root / "photos" / name, image.clamp(0, 1))
            save_image(root / "masks" / name, blob.expand(3, -1, -1).float())


def audit(relies_on=None, masks=False, model=None, analysis=None, **more):
    rule = {
        "use": "python",
        "id": "rule",
        "factory": f"{__file__}:Rule",
        "classes": ["bad", "good"],
    }
    rule |= {"args": {"relies_on": relies_on}, "size": SIDE, "mean": 0, "std": 1} | (model or {})
    dataset = {"use": "folder", "root": "photos"} | ({"masks": "masks"} if masks else {})
    analyses = [{"use": "shortcuts"} | (analysis or {})]
    return xaibench.run(
        {"dataset": dataset, "models": [rule], "analyses": analyses} | more, out="out"
    )


def with_verdict(run, verdict):
    assert [section["status"] for section in run.index["sections"]] == ["ok"], run.failures
    return [finding for finding in run.findings if finding["verdict"] == verdict]


def headline(run):
    blocks = run.blocks(run.index["sections"][0])
    (text,) = [block["text"] for block in blocks if block.get("headline")]
    return text


def test_a_fixed_mark_is_confirmed_with_its_class_and_place_and_fails_the_gate(tmp_path):
    write_photos(tmp_path, "fixed")
    run = audit("tag", require=[{"findings": "shortcut"}])
    (found,) = with_verdict(run, "confirmed")
    assert (found["kind"], found["model"], found["class"]) == ("shortcut", "rule", "bad")
    assert found["box"] == pytest.approx([34 / 48, 4 / 48, 43 / 48, 13 / 48], abs=0.09)
    assert found["interval"][0] > 0.7
    assert found["effect"] == 1
    assert all(int(name[4:-4]) % 3 for name in found["images"])
    assert "Not always. rule calls photos “bad” because of a pattern at the top right" in headline(
        run
    )
    assert 'class="alarm">Not always.' in (tmp_path / "out/report.html").read_text()
    assert "confirmed shortcut findings" in run.failures[0]
    assert list(tmp_path.glob("out/figures/shortcuts/*confirmed.jpg"))


def test_the_control_for_removing_an_opaque_mark_draws_no_new_fault(tmp_path):
    # The mark's negative would be a dark blob, which makes a photo "bad".
    write_photos(tmp_path, "sticker", on=("good",))
    (found,) = [f for f in audit().findings if f["details"]["cue"] == "fixed pattern"]
    assert found["details"]["removed"]["photos"] > 5
    assert found["details"]["removed"]["flipped_by_control"] == 0


def test_a_moving_mark_is_confirmed_in_an_unlabelled_folder(tmp_path):
    write_photos(tmp_path, "moving", labelled=False)
    (found,) = with_verdict(audit("tag"), "confirmed")
    assert (found["class"], found["details"]["cue"]) == ("bad", "moving pattern")
    red, green, _ = xaibench.read_photo(tmp_path / "photos" / found["images"][0]).image
    centre = (green - red > 0.9).nonzero().float().mean(0).flip(0) + 0.5
    assert torch.tensor(found["box"]).view(2, 2).mean(0) == pytest.approx(centre / SIDE, abs=0.05)


def test_the_box_is_in_fractions_of_the_photo_when_the_model_crops(tmp_path):
    write_photos(tmp_path, "fixed", width=96)
    (found,) = with_verdict(audit("tag", model={"resize": "crop"}), "confirmed")
    assert found["box"][::2] == pytest.approx([34 / 96, 43 / 96], abs=0.05)


@pytest.mark.parametrize("cue", ["fixed", "stripes"])
def test_a_mark_that_the_model_ignores_is_cleared(cue, tmp_path):
    write_photos(tmp_path, cue)
    run = audit()
    assert not with_verdict(run, "confirmed")
    cleared = [f for f in with_verdict(run, "cleared") if f["details"]["cue"] == "fixed pattern"]
    assert [finding["effect"] for finding in cleared] == [0]


@pytest.mark.parametrize("masks", [False, True])
def test_the_fault_is_no_shortcut_though_it_flips_predictions(masks, tmp_path):
    write_photos(tmp_path, "fixed", on=("bad", "good"))
    run = audit(masks=masks)
    assert not with_verdict(run, "confirmed")
    assert max(finding["effect"] for finding in with_verdict(run, "cleared")) > 0.5
    assert "no shortcut" not in headline(run).lower()


@pytest.mark.parametrize(("cue", "name"), [("cast", "colour cast"), ("background", "background")])
def test_what_may_be_legitimate_is_only_suspected(cue, name, tmp_path):
    write_photos(tmp_path, cue)
    if cue == "background":  # The background is swapped behind faults, so good photos need masks.
        for path in tmp_path.glob("masks/good/*"):
            save_image(path, torch.eye(SIDE).expand(3, -1, -1) * (torch.arange(SIDE) < 3))
    run = audit(cue, masks=True)
    assert not with_verdict(run, "confirmed")
    suspected = {(f["class"], f["details"]["cue"]) for f in with_verdict(run, "suspected")}
    assert ("bad", name) in suspected


def test_too_few_photos_are_said_to_be_and_pass_no_gate(tmp_path):
    photo_folder(tmp_path / "photos", ("bad", "good"), per_class=3)
    run = audit(require=[{"findings": "shortcut"}])
    assert not run.findings
    assert "too few" in (tmp_path / "out/report.html").read_text()
    assert "could not be measured" in run.failures[0]


def test_few_photos_give_a_warning(tmp_path):
    write_photos(tmp_path, "fixed", count=12)
    assert "only a strong cue" in headline(audit("tag"))


def test_an_unknown_class_is_refused_before_any_work(tmp_path):
    photo_folder(tmp_path / "photos", ("bad", "good"))
    with pytest.raises(xaibench.InputError, match="'baad' is no class"):
        audit(analysis={"classes": ["baad"]})


def test_flips_against_an_independent_test_and_a_hand_worked_interval():
    edited = torch.tensor([True] * 12 + [False] * 36)
    control = torch.tensor([False] * 9 + [True] * 4 + [False] * 35)
    flips = Flips(list(range(48)), edited, control)
    assert flips.effect == pytest.approx(8 / 48)
    assert flips.p == pytest.approx(binomtest(9, 10, alternative="greater").pvalue)
    half_width = 1.96 * ((0.2 + 0.04 - 0.16**2) / 50) ** 0.5
    assert flips.interval == pytest.approx((0.16 - half_width, 0.16 + half_width))
    assert Flips(flips.photos, edited, control, [n // 12 for n in range(48)]).p > 0.1


def test_an_image_is_recovered_from_its_steps():
    image = torch.rand(3, 9, 14)
    assert torch.allclose(_integrated(steps(image)), image - image.mean((1, 2), True), atol=1e-4)


def test_crossings_count_strokes():
    layer = torch.zeros(3, 12, 20)
    layer[:, 2:9, [3, 4, 9, 15]] = 1
    assert _crossings(layer) == pytest.approx(3)


def test_a_template_is_found_in_photos_of_any_shape():
    images = [torch.rand(3, 30, 50) / 10, torch.rand(3, 44, 30) / 10]
    tag(images[0], 31, 6)
    tag(images[1], 4, 25)
    _, centres, _ = Finder(images).find(edges(images[0])[:, 5:16, 30:41], (1.0,))
    assert centres.flatten().tolist() == pytest.approx([35.5 / 50, 10.5 / 30, 8.5 / 30, 29.5 / 44])
