"""O2's objects that calibrate the TPC's drift and distortions, with the members that o2flow reads."""

import struct

import numpy as np

from o2flow.io.conditions.snapshots import Kind
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.class_branches import Vectors
from o2flow.io.root.layouts import layout
from o2flow.tpc.files.drift_files import LASER, TGL
from o2flow.tpc.files.scaling_files import M_SHAPE, PARAMETERS, SCALER, WEIGHTS
from o2flow.tpc.files.shift_table import MAPS
from o2flow.tpc.geometry import ROW_X

HALF_WIDTH = ROW_X * np.tan(np.radians(10))
LAST_V = 253.0
_KNOTS = (([0, 1, 3], [0, 5]), ([0, 2], [0, 1, 4]))  # In u and v: for the inner chamber, and for the outer ones.


def write_members(folder, kind, version, members, *more_layouts):
    """`members` is by declaration, such as {"float corrFact": 1}."""
    layouts = (layout(kind.o2_class, version, ";".join(members)), *more_layouts)
    values = {name.split()[-1].partition("[")[0]: value for name, value in members.items()}
    Kind(kind.path, kind.own_format, kind.o2_class, layouts).write_object(folder, values, VERSION_ONLY)


def write_tgl(folder, velocity, factor=1.0, creation=10, offsets=None):
    """Without offsets, it has the first version of its class."""
    members = {"long creationTime": creation, "float corrFact": factor, "float refVDrift": velocity}
    if offsets:
        members |= {"float refTimeOffset": offsets[0], "float timeOffsetCorr": offsets[1]}
    write_members(folder, TGL, 2 if offsets else 1, members)


def write_laser(folder, divisors, velocity=None, creation=20, offset=1.0):
    """Without a velocity, it has the first version of its class."""
    members = {"float dvCorrectionA": divisors[0], "float dvCorrectionC": divisors[1], "vector<float> dEdx": [1, 2]}
    if velocity:
        members |= {"long creationTime": creation, "float refVDrift": velocity, "float refTimeOffset": offset}
        members |= {"float timeOffsetCorr": 0.5}
    write_members(folder, LASER, 4 if velocity else 1, members)


def write_parameters(folder, **values):
    write_members(folder, PARAMETERS, 1, {f"float {name}": value for name, value in values.items()})


def write_scaler(folder, start, side_a, side_c, step=1.0, ion_drift=200.0):
    numbers = {"mTimeStampMS": np.array([start], float), "mIntegrationTimeMS": np.float32([step])}
    sides = {
        f"mScaler{name}": Vectors("float", [len(each)], np.float32(each))
        for name, each in zip("AC", (side_a, side_c), strict=True)
    }
    SCALER.write_tree(folder, {**numbers, "mIonDriftTimeMS": np.float32([ion_drift]), **sides})


def write_weights(folder, first, step, values):
    members = {"float mSamplingTimeMS": step, "float mFirstTimeStampMS": first, "vector<float> mWeights": values}
    write_members(folder, WEIGHTS, 1, members)


def write_episodes(folder, times):
    listed = Vectors("double", [len(times)], np.array(times, float))
    M_SHAPE.write_tree(folder, {"mMaxDeltaTimeMS": np.float32([50]), "mMShapes.mTimeMS": listed})


def cubic_shifts(sector, row, u, v):
    """In O2's x, u and v. A bicubic spline holds them exactly."""
    across, along, size = u / HALF_WIDTH[row], v / 250, 1 + sector / 36 - row / 300
    terms = along * (1 + 0.2 * across**3), 0.5 * along**2 + 0.3 * across * along, 0.2 * along**3 - 0.1 * across**2
    return np.stack(np.broadcast_arrays(*(size * term for term in terms)), axis=-1)


