"""What a repair gives the user to take away: weights, or edited photos."""

import io
from collections.abc import Iterator

import pandas as pd
from safetensors.torch import save
from torch import nn

import xaibench
from xaibench.contracts import File, Output
from xaibench.image import to_picture
from xaibench_audit.repair.variants import Variants


def weights_name(model_id: str) -> str:
    return f"models/{model_id}.safetensors"


def weights_file(model_id: str, network: nn.Module) -> File:
    # Copies, as safetensors refuses weights that share memory.
    state = {
        name: value.detach().cpu().contiguous().clone()
        for name, value in network.state_dict().items()
    }
    return File(weights_name(model_id), save(state))


def edited_photos(data: Variants) -> Iterator[Output]:
    """In a folder per class, at the model's size."""
    pool, rows = data.pool, []
    for number, variant in enumerate(one for one in data.each if one.kind != "original"):
        label = pool.model.classes[pool.owners[variant.photo]]
        name = f"edited-photos/{pool.name}/{label}/{number}-{variant.kind}.png"
        to_picture(variant.make()).save(stream := io.BytesIO(), "PNG")
        yield File(name, stream.getvalue())
        rows.append([name, label, pool.names[variant.photo], variant.kind])
    table = pd.DataFrame(rows, columns=["image", "label", "made_from", "kind"])
    yield xaibench.Table(f"edited-photos/{pool.name}", table, in_report=False)
