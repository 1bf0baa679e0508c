import pytest
from sklearn import metrics

import xaibench
from support import model_entry, photo_folder


@pytest.mark.usefixtures("drawn_figures")
def test_figures_match_scikit_learn(tmp_path):
    dataset = {"use": "folder", "root": photo_folder(tmp_path / "photos", per_class=12)}
    run = xaibench.run(
        {"dataset": dataset, "models": [model_entry(std=0.05)], "analyses": ["classification"]}
    )
    pair = run.predictions["label"], run.predictions["predicted"]
    assert pair[1].nunique() > 1
    expected = metrics.precision_recall_fscore_support(*pair, zero_division=0)
    for column, values in zip(["precision", "recall", "f1", "n"], expected, strict=True):
        assert run.tables["classification-by-class"][column].tolist() == pytest.approx(values)
    (row,) = run.tables["classification"].itertuples()
    assert (row.accuracy, row.macro_f1) == pytest.approx(
        (metrics.accuracy_score(*pair), expected[2].mean())
    )
    counts = metrics.confusion_matrix(*pair)
    assert run.tables["confusion"]["photos"].tolist() == counts[counts > 0].tolist()
