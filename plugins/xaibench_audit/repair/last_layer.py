"""Refitting a network's last linear layer, so that it gives a photo's label whatever the cue."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

import xaibench
from xaibench.contracts import Predictor
from xaibench_audit.repair.variants import Variants

# The penalty on how much the logits vary between the variants of one photo.
_PAIRING = 4.0
RIDGES = (1e-3, 1e-4, 1e-5)
"""Per feature. A weak one fits a subtle fault, but also what little the edits leave of a cue."""
# The old weights know of photos that aren't here, so along them the ridge is this share of itself.
_RIDGE_ALONG_OLD = 0.01
# In an unedited photo the cue gives the label away, so it counts for little.
_WEIGHT_OF_ORIGINALS = 0.05
# The ridge also makes the layer less sure than it should be, which one of these factors undoes.
_SCALES = (1.0, 1.5, 2.0, 3.0, 4.0)
_CHECKED_IMAGES = 4


def two_sided(outputs: Tensor) -> Tensor:
    """Logits for two classes, where a single one stands for their difference."""
    return outputs if outputs.shape[1] > 1 else torch.cat([-outputs, outputs], 1) / 2


@dataclass(frozen=True)
class LastLayer:
    """A network's last layer, and what it is given for each variant."""

    model: Predictor
    name: str
    own: slice
    """The outputs that may change."""
    data: Variants
    features: Tensor

    @classmethod
    def of(cls, model: Predictor, data: Variants, own: slice) -> "LastLayer | None":
        """None if the network doesn't end in a linear layer."""
        layers = model.network.module.named_modules()
        linear = [(name, layer) for name, layer in layers if isinstance(layer, nn.Linear)]
        images = data.images(slice(0, _CHECKED_IMAGES))
        try:
            name, head = linear[-1]
            backbone = model.backbone(name)
            found = copy.deepcopy(head).cpu()(backbone(images))
        except (IndexError, RuntimeError, xaibench.NotApplicable, xaibench.InputError):
            return None
        found, expected = (two_sided(one[:, own]).log_softmax(1) for one in (found, model(images)))
        if found.shape != expected.shape or not torch.allclose(found, expected, 1e-2, 1e-2):
            return None
        return cls(model, name, own, data, data.outputs(backbone))

    def refitted(self, photos: list[int], ridge: float) -> nn.Module:
        """A copy of the network, with this layer fitted to the variants of these photos."""
        network = copy.deepcopy(self.model.network.module).cpu()
        head = network.get_submodule(self.name).requires_grad_(False)
        assert isinstance(head, nn.Linear)
        rows = self.data.rows[self.data.rows["photo"].isin(photos)]
        features, labels = self.features[rows.index.tolist()], torch.tensor(rows["label"].tolist())
        is_original = torch.tensor((rows["kind"] == "original").tolist())
        weights = torch.where(is_original, _WEIGHT_OF_ORIGINALS, 1.0)
        weights /= labels.bincount(weights)[labels]  # Each class counts the same.
        centre = features.mean(0) if head.bias is not None else torch.zeros(features.shape[1])
        # Standardised, so that one ridge suits every backbone.
        spread = features.std(0) + 0.1 * features.std(0).mean() + 1e-9
        inputs, old = (features - centre) / spread, head.weight[self.own] * spread
        families = torch.tensor(rows["photo"].factorize()[0])
        whitening = whitening_for(inputs, families, old, ridge * inputs.shape[1])
        weight, bias = _logistic_regression(
            inputs @ whitening, labels, weights / weights.sum(), len(old), head.bias is not None
        )
        head.weight[self.own] = weight @ whitening.T / spread
        if head.bias is not None:
            head.bias[self.own] = bias - head.weight[self.own] @ centre
        return network


def whitening_for(inputs: Tensor, photos: Tensor, old: Tensor, ridge: float) -> Tensor:
    """A map of the inputs after which the pairing and the ridge are one plain sum of squares.

    `photos` numbers each row's photo, and `old` are the layer's weights so far. The pairing is the
    variance of the logits within a photo's rows. The fit then takes few steps, however much the
    cue dominates the features.
    """
    count, width = inputs.shape
    if width > count + len(old):
        # The best weights lie in the span of these, and a flattened feature map is very wide.
        basis = torch.linalg.qr(torch.cat([inputs, old]).T).Q
        return basis @ whitening_for(inputs @ basis, photos, old @ basis, ridge)
    sums = torch.zeros(int(photos.max()) + 1, width).index_add(0, photos, inputs)
    deviations = inputs - (sums / photos.bincount()[:, None])[photos]
    # Only the differences between several outputs matter.
    along_old = torch.linalg.qr((old[1:] - old[0] if len(old) > 1 else old).T.double()).Q
    shape = torch.eye(width) - (1 - _RIDGE_ALONG_OLD) * along_old @ along_old.T
    penalty = _PAIRING * (deviations.T @ deviations).double() / count + ridge * shape
    factor = torch.linalg.cholesky(penalty, upper=True)
    return torch.linalg.solve_triangular(factor, torch.eye(width).double(), upper=True).float()


def _logistic_regression(
    inputs: Tensor, labels: Tensor, weights: Tensor, outputs: int, has_bias: bool
) -> tuple[Tensor, Tensor]:
    """In torch, as a network may have a single logit, or classes that no photo shows."""
    weight = torch.zeros(outputs, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(outputs, requires_grad=has_bias)

    def cross_entropy(scale: float) -> Tensor:
        logits = scale * two_sided(inputs @ weight.T + bias)
        return functional.cross_entropy(logits, labels, reduction="none") @ weights

    def closure() -> Tensor:
        optimiser.zero_grad()
        # A single logit stands for two, each with half of its weights.
        loss = cross_entropy(1) + weight.square().sum() / (2 if outputs == 1 else 1)
        loss.backward()
        return loss

    fitted = [weight, bias] if has_bias else [weight]
    optimiser = torch.optim.LBFGS(fitted, max_iter=40, line_search_fn="strong_wolfe")
    optimiser.step(closure)
    with torch.no_grad():
        scale = min(_SCALES, key=lambda one: float(cross_entropy(one)))
        return scale * weight, scale * bias
