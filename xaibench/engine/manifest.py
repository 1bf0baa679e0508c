"""What a run says about itself, so that it can be read and repeated without its plugins."""

import platform
from datetime import UTC, datetime
from typing import Any

from xaibench.contracts.plan import Entry, Split
from xaibench.contracts.records import ImageRow, Index
from xaibench.engine.models import ModelJobs
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.setup import Setup
from xaibench.keys import digest
from xaibench.sources import versions_in_use
from xaibench.spec.registry import kind_of


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **dict(sorted(versions_in_use.items()))}


def describe_start(setup: Setup) -> dict[str, Any]:
    return {
        "name": setup.name,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "spec": setup.written(),
        "versions": _versions(),
        "device": str(setup.device),
        "hardware": next(iter(setup.predictors.values())).hardware,
        "plugin_problems": setup.resolver.registry.problems,
    }


def describe_results(photos: PhotoJobs, split: Split, models: list[ModelJobs]) -> dict[str, Any]:
    content = photos.readable(list(photos.facts))
    weights = {one.name: digest(one.model.private_network.module.state_dict()) for one in models}
    data = digest([content[part]("") for part in ("items", "pixels", "masks")])
    return {
        "hashes": {"data": data, "weights": weights},
        "split": split.method,
        "training": {one.name: one.training for one in models if one.training},
        "skipped": photos.skipped,
        "passed_over": photos.dataset.passed_over(),
    } | describe_progress(models)


def describe_progress(models: list[ModelJobs]) -> dict[str, Any]:
    """What changes while maps and analyses are computed."""
    paths = {one.name: one.model.fast_path.names for one in models}
    return {"forward_paths": paths, "versions": _versions()}


def empty_index(setup: Setup) -> Index:
    """With the spec's components, and no result yet."""

    def declared(entries: dict[str, Entry[Any]], *names: str) -> dict[str, dict[str, Any]]:
        return {
            entry.id: {"summary": entry.component.summary()}
            | {name: getattr(entry.component, name) for name in ("name", *names)}
            for entry in entries.values()
        }

    plan = setup.plan
    used = {entry.component.name for entry in plan.analyses.values()}
    analyses = setup.resolver.registry.components[kind_of("analysis")]
    questions = {name: getattr(known.cls, "question", "") for name, known in analyses.items()}
    return Index(
        title=setup.settings.title or setup.name,
        synthetic=plan.dataset.is_synthetic(),
        explainers={
            name: facts | {"heat_rule": plan.explainers[name].heat_rule}
            for name, facts in declared(plan.explainers, "kind", "control").items()
        },
        metrics=declared(plan.metrics, "better", "category", "bounds"),
        unasked={name: text for name, text in questions.items() if text and name not in used},
        **{part: {} for part in ("manifest", "models", "thumbnails")},  # type: ignore[typeddict-item]
        **{part: [] for part in ("images", "predictions", "quality", "maps", "scores")},
        **{part: [] for part in ("sections", "requirements", "failures")},
    )


def image_rows(setup: Setup, photos: PhotoJobs, split: Split, sample: list[str]) -> list[ImageRow]:
    roles, explained, rows = split.roles(), set(sample), []
    for name, item in setup.plan.items.items():
        known = photos.descriptions.get(name, {})
        row = ImageRow(
            image=name,
            label=item.label,
            split=roles.get(name),
            group=split.groups.get(name),
            width=known.get("width"),
            height=known.get("height"),
            format=known.get("format"),
            has_mask=known.get("has_mask"),
            explained=name in explained,
            skipped=photos.skipped.get(name),
        )
        rows.append(row)
    return rows
