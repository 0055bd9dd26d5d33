"""Joins the slices' tracks, vertices and counts on the host."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.memory import HEADROOM, Array
from o2flow.compute.slices import Slice
from o2flow.its.clustering.inputs import Input
from o2flow.its.finding.track_fitter import FittedTracks
from o2flow.its.records import CONTRIBUTOR, TRACK, VERTEX, FrameFlag, Reconstruction, Records, with_ranges
from o2flow.its.report import Recorders, Report, Section
from o2flow.its.seeding.dead_parts import find_dead_parts
from o2flow.its.seeding.frame_mask import is_written
from o2flow.its.seeding.vertexer import Vertices
from o2flow.its.settings import Settings
from o2flow.its.track_yield import Yield
from o2flow.messages.table import Table, pitch_for

_MASKED = int(FrameFlag.MASKED_BY_CLUSTERS | FrameFlag.MASKED_BY_VERTICES)


def empty_reconstruction(frames: Records, n_layers: int) -> Reconstruction:
    frames = with_ranges(frames, np.zeros(len(frames), int))
    no_clusters = np.zeros((0, n_layers), np.int32)
    return Reconstruction(Table.empty(0, TRACK), no_clusters, frames, Table.empty(0, VERTEX), frames)


def shares_clusters(track_clusters: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Per track, whether another has one of its clusters."""
    uses = np.bincount(track_clusters.ravel() + 1, minlength=1)
    uses[0] = 0  # A layer without a cluster.
    return np.asarray((uses[track_clusters + 1] > 1).any(axis=1))


class Found(NamedTuple):
    """What the stages have left on the device, for one slice."""

    tracks: FittedTracks
    vertices: Vertices
    frame_flags: Records  # On the host.
    findings: Array  # The survey's.
    multi_pixel: Array
    noise_sources: Array | None
    recorders: Recorders


class Extents(NamedTuple):
    """How much of its room a slice has filled, frame by frame."""

    track_starts: Records
    vertex_starts: Records
    standard_counts: Records
    contributor_count: Records | None

    @classmethod
    def fetch(cls, backend: Backend, tracks: FittedTracks, vertices: Vertices) -> Self:
        count = backend.fetch(vertices.contributor_count) if vertices.contributors.size else None
        starts = backend.fetch(tracks.frame_starts), backend.fetch(vertices.frame_starts)
        return cls(*starts, backend.fetch(vertices.standard_counts), count)


class _TrackRoom:
    """The slices' tracks land here one behind the other, so that a large result is not copied again."""

    def __init__(self, backend: Backend, n_layers: int) -> None:
        self._backend, self._n_layers, self._size = backend, n_layers, 0
        self._tracks, self._clusters = Table.empty(0, TRACK), np.empty((0, n_layers), np.int32)

    @property
    def filled(self) -> tuple[Table, NDArray[np.int32]]:
        return self._tracks[: self._size], self._clusters[: self._size]

    def fetch(self, tracks: FittedTracks, first: int, end: int, share_done: float, take_memory: TakeMemory) -> None:
        size, layers = self._size + end - first, self._n_layers
        if size > len(self._tracks):
            capacity = size if share_done == 1 else int(size / share_done * HEADROOM)
            self._move(capacity, self._backend.host_bytes if self._size else take_memory)
        self._backend.fetch_rows(tracks.table[first:end], self._tracks[self._size :])
        self._backend.fetch_into(tracks.clusters[first * layers : end * layers], self._clusters[self._size :])
        self._size = size

    def _move(self, capacity: int, take_memory: TakeMemory) -> None:
        earlier, border = self.filled, pitch_for(capacity) * TRACK.itemsize
        memory = take_memory(border + capacity * self._n_layers * self._clusters.itemsize)
        self._tracks = Table(memory[:border], TRACK, pitch_for(capacity), capacity)
        self._clusters = memory[border:].view(np.int32).reshape(capacity, self._n_layers)
        if self._size:
            self._tracks[: self._size].fill(earlier[0])
            self._clusters[: self._size] = earlier[1]


