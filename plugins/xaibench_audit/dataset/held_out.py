"""Predicting each photo's class from the photos of all other groups, by kernel ridge regression.

That has a closed form which is linear in the labels. So one matrix gives the result of as many
folds as there are groups, for the true labels, for corrected ones and for any shuffle of them.
"""

import pandas as pd
import torch
from torch import Tensor


def leave_group_out(kernel: Tensor, groups: Tensor, ridge: float) -> Tensor:
    """N×N weights: `weights @ targets` predicts each row from those outside its group."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + ridge * torch.eye(len(kernel))))
    weights = -inverse / inverse.diagonal()[:, None]
    for group in (groups.bincount() > 1).nonzero()[:, 0]:
        rows = (groups == group).nonzero()[:, 0]
        weights[rows] = -torch.linalg.solve(inverse[rows][:, rows], inverse[rows])
    return weights.masked_fill_(groups[:, None] == groups, 0)


def codes(column: pd.Series) -> Tensor:
    """A column's values as indices into their sorted set."""
    return torch.tensor(pd.factorize(column, sort=True)[0])
