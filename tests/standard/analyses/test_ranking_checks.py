"""The ranking's own experiments, on scenes whose evidence is known."""

import pytest

import xaibench
from benchmarks import known_evidence
from support import write_plugin
from xaibench.engine import explaining

TRICKS = """
    class Colourful(xaibench.Explainer):
        "Finds the evidence without the model, and turns to noise when the model is unsure."
        name = "colourful"
        def explain(self, case):
            sure = float(case.target_score(case.model(case.image[None]))) > 0.9
            noise = torch.rand(case.image.shape[1:], generator=case.generator)
            return sure * case.image.std(0) + 0.01 * noise

    class Fixed(xaibench.Explainer):
        "Reads the model, but on one photo only."
        name = "fixed"
        def explain(self, case):
            return case.model.gradient(case.background(3), case.target).abs().sum(0)
"""


def test_tricks_are_caught_without_a_control_and_no_score_is_computed_twice(tmp_path, monkeypatch):
    plugin = write_plugin(tmp_path / "tricks.py", TRICKS, explainers="Colourful, Fixed")
    spec = known_evidence.spec("spot", per_class=4) | {
        "plugins": [known_evidence.__file__, plugin],
        "explainers": ["colourful", "fixed", "gradient"],
        "metrics": ["removal-gap"],
        "analyses": ["ranking"],
    }
    run = xaibench.run(spec, out="out")
    assert not run.failures
    assert run.tables["ranking-verdict"].set_index("explainer")["verdict"].to_dict() == {
        "gradient": "recommended",
        "colourful": "ignores the model: a random network gets the same map",
        "fixed": "is not shown to beat its own map of another photo",
    }

    monkeypatch.setattr(explaining, "call_metric", None)
    again = xaibench.run(spec | {"analyses": [{"use": "ranking", "level": 0.04}]}, out="out")
    assert not again.failures
    assert again.tables["ranking-checks"].equals(run.tables["ranking-checks"])


def test_an_analysis_scores_one_photo_with_the_map_of_another(tmp_path):
    source = """
        class Swap(xaibench.Analysis):
            name = "swap"
            def analyse(self, evidence):
                pairs = [(0, None), (0, 1), (2, 1)]
                asked = ("detector", "gradient", "relevance-mass")
                scores = [evidence.score(*asked, *pair) for pair in pairs]
                yield xaibench.Finding("swap", "confirmed", "", details={"scores": scores})
    """
    plugins = [known_evidence.__file__, write_plugin(tmp_path / "swap.py", source, analyses="Swap")]
    spec = known_evidence.spec("disc", per_class=1)
    run = xaibench.run(
        spec | {"plugins": plugins, "explainers": ["gradient"], "analyses": ["swap"]}
    )
    scenes = known_evidence.Scenes(shape="disc", per_class=1)
    masks = [scenes.read(item).mask for item in scenes.items()]
    heat = run.attribution("detector", "gradient", "b/0.png").heat
    expected = [1, *(float(heat[masks[n]].sum() / heat.sum()) for n in (0, 2))]
    assert run.findings[0]["details"]["scores"] == pytest.approx(expected, abs=1e-4)
    assert expected[1] != expected[2]
