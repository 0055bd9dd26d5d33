"""One timeframe's way through the stages: clusters go up once, and tracks and vertices come down once.

Every array is sized from the number of clusters, and every count stays on the device, so the host waits only at the
end.
"""

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.gpu import GpuChoice
from o2flow.its.decoding import Decoder, SpacePoints
from o2flow.its.hit_table import HitTable
from o2flow.its.model import make_model
from o2flow.its.records import Clusters, Conditions, Points, Reconstruction, Records
from o2flow.its.report import Recorder, Report
from o2flow.its.settings import Settings
from o2flow.its.track_finder import FoundTracks, TrackFinder
from o2flow.its.track_fitter import FittedTracks, TrackFitter
from o2flow.its.vertexer import Vertexer, Vertices


def open_tracker_backend(name: str, settings: Settings, lane: int = 0) -> Backend:
    return open_backend(name, settings.threads, settings.memory_limit, GpuChoice(lane))


class Tracker:
    """Call set_conditions before the first timeframe. No other state passes from one timeframe to the next."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self._settings = backend, settings
        for folder in ("compute", "its"):  # Compiles them now, not inside the first timeframe.
            backend.kernels(folder)
        self._n_layers = len(settings.detector.layers)

    def set_conditions(self, conditions: Conditions) -> None:
        self._prepare(conditions.bz, conditions.chips)
        self._decoder = Decoder(self._backend, conditions, self._model)

    def set_field(self, bz: float) -> None:
        """Instead of set_conditions, for timeframes of Points."""
        self._prepare(bz, None)

    def _prepare(self, bz: float, chips: Records | None) -> None:
        self._model = model = make_model(self._settings, bz, chips)
        self._vertexer = Vertexer(self._backend, self._settings.vertexer, model)
        self._finder = TrackFinder(self._backend, self._settings, bz, model)
        self._fitter = TrackFitter(self._backend, self._settings, model)

    def space_points(self, clusters: Clusters) -> Records:
        """Decoding alone."""
        with self._backend.pool.level():
            decoded, check = self._decoder.decode(clusters)
            self._decoder.verify(clusters, check)
            return self._backend.download(decoded.points)

    def run(self, clusters: Clusters | Points) -> tuple[Reconstruction, Report]:
        backend = self._backend
        with backend.pool.level():
            overall, *iterations = (Recorder(backend) for _ in range(1 + len(self._settings.iterations)))
            with overall.stage("decoding"):
                if isinstance(clusters, Points):
                    starts = np.append(0, np.cumsum(clusters.frames["count"])).astype(np.int32)
                    decoded = SpacePoints(backend.upload(clusters.points), backend.upload(starts))
                else:
                    decoded, check = self._decoder.decode(clusters)
            found = FoundTracks.empty(backend, decoded.points.size, self._n_layers)
            vertices = self._vertexer.make_room(decoded)
            with backend.pool.level():
                with overall.stage("index tables"):
                    table = HitTable(backend, self._model, decoded)
                self._vertexer.run(table, vertices, overall)
                self._finder.run(table, vertices, found, iterations)
                with overall.stage("rivals"):
                    self._fitter.drop_doubtful_clusters(decoded, table, found)
            with overall.stage("fit"):
                fitted = self._fitter.fit(decoded, found)
            with overall.stage("download"):
                if isinstance(clusters, Clusters):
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

    def _download(self, frames: Records, tracks: FittedTracks, vertices: Vertices) -> Reconstruction:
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
