"""What a run says about itself, so that it can be read and repeated without its plugins."""

import platform
from datetime import UTC, datetime
from typing import Any

from xaibench.contracts.plan import Entry
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.records import ImageRow, Index
from xaibench.engine.context import RunContext
from xaibench.engine.models import ModelJobs
from xaibench.engine.setup import Setup
from xaibench.keys import digest
from xaibench.sources.digests import versions_in_use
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


def describe_results(context: RunContext, models: list[ModelJobs]) -> dict[str, Any]:
    """What is known once the models have predicted."""
    photos = context.photos
    content = photos.readable(list(photos.facts))
    data = digest([content[part]("") for part in ("items", "pixels", "masks")])
    weights = {m.name: digest(m.predictor.private_network.module.state_dict()) for m in models}
    return {
        "hashes": {"data": data, "weights": weights},
        "split": context.split.method,
        "training": {model.name: model.training for model in models if model.training},
        "verified": {model.name: model.verified for model in models},
        "skipped": photos.skipped,
        "passed_over": photos.dataset.passed_over(),
    } | describe_progress(models, computed=0)


def describe_progress(models: list[ModelJobs], computed: int) -> dict[str, Any]:
    """What changes while maps and analyses are computed."""
    paths = {model.name: model.predictor.fast_path.names for model in models}
    return {"forward_paths": paths, "versions": _versions(), "computed": computed}


def describe_model(model: Predictor) -> dict[str, Any]:
    return {
        "classes": model.classes,
        "task": model.task.name,
        "preprocessing": model.preprocessing.model_dump(mode="json"),
        "has_probabilities": model.task.has_probabilities,
        "measures": model.task.measures,
        "terms": model.task.terms,
    }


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
        manifest={},
        models={},
        thumbnails={},
        images=[],
        predictions=[],
        quality=[],
        maps=[],
        scores=[],
        sections=[],
        requirements=[],
        failures=[],
    )


def image_rows(context: RunContext) -> list[ImageRow]:
    """Before any photo is explained."""
    photos, roles, rows = context.photos, context.split.roles(), []
    for name, item in context.setup.plan.items.items():
        known = photos.descriptions.get(name)
        row = ImageRow(
            image=name,
            label=item.label,
            split=roles.get(name),
            group=context.split.groups.get(name),
            width=known["width"] if known else None,
            height=known["height"] if known else None,
            format=known["format"] if known else None,
            has_mask=known["has_mask"] if known else None,
            explained=False,
            skipped=photos.skipped.get(name),
        )
        rows.append(row)
    return rows
