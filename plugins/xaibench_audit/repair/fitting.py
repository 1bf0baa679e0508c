"""Choosing how deep a repair goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import nn

from xaibench.contracts import Predictor
from xaibench_audit.repair import all_layers
from xaibench_audit.repair.last_layer import RIDGES, LastLayer
from xaibench_audit.repair.proof import Proof, prove
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.repair.variants import Variants, for_proof
from xaibench_audit.shortcuts.questions import asked, whole

# Under this accuracy in a group, the features that the last layer gets may lack the fault.
_GOOD_ENOUGH = 0.75
# The photos that judge the last layer are few, so it must stay under this share of the limit.
_MARGIN = 0.5
# A weaker ridge is taken only if it gains this much accuracy on those photos.
_CLEAR_GAIN = 0.02


@dataclass(frozen=True)
class Fitted:
    """A repaired model, and in words what of it was trained."""

    model: Predictor
    depth: str


def fitted(
    shortcuts: Sequence[Shortcut], data: Variants, aside: list[int], limit: float, deeper: bool
) -> Fitted:
    """The depth is chosen on the training photos `aside`, and not on those that prove it."""
    pool, model = data.pool, whole(data.pool.model)
    own = slice(pool.question.index, pool.question.index + 1) if pool.question else slice(None)
    photos = data.rows["photo"].unique().tolist()
    rest, validation = [i for i in photos if i not in aside], for_proof(pool, shortcuts, aside)

    def serving(network: nn.Module) -> Predictor:
        return model.with_network(replace(model.network, module=network))

    def judged(candidate: Predictor) -> Proof:
        return prove(shortcuts, validation, validation.outputs(asked(candidate, pool.question)))

    def deep(start: nn.Module) -> Fitted:
        network = all_layers.trained(model, start, shortcuts, rest, own)
        return Fitted(serving(network), "all its layers")

    if (layer := LastLayer.of(model, data, own)) is None:
        return deep(model.network.module)
    if not aside:
        return Fitted(serving(layer.refitted(photos, RIDGES[0])), "its last layer")
    # With a weaker ridge, or a pretrained network's earlier layers, a fit would learn to tell a
    # real camera from its imitation.
    is_imitated = any(one.is_imitated for one in shortcuts)
    ridges = RIDGES[:1] if is_imitated else RIDGES
    proofs = {ridge: judged(serving(layer.refitted(rest, ridge))) for ridge in ridges}
    ridge = max(ridges, key=lambda one: _merit(proofs[one]))
    if _merit(proofs[ridge]) < _merit(proofs[RIDGES[0]]) + _CLEAR_GAIN:
        ridge = RIDGES[0]
    proof = proofs[ridge]
    is_enough = proof.most_flips <= _MARGIN * limit and proof.worst_group.high >= _GOOD_ENOUGH
    if deeper and not is_enough and (all_layers.is_small(model) or not is_imitated):
        candidate = deep(layer.refitted(rest, ridge))
        if _merit(judged(candidate.model)) > _merit(proof):
            return candidate
    return Fitted(serving(layer.refitted(photos, ridge)), "its last layer")


def _merit(proof: Proof) -> float:
    accuracies = [one.value for cue in proof.cues for one in (cue.with_cue, cue.without_cue)]
    return sum(accuracies) / len(accuracies) - proof.most_flips / 2
