"""Fills histograms in their own memory: through the kernels those that have an entry for each cluster or track."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import host_backend
from o2flow.compute.headers import constant, dtype_of, record
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.records import (
    COLUMN_PITCH,
    FIRST_COLUMN_Z,
    FIRST_ROW_X,
    ITS_CHIPS,
    NO_TOPOLOGY,
    ROW_PITCH,
    Reconstruction,
    Records,
)
from o2flow.messages.table import Table
from o2flow.qc.run import RESIDUAL_SAMPLE, SAMPLE, Run, exposure_bin
from o2flow.qc.staves import FIRST_CHIPS, LAYERS, STAVE_OF_CHIP
from o2flow.track.material import scattering_of
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, WEAKEST_FIELD

_BLOCK = constant("qc::kBlock")
_PATTERNS = 1 << LAYERS
_LAYERS_OF_PATTERN = np.arange(_PATTERNS)[:, None] >> np.arange(LAYERS) & 1
_CLUSTERS_OF_PATTERN = _LAYERS_OF_PATTERN.sum(axis=1)


class Geometry:
    """What the residuals need to place a cluster."""

    def __init__(self, chips: Records, dictionary: Records) -> None:
        if len(chips) != ITS_CHIPS:
            raise UserError(f"the geometry has {len(chips)} chips, but the ITS has {ITS_CHIPS}")
        across, _, along, centre = chips["to_global"].transpose(2, 0, 1)
        sensors = np.empty(ITS_CHIPS, dtype_of("qc::Sensor"))
        sensors["origin"] = centre + FIRST_ROW_X * across + FIRST_COLUMN_Z * along
        sensors["per_row"], sensors["per_column"] = -ROW_PITCH * across, COLUMN_PITCH * along
        sensors["cosine"], sensors["sine"] = np.cos(chips["alpha"]), np.sin(chips["alpha"])
        sensors["stave"] = STAVE_OF_CHIP
        shapes = np.zeros(NO_TOPOLOGY + 1, dtype_of("qc::Shape"))
        shapes["variance_y"] = shapes["variance_z"] = constant("qc::kUnplacedVariance")
        known = dictionary[ids := np.flatnonzero(dictionary["is_group"][:NO_TOPOLOGY] == 0)]
        shapes["row"][ids], shapes["column"][ids] = -known["x"] / ROW_PITCH, known["z"] / COLUMN_PITCH
        shapes["variance_y"][ids], shapes["variance_z"][ids] = known["variance_x"], known["variance_z"]
        layers = load_detector().layers
        self.setup = {
            "sensors": host_backend().lend(sensors),
            "shapes": host_backend().lend(shapes),
            "first_chips": FIRST_CHIPS.astype(np.int32),
            "radii": np.array([layer.radius for layer in layers], np.float32),
            "scattering": scattering_of([layer.x_over_x0 for layer in layers]).astype(np.float32),
        }


class Filler:
    """No two of its `add_` calls fill the same histogram, so they may run side by side."""

    def __init__(self, run: Run) -> None:
        self._histograms, self._lend, self._kernels = run.histograms, host_backend().lend, host_backend().kernels("qc")
        self._lent: dict[str, np.void] = {}
        self.cells = {name: each.values(flow=True) for name, each in run.histograms.items()}  # with under- and overflow
        self.edges = {name: [axis.edges for axis in each.axes] for name, each in run.histograms.items()}

    def fill(self, name: str, *values: Any, weight: Any = 1.0) -> None:
        """For a few values, at a tenth of what a call of Hist.fill costs."""
        bins = tuple(edges.searchsorted(each, "right") for edges, each in zip(self.edges[name], values, strict=True))
        np.add.at(self.cells[name], bins, weight)

    def expose(self, name: str, count: int = 1) -> None:
        histogram, place = exposure_bin(name)
        self.cells[histogram][1 + place] += count

    def add_clusters(self, clusters: Table) -> None:
        counts = np.zeros(ITS_CHIPS + 1, np.int32)
        self._kernels.count_chips(1, self._lend(clusters["chip"]), self._lend(counts))
        self.cells["chip_clusters"][1:] += counts

    def add_momenta(self, tracks: Table) -> None:
        filled = map(self._for_kernel, ("pt", "q2pt", "eta_phi"))
        self._kernels.count_momenta(len(tracks), tracks["inner"].rebased().moved(self._lend), *filled)
        for axis, name in enumerate(("phi", "eta")):
            self.cells["eta_phi"].sum(axis=axis, out=self.cells[name])

    def add_cluster_sizes(self, tracks: Table) -> None:
        sizes = self._lend(tracks["cluster_sizes"]), self._for_kernel("cluster_sizes")
        self._kernels.count_cluster_sizes(*_sample(len(tracks), SAMPLE), *sizes)

    def count_fits(self, result: Reconstruction, rows: slice) -> NDArray[np.int32]:
        """For add_fits: by set of layers, and then by χ². It fills nothing, so several may run side by side."""
        counts, chi2 = np.zeros(_PATTERNS + self.cells["chi2"].size, np.int32), result.tracks["chi2"][rows]
        inputs = map(self._lend, (result.track_clusters[rows].ravel(), chi2))
        outputs = map(self._lend, (counts[_PATTERNS:], counts[:_PATTERNS]))
        self._kernels.count_fits(len(chi2), *inputs, self._for_kernel("chi2")["x"], *outputs)
        return counts

    def add_fits(self, counts: NDArray[np.integer]) -> NDArray[np.int64]:
        """Returns how many tracks have a cluster on each layer."""
        patterns = counts[:_PATTERNS]
        self.cells["chi2"] += counts[_PATTERNS:]
        self.fill("clusters", _CLUSTERS_OF_PATTERN, weight=patterns.astype(float))
        by_layer: NDArray[np.int64] = patterns @ _LAYERS_OF_PATTERN
        self.cells["layers"][1:-1] += by_layer
        return by_layer

    def add_impacts(self, result: Reconstruction, associations: Table) -> None:
        histograms = {name: self._for_kernel(name) for name in dtype_of("qc::Impacts").names or ()}
        inputs = associations.rebased().moved(self._lend), self._lend(result.track_clusters.ravel())
        self._kernels.count_impacts(*_sample(len(associations), SAMPLE), *inputs, histograms)

    def add_residuals(self, result: Reconstruction, clusters: Table, geometry: Geometry, bz: float) -> None:
        lend, states = self._lend, result.tracks["inner"].rebased()
        used = {"data": clusters["data"], "chips": clusters["chip"], "of_tracks": result.track_clusters.ravel()}
        bending = CURVATURE_PER_Q2PT_AND_KG * bz * (abs(bz) >= WEAKEST_FIELD)
        kinds = {"by_layer": "layer_residual", "pulls": "layer_pull", "by_stave": "stave_sums"}
        self._kernels.count_residuals(
            *_sample(len(states), RESIDUAL_SAMPLE // (1 if bending else 4)),  # Without a field, no track is too soft.
            states.moved(lend),
            {name: lend(values) for name, values in used.items()},
            geometry.setup | {"curvature_per_q2pt": bending},
            *({member: self._for_kernel(f"{name}_{axis}") for member, name in kinds.items()} for axis in "yz"),
        )

    def add_tpc_tracks(self, tracks: Table, has_field: bool) -> None:
        histograms = {name: self._for_kernel(name) for name in dtype_of("qc::TpcHistograms").names or ()}
        tables = (each.moved(self._lend) for each in (tracks, tracks["inner"]))
        columns = map(self._lend, (tracks["outer"]["z"], tracks["dedx"]["total"][:, -1]))
        self._kernels.count_tpc_tracks(len(tracks), *tables, *columns, int(has_field), histograms)

    def _for_kernel(self, name: str) -> np.void:
        if name not in self._lent:
            axes, cells = self._histograms[name].axes, self.cells[name]  # Its first axis runs fastest.
            members = {"cells": (cells.ctypes.data, cells.size), "x": _axis(axes[0]), "y": _axis(axes[-1])}
            self._lent[name] = record("qc::Histogram", members)
        return self._lent[name]


def _axis(axis: Any) -> np.void:
    low, high = np.log(axis.edges[[0, -1]]) if axis.transform else axis.edges[[0, -1]]
    return record("qc::Axis", {"low": low, "bins_per_unit": axis.size / (high - low), "bins": axis.size})


def sampled_rows(tracks: int) -> NDArray[np.intp]:
    """Those that the kernels' sample has."""
    blocks, sample = _sample(tracks, SAMPLE)
    rows = (sample["stride"] * np.arange(blocks)[:, None] + np.arange(_BLOCK)).ravel()
    return rows[rows < tracks]


def _sample(tracks: int, most: int) -> tuple[int, dict[str, int]]:
    """The number of its blocks, and the struct."""
    stride = max(math.ceil(_BLOCK * tracks / most), _BLOCK)
    return math.ceil(tracks / stride), {"tracks": tracks, "stride": stride}
