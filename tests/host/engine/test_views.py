"""What components can do with the `Case` and the `Evidence` that they are handed."""

from pathlib import Path

import pytest

import xaibench
from host.engine.running import run_with
from support import write_plugin, write_spec


def test_an_analysis_explains_reads_earlier_findings_and_writes_files(tmp_path):
    source = """
    class Labelled(xaibench.Explainer):
        name = "labelled"
        def explain(self, case):
            return case.image + (case.label is None) + len(case.name)

    class Mine(xaibench.Analysis):
        name = "mine"
        level: int = 0
        def analyse(self, evidence):
            made = evidence.explain("net", "labelled", torch.zeros(3, 24, 24), 0)
            before = [finding["effect"] for finding in evidence.findings]
            yield xaibench.Finding("count", "cleared", "", effect=self.level + sum(before))
            content = bytes([int(made.values.max()), *map(int, before), len(evidence.files)])
            yield xaibench.contracts.File("models/seen.bin", content)
    """
    plugin = write_plugin(tmp_path / "mine.py", source, explainers="Labelled", analyses="Mine")
    for level in (3, 5):
        analyses = [{"use": "mine", "level": level}, {"use": "mine", "id": "later"}]
        run = xaibench.run(write_spec(tmp_path, plugins=[plugin], analyses=analyses), "out")
        assert [finding["effect"] for finding in run.findings] == [level, level]
        assert Path("out/models/seen.bin").read_bytes() == bytes([1, 0])
        assert Path("out/models/later-seen.bin").read_bytes() == bytes([1, level, 1])


def test_a_metric_explains_with_a_wrapper_of_the_module(tmp_path):
    source = """
    class Mine(xaibench.Metric):
        name = "mine"
        better = "higher"
        def score(self, case, attribution):
            class Doubled(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.inner = case.model.module
                def forward(self, images):
                    return 2 * self.inner(images)
            return float(case.explain(model=Doubled()).values.norm() / attribution.values.norm())
    """
    run = run_with(tmp_path, source, explainers=["gradient"], metrics=["mine"])
    assert run.scores["value"].tolist() == pytest.approx([2] * 6, rel=1e-4)
