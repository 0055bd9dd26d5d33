"""Finds and fits the tracks of a timeframe: whole, or in slices of time if the memory is too small for that."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Array, OutOfMemoryError, Result
from o2flow.compute.slices import TooDenseError
from o2flow.compute.timing import StageTimer
from o2flow.errors import FormatError, UserError
from o2flow.threads import thread_count
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters, starts_of
from o2flow.tpc.geometry import ROWS, STEPS_PER_UNIT
from o2flow.tpc.tracking import time_slices
from o2flow.tpc.tracking.finder import find_segments
from o2flow.tpc.tracking.fitter import Fitter
from o2flow.tpc.tracking.hits import ClusterRows, check_counts, hit_table, survey
from o2flow.tpc.tracking.records import Report, TpcTracks, room_for_tracks
from o2flow.tpc.tracking.setup import Setup, TrackingConditions, dead_rows
from o2flow.tpc.tracking.time_slices import STEP, SliceTracks, TimeSlice
from o2flow.tpc.tracking.tuning import Tuning
from o2flow.track.state import hypothesis_named

__all__ = ["BYTES_PER_CLUSTER", "Tracker", "TrackingConditions"]

BYTES_PER_CLUSTER = 48  # What tracking takes at its peak for Pb-Pb, beside the clusters themselves.
_FIXED_BYTES, _BYTES_PER_STEP = 2_000_000, 50_000  # The tables grow with time, even if it is empty.
_DEFAULT_TUNING = Tuning()


class Tracker:
    def __init__(self, backend: Backend, tuning: Tuning = _DEFAULT_TUNING) -> None:
        if tuning.particle is not None:
            hypothesis_named(tuning.particle)
        self.backend, self.tuning = backend, tuning
        self._setup: Setup | None = None

    def set_conditions(self, conditions: TrackingConditions) -> None:
        """No level of the pool may be open."""
        self._setup = Setup(self.backend, conditions)

    def track(
        self, clusters: NativeClusters | ClustersByRow, take_memory: TakeMemory = mapped_bytes
    ) -> tuple[TpcTracks, Report]:
        """The result lies on the host, in the memory taken."""
        timeframe = self._timeframe(clusters)
        if not (whole := timeframe.try_whole()):
            return timeframe.reported(time_slices.joined(timeframe.in_slices(), take_memory))
        with whole.levels:
            return timeframe.reported(timeframe.download(whole.tracks, take_memory))

    @contextmanager
    def on_device(self, clusters: NativeClusters | ClustersByRow) -> Iterator[tuple[TpcTracks, Report]]:
        """For further kernels. The tracks last until the context ends."""
        timeframe, backend = self._timeframe(clusters), self.backend
        if whole := timeframe.try_whole():
            with whole.levels:
                yield timeframe.reported(whole.tracks)
            return
        tracks = time_slices.joined(timeframe.in_slices(), mapped_bytes)
        with backend.pool.level():
            lists = backend.lend(tracks.clusters), backend.lend(tracks.rows)
            yield timeframe.reported(TpcTracks(tracks.table.moved(backend.lend), *lists))

    def _timeframe(self, clusters: NativeClusters | ClustersByRow) -> "_Timeframe":
        if self._setup is None:
            raise UserError("the TPC's tracker has not been given its conditions")
        return _Timeframe(self.backend, self._setup, self.tuning, clusters)


class _Tracked(NamedTuple):
    """On the device, until the levels are closed."""

    tracks: TpcTracks
    passages: Array
    levels: ExitStack


class _Timeframe:
    def __init__(self, backend: Backend, setup: Setup, tuning: Tuning, given: NativeClusters | ClustersByRow) -> None:
        self._backend, self._setup, self._tuning, self._clusters = backend, setup, tuning, given.clusters
        self._counts, self._size = np.asarray(given.counts, np.int64), given.clusters.nbytes // CLUSTER.itemsize
        if self._counts.shape != (ROWS,) or self._counts.min() < 0 or self._counts.sum() > self._size:
            raise FormatError(f"it has {self._size} clusters, but its rows' counts add up to {self._counts.sum()}")
        check_counts(self._counts)
        self._size, self._starts = int(self._counts.sum()), starts_of(self._counts)
        self._is_resident = backend.kind == "CPU" or backend.in_place(given.clusters) is not None
        self._bytes_per_cluster = BYTES_PER_CLUSTER + (0 if self._is_resident else CLUSTER.itemsize)
        self._timer, self._tally, self._slices = StageTimer(backend), Counter[str](), 1

    def try_whole(self) -> _Tracked | None:
        if self._size > 1.2 * self._most_clusters():
            return None
        try:
            return self._run(partial(self._track, self._starts[:-1], self._counts), self._size)
        except OutOfMemoryError:
            return None

    def in_slices(self) -> list[SliceTracks]:
        clusters = self._earlier.sum(axis=1, dtype=np.int64)
        totals = clusters + np.arange(len(clusters)) * (_BYTES_PER_STEP // self._bytes_per_cluster)  # as in clusters
        most_clusters = min(self._most_clusters(), int(totals[-1]) - 1)
        margin, slices = time_slices.first_margin(totals, self._setup.drift, most_clusters), list[SliceTracks]()
        self._tally.clear()
        while (first := slices[-1].own.stop if slices else 0) < len(totals) - 1:
            piece = time_slices.longest_slice(totals, first, margin, most_clusters)
            size = int(totals[piece.loaded.stop] - totals[piece.loaded.start])
            try:
                tracked = self._track_slice(piece, size)
            except OutOfMemoryError as error:
                if len(piece.own) <= 1:
                    loaded = int(clusters[piece.loaded.stop] - clusters[piece.loaded.start])
                    raise self._too_dense(piece, loaded, error) from None
                most_clusters = int(0.8 * size)
                continue
            if slices and not time_slices.agree(slices[-1], tracked):
                margin += margin // 4 + 1
                slices.pop()
            else:
                slices.append(tracked)
        self._slices = len(slices)
        return slices

    def download(self, tracks: TpcTracks, take_memory: TakeMemory) -> TpcTracks:
        backend, room = self._backend, room_for_tracks(take_memory, len(tracks.table), tracks.clusters.size)
        self._timer.resume()
        with self._timer.stage("download"):
            backend.fetch_rows(tracks.table, room.table)
            backend.fetch_into(tracks.clusters, room.clusters)
            backend.fetch_into(tracks.rows, room.rows)
        backend.wait()
        return room

    def reported(self, tracks: TpcTracks) -> tuple[TpcTracks, Report]:
        self._backend.wait()
        sizes = self._size, len(tracks.table), tracks.clusters.size, self._slices
        return tracks, Report(*sizes, dict(self._timer.milliseconds()), dict(self._tally))

    def _most_clusters(self) -> int:
        room = self._backend.most_pool_bytes() - self._backend.pool.position[1]
        return max(room - _FIXED_BYTES, 0) // self._bytes_per_cluster

    def _run(self, work: Callable[[], Result], clusters: int) -> Result:
        pool = self._backend.pool
        return work() if pool.is_in_use else pool.run(work, _FIXED_BYTES + clusters * self._bytes_per_cluster)

    @cached_property
    def _earlier(self) -> NDArray[np.int32]:
        """Clusters on the host are counted there, since they do not fit on the device."""
        is_on_device = self._backend.in_place(self._clusters) is not None
        backend = self._backend if is_on_device else open_backend("cpu", thread_count())
        with backend.pool.level():
            rows = ClusterRows.of(backend, backend.lend(self._clusters).view(CLUSTER), self._counts)
            return time_slices.count_earlier(backend, rows, survey(backend, rows))

    def _track_slice(self, piece: TimeSlice, size: int) -> SliceTracks:
        before, until = self._earlier[piece.loaded.start], self._earlier[piece.loaded.stop]
        tracked = self._run(partial(self._track, self._starts[:-1] + before, until - before), size)
        with tracked.levels:
            passages = self._backend.fetch(tracked.passages)
            return SliceTracks(piece.own, self.download(tracked.tracks, mapped_bytes), passages)

    def _track(self, firsts: NDArray[Any], counts: NDArray[Any]) -> _Tracked:
        """So many clusters of each row, from these on."""
        backend, timer, tally = self._backend, self._timer, Counter[str]()
        with ExitStack() as levels:
            levels.enter_context(backend.pool.level())
            timer.resume()
            with timer.stage("upload"):
                rows = self._upload(firsts, counts)
                first_index = backend.upload(firsts.astype(np.int32))
            with timer.stage("hit table"):
                times = survey(backend, rows)
                table = hit_table(backend, self._setup, rows, times, backend.upload(dead_rows(self._counts)))
            segments = find_segments(backend, self._setup, rows, table, timer, tally)
            fitter = Fitter(backend, self._setup, self._tuning, rows, times, table)
            fitter.refine(segments, timer, tally)
            with timer.stage("output"):
                tracks, passages = fitter.publish(segments, first_index, tally)
            self._tally.update(tally)
            return _Tracked(tracks, passages, levels.pop_all())

    def _upload(self, firsts: NDArray[Any], counts: NDArray[Any]) -> ClusterRows:
        backend = self._backend
        if self._is_resident or counts.sum() == self._size:
            return ClusterRows.of(backend, backend.lend(self._clusters).view(CLUSTER), counts, firsts)
        clusters, room = np.asarray(self._clusters).view(CLUSTER), backend.empty(counts.sum(), CLUSTER)
        for first, count, place in zip(firsts.tolist(), counts.tolist(), starts_of(counts).tolist(), strict=False):
            backend.upload_into(room[place : place + count], clusters[first : first + count])
        return ClusterRows.of(backend, room, counts)

    def _too_dense(self, piece: TimeSlice, size: int, error: OutOfMemoryError) -> TooDenseError:
        first, end = (step * STEP // STEPS_PER_UNIT for step in (piece.loaded.start, piece.loaded.stop))
        limit = self._backend.pool.limit
        why = f"more than the limit of {limit} bytes" if limit else f"more: {error}"
        return TooDenseError(
            f"Too much memory used: the TPC's time bins {first} to {end} have {size:,} clusters, cannot be tracked "
            f"apart, and need {why}"
        )
