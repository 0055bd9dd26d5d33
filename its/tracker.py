"""One timeframe's way through the stages: clusters go up once, and tracks and vertices come down once.

Every array is sized from the number of clusters, and every count stays on the device, so the host waits only at the
end.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, list_flagged, sort_by_key
from o2flow.its.decoding import Decoder, SpacePoints
from o2flow.its.hit_table import HitTable
from o2flow.its.model import make_model
from o2flow.its.records import TRACK, Clusters, Conditions, Reconstruction, Records
from o2flow.its.report import Recorder, Report
from o2flow.its.settings import Settings
from o2flow.its.track_finder import FoundTracks, TrackFinder
from o2flow.its.vertexer import Vertexer, Vertices

_FIT_CUTS = np.dtype([("max_cluster_chi2", "f4"), ("max_chi2_per_ndf", "f4")])


@dataclass(frozen=True)
class _FittedTracks:
    records: Array
    clusters: Array
    frame_starts: Array


class Tracker:
    """Call set_conditions before the first timeframe. No other state passes from one timeframe to the next."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self._settings = backend, settings
        self._kernels = backend.kernels("its")
        backend.kernels("compute")  # Compiles them now, not inside the first timeframe.
        self._n_layers = len(settings.detector.layers)
        self._fit_cuts = np.array([(settings.max_cluster_chi2, settings.max_chi2_per_ndf)], _FIT_CUTS)[0]

    def set_conditions(self, conditions: Conditions) -> None:
        self._model = model = make_model(self._settings, conditions)
        self._decoder = Decoder(self._backend, conditions, model)
        self._vertexer = Vertexer(self._backend, self._settings.vertexer, model)
        self._finder = TrackFinder(self._backend, self._settings, conditions.bz, model)

    def space_points(self, clusters: Clusters) -> Records:
        """Decoding alone."""
        with self._backend.pool.level():
            decoded, check = self._decoder.decode(clusters)
            self._decoder.verify(clusters, check)
            return self._backend.download(decoded.points)

    def run(self, clusters: Clusters) -> tuple[Reconstruction, Report]:
        backend = self._backend
        with backend.pool.level():
            overall, *iterations = (Recorder(backend) for _ in range(1 + len(self._settings.iterations)))
            with overall.stage("decoding"):
                decoded, check = self._decoder.decode(clusters)
            found = FoundTracks.empty(backend, decoded.points.size, self._n_layers)
            with overall.stage("index tables"):
                table = HitTable(backend, self._model, decoded)
            vertices = self._vertexer.run(table, overall)
            self._finder.run(table, vertices, found, iterations)
            with overall.stage("fit"):
                fitted = self._fit(decoded, found)
            with overall.stage("download"):
                self._decoder.verify(clusters, check)
                result = self._download(clusters.frames, fitted, vertices)
            beam = backend.download(vertices.beam)[0]
            sections = [recorder.section() for recorder in iterations]
            return result, Report(
                device=backend.kind,
                beam=(float(beam["x"]), float(beam["y"])),
                vertices=len(result.vertices),
                rejected_by_fit=sum(section.counts["tracks"] for section in sections) - len(result.tracks),
                overall=overall.section(),
                iterations=sections,
            )

    def _fit(self, decoded: SpacePoints, found: FoundTracks) -> _FittedTracks:
        """Tracks come out in the order of their outermost clusters, and so of their frames."""
        backend, kernels = self._backend, self._kernels
        count = Count(found.total, found.iteration.size)
        result = _FittedTracks(
            backend.empty(count.limit, TRACK),
            backend.empty(found.clusters.size, np.int32),
            backend.zeros(decoded.frames + 1, np.int32),
        )
        with backend.pool.level():
            order, _ = sort_by_key(backend, found.outermost_cluster, count, decoded.points.size)
            tracks, is_good = backend.empty(count.limit, TRACK), backend.empty(count.limit + 1, np.int32)
            kernels.fit_tracks(count, found, order, decoded.points, self._model, self._fit_cuts, tracks, is_good)
            good, n_good = list_flagged(backend, is_good, count)
            outputs = (result.records, result.clusters, result.frame_starts)
            kernels.gather_tracks(n_good, good, tracks, found, order, self._n_layers, *outputs)
            exclusive_scan(backend, result.frame_starts, decoded.frames)
        return result

    def _download(self, frames: Records, tracks: _FittedTracks, vertices: Vertices) -> Reconstruction:
        download = self._backend.download
        track_starts, vertex_starts = download(tracks.frame_starts), download(vertices.frame_starts)
        n_tracks = int(track_starts[-1])
        return Reconstruction(
            tracks=download(tracks.records[:n_tracks]),
            track_clusters=download(tracks.clusters[: n_tracks * self._n_layers]).reshape(n_tracks, self._n_layers),
            track_frames=_with_ranges(frames, track_starts),
            vertices=download(vertices.records[: int(vertex_starts[-1])]),
            vertex_frames=_with_ranges(frames, vertex_starts),
        )


def _with_ranges(frames: Records, starts: NDArray[np.int32]) -> Records:
    frames = frames.copy()
    frames["first"], frames["count"] = starts[:-1], np.diff(starts)
    return frames
