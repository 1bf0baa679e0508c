import argparse
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import xaibench
from support import small_net
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.weights import load_weights


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def other():
    return small_net(seed=5).state_dict()


def loaded(content, net=None, key=None, **options):
    torch.save(content, "net.pt", **options)
    net = net or small_net(seed=1)
    load_weights(net, Checkpoint(Path("net.pt")), key)
    return net.state_dict()


LAYOUTS = {
    "bare": lambda state: state,
    "DataParallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: prefixed("module._orig_mod.", state),
    "both": lambda state: {"state_dict": prefixed("module.", state), "epoch": 3},
    "Lightning": lambda state: {
        "state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(3)}
    },
    "with an optimiser": lambda state: {
        "model_state_dict": state,
        "optimizer_state_dict": {"state": {0: {"exp_avg": torch.ones(2)}}},
        "loss": torch.tensor(0.3),
    },
    "with a teacher": lambda state: {"teacher": other(), "model": state},
    "with an equal average": lambda state: {"model_ema": state, "model": state},
    "with plain data": lambda state: {
        "net": state,
        "args": argparse.Namespace(data=Path("photos")),
        "best": np.float64(0.9),
        "confusion": np.eye(3),
        "classes": np.array(["a", "b"]),
    },
    "without counters": lambda state: {k: v for k, v in state.items() if "tracked" not in k},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoints_load_as_scripts_save_them(layout):
    state = small_net().state_dict()
    torch.testing.assert_close(loaded(LAYOUTS[layout](state)), state)


def test_the_old_file_format_and_half_precision():
    state = small_net().half().state_dict()
    found = loaded(state, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(found, state, check_dtype=False)


def test_a_network_that_is_wrapped_itself():
    state = small_net().state_dict()
    found = loaded(state, nn.DataParallel(small_net(seed=1)))
    torch.testing.assert_close(found, prefixed("module.", state), check_device=False)


def test_safetensors_with_a_shared_layer():
    def tied():
        layer = nn.Linear(2, 2)
        return nn.Sequential(layer, layer)

    saved, net = tied(), tied()
    safetensors.torch.save_model(saved, "net.safetensors")
    load_weights(net, Checkpoint(Path("net.safetensors")))
    torch.testing.assert_close(net.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "3.weight"}, "lacks 3.weight"),
        (lambda s: s | {"extra.bias": torch.ones(1)}, "network lacks: extra.bias"),
        (lambda s: s | {"9.bias": torch.ones(7)}, r"9.bias is \(7,\), not \(3,\)"),
        (lambda s: s | {"9.bias": torch.full((3,), torch.nan)}, "NaN or infinite values in 9.bias"),
        (lambda s: {"teacher": s, "student": other()}, "'teacher', 'student'"),
        (lambda s: prefixed("teacher.", s) | prefixed("student.", other()), "'student', 'teacher'"),
        (lambda s: {"epoch": 1}, "no weights"),
        (lambda s: small_net(), r"pickled code.*state_dict\(\)"),
    ],
)
def test_a_misfit_is_named_and_nothing_is_loaded(change, message):
    net = small_net(seed=1)
    with pytest.raises(xaibench.InputError, match=message):
        loaded(change(small_net().state_dict()), net)
    torch.testing.assert_close(net.state_dict(), small_net(seed=1).state_dict())


