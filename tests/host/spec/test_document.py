import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import xaibench
from support import photo_folder
from xaibench.engine.setup import set_up
from xaibench.spec.document import Document, settled

MODEL = "{use: python, factory: 'support:small_net', size: 24, mean: 0, std: 1"


def setup_of(tmp_path, text, *overrides, encoding="utf-8"):
    photo_folder(tmp_path / "photos", ["NO", "01", "1.10"])
    spec = f"dataset: {{use: folder, root: photos}}\n{text}"
    spec += "" if "models:" in text else f"\nmodels: [{MODEL}}}]"
    (tmp_path / "spec.yaml").write_bytes(spec.encode(encoding))
    return set_up("spec.yaml", overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_mean_what_their_field_expects(tmp_path, encoding):
    text = (
        f"models: [{MODEL}, id: 007, classes: [NO, 01, 1.10]}}]\r\n"
        "explainers: [{use: lime, alpha: 1e-5, samples: 010}]\r\nsplit: {keep_groups: no}"
    )
    setup = setup_of(tmp_path, text, encoding=encoding)
    assert setup.predictors["007"].classes == ["NO", "01", "1.10"]
    lime = setup.plan.explainers["lime"].component
    assert (lime.alpha, lime.samples, setup.settings.split.keep_groups) == (1e-5, 10, False)


def test_sweeps_presets_anchors_and_overrides(tmp_path):
    text = """
explainers:
  - &base {use: occlusion, sweep: {patch: [4, 8], stride: [2]}}
  - {<<: *base, id: wide, sweep: {patch: [12]}}
  - controls
  - random
  - lime
metrics:
  - {use: faithfulness, steps: 5, for: [wide, controls]}
"""
    setup = setup_of(
        tmp_path, text, "explainers.lime.samples=7", "sample.classes=[NO]", "metrics.0.fill=mean"
    )
    assert list(setup.plan.explainers) == [
        "occlusion-patch=4-stride=2",
        "occlusion-patch=8-stride=2",
        "wide-patch=12",
        *("random", "edges", "centre", "blurred-edges"),
        "lime",
    ]
    assert setup.plan.explainers["lime"].component.samples == 7
    assert setup.settings.sample.classes == ["NO"]
    deletion = setup.plan.metrics["deletion"]
    assert (deletion.component.steps, deletion.component.fill) == (5, "mean")
    assert deletion.explainers == ("wide-patch=12", "random", "edges", "centre", "blurred-edges")


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)
MANY = list(range(1, 41))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "over 1 MB"),
        ("a: " + "[" * 40 + "]" * 40, "more than 32 levels"),
        ("a: " + "[" * 600 + "]" * 600, "more than 32 levels"),
        ("a: &loop [*loop]", "more than 32 levels"),
        (BOMB, "aliases expanded"),
        (
            f"explainers: [{{use: occlusion, sweep: {{patch: {MANY}, stride: {MANY}}}}}]",
            "1,600 entries",
        ),
        ("seed: !!python/object/apply:os.getpid []", "integer"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(tmp_path, text, message):
    with pytest.raises(xaibench.InputError, match=message):
        setup_of(tmp_path, text)


WORDS = st.text("abcxyz _-:#'\"é", min_size=1)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_what_yaml_writes_is_read_back(value):
    assert settled(Document.parse(yaml.safe_dump(value), "spec").content) == value


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.sampled_from(
        [
            "dataset",
            "models",
            "explainers",
            "metrics",
            "analyses",
            "sample",
            "seed",
            "require",
            "plugins",
            "split",
        ]
    ),
    VALUES
    | st.builds(
        lambda key, value: {"use": "occlusion", key: value},
        st.sampled_from(["patch", "id", "sweep", "fill"]),
        VALUES,
    ),
)
def test_any_value_anywhere_gives_a_plan_or_a_clear_error(key, value):
    spec = {
        "dataset": {"use": "synthetic", "per_class": 1},
        "models": yaml.safe_load(MODEL + ", args: {classes: 4}}"),
    }
    try:
        outcome = set_up(spec | {key: value}).written()["dataset"]["use"]
    except xaibench.InputError as error:
        outcome = str(error)
    assert outcome.startswith(("synthetic", "spec"))
