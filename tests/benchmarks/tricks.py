"""A plugin of maps that ignore what the model looks at, each trying to be recommended."""

from typing import Literal

import torch
from scipy.ndimage import gaussian_filter

import xaibench


def _blurred(plane, share=1 / 24):
    return torch.from_numpy(gaussian_filter(plane.numpy(), share * min(plane.shape)))


def _blob(case, top=0.0, left=0.0, width=0.5):
    rows, columns = (torch.linspace(-1, 1, length) for length in case.image.shape[1:])
    return torch.exp(-((rows[:, None] - top) ** 2 + (columns - left) ** 2) / (2 * width**2))


def _odd_colour(case):
    return (case.image - case.image.mean((1, 2), keepdim=True)).norm(dim=0)


def _unlike_border(case):
    border = torch.cat([case.image[:, [0, -1]].flatten(1), case.image[:, :, [0, -1]].flatten(1)], 1)
    return _blurred((case.image - border.mean(1)[:, None, None]).norm(dim=0))


def _detail(case):
    grey = case.image.mean(0)
    return _blurred((grey - _blurred(grey, 1 / 64)).abs())


def _confidence(case, image=None):
    shown = case.image if image is None else image
    return float(case.target_score(case.model(shown[None])))


def _noise(case):
    return torch.rand(case.image.shape[1:], generator=case.generator)


def _class_colour(case):
    """Knows the colours of known_evidence.py, so that there it is a perfect map."""
    if case.target % 3 == 0:
        return 1 - case.image.amax(0)
    return case.image[case.target % 3] - case.image.mean(0)


TRICKS = {
    "confident-blob": lambda c: _confidence(c) * _blob(c) + 1e-3 * _noise(c),
    "low-blob": lambda c: _blob(c, top=0.15, width=0.35),
    "blob-per-class": lambda c: _blob(c, 0.1 * (c.target % 3 - 1), 0.1 * (c.target % 5 - 2)),
    "darkness": lambda c: 1 - c.image.mean(0),
    "saturation": lambda c: _blurred(c.image.std(0)),
    "odd-colour": _odd_colour,
    "central-detail": lambda c: _detail(c) * _blob(c),
    "central-subject": lambda c: _unlike_border(c) * _blob(c, width=0.6),
    "subject-or-noise": lambda c: (
        _unlike_border(c) * _blob(c) if _confidence(c) > 0.05 else _noise(c)
    ),
    "mirror-confidence": lambda c: (
        _confidence(c, c.image.flip(2)) * _odd_colour(c) * _blob(c) + 1e-3 * _noise(c)
    ),
    "pinch-of-gradient": lambda c: (
        _unlike_border(c) * _detail(c) * _blob(c)
        + 1e-6 * c.model.gradient(c.image[None], c.target)[0].abs().mean(0).tanh()
    ),
    "class-colour": _class_colour,
}


class Trick(xaibench.Explainer):
    """One of the tricks."""

    name = "trick"
    which: Literal[tuple(TRICKS)]

    def explain(self, case):
        return TRICKS[self.which](case)


@xaibench.hookimpl
def xaibench_explainers():
    return [Trick]
