"""Times the stages of a job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from o2flow.compute.backend import Backend


def summed(times: Iterable[tuple[str, float]]) -> defaultdict[str, float]:
    """By stage. One that has not run has 0."""
    total: defaultdict[str, float] = defaultdict(float)
    for stage, milliseconds in times:
        total[stage] += milliseconds
    return total


class StageTimer:
    """Notes when stages begin and end, without waiting for the device."""

    def __init__(self, backend: Backend, sibling: "StageTimer | None" = None) -> None:
        """A stage begins where the last of this timer or its siblings has ended, since a mark costs the host time."""
        self._backend = backend
        self._marks: list[Any] = sibling._marks if sibling else [backend.mark_time()]
        self._stages: list[tuple[str, Any, Any]] = []

    def resume(self) -> None:
        """The time since the last stage belongs to none."""
        self._marks.append(self._backend.mark_time())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = self._marks[-1]
        yield
        self.resume()
        self._stages.append((name, start, self._marks[-1]))

    def milliseconds(self) -> defaultdict[str, float]:
        """A stage that ran several times gets their sum."""
        return summed((name, self._backend.milliseconds_between(start, end)) for name, start, end in self._stages)
