"""None of the models here has a gradient."""

import pytest
import torch
import yaml

import xaibench
from audit.rules import SIDE, audit, headline, tag, with_verdict, write_photos
from support import photo_folder, save_image, write_plugin
from xaibench_audit import encoders
from xaibench_audit.shortcuts.edges import Finder, edges, steps
from xaibench_audit.shortcuts.mark import _crossings, _integrated

GATE = [{"findings": "shortcut"}]


def test_a_fixed_mark_is_confirmed_with_its_class_and_place_and_fails_the_gate(tmp_path):
    write_photos(tmp_path, "fixed")
    run = audit("tag", require=[{"findings": "shortcut"}])
    (found,) = with_verdict(run, "confirmed")
    assert (found["kind"], found["model"], found["class"]) == ("shortcut", "rule", "bad")
    assert found["box"] == pytest.approx([34 / 48, 4 / 48, 43 / 48, 13 / 48], abs=0.09)
    assert found["interval"][0] > 0.7
    assert found["effect"] == 1
    assert all(int(name[4:-4]) % 3 for name in found["images"])
    assert headline(run).startswith("Not always. rule was tested on")
    assert found["title"] == "rule calls photos “bad” because of a pattern at the top right."
    assert (found["alarm"], found["next_step"]["line"]) == (True, "- repair")
    assert 'class="alarm">Not always.' in (tmp_path / "out/report.html").read_text()
    assert "confirmed or suspected or unreviewed shortcut findings" in run.failures[0]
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


@pytest.mark.parametrize(("masks", "verdict"), [(False, "unreviewed"), (True, "accepted")])
def test_only_masks_or_the_user_call_something_the_fault(masks, verdict, tmp_path):
    write_photos(tmp_path, "fixed", on=("bad", "good"))
    run = audit(masks=masks, analysis={"classes": ["bad"]}, require=GATE)
    assert not with_verdict(run, "confirmed")
    assert max(finding["effect"] for finding in with_verdict(run, verdict)) > 0.5
    assert bool(run.failures) != masks
    assert "no shortcut" not in headline(run).lower()


def is_on_the_object(finding, folder):
    red, green, _ = xaibench.read_photo(folder / "photos" / finding["entry"]["like"]).image
    left, top, right, bottom = (round(edge * SIDE) for edge in finding["entry"]["box"])
    return (red - green > 0.2)[top:bottom, left:right].float().mean() > 0.3


def test_a_review_of_a_thing_that_never_repeats_holds_the_next_model(tmp_path):
    write_photos(tmp_path, "object")
    settings = {"classes": ["bad"]}
    found = with_verdict(audit("object", analysis=settings), "unreviewed")
    (stray,) = [one for one in found if is_on_the_object(one, tmp_path)]
    assert stray["effect"] > 0.8
    assert yaml.safe_load(stray["summary"].split("`")[1]) == stray["entry"]
    settings["irrelevant"] = [stray["entry"]]
    settings["accepted"] = [one["entry"] for one in found if one is not stray]
    (confirmed,) = with_verdict(
        run := audit("object", analysis=settings, require=GATE), "confirmed"
    )
    assert (confirmed["entry"], bool(run.failures)) == (stray["entry"], True)
    run = audit(analysis=settings, require=GATE, seed=1)
    assert not run.failures
    assert stray["entry"] in [one["entry"] for one in with_verdict(run, "cleared")]


@pytest.mark.parametrize(
    ("cue", "relies_on", "entry"),
    [
        ("fixed", "tag", {"box": [0.65, 0.05, 0.95, 0.3]}),
        ("cast", "cast", "colour"),
        ("cast", "cast", {"look_of": "bad"}),
    ],
)
def test_a_hunch_is_confirmed_for_a_model_that_relies_on_it_and_else_cleared(
    cue, relies_on, entry, tmp_path
):
    write_photos(tmp_path, cue)
    settings = {"irrelevant": [entry], "search": False, "classes": ["bad"]}
    for rule, verdict in [(relies_on, "confirmed"), (None, "cleared")]:
        (found,) = audit(rule, analysis=settings).findings
        assert (found["entry"], found["verdict"]) == (entry, verdict)
        assert found["details"]["added"]["photos"] == 45


def test_what_must_not_matter_misses_the_gate_while_it_is_undecided(tmp_path):
    write_photos(tmp_path, count=14)
    settings = {"irrelevant": [{"box": [0, 0, 0.1, 0.1]}], "search": False, "classes": ["bad"]}
    run = audit(analysis=settings, require=GATE)
    assert [finding["verdict"] for finding in run.findings] == ["inconclusive"]
    assert "is inconclusive" in run.failures[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"like": "bad/99.png", "box": [0, 0, 1, 1]}, "no photo 'bad/99.png'"),
        ({"box": [10, 10, 30, 30]}, "in fractions of the photo"),
        ({"look_of": "baad"}, "Did you mean 'bad'"),
        ({"like": "bad/0.png"}, "'box' is required"),
        ("backgruond", "'background'"),
    ],
)
def test_a_bad_entry_is_refused_before_any_work(entry, message, tmp_path):
    photo_folder(tmp_path / "photos", ("bad", "good"))
    with pytest.raises(xaibench.InputError, match=message):
        audit(analysis={"irrelevant": [entry]})


def test_offline_it_runs_with_what_it_has_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "_has_weights", lambda arch: False)
    write_photos(tmp_path, "fixed")
    run = audit("tag", analysis={"encoder": None, "classes": ["bad"]})
    assert with_verdict(run, "confirmed")
    assert "could not be downloaded" in (tmp_path / "out/report.html").read_text()


def test_a_plugin_adds_a_kind_of_cue(tmp_path):
    source = """
    from xaibench_audit.shortcuts import Change, Cue, Finder, Way
    class Green(Finder):
        name = "green"
        def propose(self, context):
            image, others = context.pool.image, context.target.others
            def greener(index):
                return image(index) * torch.tensor([0.2, 1, 1]).view(3, 1, 1)
            way = Way("green", "less red", Change(greener, image, others))
            yield Cue("colour", "unreviewed", "", context.target.own, [way])
    @xaibench.hookimpl
    def xaibench_cues(): return [Green]
    """
    write_photos(tmp_path)
    plugins = [write_plugin(tmp_path / "own.py", source)]
    run = audit("tag", analysis={"classes": ["bad"]}, plugins=plugins)
    assert [f["effect"] for f in run.findings if f["details"]["cue"] == "green"] == [1]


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


def test_a_class_without_a_large_effect_shows_its_best_candidate(tmp_path):
    write_photos(tmp_path, "fixed")
    hunch = {"also": [{"box": [0.65, 0.05, 0.95, 0.3]}], "search": False, "classes": ["bad"]}
    run = audit("tag", analysis=hunch | {"least_effect": 0.95, "trials": 10})
    assert [finding["verdict"] for finding in run.findings] == ["inconclusive"]
    assert list(tmp_path.glob("out/figures/shortcuts/*inconclusive.jpg"))
