"""Material as the kernels take it (kernels/material.h and propagator.h)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.compute.headers import dtype_of
from o2flow.configs.detector import Detector
from o2flow.errors import UserError
from o2flow.io.numbers import converted
from o2flow.messages.arrays import given_array

_MOST = 1e4
_THINNEST = 1e-3  # cm; a track may skip a tenth of that where it arrives.
_HALF_PIPE_WALL = 0.04  # cm


def scattering_of(x_over_x0: ArrayLike) -> NDArray[np.float64]:
    """Highland's formula, squared, for beta * p = 1 GeV."""
    thickness = np.asarray(x_over_x0, float)
    return np.asarray((0.0136 * (1 + 0.038 * np.log(np.maximum(thickness, 1e-5)))) ** 2 * thickness)


def tubes_of(detector: Detector) -> list[tuple[float, float, float, float]]:
    """For shell_records. A state inside a layer has, on average, half of that layer behind it, as the fit leaves it."""
    halves = [_HALF_PIPE_WALL, *(max(layer.half_thickness, _THINNEST) for layer in detector.layers)]
    return [
        (max(each.radius - half, 0), each.radius + half, each.x_over_x0, each.areal_density)
        for each, half in zip((detector.beam_pipe, *detector.layers), halves, strict=True)
    ]


def shell_records(material: ArrayLike) -> NDArray[Any]:
    """From rows of (r_min, r_max, x/X0, g/cm²), the last two at normal incidence."""
    rows = converted("the material", given_array("the material", material), np.float32).astype(float)
    if rows.size and rows.shape[1:] != (4,):
        raise UserError(f"the material must be rows of (r_min, r_max, x/X0, g/cm²), but has the shape {rows.shape}")
    rows = rows.reshape(-1, 4)
    r_min, r_max, x_over_x0, areal_density = rows.T
    if not (is_sound := ((rows >= 0) & (rows < _MOST)).all(axis=1) & (r_max > r_min + _THINNEST)).all():
        raise UserError(
            f"shell {is_sound.argmin()} of the material must have numbers from 0 to {_MOST:g}, and be thicker than "
            f"{_THINNEST:g} cm"
        )
    shells = np.empty(len(rows), dtype_of("track::Shell"))
    shells["r_min"], shells["r_max"] = r_min, r_max
    shells["scattering"], shells["density"] = np.array([scattering_of(x_over_x0), areal_density]) / (r_max - r_min)
    return shells
