"""Brings any range of a timeframe's frames to the device, as space points."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.memory import Array
from o2flow.errors import UserError
from o2flow.its.clustering import noise
from o2flow.its.clustering.decoding import Decoder, SpacePoints
from o2flow.its.records import MAX_CLUSTERS, MAX_FRAMES, MAX_PATTERN_BYTES, Clusters, Points, Records
from o2flow.messages.table import Table


class Input(ABC):
    def __init__(self, frames: Records, clusters: int) -> None:
        _check_size("clusters", clusters, MAX_CLUSTERS)
        _check_size("readout frames", len(frames), MAX_FRAMES)
        self.frames, self.clusters = frames, clusters
        self.starts = frame_starts(frames, clusters)

    @abstractmethod
    def load(self, frames: range, room: int = 0) -> SpacePoints:
        """Frames and clusters are then numbered from the first of the range. The array holds at least `room` points."""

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

    def prepare(self, end_frame: int) -> None:  # noqa: B027
        """Does the host's share of loading the frames up to this one, say while the device is busy."""

    def fetch_check(self) -> Callable[[], None]:
        """Call the result after the back end's next wait. It refuses what was last loaded, if that is damaged."""
        return lambda: None

    def _cut(self, frames: range) -> tuple[slice, NDArray[np.int32]]:
        starts = self.starts[frames.start : frames.stop + 1]
        return slice(starts[0], starts[-1]), starts - starts[0]


class ClusterInput(Input):
    def __init__(self, clusters: Clusters, decoder: Decoder, backend: Backend, host: CpuBackend) -> None:
        super().__init__(clusters.frames, len(clusters.compact))
        _check_size("bytes of patterns", clusters.patterns.size, MAX_PATTERN_BYTES)
        self._compact, self._patterns, self._decoder = clusters.compact.rebased(), clusters.patterns, decoder
        self._backend, self._host = backend, host
        self._noise: tuple[NDArray[np.uint8], Records] | None = None
        # Where each frame's patterns begin. Only a timeframe that is sliced needs any but the first and the last.
        self._pattern_starts, self._prepared = np.zeros(len(self.frames) + 1, np.int32), 0
        self._pattern_starts[-1] = clusters.patterns.size

    def load(self, frames: range, room: int = 0) -> SpacePoints:
        self.prepare(frames.stop if frames.stop < len(self.frames) else frames.start)
        clusters, starts = self._cut(frames)
        first = self._pattern_starts[frames.start] if frames.start else 0
        patterns = self._patterns[first : self._pattern_starts[frames.stop]]
        compact = self._compact[clusters]
        decoded, self._on_device, self._findings = self._decoder.decode(compact, patterns, starts, room)
        self._verify = partial(self._decoder.verify, compact, patterns.size, int(clusters.start), int)
        if self._noise:
            self._backend.upload_into(decoded.is_noise[: starts[-1]], self._noise[0][clusters])
        return decoded

    def flag_noise(self, decoded: SpacePoints, tally: Array) -> Array | None:
        if self._noise:
            return None
        timeframe = (self._on_device, decoded.frame_starts, decoded.is_noise)
        return noise.flag_noise(self._backend, self._decoder.model, self._decoder.chips, *timeframe, tally)

    def find_noise(self) -> None:
        """It needs all clusters at once, so the host does it for a timeframe of very many slices."""
        if not self._noise:
            fits = noise.bytes_needed(self.clusters, len(self.frames)) < self._backend.pool.capacity
            detector = (self._decoder.model, self._decoder.chips)
            backend, compact = (self._backend, self._compact) if fits else (self._host, self._compact_on_host)
            self._noise = noise.find_noise(backend, *detector, compact, self.starts)

    def hit_starts(self) -> NDArray[np.integer]:
        assert self._noise
        return self.starts - np.searchsorted(np.flatnonzero(self._noise[0]), self.starts)

    def noise_sources(self, fetched: Records | None) -> Records:
        found = self._noise[1] if self._noise else fetched
        return noise.NO_NOISE if found is None else noise.describe_sources(found, self._compact_on_host, self.starts)

    def prepare(self, end_frame: int) -> None:
        frames, host = range(self._prepared, min(end_frame, len(self.frames) - 1)), self._host
        if not frames:
            return
        arrays = (self.starts[frames.start : frames.stop + 1], self._decoder.dictionary, self._patterns_on_host)
        inputs = (self._compact_on_host.moved(host.lend), *map(host.lend, arrays))
        host.kernels("its").find_pattern_ends(1, *inputs, host.stand_in(self._pattern_starts[frames.start :]))
        self._prepared = frames.stop

    def fetch_check(self) -> Callable[[], None]:
        return partial(self._verify, self._backend.fetch(self._findings))

    @cached_property
    def _compact_on_host(self) -> Table:
        """Only slices and noise need it."""
        return self._compact.moved(self._backend.to_host)

    @cached_property
    def _patterns_on_host(self) -> NDArray[np.uint8]:
        return self._backend.to_host(self._patterns)


class PointInput(Input):
    def __init__(self, points: Points, backend: Backend, n_layers: int) -> None:
        super().__init__(points.frames, len(points.points))
        frame_numbers = np.repeat(np.arange(len(self.frames)), self.frames["count"])
        if (points.points["frame"] != frame_numbers).any() or (points.points["layer"] >= n_layers).any():
            raise UserError(f"space points must lie in the frames that list them, and on layers below {n_layers}")
        self._points, self._backend = points.points, backend

    def load(self, frames: range, room: int = 0) -> SpacePoints:
        rows, starts = self._cut(frames)
        points = self._points[rows].copy()
        points["frame"] -= frames.start
        array = self._backend.empty(max(len(points), room), points.dtype)
        self._backend.upload_into(array[: len(points)], points)
        return SpacePoints(array, self._backend.upload(starts), self._backend.zeros(array.size, np.uint8))


def _check_size(what: str, size: int, limit: int) -> None:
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
