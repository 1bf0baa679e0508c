"""Faults seen in other tools, ruled out for every installed metric that they could affect."""

import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import xaibench
from explaining import in_threes, never_tune
from support import linear_net, model_entry, save_image, small_net, smooth_images, write_plugin
from xaibench.model.predictor import BatchedPredictor
from xaibench.spec.registry import Registry, kind_of

SIZE = (16, 20)
REGISTRY = Registry()
INSTALLED = {name: one.cls for name, one in REGISTRY.components[kind_of("metric")].items()}
# Neither a time nor the fit of LIME's own surrogate judges the map.
METRICS = {n: cls for n, cls in INSTALLED.items() if not cls.timing and not n.startswith("lime-")}
LOCALISATION = [name for name, cls in METRICS.items() if "mask" in cls.needs]
# feature-sensitivity reads the gradient, and removes nothing.
REMOVING = [
    n for n, c in METRICS.items() if c.category == "faithfulness" and c.needs == ("contrast",)
]
FEWER = {"samples": 3, "runs": 8, "steps": 4, "regions": 10, "segments": 12, "grid": 4}


@pytest.fixture(autouse=True)
def _plain_path(monkeypatch):
    """Tracing a network takes longer than these scores do."""
    never_tune(monkeypatch)


def masks(count):
    marked = torch.zeros(count, *SIZE, dtype=torch.bool)
    marked[:, 4:8, 5:15] = True
    return marked


def scored(name, net, images, maps, **options):
    fields = METRICS[name].model_fields
    fewer = {key: n for key, n in FEWER.items() if key in fields and (fields[key].default or 0) > n}
    given = {"masks": masks(len(images)), "background": smooth_images(3, SIZE, seed=1)}
    return xaibench.score(net, images, maps, name, **given | fewer | options)


def gradients(net, images, **options):
    return xaibench.explain(net, images, "gradient", **options)


def test_each_declares_itself_and_all_six_categories_have_a_preset():
    categories = {"faithfulness", "localisation", "robustness", "complexity"}
    categories |= {"randomisation", "axiomatic"}
    assert categories <= set(REGISTRY.catalogue.presets["metrics"])
    assert categories <= {cls.category for cls in METRICS.values()}
    for name, cls in METRICS.items():
        assert cls.category, name
        assert all(field.description for field in cls.model_fields.values()), name


@pytest.mark.parametrize("name", METRICS)
def test_flat_and_nan_maps_are_undefined_for_their_row_alone(name):
    net, images = small_net(), smooth_images(1, SIZE).expand(4, -1, -1, -1)
    (made,) = gradients(net, images[:1])
    flat = [replace(made, values=torch.full_like(made.values, v)) for v in (0, 3, torch.nan)]
    statuses = [score.status for score in scored(name, net, images, [*flat, made])]
    assert statuses == ["undefined"] * 3 + ["ok"]


