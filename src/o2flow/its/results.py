"""Downloads the slices' tracks, vertices and counts, and joins them on the host."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.memory import HEADROOM, Array
from o2flow.compute.parcel import Parcel
from o2flow.compute.slices import Slice
from o2flow.compute.timing import StageTimer
from o2flow.its.beam_type import BeamType
from o2flow.its.clustering.inputs import Input
from o2flow.its.finding.track_fitter import FittedTracks
from o2flow.its.records import CONTRIBUTOR, TRACK, FrameFlag, Reconstruction, Records, VertexingMode, with_ranges
from o2flow.its.report import Recorders, Report, Section
from o2flow.its.seeding.dead_parts import find_dead_parts
from o2flow.its.seeding.frame_mask import is_written
from o2flow.its.seeding.vertexer import Vertices, split_counts
from o2flow.its.sequel import Sequel
from o2flow.its.settings import Settings
from o2flow.its.track_yield import Yield
from o2flow.messages.table import Table, pitch_for

USUAL_VERTICES = 2048  # So many come down with the counts.
_MASKED, _UPC = int(FrameFlag.MASKED_BY_CLUSTERS | FrameFlag.MASKED_BY_VERTICES), np.uint8(FrameFlag.UPC)


def shares_clusters(track_clusters: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Per track, whether another has one of its clusters."""
    uses = np.bincount(track_clusters.ravel() + 1, minlength=1)
    uses[0] = 0  # A layer without a cluster.
    return np.asarray((uses[track_clusters + 1] > 1).any(axis=1))


def vertexing_modes(settings: Settings, vertex_frames: Records, flags: Records) -> NDArray[np.uint8]:
    """As in O2, the UPC iteration also claims the frames in which neither pass has found a vertex."""
    modes = np.full(len(flags), VertexingMode.STANDARD if settings.has_vertexer else VertexingMode.NONE, np.uint8)
    if any(iteration.upc for iteration in settings.iterations):
        has_none = (vertex_frames["count"] == 0) & (flags & FrameFlag.MASKED_BY_VERTICES == 0)
        modes[has_none | (flags & FrameFlag.UPC != 0)] = VertexingMode.UPC
    return modes


class Found(NamedTuple):
    """What the stages have left on the device, for one slice."""

    tracks: FittedTracks
    vertices: Vertices
    frame_flags: Records  # On the host.
    summary: Parcel  # All that the host needs to know before it asks for the rest.
    multi_pixel: Array
    noise_sources: Array | None
    recorders: Recorders
    further: Any = None  # What a Sequel's stages have left.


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

    def bytes_for(self, tracks: int) -> int:
        return pitch_for(tracks) * TRACK.itemsize + tracks * self._n_layers * self._clusters.itemsize

    def _move(self, capacity: int, take_memory: TakeMemory) -> None:
        earlier, border = self.filled, pitch_for(capacity) * TRACK.itemsize
        memory = take_memory(self.bytes_for(capacity))
        self._tracks = Table(memory[:border], TRACK, pitch_for(capacity), capacity)
        self._clusters = memory[border:].view(np.int32).reshape(capacity, self._n_layers)
        if self._size:
            self._tracks[: self._size].fill(earlier[0])
            self._clusters[: self._size] = earlier[1]


