"""Finds segments in passes, each of which seeds among the hits that the earlier ones have left (candidates.h)."""

from collections import Counter
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Count
from o2flow.compute.timing import StageTimer
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.hits import ClusterRows
from o2flow.tpc.tracking.segments import Segments
from o2flow.tpc.tracking.setup import Setup

# The rows in which each pass seeds. The first go from the outside in, where the hits are ever more crowded but ever
# more of them are taken. The last look between those rows, for short tracks and those that were missed.
PASSES = ((138,), (112,), (80,), (48,), (20,), (128, 98, 64, 34, 4), (143, 120, 105, 88, 72, 55, 41, 27, 12))

_SLOT_SIZE = constant("tpc::kSlotSize")


def find_segments(
    backend: Backend, setup: Setup, rows: ClusterRows, table: dict[str, Any], timer: StageTimer, counts: Counter[str]
) -> Segments:
    kernels, passes = backend.kernels("tpc"), list[dict[str, Any]]()
    for seed_rows in PASSES:
        in_all_sectors = np.add.outer(seed_rows, ROWS_PER_SECTOR * np.arange(SECTORS)).ravel().astype(np.int32)
        most = int(rows.counts[in_all_sectors].sum())
        with timer.stage("seeds"):
            seeds, totals = backend.empty(most, dtype_of("tpc::Seed")), backend.zeros(2, np.int32)
            with backend.pool.level():
                anchors = backend.empty(most, dtype_of("tpc::Anchor"))
                kernels.list_anchors(in_all_sectors.size, backend.upload(in_all_sectors), rows, table, anchors, totals)
                kernels.find_seeds(Count(totals, most), anchors, setup.chamber, rows, table, seeds, totals[1:])
            anchored, found = backend.download(totals).tolist()
        counts.update(anchors=anchored, seeds=found)
        with timer.stage("following"):
            candidates = {
                "list": backend.empty(found, dtype_of("tpc::Candidate")),
                "hits": backend.empty(found * _SLOT_SIZE, np.int32),
                "rows": backend.empty(found * _SLOT_SIZE, np.uint16),
            }
            kernels.follow_seeds(found, seeds, setup.chamber, table, candidates)
            passes.append(candidates)
    with timer.stage("selection"):
        totals = backend.zeros(1, dtype_of("tpc::Totals"))
        for candidates in passes:
            kernels.judge_candidates(candidates["list"].size, candidates, table["owners"], totals)
        segments = Segments(backend, *backend.download(totals)[0].item())
        for candidates in passes:
            kernels.collect_candidates(candidates["list"].size, candidates, segments)
    return segments
