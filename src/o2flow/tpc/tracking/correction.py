"""The correction of the TPC's distortions, as the kernels take it (correction.h). Units: cm."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array
from o2flow.errors import UserError
from o2flow.tpc.geometry import ROW_X, ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE

Floats = NDArray[np.floating[Any]]

LONGEST_DRIFT: float = constant("tpc::kLongestMappedDrift")
WIDEST_Y_OVER_X = np.tan(np.pi / SECTORS_PER_SIDE)  # At a sector's border.
HALF_WIDTH = ROW_X * WIDEST_Y_OVER_X
MAX_SHIFT = 100.0
_SHIFT = dtype_of("tpc::ShiftOf<float>")


def grid_nodes(across: int, along: int) -> tuple[Floats, Floats]:
    """y as [row, across, 1], and the drift length as [along]."""
    return HALF_WIDTH[:, None, None] * np.linspace(-1, 1, across)[:, None], np.linspace(0, LONGEST_DRIFT, along)


@dataclass(frozen=True, eq=False)
class CorrectionMap:
    """What to add to a cluster's measured x, y and z, in its sector's frame, to get the true point.

    Each pad row has a grid over the measured y and drift length, between whose nodes the shifts are linear.
    A map that follows the collision rate has the shifts nodes + scale * change.
    """

    nodes: NDArray[np.float32]  # [sector, row, across, along, 4]: x, y, z and 0.
    change: NDArray[np.float32] | None = None
    scale: float = 0.0
    # A copy with another scale shares these, so it costs only a launch.
    uploads: WeakKeyDictionary[Backend, list[Array]] = field(default_factory=WeakKeyDictionary, repr=False)

    @classmethod
    def from_arrays(cls, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Self:
        """The shifts at grid_nodes(), which broadcast to [sector, row, across, along]."""
        shape = np.broadcast_shapes(np.shape(x), np.shape(y), np.shape(z), (SECTORS, ROWS_PER_SECTOR, 1, 1))
        nodes = np.zeros((SECTORS, ROWS_PER_SECTOR, max(shape[-2], 2), max(shape[-1], 2), 4), np.float32)
        for axis, shifts in enumerate((x, y, z)):
            nodes[..., axis] = shifts
        if not max(nodes.max(), -nodes.min()) <= MAX_SHIFT:
            raise UserError(f"the shifts of a correction map must be numbers of at most {MAX_SHIFT:g} cm")
        return cls(nodes)

    @classmethod
    def from_function(cls, shifts: Callable[..., Any], across: int = 9, along: int = 14) -> Self:
        """shifts(sector, row, y, drift_length) takes arrays that broadcast, and gives those of x, y and z."""
        sector, row = np.arange(SECTORS)[:, None, None, None], np.arange(ROWS_PER_SECTOR)[:, None, None]
        return cls.from_arrays(*shifts(sector, row, *grid_nodes(across, along)))

    def at(self, sector: ArrayLike, row: ArrayLike, y: ArrayLike, drift_length: ArrayLike) -> Floats:
        """The shifts at measured places, as [3, ...]."""
        sector, row, (across, along) = np.asarray(sector), np.asarray(row), self.nodes.shape[2:4]
        u = np.clip((y / HALF_WIDTH[row] + 1) * ((across - 1) / 2), 0, across - 1)
        v = np.clip(np.asarray(drift_length) * ((along - 1) / LONGEST_DRIFT), 0, along - 1)
        i, j = np.minimum(u.astype(np.intp), across - 2), np.minimum(v.astype(np.intp), along - 2)
        first = ((sector.astype(np.intp) * ROWS_PER_SECTOR + row) * across + i) * along + j
        u, v = (u - i)[..., None], (v - j)[..., None]
        low, high = (self._node(node) * (1 - v) + self._node(node + 1) * v for node in (first, first + along))
        shifts: Floats = low * (1 - u) + high * u
        return np.moveaxis(shifts, -1, 0)[:3]

    def _node(self, index: NDArray[np.intp]) -> Floats:
        shifts = self.nodes.reshape(-1, 4).take(index, 0)
        return shifts if self.change is None else shifts + self.scale * self.change.reshape(-1, 4).take(index, 0)


def side_of(sector: ArrayLike) -> NDArray[np.int64]:
    """The sign of z: 1 on side A, and -1 on side C."""
    return np.where(np.asarray(sector) < SECTORS_PER_SIDE, 1, -1)


def on_device(backend: Backend, correction: CorrectionMap | None) -> dict[str, Any]:
    """The argument for a kernel's tpc::Correction. It lasts as long as it is held."""
    correction = correction or CorrectionMap(np.zeros((0, 0, 2, 2, 4), np.float32))
    if backend not in correction.uploads:
        parts = (part for part in (correction.nodes, correction.change) if part is not None)
        correction.uploads[backend] = [backend.upload_lasting(part.ravel().view(_SHIFT)) for part in parts]
    (nodes, *change), (across, along) = correction.uploads[backend], correction.nodes.shape[2:4]
    if change:
        unscaled, nodes = nodes, backend.pool.take_lasting(nodes.size, _SHIFT)
        backend.kernels("tpc").scale_shifts(nodes.size, unscaled, *change, float(correction.scale), nodes)
    cells_per_cm = np.tile((across - 1) / (2 * HALF_WIDTH), SECTORS).astype(np.float32)
    return {"nodes": nodes, "cells_per_cm": backend.upload_lasting(cells_per_cm), "across": across, "along": along}