class Results:
    def __init__(self, backend: Backend, settings: Settings, source: Input, sequel: Sequel | None) -> None:
        self._backend, self._settings, self._source, self._sequel = backend, settings, source, sequel
        self._sample: tuple[Table, NDArray[np.int32]] | None = None
        self._room = _TrackRoom(backend, len(settings.detector.layers))
        self._track_counts, self._flags = np.zeros(len(source.frames), int), np.zeros(len(source.frames), np.uint8)
        self._vertices: list[Records] = []
        self._is_upc: list[Records] = []
        self._contributors = [np.zeros(0, CONTRIBUTOR)]
        self._vertex_count = 0
        self._sections: list[Section] = []
        self._noise: Records | None = None
        self._multi_pixel: list[tuple[Slice, Records]] = []
        self.clusters_searched = 0  # Like the sections' counts, it has a frame once for each slice that loads it.

    def collect(self, piece: Slice, found: Found, timer: StageTimer, take_memory: TakeMemory) -> None:
        """It waits for the device twice: for how much of its room the slice has filled, and then for that much.

        As a rule, the host does its own work on the vertices while the tracks come down.
        """
        backend, vertices = self._backend, found.vertices
        # Not asked for earlier: copies that wait for kernels could hold up another timeframe's download.
        track_starts, counts, records, tallies, self._findings, decoding = found.summary.download()
        self._source.verify(decoding)
        vertex_starts, standard_counts, _, contributor_count = split_counts(counts)
        timer.resume()
        with timer.stage("download"):
            self._fetch_tracks(piece, found, track_starts, take_memory)
            count, listed = int(vertex_starts[-1]), None
            if has_more_vertices := count > len(records) or vertices.contributors.size:
                records = backend.fetch(vertices.records[:count])
            if vertices.contributors.size:
                listed = backend.fetch(vertices.contributors[: contributor_count[0]])
        overall, *iterations = found.recorders.sections(tallies)
        self._fetch_health(piece, found, int(track_starts[-1]), overall)
        self._flags[piece.own.start : piece.own.stop] = _own(piece, found.frame_flags)
        backend.do_chores()
        if has_more_vertices:
            backend.wait()
        self._add_vertices(piece, records[:count], listed, vertex_starts[:-1] + standard_counts)
        if piece.own.stop == len(self._flags):
            self._join()
        if not has_more_vertices:
            backend.wait()
        sections = [overall.with_times(timer.milliseconds()), *iterations]
        self._sections = list(map(Section.plus, sections, self._sections)) or sections

    def _fetch_tracks(self, piece: Slice, found: Found, starts: Records, take_memory: TakeMemory) -> None:
        own, source, room, spare = piece.own_in_loaded, self._source, self._room, None
        first, end = int(starts[own.start]), int(starts[own.stop])
        share_done = (int(source.starts[piece.own.stop]) + 1) / (source.clusters + 1)
        if (sequel := self._sequel) and found.further is not None:
            sample = None if sequel.wants_tracks else sequel.sample(found.further, end)  # ahead of the long copies
            spare = sequel.fetch(found.further, take_memory, room.bytes_for(end) * sequel.wants_tracks)
            self._sample = None if spare is None else sample
        if not self._sample:
            room.fetch(found.tracks, first, end, share_done, take_memory if spare is None else lambda _: spare)
        self._track_counts[piece.own.start : piece.own.stop] = _own(piece, starts[1:] - starts[:-1])
        self.clusters_searched += int(source.starts[piece.loaded.stop] - source.starts[piece.loaded.start])

    def _fetch_health(self, piece: Slice, found: Found, tracks: int, overall: Section) -> None:
        """A whole timeframe with plenty of tracks needs no count of its particles."""
        is_whole, least = len(piece.own) == len(self._flags), self._settings.min_tracks_per_particle
        if not is_whole or 2 * tracks < least * self._source.clusters:
            self._multi_pixel.append((piece, self._backend.fetch(found.multi_pixel)))
        if found.noise_sources and (count := overall.counts["noise sources"]):
            self._noise = self._backend.fetch(found.noise_sources[:count])

    def _add_vertices(self, piece: Slice, records: Records, listed: Records | None, first_upc: Records) -> None:
        own, frame, mask = piece.own_in_loaded, records["frame"], self._settings.mask
        is_upc = np.arange(len(frame)) >= first_upc[frame]
        if len(own) == len(self._flags) and listed is None and not mask.contributors:  # All stay as they are.
            self._vertices, self._is_upc = [records], [is_upc]
            return
        kept = (frame >= own.start) & (frame < own.stop) & is_written(records, mask)
        self._is_upc.append(is_upc[kept])
        if listed is not None:
            listed = listed[kept[listed["vertex"]]]
            listed["vertex"] = self._vertex_count + (np.cumsum(kept) - 1)[listed["vertex"]]
            listed["cluster"] += self._source.starts[piece.loaded.start]
            self._contributors.append(listed)
        frame += piece.loaded.start
        self._vertices.append(records.compress(kept))
        self._vertex_count += len(self._vertices[-1])

    def _join(self) -> None:
        frames, vertices = self._source.frames, _joined(self._vertices)
        self._flags[vertices["frame"][_joined(self._is_upc)]] |= _UPC
        self._result = Reconstruction(
            *(self._sample or self._room.filled),
            track_frames=with_ranges(frames, self._track_counts),
            vertices=Table.of(vertices),
            vertex_frames=with_ranges(frames, np.bincount(vertices["frame"], minlength=len(frames))),
        )

    def finish(
        self, model: np.void, seconds: float, beam_type: BeamType, chips_off: int
    ) -> tuple[Reconstruction, Report]:
        result, findings, (overall, *iterations) = self._result, self._findings[0], self._sections
        return result, Report(
            device=self._backend.kind,
            beam=findings["beam"].item()[:2],
            frame_flags=self._flags,
            vertex_is_upc=_joined(self._is_upc),
            frames_with_vertices=int(np.count_nonzero(result.vertex_frames["count"])),
            contributors=_joined(self._contributors),
            slices=len(self._vertices),
            total_milliseconds=1000 * seconds,
            overall=overall,
            iterations=iterations,
            noise=self._source.noise_sources(self._noise),
            dead_parts=find_dead_parts(findings["coverage"], model, result, self._settings.has_vertexer),
            track_yield=Yield(int(self._track_counts.sum()), self._searched_multi_pixel(), model),
            repeats=overall.counts["repeats"],
            beam_type=beam_type,
            chips_off=chips_off,
        )

    def _searched_multi_pixel(self) -> NDArray[np.int64]:
        total = np.zeros(len(self._settings.detector.layers), np.int64)
        for piece, counts in self._multi_pixel:
            is_searched = self._flags[piece.own.start : piece.own.stop] & _MASKED == 0
            total += _own(piece, counts.reshape(-1, len(total)))[is_searched].sum(axis=0)
        return total


def _own(piece: Slice, by_loaded_frame: Records) -> Records:
    return by_loaded_frame[piece.own.start - piece.loaded.start : piece.own.stop - piece.loaded.start]


def _joined(parts: list[Records]) -> Records:
    """Most timeframes have one slice, and NumPy is slow to join records."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
