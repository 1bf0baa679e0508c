"""Fine-tune a ResNet18 on the magnetic tiles, and leave a spec that uses it.

    python tests/benchmarks/magnetic_training.py DATA/magnetic-tile FOLDER

FOLDER gets labels.csv, resnet18.safetensors and spec.yaml.
"""

import copy
import math
import sys
from pathlib import Path

import safetensors.torch
import torch
import yaml
from magnetic_table import label_table
from torch import nn
from torch.nn import functional

import xaibench


class MaskGuided(xaibench.Trainer):
    """Fine-tuning in which the training photos' masks also label each cell of the feature map.

    With a dozen tiles to a class, labels alone teach the tiles and not their defects. The last
    epoch is kept, as two validation tiles to a class are too few to choose one.
    """

    name = "mask-guided"
    epochs: int = 30
    batch: int = 16

    def fit(self, data):
        names, model = data.training + data.validation, data.model
        photos = [data.photos.read(name, model.preprocessing) for name in names]
        layers = torch.stack([torch.stack([photo.image[0], photo.mask]) for photo in photos])
        labels = torch.tensor([data.labels[name] for name in names])
        good = model.classes.index("Free")

        module = copy.deepcopy(model.module).to(memory_format=torch.channels_last).train()
        network = module.network
        cell_head = nn.Conv2d(network.num_features, len(model.classes), 1).to(model.device)
        steps = self.epochs * math.ceil(len(names) / self.batch)
        optimiser = torch.optim.AdamW([*network.parameters(), *cell_head.parameters()])
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, steps, pct_start=0.1)
        chances = labels.bincount()[labels] ** -0.5
        for step in range(steps):
            data.progress("training", step, steps)
            rows = torch.multinomial(chances, self.batch)
            images, masks = (part.to(model.device) for part in augmented(layers[rows]))
            truth = labels[rows].to(model.device)
            with torch.autocast(model.device.type, torch.bfloat16, cache_enabled=False):
                inputs = module.normalise(images).contiguous(memory_format=torch.channels_last)
                features = network.forward_features(inputs)
            features = features.float()
            marked = functional.adaptive_max_pool2d(masks, features.shape[2:]) > 0.5
            cell_truth = torch.where(marked, truth[:, None, None], good)
            errors = functional.cross_entropy(cell_head(features), cell_truth, reduction="none")
            on_defects = (errors * marked).sum((1, 2)) / marked.sum((1, 2)).clamp(min=1)
            loss = on_defects.mean() + 3 * errors[~marked].mean()
            loss += functional.cross_entropy(
                network.forward_head(features), truth, label_smoothing=0.05
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        return network.eval(), {"epochs": self.epochs}


def augmented(layers):
    """Grey photos and their masks, mirrored, shifted and scaled, under another exposure."""

    def spread(width, *shape):
        return width * (2 * torch.rand(len(layers), *shape) - 1)

    scales = spread(1, 2).sign() * (1.08 + spread(0.14, 2))
    moves = torch.cat([scales.diag_embed(), spread(0.07, 2, 1)], dim=2)
    grid = functional.affine_grid(moves, layers.shape, align_corners=False)
    moved = functional.grid_sample(layers, grid, padding_mode="reflection", align_corners=False)
    grey = moved[:, :1] ** spread(0.3, 1, 1, 1).exp() * spread(0.35, 1, 1, 1).exp()
    return grey.clamp(0, 1).expand(-1, 3, -1, -1), moved[:, 1]


class SaveWeights(xaibench.Analysis):
    name = "save-weights"
    file: str

    def analyse(self, evidence):
        state = evidence.models["resnet18"].network.module.state_dict()
        safetensors.torch.save_file({k: v.contiguous() for k, v in state.items()}, self.file)
        return []


def train(root, folder):
    folder.mkdir(parents=True, exist_ok=True)
    label_table(root).to_csv(folder / "labels.csv", index=False)
    dataset = {"use": "table", "file": str(folder / "labels.csv"), "root": str(root)}
    model = {
        "use": "python",
        "id": "resnet18",
        "factory": f"{Path(__file__).absolute().with_name('magnetic_network.py')}:resnet18",
        "size": [224, 224],
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    weights = str(folder / "resnet18.safetensors")
    spec = {
        "dataset": dataset,
        "models": [model | {"args": {"pretrained": True}, "train": MaskGuided()}],
        "analyses": ["classification", SaveWeights(file=weights)],
    }
    run = xaibench.run(spec, folder / "training", progress=True)
    trained = {"dataset": dataset, "models": [model | {"weights": weights}]}
    (folder / "spec.yaml").write_text(yaml.safe_dump(trained, sort_keys=False))
    return run


if __name__ == "__main__":
    run = train(*(Path(argument).absolute() for argument in sys.argv[1:3]))
    print(*run.failures, *run.tables.values(), sep="\n")
