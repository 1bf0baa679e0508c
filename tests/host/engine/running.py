"""Ways to run a spec that the engine's tests share."""

import pytest

import xaibench
from support import write_plugin, write_spec
from xaibench.engine.setup import Setup


def run_with(tmp_path, source, out="out", **sections):
    """With a plugin whose one class, `Mine`, is the only entry of the section given as "mine"."""
    (kind,) = [key for key, value in sections.items() if "mine" in value]
    plugin = write_plugin(tmp_path / "mine.py", source, **{kind: "Mine"})
    return xaibench.run(write_spec(tmp_path, plugins=[plugin], **sections), out)


def reference_run(spec, out, **options):
    """A run whose results another is compared with. Its report would only cost time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Setup, "report_writer", None)
        return xaibench.run(spec, out, **options)