@pytest.mark.parametrize("name", METRICS)
def test_one_value_per_image_whatever_the_company_batch_size_or_final_softmax(name, monkeypatch):
    net, images = small_net(), smooth_images(2, SIZE)
    maps = gradients(net, images)
    maps[0] = replace(maps[0], values=maps[0].values * 1000)
    given = images.clone(), [made.values.clone() for made in maps]
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    together = scored(name, net, images, maps)
    assert [score.status for score in together] == ["ok", "ok"]
    assert torch.equal(images, given[0])
    assert all(torch.equal(made.values, kept) for made, kept in zip(maps, given[1], strict=True))
    assert torch.equal(states[0], torch.get_rng_state())
    assert np.array_equal(states[1], np.random.get_state()[1])
    assert states[2] == random.getstate()

    np.random.seed(5)
    torch.manual_seed(5)
    monkeypatch.setattr(BatchedPredictor, "batches", in_threes)
    (alone,) = scored(name, nn.Sequential(*net, nn.Softmax(1)), images[1:], maps[1:])
    assert alone == pytest.approx(together[1], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", METRICS)
def test_a_grey_network_with_one_logit(name):
    net, images = small_net(classes=1, channels=1), smooth_images(1, SIZE)
    (score,) = scored(name, net, images, gradients(net, images, channels="grey"), channels="grey")
    assert score.status == "ok"


@pytest.mark.parametrize("name", LOCALISATION)
def test_an_empty_mask_is_undefined_and_a_signed_map_stays_in_range(name):
    values = torch.randn(2, 3, *SIZE)
    values -= values.mean((1, 2, 3), keepdim=True)
    marked = masks(2) & torch.tensor([False, True]).view(2, 1, 1)
    empty, signed = scored(name, small_net(), smooth_images(2, SIZE), values, masks=marked)
    assert (empty.status, empty.note) == ("undefined", "the mask is empty")
    assert 0 <= signed <= 1


def _ordered():
    """Random draws, superpixels and the gradient have an orientation of their own."""
    oriented = {"road", "irof", "faithfulness-correlation", "sensitivity-n", "feature-sensitivity"}
    return [n for n, c in METRICS.items() if "re-explaining" not in c.needs and n not in oriented]


@pytest.mark.parametrize("name", _ordered())
def test_pixel_order_gives_a_mostly_zero_map_no_advantage(name):
    image, weights = smooth_images(1, SIZE), torch.randn(3, 3, *SIZE) / 10
    values = torch.zeros(1, 1, *SIZE)
    values[..., 6:9, 12:16], values[..., 1:3, 1:3] = 1, 0.5
    scores = []
    for axes in ([], [-1, -2]):
        net, turned = linear_net(weights.flip(axes)), masks(1).flip(axes)
        scores += scored(name, net, image.flip(axes), values.flip(axes), masks=turned)
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


class Watched(nn.Module):
    seen = []

    def forward(self, images):
        self.seen.append(images.detach().clone())
        return images.flatten(1) @ torch.linspace(-1, 2, 2 * images[0].numel()).view(-1, 2).sin()


def shown_to_the_model(name, image, values, **options):
    prepare = BatchedPredictor.__init__

    def forgetting_probes(*arguments, **settings):
        prepare(*arguments, **settings)
        Watched.seen.clear()

    with patch.object(BatchedPredictor, "__init__", forgetting_probes):
        scored(name, Watched(), image, values, target=0, **options)
    return torch.cat(Watched.seen)


@pytest.mark.parametrize("name", REMOVING)
def test_removal_changes_all_three_channels_and_black_is_black(name):
    image = 0.3 + smooth_images(1, SIZE) / 3
    fill = {"fill": "black"} if "fill" in METRICS[name].model_fields else {}
    shown = shown_to_the_model(name, image, torch.rand(1, 3, *SIZE), **fill)
    changed = shown != image
    assert changed.any()
    assert torch.equal(changed.any(1), changed.all(1))
    if fill:
        assert not shown[changed].any()


def test_road_spreads_ties_over_the_image():
    image, values = smooth_images(1, SIZE), torch.zeros(1, 1, *SIZE)
    values[..., 0, 0] = 1
    removed = (shown_to_the_model("road", image, values, fractions=[0.5]) != image).any(1)[0]
    assert removed[0, 0]
    assert removed.sum() == 160
    assert 65 < removed[:8].sum() < 95


@pytest.mark.parametrize("name", [*REMOVING, *LOCALISATION, "non-sensitivity", "completeness"])
def test_the_true_map_beats_random_ones_in_the_declared_direction(name):
    """The model reads only the masked, bright patch; the more, the further right."""
    image = (0.2 * smooth_images(1, SIZE) + 0.7 * masks(1)).expand(5, -1, -1, -1)
    weights = torch.zeros(2, 3, *SIZE)
    weights[0] = (masks(1) + 0.01 * torch.rand(SIZE)) * torch.linspace(0, 0.06, SIZE[1])
    maps = torch.cat([weights[:1] * image[:1], torch.rand(4, 3, *SIZE)])
    true, *chance = scored(name, linear_net(weights), image, maps, target=0)
    sign = 1 if METRICS[name].better == "higher" else -1
    assert sign * true > sign * np.mean(chance) + 0.02


@pytest.mark.parametrize("form", ["0/1", "0/255", "soft", "palette"])
def test_a_defect_three_pixels_wide_survives_shrinking(tmp_path, form):
    from scipy.ndimage import gaussian_filter

    line = np.zeros((320, 400), np.uint8)
    line[40:280, 208:211] = 1
    soft = (255 * gaussian_filter(line.astype(float), 1)).astype(np.uint8)
    mask = Image.fromarray({"0/255": 255 * line, "soft": soft}.get(form, line))
    if form == "palette":
        mask.putpalette([0, 0, 0, 128, 0, 0])
    save_image(tmp_path / "photos/a/0.png", np.stack([255 * line] * 3, -1))
    (tmp_path / "masks/a").mkdir(parents=True)
    mask.save(tmp_path / "masks/a/0.png")
    source = """
        class Bright(xaibench.Explainer):
            name = "bright"
            def explain(self, case):
                return case.image
    """
    write_plugin(tmp_path / "bright.py", source, explainers="Bright")
    spec = {
        "dataset": {"use": "folder", "root": "photos", "masks": "masks"},
        "models": [model_entry(size=SIZE) | {"classes": ["a", "b", "c"]}],
        **{"explainers": ["bright"], "metrics": LOCALISATION, "plugins": ["bright.py"]},
    }
    values = xaibench.run(spec, out="out").scores.set_index("metric")["value"]
    assert values["pointing-game"] == 1
    assert (values > 0.3).all()
