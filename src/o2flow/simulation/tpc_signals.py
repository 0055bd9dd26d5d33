"""From the particles' steps to the signals on the TPC's pad rows, each as if it were alone. Units: cm, GeV, µs."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from o2flow.its.records import Records
from o2flow.simulation.collisions import Indices
from o2flow.simulation.tpc_transport import Steps
from o2flow.tpc.geometry import (
    DRIFT_LENGTH,
    PAD_WIDTH,
    PADS,
    ROW_PITCH,
    ROW_X,
    ROWS_PER_SECTOR,
    SECTORS_PER_SIDE,
)
from o2flow.tpc.labels import spelled_out
from o2flow.tpc.tracking.drift import TIME_BIN_US, Drift
from o2flow.track.helix import Floats

# The row counts through all sectors. Places and widths are in pads and time bins; a width of 0 means a single one.
SIGNAL = np.dtype(
    [("time", "f8"), ("particle", "i4")]
    + [(name, "f4") for name in ("pad", "pad_width", "time_width", "total", "peak")]
    + [("row", "u2"), ("first_leg", "?")],
    align=True,
)
SECTOR_ANGLE = 2 * np.pi / SECTORS_PER_SIDE

_MAX_SLOPES = np.array([[4], [8]])  # of y and z against x. Flatter passages give no larger signal.
_ALEPH = (0.193105, 4.26696, 0.00522579, 2.38125, 0.980554)
_CHARGE_PER_CM = 73.0  # The truncated mean of qTot, where ALEPH's function is 1.
_LANDAU_WIDTH, _LANDAU_RANGE, _GAIN_SPREAD, _TRUNCATED_MEAN = 0.25, (-3, 150), 0.35, 0.919
_MEAN_INVERSE = 0.77  # Of those fluctuations, the square of the mean inverse root, which O2's errors take.
_LEAST_PEAK, _LEAST_TOTAL, _LEAST_IN_NEIGHBOUR, _LOST = 3.5, 5.5, 1.5, 0.02
# Each along the pads and along the drift.
_DIFFUSION, _OWN_WIDTH = np.array([[0.0209], [0.0221]]), np.array([[0.2], [0.45]])
_WIDTH_SPREAD = 0.1
# O2's cluster errors: the constant, the terms of the angle and of the drift, and the qMax for which they hold.
_ERROR, _ANGLE_ERROR, _DRIFT_ERROR, _USUAL_PEAK = 0.06, 0.24, np.array([[0.12], [0.15]]), 20.0
_OUTLIERS, _OUTLIER_WIDTH = 0.02, 2.5


class Passages(NamedTuple):
    """Over the middle of a pad row, in the order of each particle's steps."""

    step: Indices
    progress: Floats  # from 0 to 1 along the step
    row: Indices  # through all sectors
    place: Floats  # [(pad direction, drift length), passage]: in cm from the row's middle
    slopes: Floats  # [(y, z), passage]: against x


def cross_rows(points: Floats, side: Floats) -> Passages:
    """Each step is taken for the parabola through its points. `side` is 1 or -1."""
    sectors = np.floor(np.arctan2(points[:, ::2, 1], points[:, ::2, 0]) / SECTOR_ANGLE).astype(int) % SECTORS_PER_SIDE
    step, which = np.nonzero(np.stack([np.ones(len(points), bool), sectors[:, 0] != sectors[:, 1]], axis=1))
    sector, (x, y, z) = sectors[step, which], points[step].T
    cos, sin = np.cos((sector + 0.5) * SECTOR_ANGLE), np.sin((sector + 0.5) * SECTOR_ANGLE)
    start, middle, end = np.stack([x * cos + y * sin, side[step] * (y * cos - x * sin), -side[step] * z], axis=1)
    first, last = np.sort(np.searchsorted(ROW_X, [start[0], end[0]]), axis=0)
    piece, row = spelled_out(first, last - first)
    constant, linear, square = _parabola(start, middle, end).take(piece, axis=2)
    ahead = ROW_X[row] - constant[0]
    pace = np.sign(end[0] - start[0])[piece] * np.sqrt(np.maximum(linear[0] ** 2 + 4 * square[0] * ahead, 1e-12))
    progress = 2 * ahead / (linear[0] + pace)
    place = constant[1:] + progress * (linear[1:] + progress * square[1:]) + [[0], [DRIFT_LENGTH]]
    slopes = (linear[1:] + 2 * progress * square[1:]) / pace
    on_pads = (np.abs(place[0]) < (PADS * PAD_WIDTH / 2)[row]) & (place[1] > 0)
    row += (ROWS_PER_SECTOR * (sector + SECTORS_PER_SIDE * (side[step] < 0)))[piece]
    return Passages(*(values.compress(on_pads, axis=-1) for values in (step[piece], progress, row, place, slopes)))