def write_splines(folder, path, factor=1.0, luminosity=0.0, currents=None, version=3, is_on=True, rows=152):
    """`cubic_shifts` times the factor, as a TPCFastTransform."""
    first_v = np.arange(36)[:, None] / 10 + np.arange(152) / 20
    buffer, sector_bytes = _buffer(factor, first_v)
    geometry = {"mNumberOfRows": rows, "mTPCzLengthA": 250, "mTPCzLengthC": 250, "mTPCalignmentZ": 0}
    geometry |= {"mScaleSVtoVsideA": LAST_V, "mScaleSVtoVsideC": LAST_V}
    geometry["mRowInfos"] = [{"x": x, "u0": -half} for x, half in zip(ROW_X, HALF_WIDTH, strict=True)]
    correction = {"mFlatBufferSize": 0, "mFlatBufferContainer": np.zeros(0, np.int8), "mGeo": geometry}
    correction |= {"mNumberOfScenarios": len(_KNOTS), "mSliceDataSizeBytes": [sector_bytes] * 3}
    transform = {"mFlatBufferSize": len(buffer), "mFlatBufferContainer": np.frombuffer(buffer, np.int8)}
    transform |= {"mCorrection": correction, "mApplyCorrection": is_on, "mLumi": luminosity, "mIDC": currents}
    layouts = (
        layout(
            "o2::gpu::TPCFastTransform",
            3 if currents is None else 4,
            "BASE o2::gpu::FlatObject; o2::gpu::TPCFastSpaceChargeCorrection mCorrection; bool mApplyCorrection;"
            f"float mLumi; {'' if currents is None else 'float mIDC'}",
        ),
        layout("o2::gpu::FlatObject", 1, "int mFlatBufferSize; char* mFlatBufferContainer[mFlatBufferSize]"),
        layout(
            "o2::gpu::TPCFastSpaceChargeCorrection",
            version,
            "BASE o2::gpu::FlatObject; o2::gpu::TPCFastTransformGeo mGeo; int mNumberOfScenarios;"
            "unsigned long mSliceDataSizeBytes[3]",
        ),
        layout(
            "o2::gpu::TPCFastTransformGeo",
            1,
            "int mNumberOfRows; float mTPCzLengthA; float mTPCzLengthC; float mTPCalignmentZ; float mScaleSVtoVsideA;"
            "float mScaleSVtoVsideC; o2::gpu::TPCFastTransformGeo::RowInfo mRowInfos[152]",
        ),
        layout("o2::gpu::TPCFastTransformGeo::RowInfo", 1, "float x; float u0"),
    )
    Kind(path, MAPS[path].own_format, MAPS[path].o2_class, layouts).write_object(folder, transform, VERSION_ONLY)


def _buffer(factor, first_v):
    """The places of the members are those that a C++ compiler gives them on x86-64."""
    scenario_of_row = (np.arange(152) >= 63).astype(int)
    values = [_spline_values(row, first_v[:, row], *_KNOTS[scenario]) for row, scenario in enumerate(scenario_of_row)]
    offsets = np.cumsum([0] + [4 * each.shape[1] for each in values])
    rows = b"".join(struct.pack("<i4xQ16x", *row) for row in zip(scenario_of_row, offsets, strict=False))
    sector_rows = np.zeros((36 * 152, 14), "<f4")
    sector_rows[:, 0] = first_v.ravel()
    scenarios = knots = b""
    for u, v in _KNOTS:
        grids = [b"".join(struct.pack("<f4x", at) for at in axis) + bytes(4 * axis[-1] + 4) for axis in (u, v)]
        own = _padded(_padded(grids[0], 8) + grids[1], 16) + bytes(48 * len(u) * len(v))
        scenarios += struct.pack("<i20xi4x", len(own), 3)
        scenarios += struct.pack("<i24xi32xi24xi32x8x", len(grids[0]), len(u), len(grids[1]), len(v))
        knots += own
    head = _padded(rows + sector_rows.tobytes() + scenarios + knots, 16)
    return head + (factor * np.hstack(values) + 0.0).astype("<f4").tobytes(), offsets[-1]


def _spline_values(row, first_v, u_knots, v_knots):
    """[sector, ...]: at each knot, the shifts and their derivatives by v, by u, and by both."""
    step, sector, first_v = 1e-3, np.arange(36)[:, None, None], first_v[:, None, None]

    def at(du, dv):
        u = HALF_WIDTH[row] * (2 * (np.array(u_knots) + du) / u_knots[-1] - 1)
        v = first_v + (LAST_V - first_v) * (np.array(v_knots)[:, None] + dv) / v_knots[-1]
        return cubic_shifts(sector, row, u, v)

    a, b, c, d = at(-step, -step), at(-step, step), at(step, -step), at(step, step)
    parts = (
        (a + b + c + d) / 4,
        (b + d - a - c) / (4 * step),
        (c + d - a - b) / (4 * step),
        (a + d - b - c) / (4 * step**2),
    )
    return np.stack(parts, axis=-2).reshape(36, -1)


def _padded(content, unit):
    return content + bytes(-len(content) % unit)
