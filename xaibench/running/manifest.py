"""What a run says about itself, so that it can be read and repeated without its plugins."""

import platform
from datetime import UTC, datetime
from typing import Any

from xaibench.keys import digest
from xaibench.planning.photos import Photos
from xaibench.planning.plan import Plan, ReadyModel
from xaibench.planning.split import Split
from xaibench.spec.registry import kind_of
from xaibench.usercode import versions_in_use


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **versions_in_use()}


def describe_start(plan: Plan) -> dict[str, Any]:
    return {
        "name": plan.name,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "spec": plan.written(),
        "versions": _versions(),
        "device": str(plan.device),
        "hardware": next(iter(plan.built.values())).classifier.hardware,
        "plugin_problems": plan.resolver.registry.problems,
    }


def describe_results(
    photos: Photos, split: Split, models: dict[str, ReadyModel], skipped: dict[str, str]
) -> dict[str, Any]:
    weights = {n: digest(m.classifier.network.module.state_dict()) for n, m in models.items()}
    return {
        "hashes": {"data": photos.digest, "weights": weights},
        "split": split.method,
        "training": {name: model.training for name, model in models.items() if model.training},
        "forward_paths": {name: model.classifier.paths.names for name, model in models.items()},
        "skipped": skipped,
        "passed_over": photos.dataset.passed_over(),
        "versions": _versions(),
    }


def describe_components(plan: Plan, models: dict[str, ReadyModel]) -> dict[str, Any]:
    def declared(entries: dict[str, Any], *names: str) -> dict[str, Any]:
        return {
            entry.id: {"summary": entry.component.summary()}
            | {name: getattr(entry.component, name) for name in ("name", *names)}
            for entry in entries.values()
        }

    used = {entry.component.name for entry in plan.analyses.values()}
    analyses = plan.resolver.registry.components[kind_of("analysis")]
    questions = {name: getattr(known.cls, "question", "") for name, known in analyses.items()}
    return {
        "unasked": {name: text for name, text in questions.items() if text and name not in used},
        "title": plan.settings.title or plan.name,
        "synthetic": plan.dataset.is_synthetic(),
        "models": {name: {"classes": model.classifier.classes} for name, model in models.items()},
        "explainers": declared(plan.explainers, "kind", "heat_rule", "control"),
        "metrics": declared(plan.metrics, "better", "category", "bounds"),
    }
