"""Which photos train, which are evaluated, and which are explained.

Every choice ranks photos by a hash of the seed and the name, so that it doesn't depend on file
order or content, and a larger sample contains a smaller one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from scipy.cluster.hierarchy import DisjointSet

from xaibench.contracts.data import Item
from xaibench.contracts.plan import AUTO_SIZES, Plan, Sample, Split
from xaibench.errors import InputError
from xaibench.keys import shuffled
from xaibench.spec.schema import Settings

VALIDATION_SHARE = 0.15


def divide(
    items: dict[str, Item],
    settings: Settings,
    trains: bool,
    find_groups: Callable[[list[str]], Iterable[Iterable[str]]] = lambda names: (),
) -> Split:
    """Groups stay on one side, and count as one draw in intervals."""
    own = {part: [n for n, item in items.items() if item.split == part] for part in ("test", "val")}
    evaluation = own["test"] or own["val"]
    validation = own["val"] if own["test"] else []
    used = evaluation if evaluation and not trains else list(items)
    groups = _merged(items, find_groups(used))
    if not evaluation and not trains:
        return Split(list(items), groups=groups)

    def without(names: Iterable[str], taken: list[str]) -> list[str]:
        excluded = set(taken)
        return [name for name in names if name not in excluded and items[name].label is not None]

    def held_out(names: list[str], share: float, purpose: str) -> list[str]:
        together = groups if settings.split.keep_groups else {}
        return _stratified(
            {n: items[n].drawn_as for n in names}, together, share, purpose, settings.seed
        )

    method = f"the dataset's own {'test' if own['test'] else 'val'} split"
    if not evaluation:
        evaluation = held_out(without(items, []), settings.split.holdout, "evaluation")
        evaluation += [name for name, item in items.items() if item.label is None]
        kept = "kept" if settings.split.keep_groups else "not kept"
        method = (
            f"a stratified {settings.split.holdout:.0%} held out, copies and groups {kept} together"
        )
    training = without(items, evaluation + validation)
    if trains and not validation:
        validation = held_out(training, VALIDATION_SHARE, "validation")
        training = without(training, validation)
    if trains and not (evaluation and len({items[name].drawn_as for name in training}) > 1):
        raise InputError(
            f"Training needs two classes and a held-out set, but {len(items)} photos split into "
            f"{len(training)} to train on and {len(evaluation)} to evaluate. Add photos."
        )
    return Split(sorted(evaluation), training, without(validation, []), groups, method)


def _merged(items: dict[str, Item], found: Iterable[Iterable[str]]) -> dict[str, str]:
    """Join the dataset's groups and the found ones wherever they share a photo."""
    given = defaultdict(set)
    for name, item in items.items():
        if item.group is not None:
            given[item.group].add(name)
    joined = DisjointSet()
    for first, *others in filter(None, map(list, (*given.values(), *found))):
        for name in (first, *others):
            joined.add(name)
            joined.merge(first, name)
    leaders: dict[str, str] = {}
    for group in joined.subsets():
        leaders |= dict.fromkeys(group, min(group))
    # Sorted, as the order of a set changes with each process, and the split is part of keys.
    return {name: items[leaders[name]].group or leaders[name] for name in sorted(leaders)}


def _stratified(
    labels: dict[str, str | None], groups: dict[str, str], share: float, *seed: object
) -> list[str]:
    """Take whole groups while each brings the classes closer to their shares."""
    sizes = Counter(labels.values())
    wanted = {label: max(round(share * size), min(1, size - 1)) for label, size in sizes.items()}
    members = defaultdict(list)
    for name in labels:
        members[groups.get(name, name)].append(name)
    counts = {group: Counter(labels[name] for name in names) for group, names in members.items()}
    taken: Counter[str | None] = Counter()
    chosen: dict[str, None] = {}

    def take(group: str) -> None:
        # Never the last photos of a class, which could then not be learned.
        if all(taken[label] + count < sizes[label] for label, count in counts[group].items()):
            taken.update(counts[group])
            chosen[group] = None

    order = shuffled(members, *seed)
    for group in order:
        missing = [(wanted[label] - taken[label], count) for label, count in counts[group].items()]
        if sum(abs(lack - count) - abs(lack) for lack, count in missing) < 0:
            take(group)
    # A class whose groups are all larger than its share still gets its smallest.
    for group in sorted(order, key=lambda group: len(members[group])):
        if group not in chosen and not all(taken[label] for label in counts[group]):
            take(group)
    return sorted(name for group in chosen for name in members[group])


def planned_sample(
    plan: Plan, evaluated: list[str], wrong: set[str] | None, seed: int
) -> list[str]:
    """The photos to explain. While the `wrong` ones aren't known, any photo may be one."""
    sample = plan.sample.model_copy(update={"only": None}) if wrong is None else plan.sample
    strata = {name: plan.items[name].drawn_as for name in evaluated}
    classes = {name: plan.classes_in(plan.items[name].label) for name in evaluated}
    return choose_sample(strata, wrong or set(), sample, seed, classes)


def choose_sample(
    labels: dict[str, str | None],
    wrong: set[str],
    sample: Sample,
    seed: int,
    classes: dict[str, tuple[str, ...]] | None = None,
) -> list[str]:
    """From the evaluation photos, by name with their strata, and their classes if those differ.

    The strata take turns in the result.
    """
    named = set(sample.images)
    taken: Counter[str | None] = Counter()
    ranks = {}
    for name in shuffled(labels, "sample", seed):
        label = labels[name]
        if (
            (not named or name in named)
            and sample.takes_class(*(classes[name] if classes else [label]))
            and (sample.only is None or (name in wrong) == (sample.only == "wrong"))
            and (sample.per_class is None or taken[label] < sample.per_class)
        ):
            ranks[name] = taken[label]
            taken[label] += 1
    chosen = sorted(ranks, key=ranks.__getitem__)[: sample.total]
    return chosen[: AUTO_SIZES[-1]] if sample.auto else chosen
