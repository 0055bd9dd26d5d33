"""The table of shifts that corrects the TPC's distortions: a user's file, or a snapshot in place of O2's map."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import reading
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.tables.table import Column, Table
from o2flow.io.tables.table_file import read_table
from o2flow.tpc.geometry import DRIFT_LENGTH, ROW_X, ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.correction import MAX_SHIFT, WIDEST_Y_OVER_X, CorrectionMap, Floats
from o2flow.tpc.tracking.correction_grid import Grid, Indices, linear_weights
from o2flow.tpc.tracking.correction_settings import MAP_PATH, MAP_PATHS

_FORMAT = Format("tpc-shifts", 1)
MAPS = {path: Kind(path, _FORMAT, "o2::gpu::TPCFastTransform") for path in MAP_PATHS}

_MOST_VALUES = 1000  # Of an axis.
_LARGEST_GAP = 0.15  # The share of an axis that the table may leave out at either end, as the centres of bins do.


class _Axis(NamedTuple):
    column: Column
    low: float
    high: float
    digits: int  # Values that agree in so many decimals are one. With 0, they are numbers of things.


_AXES = (
    _Axis(Column("sector", identifier=True), 0, SECTORS - 1, 0),
    _Axis(Column("row", identifier=True, aliases=("padrow",)), 0, ROWS_PER_SECTOR - 1, 0),
    _Axis(Column("y_over_x", aliases=("yx", "y2x")), -WIDEST_Y_OVER_X, WIDEST_Y_OVER_X, 6),
    _Axis(Column("drift_length", aliases=("drift",)), 0, DRIFT_LENGTH, 3),
)
_SHIFTS = tuple(Column(name, required=True) for name in ("dx", "dy", "dz"))
_COLUMNS = (*(axis.column for axis in _AXES), *_SHIFTS)


@dataclass(frozen=True, eq=False)
class ShiftTable:
    axes: tuple[Floats, ...]  # Rising. One that the table leaves out has a single value.
    shifts: NDArray[np.float32]  # [sector, row, y_over_x, drift_length, xyz]

    def sampled(self, sector: Indices, row: Indices, y_over_x: Floats, drift_length: Floats) -> Floats:
        sectors, rows = self.shifts.shape[:2]
        place = np.interp(ROW_X[row], ROW_X[self.axes[1].astype(int)], np.arange(rows))
        neighbours = sector % sectors * rows + np.stack([np.floor(place), np.ceil(place)]).astype(int)
        needed, which = np.unique(neighbours, return_inverse=True)
        grids = np.moveaxis(self.shifts.reshape(-1, *self.shifts.shape[2:])[needed], -1, 1)
        grids = linear_weights(y_over_x, self.axes[2]) @ grids @ linear_weights(drift_length, self.axes[3]).T
        inner, outer = grids[which.reshape(2, -1)]
        shifts: Floats = inner + (outer - inner) * (place % 1).astype(np.float32)[:, None, None, None]
        return np.moveaxis(shifts, 1, -1)


def read_shift_table(path: Path) -> ShiftTable | None:
    """None if all shifts are 0."""
    table = read_table(path, _COLUMNS, _FORMAT.version)
    with reading(path):
        return _on_grid(table)


def parse_shift_table(kind: Kind, content: bytes) -> ShiftTable | None:
    tree, columns = kind.tree_in(content), {}
    for column in _COLUMNS:
        stored, dtype, length = tree.branch(column.name).numbers()
        if length != 1:
            raise FormatError(f"branch {column.name!r} has {length} numbers in each entry")
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns.
            columns[column.name] = np.frombuffer(stored, dtype).astype(float)
    return _on_grid(Table(columns, [], {}))


def write_correction(
    directory: Path, correction: CorrectionMap, provenance: Provenance = VERSION_ONLY, path: str = MAP_PATH
) -> None:
    """As a snapshot, without any part that follows the rate."""
    axes = np.arange(SECTORS, dtype=np.uint8), np.arange(ROWS_PER_SECTOR, dtype=np.uint8)
    axes += tuple(axis.astype(np.float32) for axis in Grid(*correction.nodes.shape[2:4]).axes)  # type: ignore[assignment]
    values = *np.meshgrid(*axes, indexing="ij"), *np.moveaxis(correction.nodes, -1, 0)[:3]
    columns = {column.name: each.ravel() for column, each in zip(_COLUMNS, values, strict=True)}
    MAPS[path].write_tree(directory, columns, provenance)


def _on_grid(table: Table) -> ShiftTable | None:
    if not (rows := len(table.columns["dx"])):
        raise FormatError("it has no rows")
    axes, places = zip(*(_places_on(axis, table, rows) for axis in _AXES), strict=True)
    for column in _SHIFTS:
        _check(table, column, lambda values: abs(values) <= MAX_SHIFT, f"lie within ±{MAX_SHIFT:g} cm")
    shape = tuple(map(len, axes))
    node_of_row = np.ravel_multi_index(places, shape)
    order = np.argsort(node_of_row, kind="stable")
    nodes = node_of_row[order]
    if (repeated := np.flatnonzero(nodes[1:] == nodes[:-1])).size:
        first, second = (table.place(row) for row in order[repeated[0] :][:2])
        names = ", ".join(axis.column.name for axis in _AXES)
        others = f". Its columns {', '.join(map(repr, table.ignored[:9]))} mean nothing here" * bool(table.ignored)
        raise FormatError(f"{first} and {second} are at the same place, which these columns give: {names}{others}")
    if rows < np.prod(shape):
        lacking = np.unravel_index(np.count_nonzero(nodes == np.arange(rows)), shape)
        place = (
            f"{axis.column.name} {own[at]:g}"
            for axis, own, at in zip(_AXES, axes, lacking, strict=True)
            if own[1:].size
        )
        raise FormatError(f"it has no row for {', '.join(place)}: each combination of its columns' values needs one")
    shifts = np.stack([table.columns[column.name][order] for column in _SHIFTS], axis=-1).astype(np.float32)
    return ShiftTable(axes, shifts.reshape(*shape, 3)) if shifts.any() else None


def _places_on(axis: _Axis, table: Table, rows: int) -> tuple[Floats, Indices]:
    """The axis's values, and which of them each row has."""
    column, low, high, digits = axis
    if column.name not in table.columns:
        return np.zeros(1), np.zeros(rows, int)
    if digits:
        least, most = low - (high - low) / 4, high + (high - low) / 4
        _check(table, column, lambda values: (values >= least) & (values <= most), f"be from {least:.3g} to {most:.3g}")
    else:
        _check(
            table, column, lambda values: np.isin(values, np.arange(high + 1)), f"be a whole number from 0 to {high}"
        )
    values, places = np.unique(table.columns[column.name].round(digits), return_inverse=True)
    if len(values) > _MOST_VALUES:
        raise FormatError(f"{column.name} has {len(values):,} different values, and a grid may have {_MOST_VALUES:,}")
    hint = "or leave out the column if the shifts do not depend on it"
    if axis is _AXES[0] and len(values) < SECTORS:
        raise FormatError(f"it lacks sector {np.setdiff1d(np.arange(SECTORS), values)[0]}: give all {SECTORS}, {hint}")
    if max(values[0] - low, high - values[-1]) > _LARGEST_GAP * (high - low):
        raise FormatError(
            f"{column.name} runs only from {values[0]:g} to {values[-1]:g}: cover {low:.3g} to {high:.3g}, {hint}"
        )
    return values, places


def _check(table: Table, column: Column, is_right: Callable[[Any], Any], rule: str) -> None:
    values = table.columns[column.name]
    if (wrong := np.flatnonzero(~is_right(values))).size:
        raise FormatError(f"{table.place(wrong[0])}: {column.name} is {values[wrong[0]]:g}, and must {rule}")
