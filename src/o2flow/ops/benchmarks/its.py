"""Times the tracker on timeframes in host memory, as the tracker device runs it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, in_a_map
from o2flow.compute.overlap import Finish
from o2flow.errors import UserError
from o2flow.its.records import MAX_CLUSTERS, MAX_FRAMES, Clusters, Conditions, Reconstruction
from o2flow.its.settings import Settings
from o2flow.its.tracker import Tracker, overlapping_trackers
from o2flow.ops.benchmarks.timing import Outcome, benchmark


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
    trackers = overlapping_trackers(backend, settings)
    trackers.set_up(lambda tracker: tracker.set_conditions(conditions))
    messages = [Clusters(*map(in_a_map, vars(clusters).values())) for clusters in timeframes]
    figures = benchmark(trackers, [partial(_start, clusters) for clusters in messages], seconds)
    return figures | {"timeframes": len(timeframes), "tracking_mode": settings.mode, "beam_type": settings.beam_type}


def _start(clusters: Clusters, tracker: Tracker) -> Finish[Outcome]:
    finish = tracker.start(clusters)

    def outcome(take_memory: TakeMemory) -> Outcome:
        result, report = finish(take_memory)
        counts = {"clusters": len(clusters.compact), "frames": len(clusters.frames)}
        counts |= {"vertices": len(result.vertices), "tracks": len(result.tracks), "slices": report.slices}
        counts |= {"bytes_in": _bytes_of(clusters), "bytes_out": _bytes_of(result)}
        return Outcome(report.milliseconds, counts)

    return outcome


def _bytes_of(messages: Clusters | Reconstruction) -> int:
    return sum(array.nbytes for array in vars(messages).values())
