"""Fills a run's histograms of the TPC, timeframe by timeframe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.messages.table import Table
from o2flow.qc.facts import TpcDisplay
from o2flow.qc.filling import Filler, sampled_rows
from o2flow.qc.kinematics import drawn_tracks, measured_field
from o2flow.qc.run import Run
from o2flow.tpc.files.track_file import TrackEntry
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR, SECTORS
from o2flow.track.helix import Helices, curvature
from o2flow.track.state import WEAKEST_FIELD

_BARREN_CLUSTERS = 100_000  # So many give hundreds of tracks.
_CLUSTERS_PER_TRACK = 5000  # at most; a healthy TPC has about 120
_DRAWN_TRACKS = 400
_SHOWN_BINS = 3  # of the histogram of time0. They hold the tracks of one collision.
_FIRST_ROWS_X, _LEAST_CLUSTERS = 100.0, 30  # of tracks that are followed to the beam; the first in cm
_DCA_PT, _DCA_TGL = 0.5, 1.0
# These come from the beam, and leave through an end plate well inside its rim.
_STEEP_PT, _STEEP_TGL, _STEEP_DCA = 0.3, 1.2, 3.0
_HALF_A_ROW = 0.4  # cm; so far on average does a track go on beyond its last cluster
_ORIGIN = dict.fromkeys("xyz", np.zeros(1))


class TpcCollector:
    def __init__(self, run: Run, filler: Filler) -> None:
        self._run, self._filler = run, filler
        self._times = np.zeros(0)  # the latest timeframe's histogram of time0

    def add_clusters(self, counts: NDArray[Any]) -> None:
        if counts.shape != (ROWS,):
            raise UserError(f"it has the clusters of {counts.size} rows, but the TPC has {ROWS}")
        self._run.facts.tpc_timeframes += 1
        self._run.histograms["tpc_clusters"].values()[...] += counts.reshape(SECTORS, ROWS_PER_SECTOR)

    def add_tracks(self, entry: TrackEntry, bz: float) -> dict[str, int]:
        """Returns its sums for the trend. It needs only the tracks' table."""
        table, filler = entry.tracks.table.rebased(), self._filler
        earlier = filler.cells["tpc_time0"].copy()
        filler.add_tpc_tracks(table, bool(bz))
        self._times = (filler.cells["tpc_time0"] - earlier)[1:-1]
        self._add_pointing(table, bz)
        filler.expose("TPC timeframes with tracking")
        sums = {"tpc_timeframes": 1, "tpc_tracks": len(table), "tpc_tracks_tracks": len(table) ** 2}
        if entry.row_counts is None:
            return sums
        self.add_clusters(entry.row_counts)
        clusters, used = int(entry.row_counts.sum(dtype=np.int64)), max(int(table["clusters"].sum(dtype=np.int64)), 0)
        is_barren = clusters >= _BARREN_CLUSTERS and len(table) * _CLUSTERS_PER_TRACK < clusters
        filler.expose("those with clusters and no tracks", is_barren)
        filler.expose("their clusters", clusters)
        filler.expose("those on tracks", used)
        products = {"tpc_used_used": used**2, "tpc_used_clusters": used * clusters}
        return sums | {"tpc_clusters": clusters, "tpc_used": used, "tpc_clusters_clusters": clusters**2, **products}

    def fullest_times(self) -> tuple[int, tuple[float, float]]:
        """Of the latest timeframe: the most tracks in so short a stretch of time0, and that stretch."""
        counts, edges = np.convolve(self._times, np.ones(_SHOWN_BINS), "valid"), self._filler.edges["tpc_time0"][0]
        first = counts.argmax()
        return int(counts[first]), (float(edges[first]), float(edges[first + _SHOWN_BINS]))

    def _add_pointing(self, table: Table, bz: float) -> None:
        """Follows a sample of the tracks to the beam line."""
        rows = sampled_rows(len(table))
        rows = rows[(table["inner"]["x"][rows] < _FIRST_ROWS_X) & (table["clusters"][rows] >= _LEAST_CLUSTERS)]
        rows = rows[np.abs(table["inner"]["q2pt"][rows]) * bool(bz) < 1 / _STEEP_PT]
        inner: Any = {name: table["inner"][name][rows] for name in ("x", "alpha", "y", "z", "snp", "tgl", "q2pt")}
        nearest = Helices.of_states(inner, curvature(inner["q2pt"], bz)).approach(_ORIGIN)
        last_z, slope = table["outer"]["z"][rows], np.abs(inner["tgl"])
        is_stiff = (np.abs(inner["q2pt"]) * bool(bz) < 1 / _DCA_PT) & (slope < _DCA_TGL)
        is_steep = (slope > _STEEP_TGL) & (np.abs(nearest.dca_xy) < _STEEP_DCA)
        drift = np.abs(last_z - nearest.dca_z) + _HALF_A_ROW * slope
        for side, is_there in ("a", last_z >= 0), ("c", last_z < 0):
            stiff = is_there & is_stiff
            self._filler.fill(f"tpc_dca_phi_{side}", nearest.phi[stiff] % (2 * np.pi), nearest.dca_xy[stiff])
            self._filler.fill(f"tpc_drift_{side}", drift[is_there & is_steep])


def field_in(entry: TrackEntry) -> float:
    """In kG, or 0 for none. O2's files do not say it, so it is measured there."""
    bz = entry.bz if np.isfinite(entry.bz) else measured_field(entry.tracks.table) or 0.0
    return bz if abs(bz) >= WEAKEST_FIELD else 0.0


def display_of(table: Table, times: tuple[float, float]) -> TpcDisplay:
    rows = np.flatnonzero((table["time0"] >= times[0]) & (table["time0"] < times[1]))
    return TpcDisplay(times, len(rows), drawn_tracks(table, rows, _DRAWN_TRACKS))
