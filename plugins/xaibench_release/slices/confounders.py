"""Columns that go with the label, and how a model does where the two disagree."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xaibench_release.rates import Rate
from xaibench_release.slices.columns import LEAST_PHOTOS, Slice, categories
from xaibench_release.slices.outcomes import Outcomes
from xaibench_release.slices.weakness import SliceTest

FALSE_ALARMS = 0.005
"""The accepted chance of any false confounder."""
# The total variation distance, less what chance gives. For two classes and two values, that is
# a mix of 62 to 38 against one of 38 to 62.
_LEAST_STRENGTH = 0.25
_LABEL_WORDS = {"label", "labels", "class", "target", "category", "truth"}
# A shorter word, such as the class "a", turns up in a column's name by accident.
_LEAST_LETTERS = 2


@dataclass(frozen=True)
class Association:
    """How a column goes with the label in one part of the photos."""

    column: str
    part: str
    counts: pd.DataFrame
    """Values × classes. A group's photos of one class count as one."""

    @cached_property
    def shares(self) -> pd.DataFrame:
        """Of each class's photos."""
        return self.counts / self.counts.sum()

    @cached_property
    def excess(self) -> pd.DataFrame:
        """Those shares, less the value's share of all other classes' photos."""
        others = self.counts.rsub(self.counts.sum(axis=1), axis=0)
        return self.shares - others / others.sum()

    @cached_property
    def strengths(self) -> pd.Series:
        """Per class: how far its values are from the others' (total variation), beyond chance."""
        sizes, usual = self.counts.sum(), self.counts.sum(axis=1) / self.counts.to_numpy().sum()
        spread = np.sqrt(1 / sizes + 1 / (sizes.sum() - sizes))
        by_chance = np.sqrt(usual * (1 - usual) / (2 * math.pi)).sum() * spread
        return self.excess.clip(lower=0).sum() - by_chance

    @cached_property
    def p(self) -> float:
        from scipy.stats import chi2_contingency

        return float(chi2_contingency(self.counts).pvalue)

    @property
    def label(self) -> str:
        """The class that the column gives away most."""
        return str(self.strengths.round(9).idxmax())

    @property
    def balanced_accuracy(self) -> float:
        """Of telling that class from the others by the column alone."""
        return float(0.5 + self.excess[self.label].clip(lower=0).sum() / 2)


def restates_the_label(cells: pd.Series, labels: pd.Series) -> bool:
    """Whether a column, such as defect_type, is named after the label and determines it."""
    if labels.groupby(cells).nunique().max() > 1:
        return False
    classes = {name.casefold() for name in labels.unique()}
    classes = {name for name in classes if len(name) >= _LEAST_LETTERS and not name.isdigit()}
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(cells.name))
    words = set(re.findall(r"[^\W_]+", spaced.casefold()))
    values = set(cells.str.casefold())
    return bool(words & (classes | _LABEL_WORDS)) or values <= classes


def associations(table: pd.DataFrame, photos: pd.DataFrame) -> list[Association]:
    """For each column and part that can be tested.

    Both tables are by image, and `photos` has the columns label, group and part.
    """
    found = []
    for column, cells in table.items():
        for part, rows in photos.assign(value=categories(cells)).groupby("part"):
            if rows["value"].nunique() > len(rows) / 2:
                continue  # names or notes, not categories
            weights = 1 / rows.groupby(["group", "label"])["value"].transform("size")
            counts = weights.groupby([rows["value"], rows["label"]]).sum().unstack(fill_value=0)
            counts = counts.loc[:, counts.sum().round(9) >= LEAST_PHOTOS]
            if counts.shape[1] > 1:
                found.append(Association(column, part, counts[counts.any(axis=1)]))
    return found


def confounders(tested: list[Association]) -> dict[str, list[Association]]:
    """By column, the parts in which it goes strongly with the label, the strongest first."""
    found: dict[str, list[Association]] = {}
    for one in sorted(tested, key=lambda one: -one.strengths.max()):
        if one.strengths.max() >= _LEAST_STRENGTH and one.p <= FALSE_ALARMS / len(tested):
            found.setdefault(one.column, []).append(one)
    return found


@dataclass(frozen=True)
class Reliance:
    """A model's results on the evaluation photos, by whether a column agrees with the label."""

    association: Association
    outcomes: Outcomes
    values: pd.Series
    """The column's categories, by image."""

    @cached_property
    def rows(self) -> pd.DataFrame:
        return self.outcomes.rows.assign(value=self.outcomes.rows["image"].map(self.values))

    @cached_property
    def disagreeing(self) -> SliceTest:
        """The photos whose value is more usual in other classes than in their own."""
        excess = self.association.excess.stack()
        cells = pd.MultiIndex.from_frame(self.rows[["value", "label"]])
        images = self.rows["image"][(excess.reindex(cells) < 0).to_numpy()]
        unusual = Slice(self.association.column, "unusual for the class", frozenset(images))
        return SliceTest(unusual, None, self.outcomes)

    @property
    def agreeing(self) -> Rate:
        return Rate.of(self.rows[~self.disagreeing.inside])

    @cached_property
    def balanced(self) -> Rate | None:
        """With as many photos of each class and value; None if one combination has none."""
        cells = [Rate.of(rows) for _, rows in self.rows.groupby(["label", "value"])]
        values = {*self.rows["value"], *self.association.counts.index}
        if len(cells) < self.rows["label"].nunique() * len(values):
            return None
        value = sum(cell.value for cell in cells) / len(cells)
        # The cells' intervals, combined as Newcombe combines two.
        below = math.hypot(*(cell.value - cell.low for cell in cells)) / len(cells)
        above = math.hypot(*(cell.high - cell.value for cell in cells)) / len(cells)
        return Rate(len(self.rows), value, value - below, value + above)
