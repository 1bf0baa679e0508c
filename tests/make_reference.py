"""Writes docs/components.md from the installed components, and docs/python.md."""

import inspect
from pathlib import Path

from python_reference import python_reference
from xaibench.cli.describing import declared, installed, parameter
from xaibench.spec.registry import KINDS, Registry

PAGE = Path(__file__).parents[1] / "docs/components.md"
PYTHON_PAGE = PAGE.with_name("python.md")


def reference():
    registry, lines = (
        Registry(),
        ["# Components", "", "Generated from the code by `python tests/make_reference.py`."],
    )
    for kind in KINDS:
        lines += ["", f"## {kind.plural.capitalize()}"]
        for row in installed(registry, kind.name):
            lines += ["", f"### `{row['name']}`", ""]
            if row["bundle"] == "preset":
                lines.append(row["summary"])
                continue
            cls = registry.components[kind][row["name"]].cls
            facts = "; ".join([f"Bundle: {row['bundle']}", *declared(cls)])
            lines += [inspect.cleandoc(cls.__doc__), "", f"{facts}."]
            if cls.model_fields:
                lines += ["", "| Parameter | Default | Meaning |", "|---|---|---|"]
            for name, field in cls.model_fields.items():
                lines.append("| `{}` | `{}` | {} |".format(*parameter(name, field)))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
    PYTHON_PAGE.write_text(python_reference(), "utf-8")
