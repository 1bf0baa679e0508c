import io
import sys
import warnings

import pandas as pd
import pytest
from rich.console import Console

import xaibench
from support import photo_folder, write_spec
from xaibench.names import free_stem
from xaibench.plot.figures import figure_files
from xaibench.report import outputs, terminal


def test_figures_draw_any_name_without_boxes():
    figure, axes = xaibench.subplots()
    axes[0, 0].bar(["Riß", "傷", "ᚠ\udce9"], [1, 2, 3])
    axes[0, 0].set_title("tab\there")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure_files(figure, photographic=False)
    first, second, third = (label.get_text() for label in axes[0, 0].get_xticklabels())
    assert first == "Riß"
    assert second in ("傷", "\\u50b7")
    assert third.endswith("\\udce9")
    assert axes[0, 0].get_title() == "tab\\there"


def test_a_console_gets_escapes_for_what_it_cannot_encode():
    stream = io.TextIOWrapper(io.BytesIO(), "cp850")
    terminal.say("é − 傷", console=Console(file=stream))
    assert stream.buffer.getvalue().decode("cp850").strip() == "é \\u2212 \\u50b7"


def test_csv_rows_survive_line_breaks_in_names():
    table = pd.DataFrame({"image": ["a\rb", "c\nd"], "value": [0.5, 1.5]})
    assert pd.read_csv(io.BytesIO(outputs.csv_file(table))).values.tolist() == table.values.tolist()


def test_long_names_fit_a_file_system_and_stay_apart():
    taken = set()
    stems = {free_stem("ü" * 200 + end, taken) for end in "ab"}
    assert len(stems) == 2
    assert all(len(stem.encode()) < 250 for stem in stems)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_every_audit_takes_a_name_that_is_not_utf_8(tmp_path):
    photo_folder(tmp_path / "photos", per_class=4)
    (tmp_path / "photos/a/0.png").rename(tmp_path / "photos/a/caf\udce9.png")
    audits = [{"use": name, "encoder": "colour-texture"} for name in ("dataset-audit", "slices")]
    spec = write_spec(tmp_path, analyses=[*audits, "classification", "stress"])
    assert xaibench.run(spec).failures == []
