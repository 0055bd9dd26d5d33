"""Times the stages of a job, and the job as a whole."""

import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import processor_name

# The first pass sizes the pool, and the second is the first to touch it.
WARM_UP_PASSES = 2
MIN_PASSES = 3


def summed(times: Iterable[tuple[str, float]]) -> defaultdict[str, float]:
    """By stage. One that has not run has 0."""
    total: defaultdict[str, float] = defaultdict(float)
    for stage, milliseconds in times:
        total[stage] += milliseconds
    return total


class StageTimer:
    """Notes when stages begin and end, without waiting for the device."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._marks: list[tuple[str, Any, Any]] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = self._backend.mark_time()
        yield
        self._marks.append((name, start, self._backend.mark_time()))

    def milliseconds(self) -> defaultdict[str, float]:
        """A stage that ran several times gets their sum."""
        return summed((name, self._backend.milliseconds_between(start, end)) for name, start, end in self._marks)


class Pass(NamedTuple):
    """One pass through a benchmark's workload. All figures are per timeframe."""

    milliseconds: float
    stages: dict[str, float]
    counts: dict[str, float]


def benchmark(backend: Backend, one_pass: Callable[[], Pass], seconds: float) -> dict[str, Any]:
    """The figures that every benchmark gives. Times are medians over the passes."""
    for _ in range(WARM_UP_PASSES):
        one_pass()
    passes: list[Pass] = []
    end = time.perf_counter() + seconds
    while len(passes) < MIN_PASSES or time.perf_counter() < end:
        passes.append(one_pass())

    totals, stages, counts = zip(*passes, strict=True)
    host_mb, pool_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, backend.pool.capacity / 1e6
    milliseconds = round(statistics.median(totals), 3)
    return {
        "ms_per_timeframe": milliseconds,
        "latency_ms": milliseconds,  # Timeframes do not overlap.
        "peak_memory_mb": round(host_mb if backend.kind == "CPU" else pool_mb, 1),
        "peak_host_memory_mb": round(host_mb, 1),
        "pool_mb": round(pool_mb, 1),
        "passes": len(passes),
        **{name: round(count) for name, count in counts[0].items()},
        "stage_ms": {name: round(statistics.median(times[name] for times in stages), 3) for name in stages[0]},
        "hardware": {"backend": backend.description, "cpu": processor_name()},
    }
