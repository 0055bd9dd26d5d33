"""Puts shifts of any form on the coarsest grid that holds them well, since a small map stays in a GPU's cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.correction import LONGEST_DRIFT, WIDEST_Y_OVER_X, Floats

Indices = NDArray[np.integer[Any]]

TOLERANCE = 0.005  # cm: the rms error in any row, by the interpolation in either direction.
# Each grid has all nodes of the one before. The last serves only to judge the others.
_ACROSS, _ALONG = (2, 3, 5, 9, 17, 33, 65), (2, 14, 27, 53, 105)
_PROBED_ROWS, _ROWS_AT_ONCE = 16, 8


class Shifts(Protocol):
    def sampled(self, sector: Indices, row: Indices, y_over_x: Floats, drift_length: Floats) -> Floats:
        """For each of the rows, a grid: [rows, y_over_x, drift_length, xyz]."""


class Grid(NamedTuple):
    across: int
    along: int
    error: float = 0.0  # cm, as TOLERANCE

    @property
    def axes(self) -> tuple[Floats, Floats]:
        return np.linspace(-1, 1, self.across) * WIDEST_Y_OVER_X, np.linspace(0, LONGEST_DRIFT, self.along)

    def nodes_of(self, shifts: Shifts | None) -> NDArray[np.float32]:
        """As a CorrectionMap has them."""
        nodes = np.zeros((SECTORS, ROWS_PER_SECTOR, self.across, self.along, 4), np.float32)
        if shifts:
            for first in range(0, ROWS_PER_SECTOR, _ROWS_AT_ONCE):
                part = nodes[:, first : first + _ROWS_AT_ONCE, ..., :3]
                sector, row = np.indices(part.shape[:2]).reshape(2, -1)
                part[:] = shifts.sampled(sector, first + row, *self.axes).reshape(part.shape)
        return nodes


def grid_for(maps: Sequence[Shifts]) -> Grid:
    finest = Grid(_ACROSS[-1], _ALONG[-1])
    probes = np.concatenate([each.sampled(*_roughest_rows(each), *finest.axes) for each in maps])
    across, error_across = _coarsest(np.moveaxis(probes, 1, -1), _ACROSS)
    along, error_along = _coarsest(np.moveaxis(probes, 2, -1), _ALONG)
    return Grid(across, along, float(np.hypot(error_across, error_along)))


def linear_weights(places: Floats, nodes: Floats) -> NDArray[np.float32]:
    """[places, nodes]. Outside the nodes, the last one counts."""
    return np.stack([np.interp(places, nodes, one) for one in np.eye(len(nodes))], axis=-1, dtype=np.float32)


def _roughest_rows(shifts: Shifts) -> tuple[Indices, Indices]:
    """The sectors and rows that bend most, in either direction."""
    nodes = Grid(_ACROSS[3], _ALONG[1]).nodes_of(shifts)
    bends = (np.diff(nodes, 2, axis).reshape(SECTORS * ROWS_PER_SECTOR, -1) for axis in (2, 3))
    roughest = [np.argsort(np.einsum("ij,ij->i", bend, bend), kind="stable")[-_PROBED_ROWS:] for bend in bends]
    return np.divmod(np.concatenate(roughest), ROWS_PER_SECTOR)


def _coarsest(probes: Floats, counts: Sequence[int]) -> tuple[int, float]:
    """Along the last axis."""
    places, lines = np.arange(counts[-1], dtype=float), probes.reshape(-1, counts[-1])
    for count in counts[:-1]:
        step = (counts[-1] - 1) // (count - 1)
        misses = lines[:, ::step] @ linear_weights(places, places[::step]).T - lines
        if (error := float(np.sqrt(3 * (misses**2).reshape(len(probes), -1).mean(axis=1).max()))) <= TOLERANCE:
            break
    return count, error
