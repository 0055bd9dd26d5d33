"""Times a job: one timeframe alone, and a stream of them that overlap."""

import itertools
import math
import resource
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from o2flow.compute.cpu import processor_name
from o2flow.compute.host_memory import HostBuffer, TakeMemory
from o2flow.compute.overlap import Finish, Overlap, Worker
from o2flow.compute.timing import summed

# The first sizes a pool, and the second is the first to touch it.
_WARM_UP_ROUNDS = 2
_LEAST_ROUNDS = 3
_LEAST_OVERLAPPED = 12  # Timeframes in a round: those that overlap may end in bunches.
_STAGE_TIME_SHARE = 0.25  # Of the time asked for, where the timeframes alone give only the latency and the stages.

Figures = dict[str, Any]  # What a job prints.


class Outcome(NamedTuple):
    stages: Mapping[str, float]
    counts: Mapping[str, float]


Job = Callable[[Worker], Finish[Outcome]]  # Starts one timeframe of a workload.


class Rounds:
    """Cuts a stream that repeats a workload into stretches of equal work, and so gives a median time."""

    def __init__(self, timeframes: int, depth: int) -> None:
        period = math.lcm(timeframes, depth)
        self.size = period * math.ceil(_LEAST_OVERLAPPED / period) if depth > 1 else period
        self._last_in_flight = depth - 1  # These end sooner, since no further timeframe starts.

    def stream_length(self, timed: int = 0) -> int:
        """At least so many of its timeframes count."""
        rounds = max(math.ceil(timed / self.size), _LEAST_ROUNDS)
        return (_WARM_UP_ROUNDS + rounds + bool(self._last_in_flight)) * self.size

    def ms_per_timeframe(self, ends_ms: Sequence[float]) -> float:
        marks = ends_ms[_WARM_UP_ROUNDS * self.size - 1 : len(ends_ms) - self._last_in_flight : self.size]
        return round(statistics.median(end - start for start, end in itertools.pairwise(marks)) / self.size, 3)


def benchmark(overlap: Overlap[Worker], workload: Sequence[Job[Worker]], seconds: float) -> Figures:
    """The figures that every benchmark gives. All are per timeframe, and times are medians."""
    room, overlaps = HostBuffer().take, overlap.depth > 1
    for _ in range(_WARM_UP_ROUNDS):
        _pass_alone(overlap, workload, room)
    passes: list[tuple[float, Outcome]] = []
    end = time.perf_counter() + seconds * (_STAGE_TIME_SHARE if overlaps else 1)
    while len(passes) < _LEAST_ROUNDS or time.perf_counter() < end:
        passes.append(_pass_alone(overlap, workload, room))
    latency = round(statistics.median(milliseconds for milliseconds, _ in passes), 3)
    steady = _ms_in_a_stream(overlap, workload, room, seconds) if overlaps else latency

    stages, counts = zip(*(outcome for _, outcome in passes), strict=True)
    first = overlap.backends[0]
    host_mb = peak_host_mb()
    pool_mb = sum(backend.pool.capacity for backend in overlap.backends) / 1e6
    return {
        "ms_per_timeframe": steady,
        "latency_ms": latency,
        "timeframes_in_flight": len(overlap.backends),
        "peak_memory_mb": round(host_mb if first.kind == "CPU" else pool_mb, 1),
        "peak_host_memory_mb": round(host_mb, 1),
        "pool_mb": round(pool_mb, 1),
        "passes": len(passes),
        **{name: round(count) for name, count in counts[0].items()},
        "stage_ms": {name: round(statistics.median(times[name] for times in stages), 3) for name in stages[0]},
        "hardware": {"backend": first.description, "cpu": processor_name()},
    }


def peak_host_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _pass_alone(overlap: Overlap[Worker], workload: Sequence[Job[Worker]], room: TakeMemory) -> tuple[float, Outcome]:
    start = time.perf_counter()
    outcomes = [overlap.start(job)(room) for job in workload]
    milliseconds = 1000 * (time.perf_counter() - start)
    return milliseconds / len(workload), Outcome(*map(_mean, zip(*outcomes, strict=True)))


def _mean(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {
        name: total / len(figures) for name, total in summed(item for one in figures for item in one.items()).items()
    }


def _ms_in_a_stream(
    overlap: Overlap[Worker], workload: Sequence[Job[Worker]], room: TakeMemory, seconds: float
) -> float:
    """As in a device whose next timeframe is always waiting."""
    rounds, deadline = Rounds(len(workload), overlap.depth), time.perf_counter() + seconds
    in_flight: deque[Finish[Outcome]] = deque()
    ends_ms: list[float] = []
    for count, job in enumerate(itertools.cycle(workload), 1):
        in_flight.append(overlap.start(job))
        is_last = count % rounds.size == 0 and count >= rounds.stream_length() and time.perf_counter() >= deadline
        while in_flight and (is_last or not overlap.has_room()):
            in_flight.popleft()(room)
            ends_ms.append(1000 * time.perf_counter())
        if is_last:
            break
    return rounds.ms_per_timeframe(ends_ms)
