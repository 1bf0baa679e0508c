"""Which photos a repair trains on, which choose its settings, and which prove it."""

from collections import defaultdict
from dataclasses import replace

import xaibench
from xaibench.keys import shuffled
from xaibench_audit.shortcuts.pool import Pool, Selection
from xaibench_audit.shortcuts.questions import true_answers

# The share of all photos that prove it if the dataset has no split, and of the training photos
# that choose its settings.
_HELD_OUT, _VALIDATION = 0.4, 0.2


def by_labels(evidence: xaibench.Evidence, selection: Selection) -> tuple[Selection, bool]:
    """With photos held out for the proof, and whether those are the dataset's evaluation set."""
    items, held_out = evidence.photos.items, set(evidence.split.evaluation)
    owners = {name: item.label for name, item in items.items() if item.label}
    if selection.question:
        (owners,) = true_answers(evidence, [selection.question])
    has_split = bool(owners.keys() - held_out and owners.keys() & held_out)
    if not has_split:
        held_out = _share_of(owners, selection.groups, _HELD_OUT, evidence.seed)
    classes = sorted(set(owners.values()))
    owners |= {name: selection.owners[name] for name in selection.examples if name not in owners}
    changed = replace(selection, owners=owners, audited=classes, held_out=frozenset(held_out))
    return changed, has_split


def training_and_test(pool: Pool) -> tuple[list[int], list[int]]:
    held_out, items = pool.held_out or (), pool.evidence.photos.items
    labelled = [index for index, name in enumerate(pool.names) if items[name].label is not None]
    test = [index for index in labelled if pool.names[index] in held_out]
    return [index for index in labelled if index not in test], test


def for_validation(pool: Pool, training: list[int]) -> list[int]:
    labels = {pool.names[index]: str(pool.owners[index]) for index in training}
    groups = dict(zip(pool.names, pool.groups, strict=True))
    aside = _share_of(labels, groups, _VALIDATION, pool.evidence.seed)
    return [index for index in training if pool.names[index] in aside]


def _share_of(labels: dict[str, str], groups: dict[str, str], share: float, seed: int) -> set[str]:
    """That share of each class's groups of photos."""
    by_class = defaultdict(set)
    for name, label in labels.items():
        by_class[label].add(groups.get(name, name))
    chosen: set[str] = set()
    for own in by_class.values():
        chosen.update(shuffled(own, seed)[: round(share * len(own))])
    return {name for name in labels if groups.get(name, name) in chosen}
