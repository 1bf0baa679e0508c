"""AttnLRP, LeGrad and Sobol attribution against their authors' packages.

    python tests/benchmarks/bench_transformer_peers.py PHOTO lxt|legrad|xplique

The packages are no dependencies: install `lxt`; `legrad-torch` with `open_clip_torch==2.24.0`; or
`xplique` with `tensorflow-cpu`. Each patches torch or loads another framework, so one is run at a
time. Weights are random. Times are the least CPU seconds of a few tries, so use one thread.
`apart` is the difference of the maps over their norm.
"""

import runpy
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

import xaibench

TARGET = 1


def timed(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return result, min(times)


def ours(net, image, entry, repeats=3):
    """Timed inside the call, as copying the network and probing its outputs is paid once a run."""
    inner, found = xaibench.resolve("explainer", entry), {}

    class Timed(xaibench.Explainer):
        name, heat_rule = inner.name, inner.heat_rule

        def explain(self, case):
            found["seed"] = case.seed
            made, found["seconds"] = timed(partial(inner.explain, case), repeats)
            return made

        def passes(self, size):
            return inner.passes(size)

    return xaibench.explain(net, image, Timed, target=TARGET)[0], found


def report(name, found, expected, seconds, their_seconds):
    apart = (found - expected).norm() / expected.norm()
    print(f"{name}: apart {apart:.1e}, theirs {their_seconds:.2f} s, ours {seconds:.2f} s")


def against_lxt(image):
    # Its list of models doesn't import with transformers 5, so the ViT's file is loaded alone.
    sys.modules["lxt.efficient.models"] = MagicMock()
    from lxt.efficient import monkey_patch, monkey_patch_zennit
    from lxt.efficient.rules import divide_gradient
    from zennit.composites import LayerMapComposite
    from zennit.rules import Gamma

    net = torchvision.models.vit_b_16().eval().requires_grad_(False)
    net.heads.head.weight.normal_(0, 0.02)
    made = {
        rules: ours(net, image, {"use": "lrp", "composite": rules})
        for rules in ("cp-lrp", "attn-lrp")
    }
    rules_file = Path(sys.modules["lxt"].__file__).parent / "efficient/models/vit_torch.py"
    monkey_patch(torchvision.models.vision_transformer, runpy.run_path(rules_file)["cp_LRP"])
    monkey_patch_zennit()
    LayerMapComposite([(nn.Conv2d, Gamma(0.25)), (nn.Linear, Gamma(0.05))]).register(net)

    def theirs():
        given = image.clone().requires_grad_()
        net(given)[0, TARGET].backward()
        return (given * given.grad)[0].detach()

    def uniform(layer, query, key, value, **options):
        """LXT holds a ViT's attention constant. These are its rules for language models."""
        shared = map(divide_gradient, (query, key, value), (4, 4, 2))
        return layer.original_forward(*shared, **options)

    for rules, (found, facts) in made.items():
        expected, seconds = timed(theirs)
        report(rules, found.values, expected, facts["seconds"], seconds)
        nn.MultiheadAttention.forward = uniform


class ZeroShot(nn.Module):
    def __init__(self, visual, texts):
        super().__init__()
        self.visual, self.texts = visual, texts

    def forward(self, images):
        return nn.functional.normalize(self.visual(images), dim=-1) @ self.texts.T


def against_legrad(image):
    import open_clip
    from legrad import LeWrapper

    clip = open_clip.create_model("ViT-B-16").eval()
    texts = nn.functional.normalize(torch.randn(3, 512), dim=-1)
    found, facts = ours(ZeroShot(clip.visual, texts), image, "legrad", repeats=5)
    expected, seconds = timed(partial(LeWrapper(clip).compute_legrad, texts[[TARGET]], image), 5)
    report("legrad", found.heat, expected[0, 0].detach(), facts["seconds"], seconds)


def against_xplique(image):
    sys.modules["tensorflow_probability"] = MagicMock()  # which only its other methods use
    import tensorflow as tf
    from xplique.attributions import SobolAttributionMethod
    from xplique.attributions.global_sensitivity_analysis import replicated_designs
    from xplique.wrappers import TorchWrapper

    net = torchvision.models.resnet18().eval()
    entry = {"use": "sobol", "fill": "black", "samples": 200}
    found, facts = ours(net, image, entry, repeats=1)
    design = xaibench.resolve("explainer", entry).design(49, facts["seed"])
    first, again = design[:, 0].numpy(), design[:, 1:].diagonal(0, 1, 2).numpy()

    class SameDraws(replicated_designs.ReplicatedSampler):
        def __call__(self, dimension, nb_design):
            return tf.concat([first, again, self.build_replicated_design(first, again)], 0)

    wrapped = TorchWrapper(net, "cpu", requires_grad=False)
    method = SobolAttributionMethod(wrapped, 7, len(design), SameDraws(), batch_size=4)
    estimator, grids = method.estimator, []
    method.estimator = lambda *given: grids.append(estimator(*given)) or grids[-1]
    pixels, one_hot = image.permute(0, 2, 3, 1).numpy(), tf.one_hot([TARGET], 1000)
    _, seconds = timed(partial(method.explain, pixels, one_hot), repeats=2)
    expected = torch.tensor(grids[-1].numpy()).view(7, 7)
    report("sobol", torch.as_tensor(found.details["grid"]), expected, facts["seconds"], seconds)


if __name__ == "__main__":
    torch.manual_seed(0)
    photo = to_tensor(Image.open(sys.argv[1]).convert("RGB").resize((224, 224)))[None]
    peers = {"lxt": against_lxt, "legrad": against_legrad, "xplique": against_xplique}
    peers[sys.argv[2]](photo)
