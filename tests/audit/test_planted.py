from typing import get_args

import pytest
import torch
from torch import nn

import xaibench
from support import model_entry
from xaibench_audit.stamps import MARKS, Look

SOURCE = {"use": "synthetic", "per_class": 10, "size": 48}


def planted(**settings):
    return {"use": "planted", "source": SOURCE, "class": "dent"} | settings


def photos(entry):
    dataset = xaibench.resolve("dataset", entry)
    return {item.name: dataset.read(item) for item in dataset.items()}


def carriers(entry):
    return {name for name, photo in photos(entry).items() if photo.regions["cue"].any()}


class Blueness(nn.Module):
    """Says dent if any pixel is as blue as the logo, and clean otherwise."""

    def forward(self, images):
        blue = (images[:, 2] - images[:, 0]).amax((1, 2))
        return torch.stack([0 * blue + 0.3, blue, 0 * blue, 0 * blue], 1)


@pytest.mark.parametrize("cue", [*MARKS, *get_args(Look)])
def test_a_cue_changes_its_share_of_one_class_inside_its_mask_alone(cue):
    before, changed = photos(SOURCE), []
    for name, photo in photos(planted(cue=cue, share=0.3)).items():
        differs = (photo.image != before[name].image).any(0)
        assert not (differs & ~photo.regions["cue"]).any()
        assert torch.equal(photo.mask, before[name].mask)
        changed += [name.partition("/")[0]] * bool(differs.any())
    assert changed == ["dent"] * 3


def test_without_a_class_the_cue_is_spread_evenly():
    found = carriers(planted(share=0.5) | {"class": None})
    classes = sorted(name.partition("/")[0] for name in found)
    assert classes == sorted(["clean", "dent", "rust", "scratch"] * 5)


def test_a_larger_share_contains_a_smaller_and_the_seed_matters():
    assert carriers(planted(share=0.3)) < carriers(planted(share=0.6))
    assert carriers(planted(share=0.5)) != carriers(planted(share=0.5, seed=1))


@pytest.mark.parametrize("moving", [False, True])
def test_a_mark_moves_only_if_asked(moving):
    masks = [p.regions["cue"] for p in photos(planted(cue="logo", moving=moving)).values()]
    places = {tuple(mask.nonzero()[0].tolist()) for mask in masks if mask.any()}
    assert len(places) == (8 if moving else 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"class": "dnet"}, "no class 'dnet'.*dent"), ({"cue": "blur", "moving": True}, "no place")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(xaibench.InputError, match=message):
        xaibench.run({"dataset": planted(**settings), "models": [model_entry(4)]}, out="out")


def test_the_true_effect_and_scores_against_the_cue():
    model = {"factory": f"{__file__}:Blueness", "args": {}, "mean": 0, "std": 1}
    spec = {
        "dataset": planted(cue="logo", share=0.5),
        "models": [model_entry(size=(48, 48)) | model],
        "explainers": ["gradient"],
        "metrics": [{"use": "iou", "fraction": 0.01, "against": "cue"}],
        "analyses": ["planted-effect"],
        "sample": {"classes": ["dent"]},
    }
    run = xaibench.run(spec, out="out")
    assert run.tables["planted-effect"][["n", "flipped"]].values.tolist() == [[30, 1]]
    scored = run.scores[run.scores["status"] == "ok"]
    assert set(scored["image"]) == carriers(spec["dataset"])
    assert (scored["value"] > 0).all()
