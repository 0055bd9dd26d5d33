"""Finds segments in passes, each of which seeds among the hits that the earlier ones have left (candidates.h)."""

from collections import Counter

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan, list_flagged
from o2flow.compute.timing import StageTimer
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.hits import ClusterRows
from o2flow.tpc.tracking.segments import ITEMS_PER_TRACK, Segments
from o2flow.tpc.tracking.setup import Setup

# The rows in which each pass seeds. The first go from the outside in, where the hits are ever more crowded but ever
# more of them are taken. The last look between those rows, for short tracks and those that were missed.
PASSES = ((138,), (112,), (80,), (48,), (20,), (128, 98, 64, 34, 4), (143, 120, 105, 88, 72, 55, 41, 27, 12))

_SLOT_SIZE = constant("tpc::kSlotSize")


def find_segments(
    backend: Backend, setup: Setup, rows: ClusterRows, table: np.void, timer: StageTimer, counts: Counter[str]
) -> Segments:
    kernels, passes = backend.kernels("tpc"), list[dict[str, Array]]()
    for seed_rows in PASSES:
        with timer.stage("seeds"):
            pairs, chosen = _find_seeds(backend, setup, rows, table, seed_rows)
        counts.update(pairs=pairs.size, seeds=chosen.size)
        with timer.stage("following"):
            passes.append(_follow(backend, setup, table, pairs, chosen))
    with timer.stage("selection"):
        firsts = starts_of(np.array([candidates["list"].size for candidates in passes])).tolist()
        numbers, starts = (backend.empty(firsts[-1] + 1, np.int32) for _ in range(2))
        for candidates, first in zip(passes, firsts, strict=False):
            kernels.judge_candidates(candidates["list"].size, candidates, table, numbers[first:], starts[first:])
        totals = [backend.fetch(exclusive_scan(backend, values, firsts[-1])) for values in (numbers, starts)]
        backend.wait()
        segments = Segments(backend, *(int(total[0]) for total in totals))
        for candidates, first in zip(passes, firsts, strict=False):
            items = candidates["list"].size * ITEMS_PER_TRACK
            kernels.collect_candidates(items, candidates, numbers[first:], starts[first:], segments)
    return segments


def _find_seeds(
    backend: Backend, setup: Setup, rows: ClusterRows, table: np.void, seed_rows: tuple[int, ...]
) -> tuple[Array, Array]:
    """All pairs, and the numbers of those that are seeds."""
    kernels = backend.kernels("tpc")
    in_all_sectors = np.add.outer(ROWS_PER_SECTOR * np.arange(SECTORS), seed_rows).ravel().astype(np.int32)
    firsts = starts_of(rows.counts[in_all_sectors])
    anchors, count = {"rows": backend.upload(in_all_sectors), "starts": backend.upload(firsts)}, int(firsts[-1])
    starts = backend.empty(count + 1, np.int32)
    kernels.count_pairs(count, anchors, setup.chamber, rows, table, starts)
    pairs = backend.empty(backend.download(exclusive_scan(backend, starts, count))[0], dtype_of("tpc::Pair"))
    kernels.list_pairs(count, anchors, setup.chamber, rows, table, starts, pairs)
    scores, flags = backend.empty(pairs.size, np.float32), backend.empty(pairs.size + 1, np.int32)
    kernels.score_pairs(pairs.size, pairs, setup.chamber, table, scores)
    kernels.flag_seeds(pairs.size, pairs, scores, flags)
    chosen, found = list_flagged(backend, flags, pairs.size)
    return pairs, chosen[: backend.download(found.value)[0]]


def _follow(backend: Backend, setup: Setup, table: np.void, pairs: Array, chosen: Array) -> dict[str, Array]:
    kernels, count = backend.kernels("tpc"), chosen.size
    candidates = {
        "list": backend.empty(count, dtype_of("tpc::Candidate")),
        "addresses": backend.empty(count * _SLOT_SIZE, np.int32),
    }
    with backend.pool.level():
        outer_ends = backend.empty(count, dtype_of("tpc::PausedOf<float>"))
        seeds = {"pairs": pairs, "list": chosen, "outer_ends": outer_ends, "taken": backend.zeros(2, np.int32)}
        kernels.follow_outward(count, seeds, setup.chamber, table)
        kernels.follow_inward(count, seeds, setup.chamber, table, candidates)
        kernels.mark_candidates(count, seeds, table, candidates)
        kernels.bid_for_hits(count * ITEMS_PER_TRACK, candidates, table)
    return candidates
