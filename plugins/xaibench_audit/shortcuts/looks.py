"""Single looks, such as a colour cast or blur: how much a photo has of each, and adding more.

A look is proposed only if the class's photos have it, and is added only as strongly as they have
it. That a network can be upset by heavy blur is no shortcut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import xaibench
from xaibench.keys import seed_from
from xaibench_audit.filters import blockiness, blur, compressed, vignette
from xaibench_audit.shortcuts.cue import Change, Way
from xaibench_audit.shortcuts.pool import Pool, Target, lead, spread

_HUES = (
    *("red", "orange", "yellow", "yellow-green", "green", "blue-green"),
    *("cyan", "azure", "blue", "violet", "magenta", "pink"),
)
_CALIBRATING = 8


@dataclass(frozen=True)
class Look:
    """One direction of one look."""

    name: str
    description: str
    measure: Callable[[dict[str, Tensor]], Tensor]
    """How much of it photos have, from their `_statistics`."""
    apply: Callable[[Tensor, float], Tensor]
    """Adds an amount from 0 to 1."""
    has_opposite: bool = True


def _statistics(image: Tensor) -> dict[str, Tensor]:
    grey = image.mean(0)
    soft = blur(grey, 1)
    fine, coarser = grey - soft, soft - blur(grey, 3)
    outer = vignette(grey, -1) < 0.6
    colour = image - grey
    colours = colour[:, ::3, ::3].flatten(1)
    low, middle, high = grey[::3, ::3].quantile(torch.tensor([0.2, 0.5, 0.8]))
    speckle = colour[0, ::2].diff(n=2, dim=1).abs()
    return {
        # Medians, so that one thing in a photo doesn't pass for its look.
        "brightness": middle,
        "contrast": (high - low + 0.01).log(),
        "colour": colours.median(1).values,
        "saturation": (colours.abs().mean(0).median() + 0.01).log(),
        "sharpness": ((fine.abs().mean() + 1e-4) / (coarser.abs().mean() + 1e-4)).log(),
        "grain": (fine.abs().flatten()[::3].quantile(0.3) + 1e-3).log(),
        "speckle": (speckle.median() + 4e-3).log(),
        "corners": ((grey[outer].mean() + 0.05) / (grey.mean() + 0.05)).log(),
    }


def _noisy(channels: int, image: Tensor, amount: float) -> Tensor:
    generator = torch.Generator().manual_seed(seed_from(image[:, :4]))
    return image + 0.25 * amount * torch.randn(channels, *image.shape[1:], generator=generator)


def _cast(turn: int) -> Look:
    tint = torch.cos(2 * math.pi * (turn / len(_HUES) - torch.arange(3) / 3))
    return Look(
        "colour",
        f"a colour cast towards {_HUES[turn]}",
        lambda known: known["colour"] @ tint,
        lambda image, amount: image + 0.4 * amount * tint.view(3, 1, 1),
    )


def _blurred(image: Tensor, amount: float) -> Tensor:
    return blur(image, 0.3 + amount * 0.05 * min(image.shape[1:]))


def _both(name: str, key: str, words: tuple[str, str], apply: Callable[..., Tensor]) -> list[Look]:
    """More and less of a statistic; `apply` takes amounts from −1 to 1."""
    return [
        Look(name, words[0], lambda known: known[key], apply),
        Look(name, words[1], lambda known: -known[key], lambda image, less: apply(image, -less)),
    ]


def _looks() -> list[Look]:
    return [
        *_both(
            "brightness",
            "brightness",
            ("brightness", "darkness"),
            lambda x, a: x + 0.6 * a if a > 0 else x * (1 + a),
        ),
        *_both(
            "contrast",
            "contrast",
            ("high contrast", "low contrast"),
            lambda x, a: x.mean().lerp(x, 4.0**a),
        ),
        *_both(
            "saturation",
            "saturation",
            ("strong colours", "weak colours"),
            lambda x, a: x.mean(0).lerp(x, 1 + a * (3 if a > 0 else 1)),
        ),
        *_both(
            "vignette",
            "corners",
            ("bright corners", "dark corners"),
            lambda x, a: x * vignette(x, 3 * a),
        ),
        *map(_cast, range(len(_HUES))),
        Look("blur", "blur", lambda known: -known["sharpness"], _blurred),
        Look(
            "sharpness",
            "sharpness",
            lambda known: known["sharpness"],
            lambda x, a: x + 5 * a * (x - blur(x, 1)),
        ),
        Look("noise", "grain", lambda known: known["grain"], partial(_noisy, 1), False),
        Look("noise", "colour noise", lambda known: known["speckle"], partial(_noisy, 3), False),
        Look(
            "compression",
            "JPEG compression",
            lambda known: known["blocks"],
            lambda x, a: compressed(x, round(2 + 90 * (1 - a) ** 3)),
            False,
        ),
    ]


class Looks:
    """Measures every photo of the pool once, and proposes the looks that set a class apart."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        each = [_statistics(pool.image(index)) for index in range(len(pool.names))]
        self._known = {key: torch.stack([one[key] for one in each]) for key in each[0]}
        self._known["blocks"] = pool.blockiness

    def ways(self, target: Target, stated: str | None = None) -> dict[str, Way]:
        """Those that set the class apart; or a stated one, at least as much as photos differ."""
        side = target.proposing
        best: dict[str, tuple[float, Look]] = {}
        for look in _looks():
            values = look.measure(self._known)
            gap, usual = lead(values[side.own], values[side.others]), spread(values[side.others])
            if stated:
                is_wanted, gap = look.name == stated, gap if gap > usual else usual + gap / 1e3
            else:
                is_wanted = gap > 0.5 * usual + 0.01 and self._stands_out(target, values)
            if is_wanted and gap > best.get(look.name, (-1, look))[0]:
                best[look.name] = gap, look
        return {
            name: self._way(target, look, self._amount(look, side.others[:_CALIBRATING], gap))
            for name, (gap, look) in best.items()
        }

    def _stands_out(self, target: Target, values: Tensor) -> bool:
        """Whether more of the class than chance allows is at the top of the others' range."""
        from scipy.stats import binom

        own, others = target.proposing.own + target.testing.own, target.proposing.others
        groups, weights = len(self.pool.unrelated(own)), self.pool.weights(own)
        for tail in (0.25, 0.03):
            tail = max(tail, 1 / (len(others) + 1))
            share = float(weights @ (values[own] > values[others].quantile(1 - tail)).float())
            if share > tail + 0.12 and binom.sf(round(share * groups) - 1, groups, tail) < 0.005:
                return True
        return False

    def _source(self, look: Look, index: int) -> Tensor:
        """Compression works on the file's own pixels, and the other looks on the model's."""
        if look.name == "compression":
            return self.pool.evidence.photos.read(self.pool.names[index]).image
        return self.pool.image(index)

    def _amount(self, look: Look, indices: list[int], gap: float) -> float:
        """The amount that moves photos of other classes by the gap, found by bisection."""
        images = [self._source(look, index) for index in indices]

        def measured(image: Tensor) -> Tensor:
            is_file = look.name == "compression"
            return look.measure({"blocks": blockiness(image)} if is_file else _statistics(image))

        low, high, before = 0.0, 1.0, torch.stack([*map(measured, images)])
        for _ in range(6):
            amount = (low + high) / 2
            after = torch.stack([measured(look.apply(x, amount).clamp(0, 1)) for x in images])
            low, high = (amount, high) if (after - before).median() < gap else (low, amount)
        return high

    def _way(self, target: Target, look: Look, amount: float) -> Way:
        pool, values = self.pool, look.measure(self._known)

        def added(index: int) -> Tensor:
            changed = look.apply(self._source(look, index), amount).clamp(0, 1)
            if look.name == "compression":
                return pool.model.preprocessing.fit(xaibench.Photo(changed)).image
            return changed

        def opposite(index: int) -> Tensor:
            return 2 * pool.image(index) - added(index)

        def shifted(index: int) -> Tensor:
            size = (added(index) - pool.image(index)).square().mean().sqrt()
            return pool.image(index) + size * (-1) ** index

        usual = values[target.proposing.others].quantile(0.75)
        carriers = [index for index in target.own if values[index] > usual]
        return Way(
            "colour cast" if look.name == "colour" else look.name,
            look.description,
            Change(added, opposite if look.has_opposite else shifted, target.others),
            Change(opposite, added, carriers) if look.has_opposite else None,
        )
