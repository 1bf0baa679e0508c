import pytest
import torch
from torch import nn

import xaibench
from explaining import Then
from support import livened, logit_gradient, small_net, smooth_images
from xaibench.devices import ieee_float32
from xaibench.isolation import seeded

cudnn, onednn = torch.backends.cudnn, torch.backends.mkldnn
OPERATIONS = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul, onednn.conv, onednn.matmul)
PREPROCESSING = xaibench.Preprocessing(size=24, mean=0, std=1)


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture(autouse=True)
def _flags_put_back():
    before = precisions()
    with ieee_float32():
        yield
    assert precisions() == before


@pytest.mark.parametrize("style", ["old", "new"])
def test_flags_of_either_style_are_readable_inside_and_restored_after(style):
    if style == "old":
        cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision("medium")
    else:
        cudnn.conv.fp32_precision = "tf32"
        onednn.conv.fp32_precision = "bf16"
    before = precisions()
    with ieee_float32():
        with cudnn.flags(enabled=False):
            pass
        assert set(precisions()) == {"ieee"}
        assert not cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
    assert precisions() == before
    if style == "old":
        assert cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "medium"


def test_a_precision_that_a_users_file_lowered_does_not_reach_the_network():
    seen = []
    net = small_net()
    net.register_forward_hook(lambda *_: seen.append(onednn.matmul.fp32_precision))
    model = xaibench.predictor(xaibench.Network(net, PREPROCESSING), torch.device("cpu"))
    torch.set_float32_matmul_precision("medium")
    seen.clear()
    model(smooth_images())
    assert set(seen) == {"ieee"}


def test_the_generator_of_mps_is_seeded_and_put_back(monkeypatch):
    generator = torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    with seeded(7):
        assert generator.initial_seed() == 7
    assert generator.initial_seed() == 1


class WrongInChannelsLast(torch.autograd.Function):
    """As CUDA's padded average pooling is."""

    @staticmethod
    def forward(ctx, x):
        ctx.factor = 1 if x.is_contiguous() else 2
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return ctx.factor * upstream


@pytest.mark.parametrize("tuned", [False, True])
def test_gradients_use_a_layout_only_after_a_check(tuned):
    net = nn.Sequential(nn.Conv2d(3, 3, 3), small_net())
    net[0].register_forward_hook(lambda _, __, output: WrongInChannelsLast.apply(output))
    model = xaibench.predictor(
        xaibench.Network(net, PREPROCESSING), "cpu", passes=10**6 if tuned else 0
    )
    images = smooth_images()
    torch.testing.assert_close(model.gradient(images, 1), logit_gradient(net, images, 1))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("tokens", ["before", "after"])
def test_one_images_gradient_through_batch_norm_beside_tokens(tokens, tuned):
    def there_and_back(x):
        tokens = x.flatten(2).mT.contiguous() * 1
        return tokens.mT.reshape(x.shape)

    layers = [nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Tanh()]
    if tokens == "before":
        layers.insert(1, Then(there_and_back))
    else:
        layers[2:] = [Then(lambda x: x.flatten(2).mT), nn.Linear(4, 4)]
    net = livened(nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3)))
    model = xaibench.predictor(
        xaibench.Network(net, PREPROCESSING), "cpu", passes=10**6 if tuned else 0
    )
    images = smooth_images(2)
    expected = logit_gradient(net, images, 1)[:1]
    torch.testing.assert_close(model.gradient(images[:1], 1), expected)
    torch.testing.assert_close(logit_gradient(model.module, images[:1], 1), expected)
