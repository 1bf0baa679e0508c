"""Every installed explainer and metric passes the checks that plugins are offered."""

import pytest

from explaining import NEED_ATTENTION
from xaibench.spec.registry import Registry, kind_of
from xaibench.testing import SIZE, check_explainer, check_metric

# The contract doesn't depend on the number of samples, and the test's time does.
FEWER = {"samples": 12, "steps": 3, "masks": 12}
READS_LIME = {"lime-r2", "lime-mse"}


def installed(kind):
    classes = {name: one.cls for name, one in Registry().components[kind_of(kind)].items()}
    return [
        pytest.param(cls, id=name)
        for name, cls in classes.items()
        if not any(field.is_required() for field in cls.model_fields.values())
        # These refuse a classifier. tests/tasks checks them on models of their own tasks.
        and not cls.__module__.startswith("xaibench_tasks")
    ]


def quick(cls):
    defaults = {name: field.default for name, field in cls.model_fields.items()}
    return cls(**{key: most for key, most in FEWER.items() if (defaults.get(key) or 0) > most})


@pytest.mark.parametrize("explainer", installed("explainer"))
def test_explainer(explainer):
    if explainer.name in NEED_ATTENTION:
        from timm.models import VisionTransformer

        vit = VisionTransformer(SIZE, 4, num_classes=3, embed_dim=8, depth=2, num_heads=2)
        check_explainer(explainer, vit)
    else:
        check_explainer(explainer if explainer.name == "kernel-shap" else quick(explainer))


@pytest.mark.parametrize("metric", installed("metric"))
def test_metric(metric):
    lime = {"use": "lime", "samples": 12} if metric.name in READS_LIME else None
    check_metric(quick(metric), lime)
