"""The tables of the track model, as detector.h reads them.

All arithmetic is float32 in the format's order, but for sin, cos and log, which are rounded from float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import Argument
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.tpc import geometry
from o2flow.tpc.codec.conditions import Conditions

Floats = NDArray[np.float32]
Records = NDArray[Any]
f32 = np.float32

# By chamber, for y and then z: the constant term of a cluster's error, that of the drift, and that of the slope.
_OUTERMOST_ERRORS = (0.08675435, 0.00021073334, 0.13836697, 0.06584659, 0.000103639606, 0.06075834)
_ERRORS = (
    (0.041751686, 0.00018762365, 0.05637887, 0.05962546, 8.628865e-05, 0.03617764),
    (0.0829435, 0.00020329171, 0.06815388, 0.061257172, 7.239293e-05, 0.039305765),
    _OUTERMOST_ERRORS,
    _OUTERMOST_ERRORS,
)
_PION_MASS, _GAS_DENSITY, _RADIATION_LENGTH = f32(0.13957), f32(1.025e-3), f32(28811.7)  # GeV, g/cm³, cm


class Model:
    def __init__(self, backend: Backend) -> None:
        backend.kernels("compute")  # Compiles them now, not inside the first timeframe.
        self.kernels = backend.kernels("tpc")
        tables = {"rows": pad_rows(), "frames": frames(), "materials": materials()}
        self._tables = {name: backend.upload_lasting(table) for name, table in tables.items()}

    def detector(self, conditions: Conditions) -> Argument:
        last_time = geometry.STEPS_PER_UNIT * (conditions.max_time_bin + 1) - 1 if conditions.max_time_bin > 0 else 0
        curvature = f32(conditions.bz) * f32(0.000299792458)
        return {**self._tables, "curvature_per_q2pt": curvature, "last_time": last_time}


def pad_rows() -> Records:
    pads, errors = geometry.PADS, np.array(_ERRORS)[geometry.CHAMBER_OF_ROW].T
    rows = _records("PadRow", x=geometry.ROW_X, pad_width=geometry.PAD_WIDTH, middle_pad=pads / 2)
    rows["pad_end"] = pads * geometry.STEPS_PER_UNIT
    for terms, values in ((rows["y_error"], errors[:3]), (rows["z_error"], errors[3:])):
        terms["constant"], terms["per_drift"], terms["per_slope_squared"] = values
    return rows


def frames() -> Records:
    """Per sector: the sine and cosine of its azimuth."""
    half = geometry.SECTORS_PER_SIDE // 2
    place = (np.arange(geometry.SECTORS) + half) % geometry.SECTORS_PER_SIDE - half
    alpha = f32(0.174533) + f32(0.349066) * place.astype(f32)
    return _records("Frame", sine=_in_float64(np.sin, alpha), cosine=_in_float64(np.cos, alpha))


def materials() -> Records:
    """Per q/pT code, for a pion in the gas: scattering, energy loss, its straggling, and the longest path."""
    steps, most = f32(constant("tpc::kQ2ptSteps")), f32(constant("tpc::kMaxQ2pt"))
    q2pt = np.minimum(np.abs((np.arange(256, dtype=f32) - steps) * (most / steps)), most)
    q2pt = np.maximum(q2pt, f32(1e-4))  # Its sign drops out of all four.
    q2pt_squared, mass_squared = np.maximum(q2pt * q2pt, f32(1e-4)), _PION_MASS * _PION_MASS
    p_squared = 1 / q2pt_squared
    energy, beta_squared = np.sqrt(p_squared + mass_squared), 1 / (1 + mass_squared * q2pt_squared)
    dedx = _energy_loss(p_squared / mass_squared)
    scatter = f32(14.1) * f32(14.1) / f32(1e6) / (beta_squared * p_squared) * (1 / _RADIATION_LENGTH)
    per_energy_lost = energy / p_squared
    spread = f32(0.07) * per_energy_lost * q2pt
    max_path = f32(0.3) * energy / np.maximum(dedx, f32(1e-8))
    loss, straggle = per_energy_lost * dedx, spread * spread * dedx
    return _records("Material", scatter=scatter, loss=loss, straggle=straggle, max_path=max_path)


def _records(struct: str, **columns: NDArray[Any]) -> Records:
    table = np.zeros(max(map(len, columns.values())), dtype_of(f"tpc::{struct}<float>"))
    for name, column in columns.items():
        table[name] = column
    return table


def _energy_loss(speed: Floats) -> Floats:
    """Bethe's formula in GeV/cm. It is written for β², and the format gives it (βγ)², so fast tracks lose nothing."""
    loss = np.zeros_like(speed)
    slow = speed[speed < f32(0.999)]
    ratio = slow / (1 - slow)
    half_log = f32(0.5) * _in_float64(np.log, ratio)
    bracket = np.where(ratio > f32(12.25), f32(np.log(20790)), f32(np.log(5940)) + half_log) + (half_log - slow)
    loss[speed < f32(0.999)] = f32(0.153e-3) / slow * bracket * _GAS_DENSITY
    return loss


def _in_float64(function: Callable[[Any], NDArray[Any]], values: NDArray[Any]) -> Floats:
    return function(values.astype(np.float64)).astype(f32)
