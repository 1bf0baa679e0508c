"""Fine-tune a ResNet18 on the magnetic tiles, and leave a spec that uses it.

    python tests/benchmarks/magnetic_training.py DATA/magnetic-tile FOLDER

FOLDER gets labels.csv, resnet18.safetensors and spec.yaml.
"""

import sys
from pathlib import Path

import safetensors.torch
import yaml
from magnetic_table import label_table

import xaibench

TRAINING = {"use": "full", "epochs": 20, "patience": 20, "balance": True, "flips": True}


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
        "models": [model | {"args": {"pretrained": True}, "train": TRAINING}],
        "analyses": ["classification", SaveWeights(file=weights)],
    }
    run = xaibench.run(spec, folder / "training", progress=True)
    trained = {"dataset": dataset, "models": [model | {"weights": weights}]}
    (folder / "spec.yaml").write_text(yaml.safe_dump(trained, sort_keys=False))
    return run


if __name__ == "__main__":
    run = train(*(Path(argument).absolute() for argument in sys.argv[1:3]))
    print(*run.failures, sep="\n")
    print(run.tables["classification"], run.tables["classification-by-class"], sep="\n")
