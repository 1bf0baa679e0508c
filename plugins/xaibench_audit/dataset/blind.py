"""Blind tests: how well the classes can be told without looking at what defines them.

Only the border and the surroundings can give a finding. A fault may well have a colour or an
outline of its own, so those two are figures for the reader.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torch.nn import functional

import xaibench
from xaibench.contracts import Gap, NextStep, Output, Photos
from xaibench.errors import listing
from xaibench.image import to_picture
from xaibench.plot import picture_grid
from xaibench.stats import in_turns
from xaibench_audit.dataset.blind_views import VIEWS, blind_views, shown_views
from xaibench_audit.dataset.held_out import codes, leave_group_out
from xaibench_audit.dataset.properties import SHARES, SHUFFLES

KIND = "dataset-bias"
_MOST_PHOTOS, _MOST_CLASSES = 600, 60
_RIDGE = 0.3
_LEAST_ACCURACY, _LEVEL = 0.65, 0.01
"""A class is picked out from this balanced accuracy against the rest, and up to this p."""
_HAS_SURROUNDINGS = 0.65
"""The median `contrast` from which a class's photos show a subject in front of something else.
Leaves on paper have 0.9, and tiles or roofs that fill the frame 0.5."""
_MARKED_SHARE = 0.8
"""A class's faults are known if this share of its photos has a mask with something in it."""
_SHOWN_CLASSES = 6
_REMEDY = (
    "Photograph all classes in the same sittings, and see with `shortcuts` whether the model "
    "uses it."
)
_GIVE_MASKS = NextStep("Mark the faults, and give the dataset their folder.", "masks: masks")


def blind_tests(photos: Photos, independent: pd.DataFrame, seed: int) -> Iterator[Output]:
    """`independent` has image, label and group, with one photo for each group and label."""
    sizes = independent["label"].value_counts()
    tested = independent[independent["label"].isin(sizes.index[:_MOST_CLASSES])]
    sample, views = in_turns(tested, "label", seed)[:_MOST_PHOTOS], []
    for name in sample["image"]:
        views.append(photos.cached(name, blind_views))
        photos.progress("Blind tests", len(views), len(sample))
    features = {view: torch.stack([one[view] for one in views]) for view in VIEWS}
    overall, by_class = blind_accuracy(features, sample, seed)
    facts = sample.assign(**{k: [one[k] for one in views] for k in ("contrast", "is_marked")})
    findings = list(_findings(by_class, facts))
    counted = [one for one in findings if one.verdict != "inconclusive"]
    yield xaibench.Text(_headline(overall, findings), headline=True, alarm=bool(counted))
    caption = (
        f"How well one summary alone tells the classes of {len(sample)} photos, each predicted "
        f"from those of other groups, beside the mean of {SHUFFLES} shuffles of the labels. A "
        "fault may have an outline or a colour of its own, so those two are never a finding."
    )
    yield xaibench.Table("blind-tests", overall, caption, shares=SHARES)
    yield xaibench.Table("blind-tests-by-class", by_class, in_report=False)
    if findings:
        caption = "What the blind tests saw, for a photo of each class that they pick out."
        figure = _pictures(photos, findings[:_SHOWN_CLASSES])
        yield xaibench.Figure("blind-tests", figure, caption, photographic=True)
    yield from findings
    if undecided := [str(one.label) for one in findings if one not in counted]:
        reason = "the border tells the class, but so may a fault that reaches it"
        yield Gap(KIND, reason, "Give the dataset `masks`", classes=undecided)
    if beyond := sorted(sizes.index[_MOST_CLASSES:]):
        reason = f"only the {_MOST_CLASSES} largest classes are tested"
        yield Gap(KIND, reason, "Audit them in a run of their own", classes=beyond)


