import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import ndimage

import xaibench
from support import model_entry, save_image
from xaibench.keys import seed_from
from xaibench_audit.dataset.properties import predictive_properties
from xaibench_audit.twins import TWIN, comparing, connected, thumbnail
from xaibench_audit.twins.matching import match
from xaibench_audit.twins.neighbours import nearest
from xaibench_audit.twins.thumbnails import Thumbnails

AUDIT = {"use": "dataset-audit", "encoder": "colour-texture"}


def scene(seed, size=(120, 160)):
    """Detail at every scale, as in a photo."""
    generator = torch.Generator().manual_seed(seed)
    layers = [torch.randn(3, side, side, generator=generator) for side in (3, 6, 12, 24, 48)]
    return (0.5 + 0.1 * sum(xaibench.image.resize(layer, size) for layer in layers)).clamp(0, 1)


def part(seed, fault):
    """One design in one fixture: only the sensor's noise and a small fault differ."""
    generator = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 128)] * 2, indexing="ij")
    radius = torch.hypot(x, y)
    image = 0.2 + 0.4 * (radius < 0.8) - 0.3 * (radius < 0.3) + 0.2 * (x.abs() < 0.05)
    if fault:
        top, left = torch.randint(30, 90, (2,), generator=generator)
        image[top : top + 5, left : left + 5] = 1
    return (image + 0.01 * torch.randn(128, 128, generator=generator)).clamp(0, 1).expand(3, -1, -1)


def wafer(block, depth, crack=False):
    """Busbars over a grain that changes slowly through the block that the wafer is cut from."""
    grain = (scene(block, (128, 128)) + 0.3 * scene(1000 + 10 * block + depth, (128, 128)))[0]
    image = 0.4 + 0.3 * grain
    image[20::43] = image[21::43] = image[:, :3] = image[:, -3:] = 0.1
    if crack:
        image[range(30, 60), range(40, 70)] = 0.1
    return image.expand(3, -1, -1)


def rotated(image, degrees, corners):
    mode = "reflect" if corners == "reflected" else "constant"
    turned = ndimage.rotate(image, degrees, (1, 2), corners == "enlarged", order=1, mode=mode)
    return torch.from_numpy(turned[:, 15:-15, 20:-20] if corners == "cropped" else turned)


def thumbnails_of(images):
    pixels = [thumbnail(xaibench.Photo(image)) for image in images]
    aspects = torch.tensor([image.shape[2] / image.shape[1] for image in images])
    return Thumbnails(torch.tensor(list(map(seed_from, images))), aspects, pixels.__getitem__)


def pairs(images, same_object=True):
    found, _ = match(thumbnails_of(images))
    return [(a, b) for a, b, alike, same in found if alike >= TWIN and same == same_object]


def searched(views, rows, earlier=None):
    """Among these rows of the descriptors; and the rows whose every view was asked for."""
    described = []

    def describe(chosen, count):
        described.extend(chosen.tolist() if count is None else [])
        return views[rows[chosen], :count]

    return nearest(rows, describe, 5, earlier), described


def audit(root, **more):
    spec = {"dataset": {"use": "folder", "root": str(root)}, "models": [model_entry(2)]}
    run = xaibench.run(spec | {"analyses": [AUDIT]} | more, out="out")
    assert not run.failures
    return run


def images_of(run, kind):
    return [finding["images"] for finding in run.findings if finding["kind"] == kind]


@pytest.mark.parametrize(
    "change",
    [
        lambda image: xaibench.image.resize(image, (66, 88)),
        lambda image: image[:, 6:-6, 8:-8],
        lambda image: image[:, 14:, :-20],
        lambda image: image.flip(2),
        lambda image: image.rot90(1, (1, 2)),
        lambda image: 0.6 * image + 0.1,
    ],
)
def test_a_changed_and_recompressed_copy_is_a_twin(change, tmp_path):
    copy = xaibench.read_photo(save_image(tmp_path / "copy.jpg", change(scene(3)), quality=40))
    assert pairs([*map(scene, range(15)), copy.image]) == [(3, 15)]


@pytest.mark.parametrize("corners", ["black", "reflected", "cropped", "enlarged"])
def test_a_rotated_copy_is_a_twin(corners):
    scenes = [scene(seed) for seed in range(10)]
    angles = (-15, -8, -1, 4, 12, 15)
    copies = [rotated(scenes[n], degrees, corners) for n, degrees in enumerate(angles)]
    assert pairs(scenes + copies) == [(n, 10 + n) for n in range(len(angles))]


def test_the_frames_of_a_panning_video_are_one_group():
    frames = [
        scene(seed, (130, 200))[:, 5:125, step : step + 160] + 0.02 * torch.randn(3, 120, 160)
        for seed in range(2)
        for step in range(30)
    ]
    groups = connected(pairs([frame.clamp(0, 1) for frame in frames]))
    assert groups == [list(range(30)), list(range(30, 60))]


def test_two_bursts_of_one_scene_are_one_group():
    views = (scene(0), scene(0)[:, 8:, :-10])
    frames = [view + 0.01 * torch.randn_like(view) for view in views for _ in range(9)]
    assert connected(pairs([frame.clamp(0, 1) for frame in frames])) == [list(range(18))]


