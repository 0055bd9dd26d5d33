"""Brings any range of a timeframe's frames to the device, as space points."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.memory import Array
from o2flow.compute.slices import NO_SPARE_ROOM, Room
from o2flow.errors import UserError
from o2flow.its.clustering import noise
from o2flow.its.clustering.decoding import Decoder, SpacePoints
from o2flow.its.clustering.gathering import gather_clusters
from o2flow.its.clustering.repeats import Timeframe
from o2flow.its.frames import Readout
from o2flow.its.framing import Framing
from o2flow.its.records import MAX_CLUSTERS, MAX_FRAMES, MAX_PATTERN_BYTES, Clusters, Points, Reconstruction, Records
from o2flow.its.report import Report
from o2flow.its.settings import Settings
from o2flow.messages.table import Table


class Reading(NamedTuple):
    """What timeframes of clusters are read with."""

    settings: Settings
    readout: Readout
    decoder: Decoder
    backend: Backend
    host: CpuBackend


class Input(ABC):
    needs_contributors = False  # For `restored`.
    plain_frame_length: int | None = None  # Only if `restored` leaves the tracks and their frames as they are.
    findings: Array | None = None  # What `decode` notes of the last upload, for `verify`.

    def __init__(self, frames: Records, starts: NDArray[np.int32]) -> None:
        self.frames, self.starts, self.clusters = frames, starts, int(starts[-1])

    @abstractmethod
    def upload(self, frames: range, room: Room = NO_SPARE_ROOM) -> tuple[SpacePoints, Hashable]:
        """Frames and clusters are then numbered from the first of the range. Empty frames fill the room.

        It also returns the sizes that the launches of `decode` and `flag_noise` depend on.
        """

    def decode(self) -> None:  # noqa: B027
        """Fills the points of the last upload."""

    def load(self, frames: range) -> SpacePoints:
        points, _ = self.upload(frames)
        self.decode()
        return points

    def flag_noise(self, decoded: SpacePoints, tally: Array) -> Array | None:
        """Once the whole timeframe is loaded. Returns room for its sources, if it can have any."""
        return None

    def find_noise(self) -> None:  # noqa: B027
        """Instead of that, before a part of it is loaded."""

    def hit_starts(self) -> NDArray[np.integer]:
        """After find_noise: the clusters before each frame that are no noise."""
        return self.starts

    def noise_sources(self, fetched: Records | None) -> Records:
        """NOISE_SOURCE records, from what flag_noise has listed, or else from find_noise."""
        return noise.NO_NOISE

    def chips(self, clusters: slice) -> Records:
        """A number for each cluster's chip. Clusters without one each get their own."""
        return np.arange(clusters.start, clusters.stop)

    def restored(self, result: Reconstruction, report: Report) -> tuple[Reconstruction, Report]:
        """In terms of the frames and clusters that were given."""
        return result, report

    def prepare(self, end_frame: int) -> None:  # noqa: B027
        """Does the host's share of loading the frames up to this one, say while the device is busy."""

    def verify(self, findings: Records) -> None:  # noqa: B027
        """Refuses what was last decoded, if that is damaged."""

    def _cut(self, frames: range) -> tuple[slice, NDArray[np.int32]]:
        starts = self.starts[frames.start : frames.stop + 1]
        return slice(starts[0], starts[-1]), starts - starts[0]