def first_states(steps: Steps, passages: Passages) -> tuple[Indices, Floats]:
    """The particles that pass a row, and [particle, (px, py, pz, x, y, z)] where they first do."""
    crossing, first = np.unique(steps.particle[passages.step], return_index=True)
    step, progress = passages.step[first], passages.progress[first, None]
    constant, linear, square = _parabola(*steps.points[step].transpose(1, 0, 2))
    dx, dy, _ = (linear + 2 * progress * square).T
    momenta = steps.pt[step] * [dx / np.hypot(dx, dy), dy / np.hypot(dx, dy), steps.tgl[step]]
    return crossing, np.hstack([momenta.T, constant + progress * (linear + progress * square)])


def _parabola(start: Floats, middle: Floats, end: Floats) -> Floats:
    """The terms of a step's progress."""
    return np.array([start, 4 * middle - 3 * start - end, 2 * (start - 2 * middle + end)])


def ionisation(beta_gamma: Floats) -> Floats:
    """ALEPH's form of Bethe and Bloch's curve, which is about 1 at its minimum."""
    scale, offset, plateau, beta_power, rise_power = _ALEPH
    beta_gamma = np.maximum(beta_gamma, 0.1)
    speed = (beta_gamma / np.hypot(1, beta_gamma)) ** beta_power
    return np.asarray(scale * (offset - speed - np.log(plateau + beta_gamma**-rise_power)) / speed)


def draw_fluctuations(rng: Generator, count: int) -> Floats:
    """Landau's distribution, by Chambers, Mallows and Stuck, times that of the gain. The truncated mean is 1."""
    angle = np.pi * rng.uniform(1e-6, 1 - 1e-6, count)
    sin = np.sin(angle)
    landau = -2 / np.pi * (angle * np.cos(angle) / sin + np.log(np.pi / 2 * rng.exponential(size=count) * sin / angle))
    return np.asarray(
        (1 + _LANDAU_WIDTH * landau.clip(*_LANDAU_RANGE)) * rng.lognormal(0, _GAIN_SPREAD, count) / _TRUNCATED_MEAN
    )


def draw_signals(rng: Generator, steps: Steps, passages: Passages, masses: Floats, drift: Drift) -> Records:
    """SIGNAL records of those above the thresholds, with times that count from their collisions."""
    step, row, count = passages.step, passages.row % ROWS_PER_SECTOR, len(passages.row)
    pitch, length, slopes2 = ROW_PITCH[row], passages.place[1], np.minimum(passages.slopes**2, _MAX_SLOPES**2)
    cell = np.stack([PAD_WIDTH[row], np.full(count, drift.cm_per_bin)])
    per_cm = _CHARGE_PER_CM * ionisation(steps.pt * np.hypot(1, steps.tgl) / masses[steps.particle])
    usual_total = per_cm[step] * pitch * np.sqrt(1 + slopes2.sum(axis=0))
    variances = (_DIFFUSION**2 * length + pitch**2 / 12 * slopes2) / cell**2 + _OWN_WIDTH**2 + 1 / 12
    variances *= rng.lognormal(0, 2 * _WIDTH_SPREAD, cell.shape)
    share = 1 / np.sqrt(np.maximum(2 * np.pi * variances, 1).prod(axis=0))
    total = usual_total * draw_fluctuations(rng, count)
    peak = total * share

    errors2 = _ERROR**2 + _ANGLE_ERROR**2 * pitch * slopes2 * (_USUAL_PEAK * _MEAN_INVERSE) / (usual_total * share)
    errors2 += _DRIFT_ERROR**2 * (_USUAL_PEAK / np.maximum(peak, _LEAST_PEAK) * length / (DRIFT_LENGTH * pitch))
    misses = rng.normal(size=cell.shape) * np.where(rng.random(count) < _OUTLIERS, _OUTLIER_WIDTH, 1)
    place = (passages.place + np.sqrt(errors2) * misses) / cell
    place += [(PADS[row] - 1) / 2, drift.offset + steps.age[step] / TIME_BIN_US]
    # In time, the cells begin where the collision's time puts them: the readout rounds that.
    to_neighbour = np.stack([1 - 2 * np.abs(place[0] - np.rint(place[0])), rng.random(count)])
    is_single = peak * np.exp(-to_neighbour / (2 * variances)) < _LEAST_IN_NEIGHBOUR

    signals = np.empty(count, SIGNAL)
    signals["pad"], signals["time"] = place
    signals["pad_width"], signals["time_width"] = np.where(is_single, 0, np.sqrt(variances))
    signals["total"], signals["peak"], signals["row"] = total, peak, passages.row
    signals["particle"], signals["first_leg"] = steps.particle[step], steps.first_leg[step]
    return signals.compress((peak > _LEAST_PEAK) & (total > _LEAST_TOTAL) & (rng.random(count) > _LOST))