def test_neighbouring_wafers_are_look_alikes_and_no_label_conflict(tmp_path):
    for block in range(8):
        save_image(tmp_path / f"photos/good/{block}.png", wafer(block, 0))
    save_image(tmp_path / "photos/bad/0.png", wafer(0, 1, crack=True))
    save_image(tmp_path / "photos/bad/copy.jpg", 0.9 * wafer(1, 0), quality=85)
    run = audit("photos")
    assert images_of(run, "look-alike") == [["bad/0.png", "good/0.png"]]
    assert images_of(run, "label-conflict") == [["bad/copy.jpg", "good/1.png"]]
    assert run.images.set_index("image").loc["good/0.png", "group"] == "bad/0.png"


def test_a_limit_is_missed_where_there_is_nothing_to_compare_with(tmp_path):
    def met():
        kinds = ("leak", "label-conflict", "duplicate")
        spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [model_entry(2)]}
        spec |= {"analyses": [AUDIT], "require": [{"findings": kind} for kind in kinds]}
        return [verdict["met"] for verdict in xaibench.run(spec).index["requirements"]]

    for seed in range(3):
        save_image(tmp_path / f"photos/test/{seed}.png", scene(seed))
    assert met() == [False, False, True]
    save_image(tmp_path / "photos/train/0.png", scene(5))
    assert met() == [True, False, True]
    save_image(tmp_path / "photos/train/1.png", rotated(scene(1), 10, "black"))
    assert met() == [False, False, False]


@pytest.mark.parametrize(("count", "fault"), [(4, True), (40, True), (40, False)])
def test_parts_of_one_design_are_not_twins_but_a_copy_of_one_is(count, fault):
    parts = [part(seed, fault) for seed in range(count)]
    assert pairs([*parts, xaibench.image.resize(parts[1], (112, 112))]) == [(1, count)]


def test_synthetic_plates_and_blank_photos_are_not_twins():
    dataset = xaibench.resolve("dataset", {"use": "synthetic", "per_class": 25})
    blanks = [torch.full((3, 9, 9), shade) for shade in (0.0, 0.5, 1.0)]
    assert pairs([dataset.read(item).image for item in dataset.items()] + blanks) == []


def descriptors(count):
    """Photo 10n + 1 has a third view that is like photo 10n. The last 20 are all the same."""
    views = torch.randn(count, 3, 63, generator=torch.Generator().manual_seed(0))
    views[1::10, 2] = views[::10, 0] + 0.4 * views[1::10, 2]
    views[-20:] = views[-1]
    return torch.nn.functional.normalize(views, dim=2)


def test_the_neighbours_of_few_photos_are_exact_and_the_lower_id_wins_a_tie():
    views = descriptors(700)
    found, _ = searched(views, torch.arange(700))
    cosines = (views @ views[:, 0].T).amax(1).fill_diagonal_(-2)
    assert torch.allclose(found.nearness, cosines.topk(5).values, atol=1e-3)
    assert torch.allclose(found.nearness, cosines.gather(1, found.others.long()), atol=1e-3)
    assert found.others[682].tolist() == [680, 681, 683, 684, 685]


def test_many_photos_find_every_copy_and_a_search_after_changes_equals_a_fresh_one():
    views, rows = descriptors(6000), torch.arange(6000)
    whole, _ = searched(views, rows)
    assert whole.others[1:-20:10, 0].tolist() == list(range(0, 5980, 10))
    assert set(whole.views[1:-20:10, 0].tolist()) == {2}

    # Multiples of 128 are centres, 10 is the original of a copy, and 5980 wins ties.
    others = rows[~torch.isin(rows, torch.tensor([0, 256, 10, 5980]))].flip(0)
    fresh, _ = searched(views, others)
    for earlier, now, expected in ((whole, others, fresh), (fresh, rows, whole)):
        torch.testing.assert_close(
            vars(searched(views, now, earlier)[0]), vars(expected), rtol=0, atol=0
        )
    assert searched(views, rows, whole)[1] == []


def test_a_match_after_changes_equals_a_fresh_one():
    copies = [scene(0)[:, 6:, 8:], 0.8 * scene(0), rotated(scene(1), 8, "black"), 0.9 * scene(2)]
    pool = [*map(scene, range(3)), *copies, *(wafer(block, 0) for block in range(8))]
    pool.append(wafer(0, 1, crack=True))
    earlier, kinds = None, set()
    for size in (11, 16, 3, 13):
        images = [pool[row] for row in torch.randperm(len(pool))[:size]]
        found, earlier = match(thumbnails_of(images), earlier)
        np.testing.assert_allclose(found, match(thumbnails_of(images))[0], atol=1e-5)
        kinds |= {same for *_, same in found}
    assert kinds == {True, False}


