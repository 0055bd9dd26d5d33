"""Helices from the beam axis, and where they cross the TPC's pad rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.tpc import geometry
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.geometry import DRIFT_LENGTH, PAD_WIDTH, PADS, ROW_X, ROWS_PER_SECTOR, SECTORS_PER_SIDE, STEPS_PER_UNIT
from o2flow.track.helix import Floats, Helices, curvature

DRIFT_BINS = DRIFT_LENGTH * geometry.TIME_BINS_PER_CM

_MEAN_PT, _MIN_PT, _MAX_ETA = 0.6, 0.1, 1.4
_VERTEX_SIGMA_Z, _RESOLUTION = 6.0, 0.1  # cm
_ROW_EFFICIENCY, _LATE_START_FRACTION, _LATEST_START = 0.9, 0.5, 100
_MAX_SINE = 0.9  # Flatter crossings leave no usable cluster.
_SECTOR_ANGLE = 2 * np.pi / SECTORS_PER_SIDE


class Crossings(NamedTuple):
    """Per track its q/pT and length; then per cluster, track after track and from the inside out, its position."""

    q2pt: NDArray[np.float32]
    lengths: NDArray[np.int32]
    row: NDArray[np.uint16]  # Counted through all sectors.
    pad: NDArray[np.uint16]
    time: NDArray[np.uint32]


def last_time_bin(conditions: Conditions) -> float:
    """Triggered data covers one drift."""
    return conditions.max_time_bin or DRIFT_BINS


def draw_crossings(rng: np.random.Generator, count: int, conditions: Conditions) -> Crossings:
    """Of `count` particles, less those that leave no cluster."""
    q2pt = rng.choice([-1, 1], count) / (_MIN_PT + rng.gamma(2, (_MEAN_PT - _MIN_PT) / 2, count))
    on_axis = np.zeros((count, 1))
    helices = Helices(
        on_axis,
        on_axis,
        z=rng.normal(0, _VERTEX_SIGMA_Z, (count, 1)),
        phi=rng.uniform(0, 2 * np.pi, (count, 1)),
        tgl=np.sinh(rng.uniform(-_MAX_ETA, _MAX_ETA, (count, 1))),
        curvature=curvature(q2pt[:, None], conditions.bz),
    )
    sector, y, z = _cross_rows(helices)
    y, z = y + rng.normal(0, _RESOLUTION, y.shape), z + rng.normal(0, _RESOLUTION, z.shape)

    collision_time = rng.uniform(0, max(last_time_bin(conditions) - DRIFT_BINS, 0), (count, 1))
    pad = np.where(z < 0, -y, y) / PAD_WIDTH + PADS / 2
    time = collision_time + DRIFT_BINS - np.abs(z) * geometry.TIME_BINS_PER_CM
    first_row = rng.integers(0, _LATEST_START, (count, 1)) * (rng.random((count, 1)) < _LATE_START_FRACTION)
    is_hit = (np.arange(ROWS_PER_SECTOR) >= first_row) & (rng.random(y.shape) < _ROW_EFFICIENCY)
    is_hit &= (pad >= 0) & (pad < PADS) & (np.abs(z) < DRIFT_LENGTH) & (time < last_time_bin(conditions))

    lengths = np.count_nonzero(is_hit, axis=1)
    rows = (sector + SECTORS_PER_SIDE * (z < 0)) * ROWS_PER_SECTOR + np.arange(ROWS_PER_SECTOR)
    return Crossings(
        q2pt[lengths > 0].astype(np.float32),
        lengths[lengths > 0].astype(np.int32),
        rows[is_hit].astype(np.uint16),
        (pad[is_hit] * STEPS_PER_UNIT).astype(np.uint16),
        (time[is_hit] * STEPS_PER_UNIT).astype(np.uint32),
    )


def _cross_rows(helices: Helices) -> tuple[Floats, Floats, Floats]:
    """Per helix and row: the sector on side A, and y and z in it. Both are NaN where the row is not crossed."""
    azimuth = helices.phi + np.arcsin(np.clip(helices.curvature * ROW_X / 2, -1, 1))
    sector = np.floor(azimuth / _SECTOR_ANGLE)
    alpha = (sector + 0.5) * _SECTOR_ANGLE
    path = helices.path_to_plane(alpha, ROW_X)
    half_turn, direction = helices.curvature * path / 2, helices.phi - alpha
    path[np.abs(np.sin(direction + 2 * half_turn)) > _MAX_SINE] = np.nan
    return sector % SECTORS_PER_SIDE, ROW_X * np.tan(direction + half_turn), helices.z + path * helices.tgl
