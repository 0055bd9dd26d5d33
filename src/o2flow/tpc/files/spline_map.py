"""O2's correction map, a TPCFastTransform: for each sector and row, a bicubic spline over y and the drift length.

Its splines lie in one buffer that mirrors C++ memory. In O2's terms, u is y on side A and -y on side C, and v is the
drift length. The buffer also has the inverse map, which is not needed here.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.root.layouts import BASE, Layout, Member
from o2flow.io.root.objects import Streamed, read_object
from o2flow.tpc.geometry import DRIFT_LENGTH, ROW_X, ROWS, ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.correction import HALF_WIDTH, MAX_SHIFT, WIDEST_Y_OVER_X, Floats, side_of
from o2flow.tpc.tracking.correction_grid import Indices

SPLINES_CLASS, SPLINES_VERSION = "o2::gpu::TPCFastSpaceChargeCorrection", 3


def _struct(size: int, **members: tuple[int, Any]) -> np.dtype[Any]:
    offsets, formats = zip(*members.values(), strict=True)
    return np.dtype({"names": list(members), "formats": formats, "offsets": offsets, "itemsize": size})


ROW = _struct(32, scenario=(0, "<i4"), offset=(8, "<u8"))
SECTOR_ROW = _struct(56, first_v=(0, "<f4"))
_KNOTS = _struct(64, bytes=(0, "<i4"), count=(28, "<i4"))
SCENARIO = _struct(168, bytes=(0, "<i4"), dimensions=(24, "<i4"), u=(32, _KNOTS), v=(96, _KNOTS))
_MOST_KNOTS = 1000
_GEOMETRY_TOLERANCE = 0.01  # cm


class _Spline(NamedTuple):
    """Of one row, in all sectors."""

    u_knots: Floats
    v_knots: Floats
    values: NDArray[np.float32]  # [sector, v knot, u knot, whether derived by u, whether by v, xuv]


@dataclass(frozen=True, eq=False)
class SplineMap:
    splines: list[_Spline]  # By row.
    first_v: Floats  # [sector, row]: where the first knot lies. The last is at `last_v`.
    last_v: Floats  # [sector]
    luminosity: float  # At which the map holds. Until 2024, this also stood for the currents.
    currents: float | None

    def sampled(self, sector: Indices, row: Indices, y_over_x: Floats, drift_length: Floats) -> Floats:
        shifts, side = np.empty((len(row), len(y_over_x), len(drift_length), 3), np.float32), side_of(sector)
        for own_row in np.unique(row):
            own, (u_knots, v_knots, values) = row == own_row, self.splines[own_row]
            first, last = self.first_v[sector[own], own_row, None], self.last_v[sector[own], None]
            across = _cubic_weights((side[own, None] * y_over_x / WIDEST_Y_OVER_X + 1) / 2, u_knots)
            along = _cubic_weights((drift_length - first) / (last - first), v_knots).swapaxes(1, 2)
            by_knots = values[sector[own]].transpose(5, 0, 2, 3, 1, 4).reshape(3, -1, across.shape[2], along.shape[1])
            with np.errstate(over="ignore", invalid="ignore"):
                shifts[own] = np.moveaxis(across @ by_knots @ along, 0, -1)
        if not (is_tame := abs(shifts) <= MAX_SHIFT).all():
            shifts[~is_tame.all(axis=-1)] = 0  # O2's rule for a spline that has run wild.
        return shifts * np.stack([abs(side), side, -side], axis=-1, dtype=np.float32)[:, None, None]


def parse_spline_map(kind: Kind, content: bytes) -> SplineMap | None:
    """None if it shifts nothing."""
    data, layouts = kind.bytes_in(content)
    for each in layouts:
        if each.name == SPLINES_CLASS and each.version != SPLINES_VERSION:
            raise FormatError(
                f"its splines have version {each.version} of their class, and o2flow reads version {SPLINES_VERSION}"
            )
    transform = read_object(data, kind.o2_class, [*map(_spelt_out, layouts)])
    if not transform.number("mApplyCorrection"):
        return None
    correction, buffer = transform.object("mCorrection"), transform.numbers("mFlatBufferContainer").view(np.uint8)
    last_v = _checked_geometry(correction.object("mGeo"))
    sector_bytes = int(correction.numbers("mSliceDataSizeBytes")[0])
    splines, first_v = _splines_in(buffer, correction.number("mNumberOfScenarios"), sector_bytes)
    if not any(spline.values.view(np.int32).any() for spline in splines):
        return None
    if not all(np.isfinite(spline.values).all() for spline in splines):
        raise FormatError("its splines have a value that is not finite")
    if not (abs(first_v) < DRIFT_LENGTH / 2).all():
        raise FormatError("it is damaged (a spline begins far from the readout)")
    currents = transform.number("mIDC") if "mIDC" in transform else None
    return SplineMap(splines, first_v, last_v, transform.number("mLumi"), currents)


def _spelt_out(layout: Layout) -> Layout:
    """An array of objects becomes so many members, and a pointer to an object, which must be null, its four bytes."""
    members: list[Member] = []
    for member in layout.members:
        if member.type.endswith("*") and not member.counter:
            members.append(Member(member.name, "int", is_block=False))
        elif member.is_block and member.length and member.type != BASE:
            members += (Member(f"{member.name}[{at}]", member.type) for at in range(min(member.length, _MOST_KNOTS)))
        else:
            members.append(member)
    return layout._replace(members=tuple(members))


def _checked_geometry(geometry: Streamed) -> Floats:
    """Returns the drift length of the last knot, for each sector."""
    if (rows := geometry.number("mNumberOfRows")) != ROWS_PER_SECTOR:
        raise FormatError(f"it is for a TPC of {rows} rows, not {ROWS_PER_SECTOR}")
    stored = [geometry.object(f"mRowInfos[{row}]") for row in range(rows)]
    places = [(row.number("x"), -row.number("u0")) for row in stored]
    lengths = [geometry.number(name) for name in ("mTPCzLengthA", "mTPCzLengthC", "mTPCalignmentZ")]
    last_v = np.array([geometry.number(f"mScaleSVtoVside{side}") for side in "AC"], float)
    misses = [*np.ravel(places - np.stack([ROW_X, HALF_WIDTH], axis=1)), *lengths - DRIFT_LENGTH * np.array([1, 1, 0])]
    if not (np.all(np.abs(misses) < _GEOMETRY_TOLERANCE) and np.all(abs(last_v / DRIFT_LENGTH - 1) < 0.1)):
        raise FormatError("it is for a TPC whose rows or length are not the nominal ones")
    return np.repeat(last_v, SECTORS // 2)


def _splines_in(buffer: NDArray[np.uint8], scenarios: int, sector_bytes: int) -> tuple[list[_Spline], Floats]:
    """The buffer has the rows, the rows of each sector, the scenarios, their knots, and each sector's values."""

    def taken(start: int, count: int, dtype: Any, source: NDArray[np.uint8] = buffer) -> NDArray[Any]:
        if not 0 <= start <= (end := start + count * np.dtype(dtype).itemsize) <= source.shape[-1]:
            raise FormatError("it is damaged (its splines do not fit their buffer)")
        values: NDArray[Any] = source[..., start:end].view(dtype)
        return values

    def knots(start: int, count: int) -> Floats:
        places = taken(start, 2 * count, "<f4")[::2]
        if not (2 <= count <= _MOST_KNOTS and places[0] == 0 and (places[1:] > places[:-1]).all() and places[-1] < 1e6):
            raise FormatError("it is damaged (the knots of a spline do not rise from 0)")
        return places.astype(float)

    rows = taken(0, ROWS_PER_SECTOR, ROW)
    sector_rows = taken(rows.nbytes, ROWS, SECTOR_ROW)
    described = taken(rows.nbytes + sector_rows.nbytes, scenarios, SCENARIO)
    start, grids = rows.nbytes + sector_rows.nbytes + described.nbytes, []
    for size, dimensions, (u_bytes, u_count), (_, v_count) in described.tolist():
        if dimensions != 3:
            raise FormatError(f"it is damaged (a spline has {dimensions} dimensions)")
        grids.append((knots(start, u_count), knots(start + u_bytes + -u_bytes % 8, v_count)))
        start += size + -size % 8
    by_sector, splines = taken(start + -start % 16, SECTORS * sector_bytes, np.uint8).reshape(SECTORS, -1), []
    for scenario, offset in rows.tolist():
        if not 0 <= scenario < len(grids):
            raise FormatError("it is damaged (a row has no spline)")
        u_knots, v_knots = grids[scenario]
        values = taken(offset, 12 * len(u_knots) * len(v_knots), "<f4", by_sector)
        splines.append(_Spline(u_knots, v_knots, values.reshape(SECTORS, len(v_knots), len(u_knots), 2, 2, 3)))
    return splines, sector_rows["first_v"].reshape(SECTORS, ROWS_PER_SECTOR)


def _cubic_weights(shares: Floats, knots: Floats) -> NDArray[np.float32]:
    """Hermite's, as [..., value and slope at each knot]. Places run from 0 to 1; the end cubics go on outside."""
    places = shares.ravel() * knots[-1]
    left = np.searchsorted(knots[1:-1], places, "right")
    width = knots[left + 1] - knots[left]
    t = (places - knots[left]) / width
    right_value, common = t * t * (3 - 2 * t), width * t * (t - 1)
    weights = np.zeros((len(places), 2 * len(knots)), np.float32)
    terms = np.stack([1 - right_value, common * (t - 1), right_value, common * t], axis=1)
    weights[np.arange(len(places))[:, None], 2 * left[:, None] + np.arange(4)] = terms
    return weights.reshape(*shares.shape, -1)
