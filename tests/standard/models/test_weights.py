import argparse
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import xaibench
from support import small_net
from xaibench_standard.models.weights import load_weights


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def other():
    return small_net(seed=5).state_dict()


def loaded(content, net=None, **options):
    torch.save(content, "net.pt", **options)
    net = net or small_net(seed=1)
    load_weights(net, Path("net.pt"))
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
    "with an average": lambda state: {"model_ema": other(), "model": state},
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
    load_weights(net, Path("net.safetensors"))
    torch.testing.assert_close(net.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "3.weight"}, "lacks 3.weight"),
        (lambda s: s | {"extra.bias": torch.ones(1)}, "network lacks: extra.bias"),
        (lambda s: s | {"9.bias": torch.ones(7)}, r"9.bias is \(7,\), not \(3,\)"),
        (lambda s: s | {"9.bias": torch.full((3,), torch.nan)}, "NaN or infinite values in 9.bias"),
        (lambda s: {"teacher": s, "student": other()}, "teacher, student"),
        (lambda s: prefixed("teacher.", s) | prefixed("student.", other()), "student., teacher."),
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
        load_weights(small_net(), Path(name))
