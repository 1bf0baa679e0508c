"""The chance that each label is wrong, from photos' features and the labels of the other groups.

Each photo's class is predicted from all other groups. A label is taken to be that class or, at
some rate, any other; the rate and the predictions' sharpness are fitted to all labels. Wrong
labels mislead the predictions, so they are then corrected by that model and it is all done again.
"""

import torch
from torch import Tensor
from torch.nn import functional

from xaibench_audit.dataset.held_out import leave_group_out

_ROUNDS = 3
_WIDTH, _RIDGE = 2.0, 0.1
"""Of the Gaussian kernel, in mean squared distances, and of the regression."""
_SHARPNESS = (0.5, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25)
_RATES = (0.001, 0.003, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
_RATE_PENALTY = 10
"""As if this many more labels were known to be right. Where poor features and wrong labels explain
the errors equally well, the labels get the benefit of the doubt."""


def pooled(patches: Tensor) -> Tensor:
    """One vector from h×w×D. The extremes keep a small fault, which the mean would drown."""
    rows = patches.flatten(0, 1)
    return torch.cat([rows.mean(0), rows.std(0, correction=0), rows.amax(0), rows.amin(0)])


def true_class_chances(features: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """N×classes: log-probabilities, given the label too. N: the class by the features alone."""
    standard = (features - features.mean(0)) / (features.std(0) + 1e-6)
    distances = torch.cdist(standard, standard).square_()
    kernel = distances.div_(-_WIDTH * distances.mean().clamp(min=1e-6)).exp_()
    weights = leave_group_out(kernel, groups, _RIDGE)
    given = functional.one_hot(labels).bool()
    targets = given.float()
    for _ in range(_ROUNDS):
        scores = weights @ (targets - targets.mean(0)) + targets.mean(0)
        chances = _posterior(scores.double(), given)
        targets = chances.exp().float()
    return chances, scores.argmax(1)


def _posterior(scores: Tensor, given: Tensor) -> Tensor:
    """Averaged over all sharpnesses and rates, each weighted by how well it explains the labels."""
    total = torch.full_like(scores, -torch.inf)
    for sharpness in _SHARPNESS:
        predicted = (sharpness * scores).log_softmax(1)
        for rate in _RATES:
            joint = predicted + torch.where(given, 1 - rate, rate / (given.shape[1] - 1)).log()
            of_labels = joint.logsumexp(1, keepdim=True)
            weight = of_labels.sum() - _RATE_PENALTY * rate
            total = total.logaddexp(joint - of_labels + weight)
    return total.log_softmax(1)
