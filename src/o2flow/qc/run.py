"""All that the quality control keeps of a run: its histograms, and a few facts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from hist import Hist, axis

from o2flow.qc.facts import Facts, joined
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS

LAYERS = 7
PULLS = {"dxy": "d_xy", "dz": "d_z", "phi": "φ", "tgl": "tan λ", "q2pt": "q/pT"}


def _even(bins: int, low: float, high: float, label: str) -> axis.Regular:
    return axis.Regular(bins, low, high, label=label)


def _whole(first: int, last: int, label: str) -> axis.Regular:
    return _even(last - first + 1, first - 0.5, last + 0.5, label)


_PT_EDGES = (0.05, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10)
_COUNT_EDGES = np.unique(np.geomspace(1, 2**15, 31).round())
_FITTED_PT = axis.Variable(_PT_EDGES, label="pT (GeV/c)")
_TRUE_PT = axis.Variable(_PT_EDGES[1:], label="true pT (GeV/c)")
_ETA, _PHI = _even(40, -2, 2, "η"), _even(48, 0, 2 * np.pi, "φ (rad)")
_TRUE_ETA = _even(16, -1.6, 1.6, "true η")

_AXES: dict[str, list[Any]] = {
    "pt": [axis.Regular(40, 0.02, 20, transform=axis.transform.log, label="pT (GeV/c)")],
    "eta": [_ETA],
    "phi": [_PHI],
    "eta_phi": [_ETA, _PHI],
    "clusters": [_whole(4, LAYERS, "clusters per track")],
    "layers": [_whole(0, LAYERS - 1, "layer")],
    "chi2": [_even(40, 0, 8, "χ² / ndf")],
    "q2pt": [_even(48, -12, 12, "q/pT (c/GeV)")],
    "tracks_per_frame": [axis.Variable(_COUNT_EDGES, label="tracks in a readout frame")],
    "vertex_x": [_even(3600, -1.8, 1.8, "x (cm)")],
    "vertex_y": [_even(3600, -1.8, 1.8, "y (cm)")],
    "vertex_z": [_even(25, -25, 25, "z (cm)")],
    "contributors": [axis.Variable(_COUNT_EDGES, label="contributors")],
    "vertices_per_frame": [_whole(0, 19, "vertices in a readout frame")],
    # With truth; the first two also with MC labels alone.
    "judged_pt": [_FITTED_PT],
    "fake_pt": [_FITTED_PT],
    "findable_pt": [_TRUE_PT],
    "found_pt": [_TRUE_PT],
    "findable_eta": [_TRUE_ETA],
    "found_eta": [_TRUE_ETA],
    "residual_q2pt": [_TRUE_PT, _even(500, -50, 50, "error of q/pT (%)")],
    "residual_dxy": [_TRUE_PT, _even(2000, -2000, 2000, "error of d_xy (µm)")],
    "residual_dz": [_TRUE_PT, _even(2000, -2000, 2000, "error of d_z (µm)")],
    "residual_vertex_z": [_even(200, -500, 500, "error of the vertex's z (µm)")],
    **{f"pull_{name}": [_even(50, -5, 5, f"pull of {symbol}")] for name, symbol in PULLS.items()},
    "tpc_clusters": [_whole(0, SECTORS - 1, "sector"), _whole(0, ROWS_PER_SECTOR - 1, "pad row")],
}


@dataclass(frozen=True)
class Run:
    facts: Facts
    histograms: dict[str, Hist] = field(default_factory=lambda: {name: Hist(*axes) for name, axes in _AXES.items()})

    def joined_with(self, other: "Run") -> "Run":
        histograms = {name: each + other.histograms[name] for name, each in self.histograms.items()}
        return Run(joined(self.facts, other.facts), histograms)

    def entries(self, name: str) -> int:
        return int(self.histograms[name].values(flow=True).sum())
