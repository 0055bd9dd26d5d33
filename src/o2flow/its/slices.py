"""Cuts a timeframe into slices of frames that fit in memory. The tracks do not depend on the cuts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.memory import OutOfMemoryError, Pool, Result
from o2flow.errors import UserError
from o2flow.its.settings import Settings

# A larger slice is no faster, so this bounds the memory even without a limit.
MAX_SLICE_BYTES = 2_500_000_000
FIXED_BYTES, BYTES_PER_FRAME = 100_000, 620


class RefusedTimeframeError(UserError):
    """The timeframe is valid, but cannot be given its tracks. It may be dropped."""


class TooDenseError(RefusedTimeframeError):
    """It passes a limit."""


@dataclass(frozen=True)
class Slice:
    own: range  # The frames whose tracks and vertices it gives.
    loaded: range  # With the neighbours that have a say in those.

    @property
    def own_in_loaded(self) -> range:
        return range(self.own.start - self.loaded.start, self.own.stop - self.loaded.start)


def bytes_per_cluster(settings: Settings) -> int:
    """A little more than the stages take at their peak."""
    layers, clusters_per_track = len(settings.detector.layers), settings.fewest_own_clusters
    pair_table = 70 * settings.tracks_across_frames
    searching = 250 + 4 * layers + pair_table + (12 + 4 * layers) // clusters_per_track
    fitting = 80 + (430 + 8 * layers) // clusters_per_track
    return max(searching, fitting)


class Slicer:
    def __init__(self, pool: Pool, settings: Settings, frame_starts: NDArray[np.int32]) -> None:
        self._pool, self._frame_starts, self._frames = pool, frame_starts, len(frame_starts) - 1
        self._most_frames = settings.frames_per_slice or self._frames
        # What the frames before each one need.
        self._bytes_per_cluster = bytes_per_cluster(settings)
        self._bytes = frame_starts.astype(np.int64) * self._bytes_per_cluster
        self._bytes += np.arange(self._frames + 1) * BYTES_PER_FRAME
        self._budget = min(pool.limit or MAX_SLICE_BYTES, MAX_SLICE_BYTES) - FIXED_BYTES

    def map(self, work: Callable[[Slice], Result], end_frame: int, neighbours: int) -> Iterator[Result]:
        """Works through the frames up to `end_frame`, in at least one slice.

        Work that runs out of memory is done again on less, and so must not have left a trace.
        """
        first = 0
        while True:
            first, result = self._most_that_fits(work, first, end_frame, neighbours)
            yield result
            if first >= end_frame:
                return

    def end_of_slice(self, first: int, neighbours: int) -> int:
        most_bytes = self._bytes[max(first - neighbours, 0)] + self._budget
        loaded_end = int(np.searchsorted(self._bytes, most_bytes, side="right")) - 1
        end = loaded_end if loaded_end == self._frames else loaded_end - neighbours
        return min(max(end, first + 1), first + self._most_frames, self._frames)

    def steady_room(self) -> int:
        """A number of clusters that holds the whole timeframe's, and is the same for timeframes of about its size."""
        clusters = max(int(self._frame_starts[-1]), 1)
        room = (self._pool.capacity - FIXED_BYTES - self._frames * BYTES_PER_FRAME) // self._bytes_per_cluster
        return room >> (room // clusters).bit_length() - 1 if room >= clusters else 0

    def _with_neighbours(self, first: int, end: int, neighbours: int) -> range:
        return range(max(first - neighbours, 0), min(end + neighbours, self._frames))

    def _most_that_fits(
        self, work: Callable[[Slice], Result], first: int, end_frame: int, neighbours: int
    ) -> tuple[int, Result]:
        end = min(self.end_of_slice(first, neighbours), end_frame)
        while True:
            piece = Slice(range(first, end), self._with_neighbours(first, end, neighbours))
            expected = int(self._bytes[piece.loaded.stop] - self._bytes[piece.loaded.start]) + FIXED_BYTES
            try:
                return end, self._pool.run(partial(work, piece), expected)
            except OutOfMemoryError as error:
                if len(piece.own) <= 1:
                    raise self._too_dense(piece, error) from None
            end = first + (end - first) // 2

    def _too_dense(self, piece: Slice, error: OutOfMemoryError) -> TooDenseError:
        clusters = self._frame_starts[piece.loaded.stop] - self._frame_starts[piece.loaded.start]
        beside = " with its neighbours" * (len(piece.loaded) > 1)
        why = f"more than the limit of {self._pool.limit} bytes" if self._pool.limit else f"more: {error}"
        return TooDenseError(
            f"Too much memory used: readout frame {piece.own.start}{beside} has {clusters} clusters, "
            f"and alone needs {why}"
        )
