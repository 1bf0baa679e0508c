import pytest

import xaibench
from squares import spec


@pytest.mark.parametrize("task", ["regression", "detection"])
def test_the_ranking_reaches_an_answer(folder, task, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    sections = {"metrics": ["removal-gap"], "analyses": ["ranking"]}
    run = xaibench.run(spec(folder, task, explainers=["input-x-gradient", "centre"], **sections))
    assert not run.failures
    verdicts = run.tables["ranking-verdict"].set_index("explainer")["verdict"]
    if task == "detection":
        # A square is all the evidence for itself, so no map can be better than its outline.
        assert verdicts["input-x-gradient"].endswith("the own-box control")
    else:
        assert verdicts["input-x-gradient"] == "recommended"
        assert run.tables["ranking-checks"]["passed"].tolist() == [True, True]