class Results:
    def __init__(self, backend: Backend, settings: Settings, source: Input, lists_contributors: bool) -> None:
        self._backend, self._settings, self._source = backend, settings, source
        self.lists_contributors = lists_contributors
        self._room = _TrackRoom(backend, len(settings.detector.layers))
        self._track_counts, self._flags = np.zeros(len(source.frames), int), np.zeros(len(source.frames), np.uint8)
        self._vertices: list[Records] = []
        self._is_upc: list[Records] = []
        self._contributors = [np.zeros(0, CONTRIBUTOR)]
        self._vertex_count = self._fitted = 0
        self._sections: list[Section] = []
        self._noise: Records | None = None
        self._multi_pixel: list[tuple[Slice, Records]] = []
        self.clusters_searched = 0  # Like the sections' counts, it has a frame once for each slice that loads it.

    def fetch_tracks(self, piece: Slice, tracks: FittedTracks, extents: Extents, take_memory: TakeMemory) -> None:
        own, source = piece.own_in_loaded, self._source
        starts = extents.track_starts[own.start : own.stop + 1]
        share_done = (int(source.starts[piece.own.stop]) + 1) / (source.clusters + 1)
        self._room.fetch(tracks, int(starts[0]), int(starts[-1]), share_done, take_memory)
        self._track_counts[piece.own.start : piece.own.stop] = starts[1:] - starts[:-1]
        self._fitted += int(extents.track_starts[-1])
        self.clusters_searched += int(source.starts[piece.loaded.stop] - source.starts[piece.loaded.start])

    def fetch_vertices(self, vertices: Vertices, extents: Extents) -> tuple[Records, Records | None]:
        """With their contributors, if those are listed."""
        fetch, count = self._backend.fetch, extents.contributor_count
        records = fetch(vertices.records[: extents.vertex_starts[-1]])
        return records, None if count is None else fetch(vertices.contributors[: count[0]])

    def fetch_health(self, piece: Slice, found: Found, overall: Section) -> None:
        """After the tracks. A whole timeframe with plenty of those needs no count of its particles."""
        is_whole, least = len(piece.own) == len(self._flags), self._settings.min_tracks_per_particle
        if not is_whole or 2 * self._fitted < least * self._source.clusters:
            self._multi_pixel.append((piece, self._backend.fetch(found.multi_pixel)))
        if found.noise_sources and (count := overall.counts["noise sources"]):
            self._noise = self._backend.fetch(found.noise_sources[:count])

    def add_vertices(self, piece: Slice, records: Records, listed: Records | None, extents: Extents) -> None:
        own, frame = piece.own_in_loaded, records["frame"]
        kept = (frame >= own.start) & (frame < own.stop) & is_written(records, self._settings.mask)
        first_upc = extents.vertex_starts[:-1] + extents.standard_counts
        self._is_upc.append((np.arange(len(frame)) >= first_upc[frame])[kept])
        if listed is not None:
            listed = listed[kept[listed["vertex"]]]
            listed["vertex"] = self._vertex_count + (np.cumsum(kept) - 1)[listed["vertex"]]
            listed["cluster"] += self._source.starts[piece.loaded.start]
            self._contributors.append(listed)
        frame += piece.loaded.start
        self._vertices.append(records.compress(kept))
        self._vertex_count += len(self._vertices[-1])

    def add_report(self, piece: Slice, sections: list[Section], frame_flags: Records) -> None:
        own = piece.own_in_loaded
        self._flags[piece.own.start : piece.own.stop] = frame_flags[own.start : own.stop]
        self._sections = list(map(Section.plus, sections, self._sections)) or sections

    def finish(self, findings: np.void, model: np.void, seconds: float) -> tuple[Reconstruction, Report]:
        frames, (overall, *iterations) = self._source.frames, self._sections
        vertices, is_upc = _joined(self._vertices), _joined(self._is_upc)
        self._flags[vertices["frame"][is_upc]] |= np.uint8(FrameFlag.UPC)
        result = Reconstruction(
            *self._room.filled,
            track_frames=with_ranges(frames, self._track_counts),
            vertices=Table.of(vertices),
            vertex_frames=with_ranges(frames, np.bincount(vertices["frame"], minlength=len(frames))),
        )
        return result, Report(
            device=self._backend.kind,
            beam=findings["beam"].item()[:2],
            frame_flags=self._flags,
            vertex_is_upc=is_upc,
            frames_with_vertices=int(np.count_nonzero(result.vertex_frames["count"])),
            contributors=_joined(self._contributors),
            slices=len(self._vertices),
            total_milliseconds=1000 * seconds,
            overall=overall,
            iterations=iterations,
            noise=self._source.noise_sources(self._noise),
            dead_parts=find_dead_parts(findings["coverage"], model, result, self._settings.has_vertexer),
            track_yield=Yield(len(result.tracks), self._searched_multi_pixel(), model),
        )

    def _searched_multi_pixel(self) -> NDArray[np.int64]:
        total = np.zeros(len(self._settings.detector.layers), np.int64)
        for piece, counts in self._multi_pixel:
            is_searched = self._flags[piece.own.start : piece.own.stop] & _MASKED == 0
            own = piece.own_in_loaded
            total += counts.reshape(-1, len(total))[own.start : own.stop][is_searched].sum(axis=0)
        return total


def _joined(parts: list[Records]) -> Records:
    """Most timeframes have one slice, and NumPy is slow to join records."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