@pytest.mark.parametrize("name", ["net.pt", "net.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version 1 of a large-file pointer"])
def test_a_file_that_is_no_checkpoint(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(xaibench.InputError, match="can't be read as weights"):
        load_weights(small_net(), Checkpoint(Path(name)))


@pytest.mark.parametrize(
    ("layout", "plain", "averaged"),
    [
        (lambda s, a: {"model": s, "ema": prefixed("module.", a)}, "model", "ema"),
        (lambda s, a: prefixed("net.", s) | prefixed("net_ema.", a), "net", "net_ema"),
        (lambda s, a: s | prefixed("swa.", a), "", "swa"),
    ],
)
def test_an_average_beside_the_weights_needs_a_choice(layout, plain, averaged):
    state = small_net().state_dict()
    content = layout(state, other())
    with pytest.raises(xaibench.InputError, match=f"'{plain}', '{averaged}.*weights_key"):
        loaded(content)
    torch.testing.assert_close(loaded(content, key=plain), state)
    torch.testing.assert_close(loaded(content, key=averaged), other())
    with pytest.raises(xaibench.InputError, match="under 'best', only under"):
        loaded(content, key="best")


class Gain(nn.Module):
    """Version 1 saved a percentage, and version 2 saved it under another name."""

    _version = 3

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))
        self.offset = nn.Parameter(torch.zeros(1))

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata["version"] == 1:
            state[prefix + "gain"] = state[prefix + "gain"] / 100
        if metadata["version"] == 2:
            state[prefix + "gain"] = state.pop(prefix + "factor")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


@pytest.mark.parametrize(
    ("version", "name", "value"), [(1, "gain", 50.0), (2, "factor", 0.5), (None, "gain", 0.5)]
)
def test_layers_get_the_version_that_saved_them(version, name, value):
    state = nn.Identity().state_dict()
    state[f"module.0.{name}"] = torch.tensor([value])
    state["module.0.offset"] = torch.ones(1)
    state._metadata = {"module.0": {"version": version}} if version else {}
    assert loaded(state, nn.Sequential(Gain()))["0.gain"] == 0.5


def test_paths_as_python_3_13_pickles_them():
    torch.save({"model": other(), "data": PurePosixPath("photos")}, "old.pt")
    with zipfile.ZipFile("old.pt") as old, zipfile.ZipFile("new.pt", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"pathlib._local\n", b"pathlib\n")
            new.writestr(name, content.replace(b"pathlib\nPure", b"pathlib._local\n"))
    assert b"pathlib._local\nPosixPath" in Path("new.pt").read_bytes()
    load_weights(net := small_net(), Checkpoint(Path("new.pt")))
    torch.testing.assert_close(net.state_dict(), other())


@pytest.mark.parametrize(
    ("saved", "order"),
    [
        ({"class_to_idx": {"a": 1, "b": 2, "c": 0}}, "cab"),
        ({"idx_to_class": {2: "b", 0: "c", 1: "a"}}, "cab"),
        ({"meta": {"CLASSES": ("c", "a", "b")}}, "cab"),
        ({"args": argparse.Namespace(class_names=["c", "a", "b"], classes=3)}, "cab"),
        ({"classes": np.array([*"cab"]), "names": ["crack", "arc", "burn"]}, "cab"),
        ({"classes": [0, 1, 2]}, "abc"),
    ],
)
def test_class_order_from_a_checkpoint(saved, order):
    torch.save({"model": other(), **saved}, "net.pt")
    entry = {"use": "python", "factory": "support:small_net", "weights": "net.pt"}
    entry |= {"size": 24, "mean": 0, "std": 1}
    assert xaibench.resolve("model", entry).build([*"abc"]).classes == [*order]
    given = xaibench.resolve("model", entry | {"classes": [*"bca"]})
    assert given.build([*"abc"]).classes == [*"bca"]


def test_numbered_folders_and_orders_that_disagree():
    torch.save({"class_to_idx": {"1": 0, "2": 1, "0": 2}}, "net.pt")
    assert Checkpoint(Path("net.pt")).classes([*"012"]) == [*"120"]
    torch.save({"classes": ["a", "b"], "names": {0: "b", 1: "a"}}, "net.pt")
    with pytest.raises(xaibench.InputError, match=r"several class orders.*`classes`"):
        Checkpoint(Path("net.pt")).classes(["a", "b"])


@pytest.mark.parametrize("text", ['["NO", "01"]', "NO, 01", "{0: 'NO', 1: '01'}"])
def test_class_order_from_safetensors_metadata(text):
    safetensors.torch.save_file(other(), "net.safetensors", {"classes": text})
    assert Checkpoint(Path("net.safetensors")).classes(["01", "NO"]) == ["NO", "01"]
