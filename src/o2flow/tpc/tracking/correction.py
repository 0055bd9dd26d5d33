"""The correction of the TPC's distortions, as the kernels take it (correction.h). Units: cm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.errors import UserError
from o2flow.tpc.geometry import ROW_X, ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE

Floats = NDArray[np.floating[Any]]
Argument = dict[str, Any]

LONGEST_DRIFT: float = constant("tpc::kLongestMappedDrift")
WIDEST_Y_OVER_X = np.tan(np.pi / SECTORS_PER_SIDE)  # At a sector's border.
HALF_WIDTH = ROW_X * WIDEST_Y_OVER_X
MAX_SHIFT = 100.0
_SHIFT, _NO_NODES = dtype_of("tpc::ShiftOf<float>"), np.zeros((0, 0, 2, 2, 4), np.float32)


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
        return np.moveaxis(low * (1 - u) + high * u, -1, 0)[:3]

    def _node(self, index: NDArray[np.intp]) -> Floats:
        shifts = self.nodes.reshape(-1, 4).take(index, 0)
        return shifts if self.change is None else shifts + self.scale * self.change.reshape(-1, 4).take(index, 0)


def side_of(sector: ArrayLike) -> NDArray[np.int64]:
    """The sign of z: 1 on side A, and -1 on side C."""
    return np.where(np.asarray(sector) < SECTORS_PER_SIDE, 1, -1)


def on_device(backend: Backend, correction: CorrectionMap | None, earlier: Argument | None = None) -> Argument:
    """The argument for a kernel's tpc::Correction. It lasts as long as it is held.

    What the earlier one has uploaded is taken over, so a new scale costs only a launch. That one must then not be used.
    """
    nodes, change = (_NO_NODES, None) if correction is None else (correction.nodes, correction.change)
    if earlier and earlier["on_host"][0] is nodes and earlier["on_host"][1] is change:
        argument = earlier
    else:
        across, along = nodes.shape[2:4]
        cells_per_cm = np.tile((across - 1) / (2 * HALF_WIDTH), SECTORS).astype(np.float32)
        parts = [nodes] if change is None else [nodes, nodes, change]
        result, *terms = (backend.upload_lasting(part.ravel().view(_SHIFT)) for part in parts)
        argument = {"nodes": result, "cells_per_cm": backend.upload_lasting(cells_per_cm)}
        argument |= {"across": across, "along": along, "terms": terms, "on_host": (nodes, change)}
    if correction and argument["terms"]:
        result = argument["nodes"]
        backend.kernels("tpc").scale_shifts(result.size, *argument["terms"], float(correction.scale), result)
    return argument
