"""The correction of the TPC's distortions, as the kernels take it (correction.h). Units: cm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.errors import UserError
from o2flow.tpc.geometry import PAD_WIDTH, PADS, ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE

Floats = NDArray[np.floating[Any]]

LONGEST_DRIFT: float = constant("tpc::kLongestMappedDrift")
HALF_WIDTH = PADS * PAD_WIDTH / 2
MAX_SHIFT = 100.0  # Ten times the largest of the real detector.
_SHIFT = dtype_of("tpc::ShiftOf<float>")


def grid_nodes(across: int, along: int) -> tuple[Floats, Floats]:
    """y as [row, across, 1], and the drift length as [along]."""
    return HALF_WIDTH[:, None, None] * np.linspace(-1, 1, across)[:, None], np.linspace(0, LONGEST_DRIFT, along)


@dataclass(frozen=True, eq=False)
class CorrectionMap:
    """What to add to a cluster's measured x, y and z, in its sector's frame, to get the true point.

    Each pad row has a grid over the measured y and drift length, between whose nodes the shifts are linear.
    """

    nodes: NDArray[np.float32]  # [sector, row, across, along, 4]: x, y, z and 0.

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
        u, v, nodes = (u - i)[..., None], (v - j)[..., None], self.nodes.reshape(-1, 4)
        low, high = (nodes.take(node, 0) * (1 - v) + nodes.take(node + 1, 0) * v for node in (first, first + along))
        return np.moveaxis(low * (1 - u) + high * u, -1, 0)[:3]


def side_of(sector: ArrayLike) -> NDArray[np.int64]:
    """The sign of z: 1 on side A, and -1 on side C."""
    return np.where(np.asarray(sector) < SECTORS_PER_SIDE, 1, -1)


def on_device(backend: Backend, correction: CorrectionMap | None) -> dict[str, Any]:
    """The argument for a kernel's tpc::Correction. It lasts as long as it is held."""
    nodes = np.zeros((0, 0, 2, 2, 4), np.float32) if correction is None else correction.nodes
    across, along = nodes.shape[2:4]
    return {
        "nodes": backend.upload_lasting(nodes.ravel().view(_SHIFT)),
        "cells_per_cm": backend.upload_lasting(np.tile((across - 1) / (2 * HALF_WIDTH), SECTORS).astype(np.float32)),
        "across": across,
        "along": along,
    }
