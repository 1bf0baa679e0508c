"""Jobs: everything that is stored is one, and `Job.key` is the one place where keys are made.

A job is a component and its inputs. Some inputs are given outright, and are in its key. The others
sit behind views, such as `Case` and `Evidence`, that record each read. A stored result lists those
reads with their digests, and is served only while all of them still hold.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xaibench.engine.store import StoredResult
from xaibench.keys import digest
from xaibench.sources.digests import code_digest

Readable = Mapping[str, Callable[[str], object]]
"""Each input's present value. A read of `background:6` calls `background` with "6"."""
_LONGEST_SMALL_LIST = 4  # such as a size or a range of values


@dataclass(frozen=True, eq=False)
class Step:
    """What the jobs of one component share."""

    name: str
    compute: Callable[..., Any]
    """Takes a job's subject, and gives a dict to store; if `batched`, a list for a list."""
    component_digest: Callable[[], object] = lambda: None
    """Gives a digest of the component's code and parameters."""
    model: str = ""
    batched: bool = False
    passes: float = 0
    """About how many forward passes a job costs."""
    photos: float = 0
    """About how many photos it reads."""
    size: int = 0
    """About how many bytes a result's arrays take."""

    @cached_property
    def key(self) -> str:
        return digest(code_digest(self.compute), self.component_digest())


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a job ended. Failures have no key, as they aren't stored: the next run tries again."""

    status: str
    note: str = ""
    key: str | None = None
    scalars: dict[str, Any] = field(default_factory=dict)
    """The result's numbers and short texts. Arrays and details stay in the store."""
    reads: tuple[str, ...] = ()
    error: BaseException | None = None

    @classmethod
    def of(cls, record: StoredResult) -> "Outcome":
        fields = json.loads(record.text)
        scalars = {name: value for name, value in fields.items() if _is_small(value)}
        status, note = scalars.pop("status", "ok"), scalars.pop("note", "")
        return cls(status, note, record.key, scalars, tuple(record.reads))


def _is_small(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= _LONGEST_SMALL_LIST and not any(
            isinstance(part, list | dict) for part in value
        )
    return not isinstance(value, dict)


@dataclass(eq=False, slots=True)
class Job:
    """One result to be found in the store, or computed."""

    step: Step
    subject: Any
    """What the step computes on."""
    given: object
    """What tells that subject from others; or a function that works it out, if that is slow."""
    readable: Readable = field(default_factory=dict)
    """The inputs that it may read besides."""
    photo: str = ""
    """The name of its photo, if it has just one. It is in no key."""
    map_job: "Job | None" = None
    """For a metric's job, that of the map."""
    outcome: Outcome | None = None
    _key: str | None = None

    @property
    def key(self) -> str:
        if self._key is None:
            given = self.given() if callable(self.given) else self.given
            scored = self.map_job and self.map_job.outcome and self.map_job.outcome.key
            self._key = digest(self.step.key, given, scored)
        return self._key

    @property
    def is_ok(self) -> bool:
        return self.outcome is not None and self.outcome.status == "ok"

    def __str__(self) -> str:
        photo = f" on {self.photo}" if self.photo else ""
        return f"{self.step.name}{photo}" + (f" for {self.step.model}" if self.step.model else "")