def blind_accuracy(
    features: dict[str, Tensor], photos: pd.DataFrame, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Balanced accuracies beside shuffled labels': per view, and per view and class.

    A class's `p` is the share of shuffles in which any view and class stands out as far.
    """
    labels, groups, classes = (
        codes(photos["label"]),
        codes(photos["group"]),
        sorted(set(photos["label"])),
    )
    generator = torch.Generator().manual_seed(seed)
    shuffles = [labels[torch.randperm(len(labels), generator=generator)] for _ in range(SHUFFLES)]
    orders = torch.stack([labels, *shuffles])
    rates = [
        _rates(_kernel(_filled(values, generator)), groups, orders) for values in features.values()
    ]
    # Each is orders × views × classes.
    recall, specificity = (torch.stack(part, 1) for part in zip(*rates, strict=True))
    accuracy, against_rest = recall.mean(2), (recall + specificity) / 2
    standing = (against_rest - against_rest.mean(0)) / (against_rest.std(0) + 1e-6)
    p = (standing.amax((1, 2))[:, None, None] >= standing[0]).double().mean(0)
    overall = {
        "seen": list(features),
        "balanced_accuracy": accuracy[0].tolist(),
        "shuffled": accuracy[1:].mean(0).tolist(),
        "p": (accuracy >= accuracy[0]).double().mean(0).tolist(),
    }
    by_class = {
        "seen": [view for view in features for _ in classes],
        "class": classes * len(features),
        "balanced_accuracy": against_rest[0].flatten().tolist(),
        "shuffled": against_rest[1:].mean(0).flatten().tolist(),
        "p": p.flatten().tolist(),
    }
    return pd.DataFrame(overall), pd.DataFrame(by_class)


def _filled(features: Tensor, generator: torch.Generator) -> Tensor:
    """NaN takes a random other photo's value. A fixed one would show where the fault was."""
    keys = torch.rand(len(features), generator=generator)
    filled = features.clone()
    for column in filled.T:
        known, missing = column[~column.isnan()], column.isnan()
        column[missing] = known[(keys[missing] * len(known)).long()] if len(known) else 0
    return filled


def _kernel(features: Tensor) -> Tensor:
    """Laplacian, on ranks: like a random forest, it minds neither scales nor outliers."""
    ranks = torch.tensor(pd.DataFrame(features.numpy()).rank(pct=True).to_numpy()).float()
    distances = torch.cdist(ranks, ranks, p=1)
    return torch.exp(-distances / distances.mean().clamp(min=1e-6))


def _rates(kernel: Tensor, groups: Tensor, orders: Tensor) -> tuple[Tensor, Tensor]:
    """For each order of the labels and each class: recall and specificity."""
    weights, others = leave_group_out(kernel, groups, _RIDGE), (groups[:, None] != groups).float()
    sizes, recalls, specificities = orders[0].bincount(), [], []
    for labels in orders.split(50):
        truth = functional.one_hot(labels, len(sizes)).float()
        votes, counts = (torch.einsum("nm,omc->onc", each, truth) for each in (weights, others))
        # A mean over each class's photos, so that a rare class counts as much as a common one.
        # Rounded, so that a view without information is a tie.
        scores = (len(groups) * votes / counts.clamp(min=1)).round(decimals=2)
        said = functional.one_hot(scores.argmax(2), len(sizes))
        recalls.append((said * truth).sum(1) / sizes)
        specificities.append(1 - (said * (1 - truth)).sum(1) / (sizes.sum() - sizes))
    return torch.cat(recalls), torch.cat(specificities)


def _findings(by_class: pd.DataFrame, photos: pd.DataFrame) -> Iterator[xaibench.Finding]:
    contrasts = photos.groupby("label")["contrast"].median()
    has_surroundings = by_class["class"].map(contrasts) >= _HAS_SURROUNDINGS
    is_outside = (by_class["seen"] == "surroundings") & has_surroundings
    telling = by_class[
        (is_outside | (by_class["seen"] == "border"))
        & (by_class["p"] <= _LEVEL)
        & (by_class["balanced_accuracy"] >= _LEAST_ACCURACY)
    ].sort_values("balanced_accuracy", ascending=False, kind="stable")
    # One class may be the good parts, which have nothing to mark.
    has_masks = (photos.groupby("label")["is_marked"].mean() < _MARKED_SHARE).sum() <= 1
    for row in telling.drop_duplicates("class").to_dict("records"):
        own = photos[photos["label"] == row["class"]].sort_values("contrast", kind="stable")
        # A fault changes which pixels are taken for the surroundings, so only the border is proof.
        is_proof = (
            has_masks and (telling["seen"][telling["class"] == row["class"]] == "border").any()
        )
        verdict, advice = _verdict(is_proof, contrasts[row["class"]])
        is_raised = verdict != "inconclusive"
        summary = (
            f"From the {row['seen']} alone, {row['class']} is told from the rest with a balanced "
            f"accuracy of {row['balanced_accuracy']:.0%}, against {row['shuffled']:.0%} for "
            f"shuffled labels. {advice}"
        )
        yield xaibench.Finding(
            KIND,
            verdict,
            summary,
            label=row["class"],
            images=[own["image"].iloc[len(own) // 2]],
            effect=row["balanced_accuracy"] - row["shuffled"],
            details={key: row[key] for key in ("seen", "balanced_accuracy", "shuffled", "p")},
            next_step=NextStep.gating(_REMEDY, KIND) if is_raised else _GIVE_MASKS,
            alarm=is_raised,
        )


def _verdict(is_proof: bool, contrast: float) -> tuple[str, str]:
    if is_proof:
        return "confirmed", f"The masked faults were left out. {_REMEDY}"
    if contrast >= _HAS_SURROUNDINGS:
        return "suspected", f"Its photos may have a source of their own. {_REMEDY}"
    return (
        "inconclusive",
        "No subject stands clear of it, so that may be the fault: `masks` would tell.",
    )


def _headline(overall: pd.DataFrame, findings: list[xaibench.Finding]) -> str:
    accuracy = overall.set_index("seen")["balanced_accuracy"]
    text = (
        f"The border alone tells the classes with a balanced accuracy of {accuracy['border']:.0%}, "
        f"and the surroundings with {accuracy['surroundings']:.0%}, against "
        f"{overall['shuffled'].mean():.0%} for shuffled labels."
    )
    if biased := sorted(str(one.label) for one in findings if one.verdict != "inconclusive"):
        return f"{text} So a model could pick out {listing(biased)} by them alone."
    if findings:
        return f"{text} No subject stands clear of the border, so that may be the fault itself."
    return f"{text} No class stands out by them."


def _pictures(photos: Photos, findings: list[xaibench.Finding]) -> Any:
    def cell(image: Tensor, title: str) -> tuple[Image, str]:
        return to_picture(image).resize((192, 192), Resampling.BOX), title

    rows: list[Any] = []
    for finding in findings:
        (name,) = finding.images or ()
        photo = photos.read(name)
        views = {name.rpartition("/")[2]: photo.image, **shown_views(photo)}
        rows.append([cell(image, title) for title, image in views.items()])
    return picture_grid(rows, [str(finding.label) for finding in findings], legend=False)
