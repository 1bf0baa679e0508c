"""Training the classifier alone, on frozen features."""

import copy
from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.contracts import Predictor, TrainingData
from xaibench.errors import nearest
from xaibench_standard.training.descent import Descent


class Head(Descent):
    """Train only the classifier, on frozen features that are computed once and stored.

    The validation photos choose the number of epochs. The head is then trained again for that
    many, on the training and validation photos together.
    """

    name = "head"
    epochs: PositiveInt = 200
    """The most passes over the features."""
    patience: PositiveInt = 20
    """Stop after this many epochs without a lower validation loss."""
    layer: str | None = None
    """The submodule to train, which takes pooled features; by default the last linear layer."""

    def check(self, model: Predictor) -> None:
        layer = self._layer(model.network)
        image = torch.rand(1, 3, *model.preprocessing.size, generator=torch.Generator())
        advice = "Name the classifier with `layer`, or use `train: full`."
        try:
            features = model.backbone(layer).plain(image).to(model.device)
            found = model.network.module.get_submodule(layer)(features).detach().cpu()
        except (xaibench.InputError, xaibench.NotApplicable, RuntimeError) as error:
            raise xaibench.InputError(
                f"'{layer}' doesn't take pooled features. {advice}"
            ) from error
        expected = model.module(image).detach()
        expected = expected.diff() if found.shape[1] == 1 < expected.shape[1] else expected
        if found.shape != expected.shape or not torch.allclose(found, expected, 1e-3, 1e-4):
            raise xaibench.InputError(f"'{layer}' isn't the network's last step. {advice}")

    def fit(self, data: TrainingData) -> tuple[nn.Module, dict[str, Any]]:
        layer = self._layer(data.model.network)
        stored = data.photos.features(data.model.backbone(layer), data.progress)
        features = dict(zip(data.photos, stored, strict=True))
        network = copy.deepcopy(data.model.network.module).cpu()
        head = network.get_submodule(layer)
        untrained = copy.deepcopy(head.state_dict())

        # Centred, scaled features train well at one learning rate, whatever the backbone's scale.
        seen = torch.stack([features[name] for name in data.training])
        first = _first_linear(head, seen - seen.mean(0))
        centre = seen.mean(0) if first else torch.zeros(())
        spread = (seen - centre).std() + 1e-12 if first else torch.ones(())

        def inputs(names: list[str]) -> Tensor:
            return (torch.stack([features[name] for name in names]) - centre) / spread

        facts = self.descend(head, inputs, data, step="choosing when to stop")
        if data.validation:
            head.load_state_dict(untrained)
            everything = replace(data, training=data.training + data.validation, validation=[])
            self.descend(head, inputs, everything, facts["epochs"])
        if first:
            first.weight.data /= spread
            first.bias.data -= first.weight.data @ centre
        return network, facts

    def _layer(self, network: xaibench.Network) -> str:
        layers = dict(network.module.named_modules())
        chosen = self.layer or network.head_name
        if not chosen:
            raise xaibench.InputError("The network has no linear layer. Use `train: full`.")
        if chosen not in layers:
            hint = nearest(chosen, layers)
            raise xaibench.InputError(f"The network has no layer '{chosen}'. {hint}", ("layer",))
        return chosen


def _first_linear(head: nn.Module, features: Tensor) -> nn.Linear | None:
    """The layer into which a scaling of the features can be folded, as it gets them unchanged."""
    first = next(part for part in head.modules() if list(part.parameters(recurse=False)))
    if not isinstance(first, nn.Linear) or first.bias is None:
        return None
    given: list[Tensor] = []
    with first.register_forward_pre_hook(lambda _, inputs: given.extend(inputs)):
        head(features.clone())
    return first if len(given) == 1 and given[0].equal(features) else None
