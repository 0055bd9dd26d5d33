"""Times the tracker on timeframes in host memory, as the tracker device runs it."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.timing import Pass, benchmark
from o2flow.errors import UserError
from o2flow.its.inputs import MAX_CLUSTERS, MAX_FRAMES
from o2flow.its.records import Clusters, Conditions
from o2flow.its.settings import Settings
from o2flow.its.tracker import Tracker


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
    tracker = Tracker(backend, settings)
    tracker.set_conditions(conditions)
    figures = benchmark(backend, lambda: _one_pass(tracker, timeframes), seconds)
    return figures | {"timeframes": len(timeframes), "tracking_mode": settings.mode, "beam_type": settings.beam_type}


def _one_pass(tracker: Tracker, timeframes: Sequence[Clusters]) -> Pass:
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
        counts["slices"] = counts.get("slices", 0) + report.slices / len(timeframes)
        for name, milliseconds in report.milliseconds.items():
            stages[name] = stages.get(name, 0) + milliseconds / len(timeframes)
    return Pass(total, stages, counts)
