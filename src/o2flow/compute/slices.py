"""Cuts a timeframe into slices of readout frames that fit in memory. No result depends on the cuts."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.memory import OutOfMemoryError, Pool, Result
from o2flow.errors import UserError

# A larger slice is no faster, so this bounds the memory even without a limit.
MAX_SLICE_BYTES = 2_500_000_000


class RefusedTimeframeError(UserError):
    """The timeframe is valid, but cannot be given its result. It may be dropped."""


class TooDenseError(RefusedTimeframeError):
    """It passes a limit."""


@dataclass(frozen=True)
class Slice:
    own: range  # The frames whose results it gives.
    loaded: range  # With the neighbours that have a say in those.

    @property
    def own_in_loaded(self) -> range:
        return range(self.own.start - self.loaded.start, self.own.stop - self.loaded.start)


WHOLE = Slice(range(1), range(1))  # Of a timeframe that has no frames to be cut at.


class Needs(NamedTuple):
    """In bytes: a little more than a chain of stages takes at its peak."""

    fixed: int
    per_frame: int
    per_cluster: int


class Room(NamedTuple):
    """At least so many of each."""

    clusters: int
    frames: int


NO_SPARE_ROOM = Room(0, 0)


class Slicer:
    def __init__(
        self, pool: Pool, frame_starts: NDArray[np.int32], needs: Needs, most_frames: int = 0, neighbours: int = 0
    ) -> None:
        """A slice is loaded with so many neighbours on either side."""
        self._pool, self._frame_starts, self._needs, self._neighbours = pool, frame_starts, needs, neighbours
        self._frames = self._end = len(frame_starts) - 1
        self._most_frames = most_frames or self._frames
        # What the frames before each one need.
        self._bytes = frame_starts.astype(np.int64) * needs.per_cluster + np.arange(self._frames + 1) * needs.per_frame
        self._budget = min(pool.limit or MAX_SLICE_BYTES, MAX_SLICE_BYTES) - needs.fixed

    def head(self, frames: int) -> Self:
        """For the first frames alone, without neighbours."""
        head = copy.copy(self)
        head._end, head._neighbours = frames, 0
        return head

    def is_whole(self, piece: Slice) -> bool:
        return len(piece.own) == self._frames

    def map(self, work: Callable[[Slice], Result]) -> Iterator[Result]:
        """There is at least one slice. Work that runs out of memory is done again on less, and must leave no trace."""
        first = 0
        while True:
            first, result = self._most_that_fits(work, self.beginning_at(first))
            yield result
            if first >= self._end:
                return

    def beginning_at(self, first: int) -> Slice:
        most_bytes = self._bytes[max(first - self._neighbours, 0)] + self._budget
        loaded_end = int(self._bytes.searchsorted(most_bytes, side="right")) - 1
        end = loaded_end if loaded_end == self._frames else loaded_end - self._neighbours
        return self._slice(first, min(max(end, first + 1), first + self._most_frames, self._end))

    def steady_room(self) -> Room:
        """It holds the whole timeframe, and is the same for timeframes of about its size."""
        clusters, (fixed, per_frame, per_cluster) = max(int(self._frame_starts[-1]), 1), self._needs
        frames = self._frames + -self._frames % (1 << max(self._frames.bit_length() - 3, 3))
        room = (self._pool.capacity - fixed - frames * per_frame) // per_cluster
        return Room(room >> (room // clusters).bit_length() - 1, frames) if room >= clusters else NO_SPARE_ROOM

    def _slice(self, first: int, end: int) -> Slice:
        loaded = range(max(first - self._neighbours, 0), min(end + self._neighbours, self._frames))
        return Slice(range(first, end), loaded)

    def _most_that_fits(self, work: Callable[[Slice], Result], piece: Slice) -> tuple[int, Result]:
        while True:
            expected = int(self._bytes[piece.loaded.stop] - self._bytes[piece.loaded.start]) + self._needs.fixed
            try:
                return piece.own.stop, self._pool.run(partial(work, piece), expected)
            except OutOfMemoryError as error:
                if len(piece.own) <= 1:
                    raise self._too_dense(piece, error) from None
            piece = self._slice(piece.own.start, piece.own.start + len(piece.own) // 2)

    def _too_dense(self, piece: Slice, error: OutOfMemoryError) -> TooDenseError:
        clusters = self._frame_starts[piece.loaded.stop] - self._frame_starts[piece.loaded.start]
        beside = " with its neighbours" * (len(piece.loaded) > 1)
        why = f"more than the limit of {self._pool.limit} bytes" if self._pool.limit else f"more: {error}"
        return TooDenseError(
            f"Too much memory used: readout frame {piece.own.start}{beside} has {clusters} clusters, "
            f"and alone needs {why}"
        )
