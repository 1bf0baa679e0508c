"""Average drop and increase in confidence, from the Grad-CAM++ paper (Chattopadhay and others)."""

import torch

import xaibench
from xaibench.image import Fill


class Confidence(xaibench.Metric):
    """Compares the target's probability on the photo and on the photo multiplied by its heat."""

    # Not "faithfulness": a map that is hot almost everywhere has no drop, so it mustn't decide.
    category = "confidence"
    bounds = (0, 1)
    needs = ("contrast",)
    fill: Fill = "black"
    """What a pixel fades to as its heat falls to 0. normalised-zero multiplies the network's
    normalised input instead of the photo."""

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 2


class AverageDrop(Confidence):
    """The share of the class's probability lost when the photo is multiplied by its heat."""

    name = "average-drop"
    better = "lower"

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        faded = torch.lerp(case.filled(self.fill), case.image, attribution.heat)
        plain = case.shared("plain", lambda: case.model(case.image[None]))
        logits = torch.cat([plain, case.model(faded[None])])
        before, after = case.target_score(logits).tolist()
        if before <= 0:
            raise xaibench.Undefined("the target's score on the photo is not positive")
        # Probabilities near 1 round to the same number, and their log-odds don't.
        odds = case.target_score(logits, "log-odds")
        details = {"before": before, "after": after, "rises": bool(odds[1] > odds[0])}
        return xaibench.Score(max(0, before - after) / before, details)


class AverageIncrease(Confidence):
    """1 if the class's probability rises when the photo is multiplied by its heat, and else 0."""

    name = "average-increase"
    better = "higher"

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        drop = case.score({"use": AverageDrop.name, **self.model_dump(mode="json")})
        return float(drop.details["rises"])
