"""A network with two features, the fault and a tag, whose last layer leans on the tag."""

import hashlib

import pytest
import torch
from safetensors.torch import load_file

import xaibench
from audit import rules
from audit.rules import CORNER, SIDE, Leaning, tag, write_photos
from economies import few_figures  # noqa: F401
from support import photo_folder
from xaibench.contracts import Measure
from xaibench_audit.repair.last_layer import whitening_for
from xaibench_audit.repair.proof import CueProof
from xaibench_audit.repair.verdicts import VERDICTS, outcome

PLACE, EMPTY_PLACE = {"box": [0.65, 0.05, 0.95, 0.3]}, {"box": [0, 0, 0.1, 0.1]}


@pytest.fixture(autouse=True)
def _one_audit(request, monkeypatch):
    """The audit of the repaired model takes longer than the repair."""
    if "own_code" not in request.node.name:
        monkeypatch.setattr("xaibench_audit.repair.analysis.taken_over", lambda *_: ())


def repair(folder, irrelevant=(PLACE,), split=True, **args):
    write_photos(folder, "fixed", count=90)
    paths = sorted(path.relative_to(folder / "photos") for path in folder.glob("photos/*/*"))
    rows = [f"{p},{p.parent},{'test' if int(p.stem) % 2 or not split else 'train'}" for p in paths]
    (folder / "labels.csv").write_text("\n".join(["image,label,split", *rows]))
    model = {"use": "python", "id": "net", "factory": f"{rules.__file__}:Leaning", "args": args}
    model |= {"size": SIDE, "mean": 0, "std": 1, "classes": ["bad", "good"]}
    audit = {"use": "shortcuts", "encoder": "colour-texture", "search": False, "classes": ["bad"]}
    spec = {"dataset": {"use": "table", "file": "labels.csv", "root": "photos"}, "models": [model]}
    analyses = [audit | {"irrelevant": list(irrelevant)}, "repair"]
    return xaibench.run(spec | {"analyses": analyses}, "out")


def report(run):
    return (run.folder / "report.html").read_text()


def test_the_users_own_code_loads_weights_that_ignore_the_cue(tmp_path):
    run = repair(tmp_path, irrelevant=[PLACE, EMPTY_PLACE])
    assert not run.failures
    # What is irrelevant is trained against, lest it take over, but only named if it does.
    assert run.tables["repair/net"]["cue"].str.contains("top left").any()
    (found,) = [one for one in run.findings if one["verdict"] == "repaired"]
    assert (found["details"]["effect_before"] > 0.9, found["effect"]) == (True, 0)
    network = Leaning()
    network.load_state_dict(load_file("out/models/net.safetensors"), strict=True)
    assert network.first.weight.equal(torch.eye(2))
    good, bad = (
        xaibench.read_photo(tmp_path / f"photos/{name}/3.png").image for name in ("good", "bad")
    )
    tag(good, *CORNER)
    assert (network(torch.stack([good, bad]))[:, 0] > 0).tolist() == [True, False]
    assert Leaning()(good[None]) < 0
    figures = run.tables["repair/net"].set_index(["measure", "weights"])["value"]
    assert figures["worst group"].to_dict() == pytest.approx({"before": 0, "after": 1}, abs=0.1)


def test_no_evaluation_photo_reaches_the_weights(tmp_path, monkeypatch):
    def weights():
        return hashlib.sha256(repair(tmp_path).files["models/net.safetensors"]).hexdigest()

    first, write = weights(), write_photos

    def with_other_test_photos(*arguments, **settings):
        write(*arguments, **settings)
        for path in tmp_path.glob("photos/*/*[13579].png"):
            xaibench.image.to_picture(0.9 * xaibench.read_photo(path).image).save(path)

    monkeypatch.setitem(globals(), "write_photos", with_other_test_photos)
    assert weights() == first


def test_it_goes_deeper_where_the_last_layer_is_not_enough(tmp_path):
    run = repair(tmp_path, mixed=True)
    assert "with all its layers trained" in report(run)
    darkness, green = load_file("out/models/net.safetensors")["first.weight"][0]
    assert green < darkness


@pytest.mark.parametrize(
    ("flips", "most", "effect", "has_lost_fault", "verdict"),
    [
        (0.03, 0.12, 0.02, False, "repaired"),
        (0.0, 0.28, 0.0, False, "inconclusive"),
        (0.37, 0.5, -0.03, False, "partial"),
        (0.37, 0.5, 0.3, False, "failed"),
        (0.0, 0.1, 0.0, True, "failed"),
    ],
)
def test_only_few_flips_count_as_repaired(flips, most, effect, has_lost_fault, verdict):
    accuracy = Measure("accuracy", 0.9)
    proof = CueProof(Measure("", flips, 0, most), Measure("", effect), accuracy, accuracy)
    assert VERDICTS[outcome(proof, has_lost_fault, limit=0.1)] == verdict


@pytest.mark.parametrize("width", [5, 40])
def test_the_whitening_turns_pairing_and_ridge_into_a_sum_of_squares(width):
    inputs, old = torch.randn(12, width), torch.randn(1, width)
    whitening = whitening_for(inputs, torch.arange(12) // 2, old, ridge=0.5)
    assert whitening.shape == (width, min(width, 13))
    weights = whitening @ (whitened := torch.randn(whitening.shape[1]))
    pairing = 4 * (inputs @ weights).view(6, 2).var(1, correction=0).mean()
    ridge = 0.5 * (weights @ weights - 0.99 * (old[0] @ weights / old.norm()) ** 2)
    assert float(pairing + ridge) == pytest.approx(float(whitened @ whitened), rel=1e-3)


def test_with_nothing_confirmed_it_changes_nothing(tmp_path):
    run = repair(tmp_path, irrelevant=[EMPTY_PLACE])
    assert not (tmp_path / "out/models").exists()
    assert "nothing was changed" in report(run)


def test_without_training_photos_it_holds_some_out_and_says_so(tmp_path):
    assert "trains on 108 of its photos, and holds 72 out" in report(repair(tmp_path, split=False))


def test_a_model_that_cannot_be_trained_gets_edited_photos(tmp_path):
    table = (run := repair(tmp_path, has_weights=False)).tables["edited-photos/net"]
    assert not (tmp_path / "out/models").exists()
    assert all(int(name[:-4].split("/")[1]) % 2 == 0 for name in table["made_from"])
    edits = table.query("kind == 'edit'")
    images = torch.stack([xaibench.read_photo(run.folder / name).image for name in edits["image"]])
    has_tag = edits.assign(tag=((images[:, 1] - images[:, 0]).amax((1, 2)) > 0.5).tolist())
    assert has_tag.groupby("label")["tag"].mean().to_dict() == pytest.approx(
        {"bad": 0, "good": 1}, abs=0.1
    )


def test_it_needs_the_audit_before_it(tmp_path):
    model = {
        "use": "python",
        "factory": f"{rules.__file__}:Leaning",
        "size": SIDE,
        "mean": 0,
        "std": 1,
    }
    dataset = {"use": "folder", "root": photo_folder(tmp_path / "photos", "ab")}
    with pytest.raises(xaibench.InputError, match="needs the analysis `shortcuts` before it"):
        xaibench.run({"dataset": dataset, "models": [model], "analyses": ["repair", "shortcuts"]})
