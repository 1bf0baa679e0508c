from pathlib import Path

import numpy as np
import pytest
import torch

import xaibench
from support import model_entry, photo_folder, save_image

MAP = np.random.default_rng(0).normal(size=(3, 24, 24)).astype(np.float32)
GREY = np.arange(24 * 24).reshape(24, 24)


def scored(metrics=("hoyer",), size=(24, 24), model=None, **entry):
    photo_folder(Path("photos"), per_class=1, size=size)
    spec = {
        "dataset": {"use": "folder", "root": "photos"},
        "models": [model_entry(**model or {})],
        "explainers": [{"use": "map-folder", "id": "theirs", "root": "maps", **entry}],
        "metrics": list(metrics),
    }
    return xaibench.run(spec, out="out")


def save(name, array):
    Path("maps", name).parent.mkdir(parents=True, exist_ok=True)
    np.save(f"maps/{name}", array) if name.endswith("npy") else save_image(
        Path("maps", name), array
    )


def test_arrays_in_any_layout_and_the_sign_rule():
    save("a/0.npy", MAP)
    save("b/0.png.npy", MAP.transpose(1, 2, 0).astype(np.float64))
    save("c/0.npy", MAP[None])
    run = scored(sign="absolute")
    for label in "abc":
        np.testing.assert_array_equal(
            run.attribution("net", "theirs", f"{label}/0.png").values, abs(MAP)
        )


def test_pictures_keep_their_values_and_colour_is_refused():
    save("a/0.png", (GREY * 100).astype(np.uint16))
    save("b/0.tif", MAP[0])
    save("c/0.png", torch.rand(3, 24, 24))
    run = scored()
    np.testing.assert_array_equal(run.attribution("net", "theirs", "a/0.png").values[0], GREY * 100)
    np.testing.assert_array_equal(run.attribution("net", "theirs", "b/0.png").values[0], MAP[0])
    assert list(run.scores.status) == ["ok", "ok", "failed"]
    assert "in colour" in run.scores.note[2]


def test_a_missing_or_nan_map_is_undefined_and_a_changed_one_is_read_again():
    save("a/0.npy", MAP)
    save("b/0.npy", MAP * np.nan)
    before = scored().scores
    assert list(before.status) == ["ok", "undefined", "undefined"]
    assert "c/0.npy" in before.note[2]
    save("a/0.npy", MAP**3)
    assert scored().scores.value[0] > before.value[0]


def test_a_map_of_the_whole_photo_is_cropped_as_the_photo_is():
    wide = np.concatenate([np.full((24, 12), 99), MAP[0], np.full((24, 12), 99)], axis=1)
    save("a/0.npy", wide)
    run = scored(size=(48, 96), model={"resize": "crop"})
    np.testing.assert_allclose(
        run.attribution("net", "theirs", "a/0.png").values[0], MAP[0], atol=1e-5
    )


def test_a_folder_without_maps_is_refused():
    Path("maps").mkdir()
    with pytest.raises(xaibench.InputError, match="no folder with maps"):
        scored()


def test_stored_maps_are_not_explained_again():
    class Again(xaibench.Metric):
        name, better = "again", "higher"

        def score(self, case, attribution):
            return case.explain(image=case.image / 2).values.sum()

    save("a/0.npy", MAP)
    stored = xaibench.resolve("explainer", {"use": "map-folder", "root": "maps"})
    given = xaibench.Attribution(torch.from_numpy(MAP), explainer=stored)
    (score,) = xaibench.score(
        torch.nn.Sequential(torch.nn.Flatten()), torch.rand(3, 24, 24), given, Again
    )
    assert score.status == "not-applicable"


def test_one_folder_is_not_credited_to_several_models():
    save("a/0.npy", MAP)
    spec = {"dataset": {"use": "folder", "root": photo_folder(Path("photos"))}}
    spec |= {"models": [model_entry(id=name) for name in ("old", "new")]}
    with pytest.raises(xaibench.InputError, match="made for one model"):
        xaibench.run(spec | {"explainers": [{"use": "map-folder", "root": "maps"}]})
