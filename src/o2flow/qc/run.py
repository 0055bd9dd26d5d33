"""All that the quality control keeps of a run: its histograms, and a few facts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from hist import Hist, axis

from o2flow.qc.facts import Facts, joined
from o2flow.qc.staves import FIRST_CHIPS, FIRST_STAVES, LAYERS
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS

MICRONS = 1e4  # in a cm
SAMPLE, RESIDUAL_SAMPLE = 16_384, 8_192  # the most tracks of a timeframe that the costly histograms look at
# What the histograms rest on that not every timeframe has the inputs for. The tracks are those in a field.
EXPOSURES = ("timeframes with clusters", "their frames", "timeframes with vertexing", "tracks searched for V0s")
TPC_EXPOSURES = (
    *("timeframes without the ITS", "TPC timeframes with tracking", "those with clusters and no tracks"),
    *("their clusters", "those on tracks"),
)
PULLS = {"dxy": "d_xy", "dz": "d_z", "phi": "φ", "tgl": "tan λ", "q2pt": "q/pT"}


def _even(bins: int, low: float, high: float, label: str) -> axis.Regular:
    return axis.Regular(bins, low, high, label=label)


def _logarithmic(bins: int, low: float, high: float, label: str) -> axis.Regular:
    return axis.Regular(bins, low, high, transform=axis.transform.log, label=label)


def _whole(first: int, last: int, label: str) -> axis.Regular:
    return _even(last - first + 1, first - 0.5, last + 0.5, label)


_PT_EDGES = (0.05, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10)
_COUNT_EDGES = np.unique(np.geomspace(1, 2**15, 31).round())
_FITTED_PT = axis.Variable(_PT_EDGES, label="pT (GeV/c)")
_TRUE_PT = axis.Variable(_PT_EDGES[1:], label="true pT (GeV/c)")
_ETA, _PHI = _even(40, -2, 2, "η"), _even(48, 0, 2 * np.pi, "φ (rad)")
_TRUE_ETA = _even(16, -1.6, 1.6, "true η")
_LAYER, _CHIP = _whole(0, LAYERS - 1, "layer"), _whole(0, FIRST_CHIPS[-1] - 1, "chip ID")
_STAVE, _DCA_PHI = (
    _whole(0, FIRST_STAVES[-1] - 1, "stave, counted through all layers"),
    _even(12, 0, 2 * np.pi, "φ (rad)"),
)
_DCA_PT = _logarithmic(12, 0.1, 6.4, "pT (GeV/c)")
_DIRECTIONS = {"y": "across the track", "z": "in z"}
_PT = _logarithmic(40, 0.02, 20, "pT (GeV/c)")
_SECTOR, _TPC_PHI = _whole(0, SECTORS - 1, "sector"), _even(72, 0, 2 * np.pi, "φ (rad)")
_TPC_TRUE_ETA = _even(12, -0.9, 0.9, "true η")

_AXES: dict[str, list[Any]] = {
    "pt": [_PT],
    "eta": [_ETA],
    "phi": [_PHI],
    "eta_phi": [_ETA, _PHI],
    "clusters": [_whole(4, LAYERS, "clusters per track")],
    "layers": [_LAYER],
    "chi2": [_even(40, 0, 8, "χ² / ndf")],
    "q2pt": [_even(48, -12, 12, "q/pT (c/GeV)")],
    "tracks_per_frame": [axis.Variable(_COUNT_EDGES, label="tracks in a readout frame")],
    "vertex_x": [_even(3600, -1.8, 1.8, "x (cm)")],
    "vertex_y": [_even(3600, -1.8, 1.8, "y (cm)")],
    "vertex_z": [_even(25, -25, 25, "z (cm)")],
    "contributors": [axis.Variable(_COUNT_EDGES, label="contributors")],
    "vertices_per_frame": [_whole(0, 19, "vertices in a readout frame")],
    "cluster_sizes": [_LAYER, _whole(1, 15, "pixels")],
    "exposure": [_whole(0, len(EXPOSURES) - 1, ", ".join(EXPOSURES))],
    "field": [_whole(-500, 500, "field (0.1 kG)")],
    # With the primary vertices and the V0s.
    "primary_x": [_even(3600, -1.8, 1.8, "x (cm)")],
    "primary_y": [_even(3600, -1.8, 1.8, "y (cm)")],
    "primary_z": [_even(25, -25, 25, "z (cm)")],
    "primary_contributors": [axis.Variable(_COUNT_EDGES, label="contributors")],
    **{f"dca_{name}_pt": [_DCA_PT, _even(1000, -2000, 2000, f"DCA in {name} (µm)")] for name in ("xy", "z")},
    **{f"dca_{name}_phi": [_DCA_PHI, _even(500, -1000, 1000, f"DCA in {name} (µm)")] for name in ("xy", "z")},
    **{f"dca_pull_{name}": [_even(50, -5, 5, f"DCA in {name} over its error")] for name in ("xy", "z")},
    "mass_k0s": [_even(200, 0.3, 0.7, "mass of π+ π- (GeV/c²)")],
    "mass_lambda": [_even(120, 1.08, 1.2, "mass of p π (GeV/c²)")],
    "armenteros": [_even(60, -1, 1, "asymmetry of the momenta along the V0"), _even(50, 0, 0.25, "qT (GeV/c)")],
    # With the clusters; the last three also need the geometry and the dictionary.
    "chip_clusters": [_CHIP],
    "chip_off": [_CHIP],
    **{
        f"layer_residual_{name}": [_LAYER, _even(1000, -1000, 1000, f"residual {way} (µm)")]
        for name, way in _DIRECTIONS.items()
    },
    **{f"layer_pull_{name}": [_LAYER, _even(200, -10, 10, f"pull {way}")] for name, way in _DIRECTIONS.items()},
    **{f"stave_sums_{name}": [_STAVE, _whole(0, 3, "count, weight, weighted residual, squared pull")] for name in "yz"},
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
    "tpc_clusters": [_SECTOR, _whole(0, ROWS_PER_SECTOR - 1, "pad row")],
    # With the TPC's tracks.
    "tpc_exposure": [_whole(0, len(TPC_EXPOSURES) - 1, ", ".join(TPC_EXPOSURES))],
    "tpc_pt": [_PT],
    "tpc_q2pt": [_even(48, -24, 24, "q/pT (c/GeV)")],
    "tpc_eta_phi": [_ETA, _TPC_PHI],
    **{f"tpc_phi_{side}": [_TPC_PHI] for side in "ac"},
    "tpc_time0": [_even(3648, -512, 57_856, "time0 (time bins)")],  # 128 orbits, and a drift time to either side
    "tpc_length_sector": [_SECTOR, _even(90, -0.5, 179.5, "clusters per track")],
    "tpc_chi2_sector": [_SECTOR, _even(120, 0, 6, "χ² / ndf")],
    "tpc_dedx_p": [_logarithmic(240, 0.05, 20, "p (GeV/c)"), _logarithmic(150, 20, 2000, "dE/dx")],
    "tpc_mip_sector": [_SECTOR, _logarithmic(400, 5, 500, "dE/dx")],
    **{f"tpc_dca_phi_{side}": [_even(18, 0, 2 * np.pi, "φ (rad)"), _even(400, -10, 10, "DCA (cm)")] for side in "ac"},
    **{
        f"tpc_drift_{side}": [_even(240, 190, 310, "from the beam line to the last cluster, in z (cm)")]
        for side in "ac"
    },
    # With their truth; the first two also with MC labels alone.
    **{f"tpc_{name}_pt": [_FITTED_PT] for name in ("judged", "fake")},
    **{f"tpc_{name}_pt": [_TRUE_PT] for name in ("findable", "found", "clone")},
    **{f"tpc_{name}_eta": [_TPC_TRUE_ETA] for name in ("findable", "found")},
    "tpc_residual_q2pt": [_TRUE_PT, _even(500, -25, 25, "error of q/pT (%)")],
    "tpc_pull_q2pt": [_even(50, -5, 5, "pull of q/pT")],
}


def exposure_bin(name: str) -> tuple[str, int]:
    return ("exposure", EXPOSURES.index(name)) if name in EXPOSURES else ("tpc_exposure", TPC_EXPOSURES.index(name))


@dataclass(frozen=True)
class Run:
    facts: Facts
    histograms: dict[str, Hist] = field(default_factory=lambda: {name: Hist(*axes) for name, axes in _AXES.items()})

    def joined_with(self, other: "Run") -> "Run":
        histograms = {name: each + other.histograms[name] for name, each in self.histograms.items()}
        return Run(joined(self.facts, other.facts), histograms)

    def entries(self, name: str) -> int:
        return int(self.histograms[name].values(flow=True).sum())

    def exposure(self, name: str) -> int:
        histogram, place = exposure_bin(name)
        return int(self.histograms[histogram].values()[place])

    def timeframes_of(self, name: str) -> int:
        """Those in which this histogram could be filled."""
        if name.startswith("tpc"):
            return self.exposure("TPC timeframes with tracking")
        return self.exposure("timeframes with vertexing") if name.startswith("primary") else self.its_timeframes

    @property
    def its_timeframes(self) -> int:
        return self.facts.timeframes - self.exposure("timeframes without the ITS")

    @property
    def detectors(self) -> list[str]:
        """Those whose tracks it has had. A run of no timeframe counts as the ITS's."""
        has_tpc = self.exposure("TPC timeframes with tracking") or self.exposure("timeframes without the ITS")
        return ["ITS"] * bool(self.its_timeframes or not has_tpc) + ["TPC"] * bool(has_tpc)

    @property
    def field_strength(self) -> float:
        """The mean over the timeframes in kG, without its sign. NaN if none has told."""
        timeframes = self.histograms["field"]
        total = timeframes.values().sum()
        return float(np.abs(timeframes.axes[0].centers) @ timeframes.values() / total / 10) if total else np.nan