class ClusterInput(Input):
    def __init__(self, given: Clusters, first_orbit: int | None, reading: Reading) -> None:
        settings, readout, decoder, backend, host = reading

        def gather(firsts: Records, ends: Records) -> tuple[Table, NDArray[np.uint8]]:
            on_host = given.compact.moved(backend.to_host), backend.to_host(given.patterns)
            return gather_clusters(*on_host, decoder.dictionary, firsts, ends)

        marks_gaps = bool(settings.tracks_across_frames or settings.vertexer.delta_frames)
        self._framing = framing = Framing(given, first_orbit, readout, marks_gaps, gather)
        clusters = framing.clusters
        super().__init__(clusters.frames, framing.starts)
        self.plain_frame_length = framing.plain_length
        self._follows = framing.follows if settings.drops_repeats else framing.follows[:0]
        self._compact, self._patterns, self._decoder = clusters.compact.rebased(), clusters.patterns, decoder
        self._backend, self._host = backend, host
        self._noise: noise.Noise | None = None
        # Where each frame's patterns begin. Only a timeframe that is sliced needs any but the first and the last.
        self._pattern_starts, self._prepared = np.zeros(len(self.frames) + 1, np.int32), 0
        self._pattern_starts[-1] = clusters.patterns.size

    def upload(self, frames: range, room: Room = NO_SPARE_ROOM) -> tuple[SpacePoints, Hashable]:
        self.prepare(frames.stop if frames.stop < len(self.frames) else frames.start)
        clusters, starts = self._cut(frames)
        first = self._pattern_starts[frames.start] if frames.start else 0
        patterns = self._patterns[first : self._pattern_starts[frames.stop]]
        compact, follows = self._compact[clusters], self._follows[frames.start : frames.stop]
        self._uploaded = uploaded = self._decoder.upload(compact, patterns, starts, follows, room)
        self._verify = partial(
            self._decoder.verify, compact, patterns.size, int(clusters.start), self._framing.given_numbers
        )
        self.findings, points = uploaded.findings, uploaded.points
        if self._noise:
            self._backend.upload_into(points.is_noise[: starts[-1]], self._noise.flags[clusters])
        return points, (points.points.size, points.frames, uploaded.stream.size, uploaded.follows.size)

    def decode(self) -> None:
        self._decoder.decode(self._uploaded)

    def flag_noise(self, decoded: SpacePoints, tally: Array) -> Array | None:
        if self._noise:
            return None
        decoder, uploaded = self._decoder, self._uploaded
        frames = (decoded.frame_starts, uploaded.follows)
        timeframe = Timeframe(uploaded.clusters, *frames, decoder.dictionary_on_device, decoded.is_noise)
        return noise.flag_noise(self._backend, decoder, timeframe, uploaded.own_frames, tally)

    def find_noise(self) -> None:
        if not self._noise:
            backend = self._backend_for_all()
            compact = self._compact if backend is self._backend else self._compact_on_host
            self._noise = noise.find_noise(backend, self._decoder, compact, self.starts, self._follows)

    def hit_starts(self) -> NDArray[np.integer]:
        assert self._noise
        return self.starts - np.searchsorted(np.flatnonzero(self._noise.flags), self.starts)

    def noise_sources(self, fetched: Records | None) -> Records:
        found = self._noise.sources if self._noise else fetched
        return noise.NO_NOISE if found is None else noise.describe_sources(found, self._compact_on_host, self.starts)

    def chips(self, clusters: slice) -> Records:
        return self._backend.to_host(self._compact["chip"][clusters])

    def restored(self, result: Reconstruction, report: Report) -> tuple[Reconstruction, Report]:
        return self._framing.restored(result, replace(report, repeats=self._noise.repeats) if self._noise else report)

    def prepare(self, end_frame: int) -> None:
        frames, host = range(self._prepared, min(end_frame, len(self.frames) - 1)), self._host
        if not frames:
            return
        arrays = (self.starts[frames.start : frames.stop + 1], self._decoder.dictionary, self._patterns_on_host)
        inputs = (self._compact_on_host.moved(host.lend), *map(host.lend, arrays))
        host.kernels("its").find_pattern_ends(1, *inputs, host.stand_in(self._pattern_starts[frames.start :]))
        self._prepared = frames.stop

    def verify(self, findings: Records) -> None:
        self._verify(findings)

    def _backend_for_all(self) -> Backend:
        """For work on all clusters at once. The host does it for a timeframe of very many slices."""
        fits = noise.bytes_needed(self.clusters, len(self.frames)) < self._backend.pool.capacity
        return self._backend if fits else self._host

    @cached_property
    def _compact_on_host(self) -> Table:
        """Only slices and noise need it."""
        return self._compact.moved(self._backend.to_host)

    @cached_property
    def _patterns_on_host(self) -> NDArray[np.uint8]:
        return self._backend.to_host(self._patterns)


class PointInput(Input):
    def __init__(self, points: Points, backend: Backend, n_layers: int) -> None:
        super().__init__(points.frames, frame_starts(points.frames, len(points.points)))
        frame_numbers = np.repeat(np.arange(len(self.frames)), self.frames["count"])
        if (points.points["frame"] != frame_numbers).any() or (points.points["layer"] >= n_layers).any():
            raise UserError(f"space points must lie in the frames that list them, and on layers below {n_layers}")
        self._points, self._backend = points.points, backend

    def upload(self, frames: range, room: Room = NO_SPARE_ROOM) -> tuple[SpacePoints, Hashable]:
        backend, (rows, starts) = self._backend, self._cut(frames)
        points = self._points[rows].copy()
        points["frame"] -= frames.start
        array = backend.empty(max(len(points), room.clusters), points.dtype)
        backend.upload_into(array[: len(points)], points)
        starts = np.pad(starts, (0, max(room.frames - len(frames), 0)), "edge")
        return SpacePoints(array, backend.upload(starts), backend.zeros(array.size, np.uint8)), (
            array.size,
            len(starts),
        )


def check_size(timeframe: Clusters | Points) -> None:
    clusters, patterns = (
        (timeframe.points, 0) if isinstance(timeframe, Points) else (timeframe.compact, timeframe.patterns.size)
    )
    for what, size, limit in (
        ("clusters", len(clusters), MAX_CLUSTERS),
        ("readout frames", len(timeframe.frames), MAX_FRAMES),
        ("bytes of patterns", patterns, MAX_PATTERN_BYTES),
    ):
        if size > limit:
            raise UserError(f"the timeframe has {size} {what}; the limit is {limit}")


def frame_starts(frames: Records, clusters: int) -> NDArray[np.int32]:
    first, count = frames["first"], frames["count"]
    starts = np.concatenate([[0], np.cumsum(count, dtype=np.int64)])
    if (wrong := np.flatnonzero((count < 0) | ((count > 0) & (first != starts[:-1])))).size:
        frame = wrong[0]
        raise UserError(
            f"readout frame {frame} claims {count[frame]} clusters from number {first[frame]} on, "
            f"but the frames before it end at {starts[frame]}"
        )
    if starts[-1] != clusters:
        raise UserError(f"the readout frames hold {starts[-1]} clusters, but the timeframe has {clusters}")
    return starts.astype(np.int32)
