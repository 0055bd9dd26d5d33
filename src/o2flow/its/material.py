"""The material that the fit sees (track/kernels/material.h): none, the detector's layer table, or its map."""

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.configs.loader import Detector
from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.formats import Format
from o2flow.io.npz_file import open_npz
from o2flow.track.material import scattering_of

_MAP_FORMAT = Format("material-map", 1)
_ROW_LENGTH = 1.0  # cm
_SUPPORT_DEPTH = 0.1  # cm; a layer's material begins so far inside its sensors.
# A cell that is much thicker than its layer holds something thin and dense, a wire say, which most tracks there miss.
_THICKEST_CELL = 4
# The fit takes every particle for a pion. With the kaons and protons among them, the variance is this much larger.
HEAVIER_THAN_PIONS = 1.1

Cells = NDArray[np.float64]


def upload_material(
    backend: Backend, detector: Detector, correction: str, inner_radii: NDArray[np.float32]
) -> dict[str, object]:
    """The struct MaterialMap."""
    table = np.array([[layer.x_over_x0, layer.areal_density] for layer in detector.layers])[:, None, None]
    if correction == "map":
        cells, z_min = _shells(detector, inner_radii)
        cells = np.minimum(cells, _THICKEST_CELL * table)
    else:
        cells, z_min = table * (correction == "table"), 0.0
    cells[..., 0] = HEAVIER_THAN_PIONS * scattering_of(cells[..., 0])
    uploaded = backend.upload_lasting(cells.astype(np.float32).ravel().view(dtype_of("track::MaterialOf<float>")))
    rows, columns = cells.shape[1:3]
    return {"cells": uploaded, "rows": rows, "columns": columns, "z_min": z_min, "rows_per_cm": 1 / _ROW_LENGTH}


def _shells(detector: Detector, inner_radii: NDArray[np.float32]) -> tuple[Cells, float]:
    """[layer, row, column, (x/X0, g/cm²)], and the z at which the rows begin. A layer has all up to the next one."""
    r_edges, z_edges, voxels = _read_map(detector)
    begins = inner_radii - _SUPPORT_DEPTH
    ends = np.append(begins[1:], 2 * begins[-1] - begins[-2])
    depths = np.minimum(ends[:, None], r_edges[1:]) - np.maximum(begins[:, None], r_edges[:-1])
    # Summed in a fixed order, so that no linear algebra library has a say in the last bit.
    cells = np.array([(depth[depth > 0, None, None, None] * voxels[depth > 0]).sum(axis=0) for depth in depths])
    centres = np.arange(z_edges[0] + _ROW_LENGTH / 2, z_edges[-1], _ROW_LENGTH)
    return cells[:, np.searchsorted(z_edges, centres) - 1], float(z_edges[0])


def _read_map(detector: Detector) -> tuple[Cells, Cells, Cells]:
    assert detector.material_map is not None
    path, radii = detector.material_map, np.array([layer.radius for layer in detector.layers])
    with reading(path), open_regular_file(path) as stream, open_npz(stream, _MAP_FORMAT) as file:
        r_edges, z_edges, phi_edges = (file[f"{axis}_edges"].astype(float) for axis in ("r", "z", "phi"))
        voxels = np.stack([file["inv_x0"], file["density"]], axis=-1).astype(float)
        if any(edges.ndim != 1 or len(edges) < 2 for edges in (r_edges, z_edges, phi_edges)):
            raise FormatError("r_edges, z_edges and phi_edges must each be a list of at least 2 numbers")
        if voxels.shape[:-1] != (len(r_edges) - 1, len(z_edges) - 1, len(phi_edges) - 1):
            raise FormatError("inv_x0 and density must have one value for each cell of r_edges, z_edges and phi_edges")
        if not np.allclose(phi_edges, np.linspace(0, 2 * np.pi, len(phi_edges)), atol=1e-5):
            raise FormatError("phi_edges must go from 0 to 2π in equal steps")
        if not all((np.diff(edges) > 0).all() and np.abs(edges).max() < 1e3 for edges in (r_edges, z_edges)):
            raise FormatError("r_edges and z_edges must rise, and lie within 1000 cm")
        if z_edges[-1] - z_edges[0] < _ROW_LENGTH:
            raise FormatError(f"z_edges must span at least {_ROW_LENGTH:g} cm")
        if not ((r_edges[0] <= radii) & (radii <= r_edges[-1])).all():
            raise FormatError(f"r_edges must cover the layers, from {radii[0]:g} to {radii[-1]:g} cm")
        if not (np.isfinite(voxels) & (voxels >= 0)).all():
            raise FormatError("inv_x0 and density must be finite, and not negative")
    return r_edges, z_edges, voxels
