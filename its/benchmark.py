"""Times the tracker on timeframes in host memory, as the tracker device runs it."""

import resource
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import processor_name
from o2flow.errors import UserError
from o2flow.its.decoding import MAX_CLUSTERS, MAX_FRAMES
from o2flow.its.records import Clusters, Conditions
from o2flow.its.settings import Settings
from o2flow.its.tracker import Tracker

# The first pass sizes the pool, and the second is the first to touch it.
WARM_UP_PASSES = 2
MIN_PASSES = 3


def join_frames(timeframes: Sequence[Clusters], copies: int) -> Clusters:
    """One timeframe of the frames of all, repeated."""
    clusters = copies * sum(len(part.compact) for part in timeframes)
    frame_count = copies * sum(max(len(part.frames), 1) for part in timeframes)
    if clusters > MAX_CLUSTERS or frame_count > MAX_FRAMES:
        raise UserError(
            f"{copies} copies make {clusters} clusters in {frame_count} frames; "
            f"the limits are {MAX_CLUSTERS} and {MAX_FRAMES}"
        )
    parts = list(timeframes) * copies
    frames = np.concatenate([part.frames for part in parts])
    offsets = np.cumsum([0, *(len(part.compact) for part in parts[:-1])])
    frames["first"] += np.repeat(offsets, [len(part.frames) for part in parts])
    compact, patterns = (
        np.concatenate([part.compact for part in parts]),
        np.concatenate([part.patterns for part in parts]),
    )
    return Clusters(compact, patterns, frames)


def benchmark_tracker(
    backend: Backend, settings: Settings, conditions: Conditions, timeframes: Sequence[Clusters], seconds: float
) -> dict[str, Any]:
    """Times and counts are per timeframe. Times are medians over the passes through all timeframes."""
    tracker = Tracker(backend, settings)
    tracker.set_conditions(conditions)
    for _ in range(WARM_UP_PASSES):
        _one_pass(tracker, timeframes)
    passes: list[tuple[float, dict[str, float], dict[str, float]]] = []
    end = time.perf_counter() + seconds
    while len(passes) < MIN_PASSES or time.perf_counter() < end:
        passes.append(_one_pass(tracker, timeframes))

    totals, stages, counts = zip(*passes, strict=True)
    host_mb, pool_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, backend.pool.capacity / 1e6
    milliseconds = round(statistics.median(totals), 3)
    return {
        "ms_per_timeframe": milliseconds,
        "latency_ms": milliseconds,  # Timeframes do not overlap.
        "peak_memory_mb": round(host_mb if backend.kind == "CPU" else pool_mb, 1),
        "peak_host_memory_mb": round(host_mb, 1),
        "timeframes": len(timeframes),
        "passes": len(passes),
        **{name: round(count) for name, count in counts[0].items()},
        "stage_ms": {name: round(statistics.median(times[name] for times in stages), 3) for name in stages[0]},
        "tracking_mode": settings.mode,
        "beam_type": settings.beam_type,
        "hardware": {"backend": backend.description, "cpu": processor_name()},
    }


def _one_pass(tracker: Tracker, timeframes: Sequence[Clusters]) -> tuple[float, dict[str, float], dict[str, float]]:
    """Per timeframe: the wall time, the time of each stage, and the counts."""
    total = 0.0
    stages: dict[str, float] = {}
    counts: dict[str, float] = {}
    for clusters in timeframes:
        start = time.perf_counter()
        result, report = tracker.run(clusters)
        total += 1000 * (time.perf_counter() - start) / len(timeframes)
        sizes = {
            "clusters": clusters.compact,
            "frames": clusters.frames,
            "vertices": result.vertices,
            "tracks": result.tracks,
        }
        for name, records in sizes.items():
            counts[name] = counts.get(name, 0) + len(records) / len(timeframes)
        for name, milliseconds in report.milliseconds.items():
            stages[name] = stages.get(name, 0) + milliseconds / len(timeframes)
    return total, stages, counts
