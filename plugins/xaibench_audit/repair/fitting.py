"""Choosing how deep a repair goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import nn

from xaibench.contracts import Predictor
from xaibench_audit.repair import all_layers
from xaibench_audit.repair.last_layer import LastLayer
from xaibench_audit.repair.proof import Proof, prove
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.repair.variants import Variants, for_proof
from xaibench_audit.shortcuts.questions import asked, whole

# Under this accuracy in a group, the features that the last layer gets may lack the fault.
_GOOD_ENOUGH = 0.75
# The photos that judge the last layer are few, so it must stay under this share of the limit.
_MARGIN = 0.5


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
    # A pretrained network's earlier layers would learn to tell a real camera from its imitation.
    is_imitated = any(one.is_imitated for one in shortcuts)
    if aside and deeper and (all_layers.is_small(model) or not is_imitated):
        proof = judged(serving(start := layer.refitted(rest)))
        if proof.most_flips > _MARGIN * limit or proof.worst_group.high < _GOOD_ENOUGH:
            candidate = deep(start)
            if _merit(judged(candidate.model)) > _merit(proof):
                return candidate
    return Fitted(serving(layer.refitted(photos)), "its last layer")


def _merit(proof: Proof) -> float:
    accuracies = [one.value for cue in proof.cues for one in (cue.with_cue, cue.without_cue)]
    return sum(accuracies) / len(accuracies) - proof.most_flips / 2
