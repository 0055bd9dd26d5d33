"""The last word on each track: its outliers and its fit (outliers.h, fit.h)."""

from dataclasses import dataclass

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import record
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import list_flagged
from o2flow.its.clustering.decoding import SpacePoints
from o2flow.its.finding.track_finder import FoundTracks
from o2flow.its.hit_table import HitTable
from o2flow.its.marks import Marks
from o2flow.its.material import upload_material
from o2flow.its.model import NOMINAL_BZ
from o2flow.its.records import TRACK
from o2flow.its.settings import Settings
from o2flow.messages.table import Table
from o2flow.track.state import HYPOTHESES


@dataclass(frozen=True)
class FittedTracks:
    table: Table  # TRACK, in order of frame
    clusters: Array  # [track, layer]
    frame_starts: Array


class TrackFitter:
    def __init__(self, backend: Backend, settings: Settings, bz: float, model: np.void) -> None:
        self._backend, self._kernels = backend, backend.kernels("its")
        self._n_layers = len(settings.detector.layers)
        cuts = record("its::FitCuts", vars(settings.fit))
        self._outlier_weights = record("its::OutlierWeights", settings.outlier_weights)
        inner_radii = model["layers"]["r_min"][: self._n_layers]
        material = upload_material(backend, settings.detector, settings.fit.material, inner_radii)
        rows = [
            {"min_length": one.min_track_length, "start_layers": one.start_layers, "min_pt": one.min_track_pt}
            for one in settings.iterations
        ]
        limits = np.array([record("its::TrackLimits", row) for row in rows])
        limits["min_pt"] *= abs(bz) / NOMINAL_BZ
        self._setup = {"model": model, "cuts": cuts, "particle": HYPOTHESES["pion"].record, "material": material}
        self._setup["limits"] = backend.upload_lasting(limits)

    def drop_outliers(self, decoded: SpacePoints, unused: HitTable, found: FoundTracks, tally: Array) -> None:
        """Few tracks lose a cluster. They are judged again in a launch of their own, where they fill the lanes."""
        backend, no_odds = self._backend, self._backend.empty(0, np.float32)
        inputs = (found, decoded.points, unused.view, self._setup, self._outlier_weights, no_odds)
        with backend.pool.level():
            again = Count(backend.zeros(1, np.int32), found.items.limit)
            listed = (backend.empty(again.limit, np.int32), again.value, tally)
            self._kernels.drop_outliers(found.items, 0, *inputs, *listed)
            self._kernels.drop_outliers(again, 1, *inputs, *listed)

    def fit(
        self, decoded: SpacePoints, found: FoundTracks, first_frame: int, first_cluster: int, tally: Array
    ) -> FittedTracks:
        """Tracks come out in the order of their key clusters, and so of their frames."""
        backend, kernels, count = self._backend, self._kernels, found.items
        result = FittedTracks(
            table=backend.empty_table(count.limit, TRACK),
            clusters=backend.empty(found.clusters.size, np.int32),
            frame_starts=backend.empty(decoded.frames + 1, np.int32),
        )
        with backend.pool.level():
            keys, order = Marks(backend, decoded.points.size), backend.empty(count.limit, np.int32)
            kernels.mark_tracks(count, found, keys, tally)
            kept = Count(keys.count(), count.limit)
            kernels.order_tracks(count, found, keys, order)
            tracks, is_good = backend.empty_table(count.limit, TRACK), backend.empty(count.limit + 1, np.int32)
            kernels.fit_tracks(kept, found, order, decoded.points, self._setup, first_frame, tracks, is_good, tally)
            good, n_good = list_flagged(backend, is_good, kept)
            sources = (good, tracks, found, order, self._n_layers, first_cluster)
            kernels.gather_tracks(n_good, *sources, result.table, result.clusters)
            kernels.find_track_starts(decoded.frames + 1, decoded.frame_starts, keys, is_good, result.frame_starts)
        return result
