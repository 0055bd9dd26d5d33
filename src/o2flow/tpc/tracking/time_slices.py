"""Cuts a timeframe in time, and joins the slices' tracks to those that the whole would have given.

A slice is loaded with a margin of more than one drift on either side. Whatever lies beyond the margin can only act on
the slice through the tracks that span its cut. So if both neighbours have found the same ones there, they are right.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.messages.table import Table
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.geometry import DRIFT_LENGTH, ROWS, STEPS_PER_UNIT
from o2flow.tpc.tracking.drift import Drift
from o2flow.tpc.tracking.hits import BLOCK_BINS, ClusterRows
from o2flow.tpc.tracking.records import TpcTracks, room_for_tracks

STEP = BLOCK_BINS * STEPS_PER_UNIT  # Cuts fall on whole blocks of the hit table.
MARGINS_IN_DRIFTS = 1.25, 2.0  # Slices of Pb-Pb seldom agree with the narrow one. It grows until they do.


class TimeSlice(NamedTuple):
    """In steps."""

    own: range
    loaded: range


class SliceTracks(NamedTuple):
    """On the host."""

    own: range
    tracks: TpcTracks
    passages: NDArray[Any]

    def rows_of_own(self) -> slice:
        starts = self.passages["first"] // STEP
        return slice(*starts.searchsorted([self.own.start, self.own.stop]).tolist())

    def spanning(self, cut: int) -> bytes:
        """All about the tracks that come within a step of it."""
        is_near = (self.passages["earliest"] < (cut + 1) * STEP) & (self.passages["latest"] >= (cut - 1) * STEP)
        table = self.tracks.table[is_near]
        table["first_cluster"] = 0
        clusters = self.tracks.clusters[np.repeat(is_near, self.tracks.table["clusters"])]
        return b"".join([table.tobytes(), clusters.tobytes()])


def count_earlier(backend: Backend, rows: ClusterRows, times: range) -> NDArray[np.int32]:
    """[step, row]: the clusters before each step. The last has them all."""
    steps = times[-1] // STEP + 2
    with backend.pool.level():
        counts = backend.empty(ROWS * steps, np.int32)
        backend.kernels("tpc").count_earlier(counts.size, rows, steps, counts)
        return backend.download(counts).reshape(ROWS, steps).T


def first_margin(earlier: NDArray[Any], drift: Drift, most_clusters: int) -> int:
    """In steps. `earlier` has the clusters before each step. It is the wide one if that leaves a slice a third."""
    narrow, wide = (math.ceil(drifts * DRIFT_LENGTH / drift.cm_per_bin / BLOCK_BINS) for drifts in MARGINS_IN_DRIFTS)
    ends = np.minimum(np.arange(len(earlier)) + 3 * wide, len(earlier) - 1)
    return int(wide if (earlier[ends] - earlier).max() <= most_clusters else narrow)


def longest_slice(earlier: NDArray[Any], first: int, margin: int, most_clusters: int) -> TimeSlice:
    """It has at least one step, even if that is too much."""
    steps, loaded_first = len(earlier) - 1, max(first - margin, 0)
    loaded_end = int(earlier.searchsorted(earlier[loaded_first] + most_clusters, side="right")) - 1
    end = steps if loaded_end == steps else max(loaded_end - margin, first + 1)
    return TimeSlice(range(first, end), range(loaded_first, min(end + margin, steps)))


def agree(earlier: SliceTracks, later: SliceTracks) -> bool:
    return earlier.spanning(later.own.start) == later.spanning(later.own.start)


def joined(slices: list[SliceTracks], take_memory: TakeMemory) -> TpcTracks:
    tables: list[Table] = [part.tracks.table[part.rows_of_own()] for part in slices]
    starts = starts_of(np.concatenate([table["clusters"] for table in tables]))
    whole, row = room_for_tracks(take_memory, len(starts) - 1, int(starts[-1])), 0
    for part, table in zip(slices, tables, strict=True):
        first, target = int(table["first_cluster"][:1].sum()), slice(starts[row], starts[row + len(table)])
        source = slice(first, first + target.stop - target.start)
        whole.clusters[target], whole.rows[target] = part.tracks.clusters[source], part.tracks.rows[source]
        whole.table[row : (row := row + len(table))].fill(table)
    whole.table["first_cluster"] = starts[:-1]
    return whole
