"""Small networks, photos and specs that many tests share."""

import textwrap

import numpy as np
import torch
import yaml
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from xaibench.cli.main import app


def livened(module):
    """With random batch-norm statistics and weights, as untrained ones hide mistakes."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1.2)
            layer.bias.data.normal_(0, 0.1)
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.7, 1.3)
    return module.eval()


def small_net(classes=3, channels=3, activation=nn.ReLU, seed=0):
    """Takes any size, and is sensitive enough that predictions depend on the image."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        net = nn.Sequential(
            *(nn.Conv2d(channels, 6, 3, padding=1), nn.BatchNorm2d(6), activation()),
            *(nn.Conv2d(6, 8, 3, 2, 1), nn.BatchNorm2d(8), activation()),
            *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(32, classes)),
        )
        net[-1].weight.data *= 20
        return livened(net)


def linear_net(weights):
    """Logits that are the dot products of an image with classes×3×H×W weights."""
    layer = nn.Linear(weights[0].numel(), len(weights), bias=False)
    layer.weight.data = weights.flatten(1).clone()
    return nn.Sequential(nn.Flatten(), layer)


def smooth_images(count=2, size=(24, 24), seed=0):
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(count, 3, 5, 5, generator=generator)
    grain = torch.rand(count, 3, *size, generator=generator)
    return 0.9 * nn.functional.interpolate(coarse, size, mode="bilinear") + 0.1 * grain


def save_image(path, pixels, **options):
    """`pixels` is a 3×H×W tensor in [0, 1], or an array that Pillow takes."""
    if isinstance(pixels, torch.Tensor):
        pixels = (pixels * 255).round().byte().permute(1, 2, 0).numpy()
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels)).save(path, **options)
    return path


def photo_folder(root, classes=("a", "b", "c"), per_class=2, size=(24, 24)):
    images = iter(smooth_images(len(classes) * per_class, size))
    for label in classes:
        for number in range(per_class):
            save_image(root / label / f"{number}.png", next(images))
    return root


def model_entry(classes=3, size=(24, 24), **changes):
    """A spec entry for `small_net`."""
    entry = {
        "use": "python",
        "id": "net",
        "factory": f"{__file__}:small_net",
        "mean": 0.5,
        "std": 0.25,
    }
    return entry | {"args": {"classes": classes}, "size": list(size)} | changes


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_spec(folder, **sections):
    """A spec file for six photos and `small_net`, with other sections as given."""
    if not (folder / "photos").exists():
        photo_folder(folder / "photos")
    spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [model_entry()]} | sections
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder / "spec.yaml"


def write_plugin(path, source, explainers="", metrics="", analyses=""):
    """A plugin file from its classes, and their names by kind."""
    offered = {"explainers": explainers, "metrics": metrics, "analyses": analyses}
    hooks = [
        f"\n@xaibench.hookimpl\ndef xaibench_{kind}():\n    return [{names}]\n"
        for kind, names in offered.items()
        if names
    ]
    path.write_text("import torch\nimport xaibench\n" + textwrap.dedent(source) + "".join(hooks))
    return path.name


def logit_gradient(net, images, target):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(net(images)[:, target].sum(), images)[0]
