"""Joins the slices' tracks, vertices and counts on the host."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.memory import HEADROOM, Array
from o2flow.its.frame_mask import is_written
from o2flow.its.inputs import Input
from o2flow.its.records import CONTRIBUTOR, TRACK, VERTEX, FrameFlag, Reconstruction, Records, with_ranges
from o2flow.its.report import Report, Section
from o2flow.its.settings import Settings
from o2flow.its.slices import Slice
from o2flow.its.track_fitter import FittedTracks
from o2flow.its.vertexer import Vertices


def empty_reconstruction(frames: Records, n_layers: int) -> Reconstruction:
    frames = with_ranges(frames, np.zeros(len(frames), int))
    return Reconstruction(np.zeros(0, TRACK), np.zeros((0, n_layers), np.int32), frames, np.zeros(0, VERTEX), frames)


def shares_clusters(track_clusters: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Per track, whether another has one of its clusters."""
    uses = np.bincount(track_clusters.ravel() + 1, minlength=1)
    uses[0] = 0  # A layer without a cluster.
    return np.asarray((uses[track_clusters + 1] > 1).any(axis=1))


class _Downloads:
    """An array that downloads land in one behind the other, so that a large result is not copied again."""

    def __init__(self, backend: Backend, dtype: DTypeLike) -> None:
        self._backend, self._room, self._size = backend, np.empty(0, dtype), 0

    @property
    def values(self) -> Records:
        return self._room[: self._size]

    def append(self, array: Array, share_done: float) -> None:
        end = self._size + array.size
        if end > len(self._room):
            expected = end if share_done == 1 else int(end / share_done * HEADROOM)
            earlier, self._room = self.values, self._backend.host_array(expected, array.dtype)
            self._room[: self._size] = earlier
        self._backend.download_into(array, self._room[self._size : end])
        self._size = end


class Results:
    def __init__(self, backend: Backend, settings: Settings, source: Input, lists_contributors: bool) -> None:
        self._backend, self._settings, self._source = backend, settings, source
        self.lists_contributors = lists_contributors
        self._n_layers = len(settings.detector.layers)
        self._tracks, self._clusters = _Downloads(backend, TRACK), _Downloads(backend, np.int32)
        self._track_counts, self._flags = np.zeros(len(source.frames), int), np.zeros(len(source.frames), np.uint8)
        self._vertices: list[Records] = []
        self._is_upc: list[Records] = []
        self._contributors = [np.zeros(0, CONTRIBUTOR)]
        self._vertex_count = self._fitted = 0
        self._sections: list[Section] = []
        self.clusters_searched = 0  # Like the sections' counts, it has a frame once for each slice that loads it.

    def add(self, piece: Slice, tracks: FittedTracks, vertices: Vertices, frame_flags: Records) -> None:
        own, whole = piece.own_in_loaded, slice(piece.own.start, piece.own.stop)
        all_starts = self._backend.download(tracks.frame_starts)
        starts = all_starts[own.start : own.stop + 1].tolist()
        share_done = (int(self._source.starts[piece.own.stop]) + 1) / (self._source.clusters + 1)
        self._tracks.append(tracks.records[starts[0] : starts[-1]], share_done)
        self._clusters.append(tracks.clusters[starts[0] * self._n_layers : starts[-1] * self._n_layers], share_done)
        self._track_counts[whole], self._flags[whole] = np.diff(starts), frame_flags[own.start : own.stop]
        self._fitted += int(all_starts[-1])
        self.clusters_searched += int(self._source.starts[piece.loaded.stop] - self._source.starts[piece.loaded.start])
        self._add_vertices(piece, vertices)

    def add_sections(self, sections: list[Section]) -> None:
        self._sections = list(map(Section.plus, sections, self._sections)) or sections

    def finish(self, beam: tuple[float, float], slices: int, seconds: float) -> tuple[Reconstruction, Report]:
        frames, (overall, *iterations) = self._source.frames, self._sections
        vertices, is_upc = np.concatenate(self._vertices), np.concatenate(self._is_upc)
        self._flags[vertices["frame"][is_upc]] |= np.uint8(FrameFlag.UPC)
        result = Reconstruction(
            tracks=self._tracks.values,
            track_clusters=self._clusters.values.reshape(-1, self._n_layers),
            track_frames=with_ranges(frames, self._track_counts),
            vertices=vertices,
            vertex_frames=with_ranges(frames, np.bincount(vertices["frame"], minlength=len(frames))),
        )
        return result, Report(
            device=self._backend.kind,
            beam=beam,
            frame_flags=self._flags,
            vertex_is_upc=is_upc,
            frames_with_vertices=int(np.count_nonzero(result.vertex_frames["count"])),
            contributors=np.concatenate(self._contributors),
            rejected_by_fit=sum(section.counts["tracks"] for section in iterations) - self._fitted,
            slices=slices,
            total_milliseconds=1000 * seconds,
            overall=overall,
            iterations=iterations,
        )

    def _add_vertices(self, piece: Slice, vertices: Vertices) -> None:
        download, own = self._backend.download, piece.own_in_loaded
        starts = download(vertices.frame_starts)
        records = download(vertices.records[: starts[-1]])
        frame = records["frame"]
        kept = (frame >= own.start) & (frame < own.stop) & is_written(records, self._settings.mask)
        self._is_upc.append((np.arange(len(frame)) >= (starts[:-1] + download(vertices.standard_counts))[frame])[kept])
        if self.lists_contributors:
            listed = download(vertices.contributors[: download(vertices.contributor_count)[0]])
            listed = listed[kept[listed["vertex"]]]
            listed["vertex"] = self._vertex_count + (np.cumsum(kept) - 1)[listed["vertex"]]
            listed["cluster"] += self._source.starts[piece.loaded.start]
            self._contributors.append(listed)
        frame += piece.loaded.start
        self._vertices.append(records[kept])
        self._vertex_count += int(np.count_nonzero(kept))
