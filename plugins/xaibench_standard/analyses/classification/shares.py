"""A share of the photos, as the analysis words it."""

import math
from dataclasses import dataclass
from typing import Self

import pandas as pd

from xaibench.stats import grouped_share_interval


@dataclass(frozen=True)
class Share:
    """How many of some photos something holds for, with the 95% interval of that share."""

    hits: int
    count: int
    low: float
    high: float

    @classmethod
    def among(cls, hits: pd.Series, groups: pd.Series) -> Self:
        return cls(int(hits.sum()), len(hits), *grouped_share_interval(hits, groups))

    @property
    def value(self) -> float:
        return self.hits / self.count if self.count else math.nan

    def in_words(self, label: str) -> str:
        """As in "4.4% of the defect photos (6 of 135)"."""
        if not self.count:
            return f"an unknown share of the {label} photos (none was evaluated)"
        return f"{self.value:.1%} of the {label} photos ({self.hits} of {self.count})"
