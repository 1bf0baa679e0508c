import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import xaibench
from xaibench.engine.packing import pack, unpack
from xaibench.keys import digest

seeded = settings(derandomize=True, deadline=None, database=None)
VALUES = st.recursive(
    st.none() | st.integers(2, 5) | st.text("a2,", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=4,
)
WINDOWS = st.fixed_dictionaries({"patch": st.integers(1, 3), "stride": st.integers(1, 3)})


@seeded
@given(VALUES, VALUES)
def test_keys_are_equal_exactly_when_their_values_are(first, second):
    assert (digest(first) == digest(second)) == (first == second)
    assert digest(unpack(*pack(first))) == digest(first)


@seeded
@given(st.integers(1, 4), st.integers(5, 8), st.integers(0, 100))
def test_a_tensors_key_follows_its_values_and_shape_but_not_its_layout(rows, columns, place):
    tensor = torch.rand(rows, columns)
    changed = tensor.clone()
    changed.view(-1)[place % tensor.numel()] += 1e-6
    assert digest(tensor.T.contiguous().T) == digest(tensor)
    assert digest(tensor) not in (digest(changed), digest(tensor.view(columns, rows)))


@seeded
@given(WINDOWS, WINDOWS)
def test_a_components_key_follows_its_parameters_but_not_its_id(first, second):
    entries = ({"use": "occlusion", **first}, {"id": "other", **second, "use": "occlusion"})
    one, other = (xaibench.resolve("explainer", entry).fingerprint() for entry in entries)
    assert (one == other) == (first == second)