def test_one_more_photo_has_only_its_own_pairs_aligned(tmp_path, monkeypatch):
    for seed in range(4):
        for folder in ("train", "test"):
            path = tmp_path / f"photos/{folder}/{'ab'[seed % 2]}/{seed}.jpg"
            save_image(path, scene(seed), quality=70 + len(folder))
    audit("photos")
    aligned, measure = [], comparing.measure
    monkeypatch.setattr(comparing, "measure", lambda *a: aligned.append(len(a[0])) or measure(*a))
    save_image(tmp_path / "photos/test/a/0-cropped.png", scene(0)[:, 6:, 8:])
    groups = images_of(audit("photos"), "duplicate")
    assert groups[0] == ["test/a/0-cropped.png", "test/a/0.jpg", "train/a/0.jpg"]
    assert len(groups) == 4
    assert 2 <= sum(aligned) <= 4  # with each of its twins, upright and perhaps rotated


def test_links_join_into_groups():
    assert connected(["ab", "xy", "cb", "z"]) == [["a", "b", "c"], ["x", "y"], ["z"]]


def test_duplicates_conflicts_and_leaks_are_named(tmp_path):
    places = {"train/a": (0, 1, 2), "train/b": (3, 4, 0), "test/a": (5, 1), "test/b": (6, 7)}
    for quality, (folder, seeds) in enumerate(places.items(), 70):
        for seed in seeds:
            save_image(tmp_path / "photos" / folder / f"{seed}.jpg", scene(seed), quality=quality)
    run = audit("photos")
    conflict, leak = ["train/a/0.jpg", "train/b/0.jpg"], ["test/a/1.jpg", "train/a/1.jpg"]
    assert images_of(run, "duplicate") == [conflict, leak]
    assert images_of(run, "label-conflict") == [conflict]
    assert images_of(run, "leak") == [leak]
    right = run.predictions.set_index("image").eval("label == predicted")
    table = run.tables["accuracy-by-twin"].set_index("twin_in_training")
    assert table["n"].to_dict() == {"no": 3, "yes": 1}
    assert table.loc["yes", "accuracy"] == right[leak[0]]
    assert table.loc["no", "accuracy"] == pytest.approx(right.drop(leak[0]).mean())
    page = (run.folder / "report.html").read_text()
    assert f"Without those photos it is {right.drop(leak[0]).mean():.1%} for net" in page


@pytest.mark.parametrize("keep_groups", [True, False])
def test_the_default_split_keeps_twins_together(keep_groups, tmp_path):
    for seed in range(12):
        for copy, size in enumerate([(120, 160), (90, 120)]):
            path = tmp_path / "photos" / "ab"[seed % 2] / f"{seed}-{copy}.png"
            save_image(path, xaibench.image.resize(scene(seed), size))
    model = model_entry(2, train={"use": "head", "epochs": 1})
    run = audit("photos", models=[model], split={"keep_groups": keep_groups})
    assert len(images_of(run, "duplicate")) == 12
    assert bool(images_of(run, "leak")) != keep_groups


@pytest.mark.parametrize("copies", [1, 2])
def test_an_unlabelled_folder_of_one_photo(copies, tmp_path):
    for copy in range(copies):
        save_image(tmp_path / "photos" / f"{copy}.png", scene(0))
    assert [finding["kind"] for finding in audit("photos").findings] == ["duplicate"] * (copies - 1)


def test_a_class_with_its_own_format_is_found(tmp_path):
    for seed in range(24):
        label, suffix = ("a", "png") if seed % 2 else ("b", "jpg")
        path = save_image(tmp_path / "photos" / label / f"{seed}.{suffix}", scene(seed, (40, 40)))
        assert Image.open(path).size == (40, 40)
    found = {(f["class"], f["details"]["property"]) for f in audit("photos").findings}
    assert found == {("a", "format"), ("b", "format")}


def test_file_properties_against_a_hand_worked_case():
    random = np.random.default_rng(0)
    files = pd.DataFrame({"label": ["a"] * 40 + ["b"] * 60, "height": 100})
    files["width"] = random.integers(100, 900, 100)
    files["format"] = ["PNG"] * 30 + ["JPEG"] * 64 + ["PNG"] * 6
    table = predictive_properties(files, 0).set_index(["class", "property"])
    assert table.loc[("a", "format"), "balanced_accuracy"] == pytest.approx((30 / 40 + 54 / 60) / 2)
    assert table.loc[("a", "format"), "p"] < 0.01
    assert table.loc[("a", "size"), "p"] > 0.05


def test_the_label_conflicts_of_the_solar_photos(real_data):
    run = audit(real_data / "pv", models=[model_entry(6)])
    conflicts = images_of(run, "label-conflict")
    assert len(conflicts) == 3
    assert any({"Bird-drop/Bird (193).jpg", "Dusty/Dust (187).jpg"} <= set(c) for c in conflicts)


def test_solar_cells_are_twins_only_if_they_are_one_cell(real_data):
    numbers = ["1737", "2279", "1738", "2280", "0608", "0610", "1888", "1890", "2069", "2071"]
    paths = [real_data / f"solar-cells/images/cell{number}.png" for number in numbers]
    assert pairs([xaibench.read_photo(path).image for path in paths]) == [(0, 1), (2, 3)]
