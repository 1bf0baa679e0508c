"""The audit's edits and statistics, on synthetic images whose right answer is known."""

import pytest
import torch
from scipy.stats import binomtest

from support import smooth_images
from xaibench.image import resize
from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.flips import Flips, tango_interval
from xaibench_audit.shortcuts.painting import outlined, painted_over
from xaibench_audit.shortcuts.source import transfer

Y, X = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
DISC = torch.hypot(Y - 27.0, X - 36.0) < 13


def test_the_paired_interval_is_the_published_one():
    # Fagerland, Lydersen and Laake (2014): 7 and 1 discordant pairs among 21 children.
    assert tango_interval(1, 7, 21) == pytest.approx((-0.517, -0.026), abs=1e-3)
    wilson = binomtest(30, 50).proportion_ci(method="wilson")
    assert tango_interval(30, 0, 50)[1] == pytest.approx(wilson.high, abs=1e-6)


def test_photos_with_one_donor_count_as_one_draw():
    flips = Flips(list(range(48)), [n < 24 for n in range(48)], [False] * 48)
    assert (flips.effect, flips.interval[0] > 0.3) == (0.5, True)
    assert (
        Flips(flips.photos, flips.edited, flips.control, [n // 12 for n in range(48)]).interval[0]
        < 0
    )


def test_an_outline_is_finer_than_the_patches():
    image = (
        torch.tensor([0.1, 0.6, 0.2]).view(3, 1, 1).where(DISC, 0.5) + torch.randn(3, 64, 64) / 50
    )
    found = outlined(image, resize(DISC.float(), (8, 8)))
    assert (found & DISC).sum() / (found | DISC).sum() > 0.95


def test_painting_over_restores_a_texture_under_changing_light():
    image = (0.4 + 0.15 * (X % 4 < 2) + Y / 300).expand(3, -1, -1)
    restored = painted_over(image.masked_fill(DISC, 0), DISC)
    assert restored[:, ~DISC].equal(image[:, ~DISC])
    steps = [float(one[0].diff().abs()[DISC[:, 1:]].mean()) for one in (restored, image)]
    assert steps[0] == pytest.approx(steps[1], rel=0.15)
    assert (blur(restored, 3) - blur(image, 3)).abs().max() < 0.04


def test_a_second_cameras_framing_focus_and_tone_are_recovered_from_other_photos():
    torch.manual_seed(0)
    part = ((X - 32).abs() < 22) & ((Y - 32).abs() < 18) & ((Y - 28).abs() > 1)
    photos = 0.2 + 0.4 * part + 0.1 * smooth_images(80, (64, 64)) + 0.1 * torch.rand(80, 1, 64, 64)

    def second_camera(images):
        return 0.9 * blur(resize(images[..., 6:-6, 6:-6], (64, 64)), 1) ** 0.7

    change = transfer(photos[:40], second_camera(photos[40:]))
    assert change.framing[0, 0] == pytest.approx(52 / 64, abs=0.02)
    wanted = second_camera(photos[:4])
    assert (change(photos[:4]) - wanted).abs().mean() < (photos[:4] - wanted).abs().mean() / 6
    assert transfer(photos[:40], photos[40:]).framing is None


def test_light_from_one_side_is_recovered_and_not_imagined():
    photos = 0.3 + 0.2 * smooth_images(80, (64, 64))
    slopes = torch.tensor([0.35, 0.28, 0.18])
    lit = photos[40:] * (slopes.view(3, 1, 1) * (1 - X / 31.5)).exp()
    across, down = transfer(photos[:40], lit).light.T
    assert (across.tolist(), down.any()) == (pytest.approx((-slopes).tolist(), abs=0.04), False)
    assert transfer(photos[:40], photos[40:]).light is None


def test_a_mark_on_one_class_is_no_other_framing():
    plain, marked = 0.5 + torch.randn(2, 30, 3, 64, 64) / 50
    marked[..., 4:14, 50:60] = 1
    assert transfer(plain, marked).framing is None
