"""The detector as the kernels see it (kernels/model.h): real extents from the geometry, material from the config."""

import itertools
import math

import numpy as np

from o2flow.configs.loader import Material
from o2flow.errors import UserError
from o2flow.its.records import FIRST_COLUMN_Z, FIRST_ROW_X, Conditions, Records
from o2flow.its.settings import Settings

MIN_LAYERS, MAX_LAYERS = 4, 12
CURVATURE_PER_Q2PT_AND_KG = -0.299792458e-3
NOMINAL_BZ = 5.0066791
WEAKEST_FIELD = 0.01  # kG; O2 takes less for none.

_LAYER = np.dtype(
    [(name, "f4") for name in ("radius", "r_min", "r_max", "z_min", "z_max")]
    + [(name, "f4") for name in ("scattering", "inner_scattering", "areal_density")]
    + [("extra_variance_y", "f4"), ("extra_variance_z", "f4"), ("first_chip", "i4")]
)
_MODEL = np.dtype([("n_layers", "i4"), ("curvature_per_q2pt", "f4"), ("layers", _LAYER, (MAX_LAYERS,))])


def make_model(settings: Settings, conditions: Conditions) -> np.void:
    detector = settings.detector
    if not MIN_LAYERS <= len(detector.layers) <= MAX_LAYERS:
        raise UserError(f"{detector.name} has {len(detector.layers)} layers; the tracker takes {MIN_LAYERS} to {MAX_LAYERS}")
    first_chips = list(itertools.accumulate((layer.chips for layer in detector.layers), initial=0))
    if len(conditions.chips) != first_chips[-1]:
        raise UserError(f"the geometry has {len(conditions.chips)} chips, but {detector.name} has {first_chips[-1]}")

    model = np.zeros(1, _MODEL)
    model["n_layers"] = len(detector.layers)
    model["curvature_per_q2pt"] = CURVATURE_PER_Q2PT_AND_KG * conditions.bz * (abs(conditions.bz) >= WEAKEST_FIELD)
    inner_scattering = _scattering(detector.beam_pipe) * detector.beam_pipe.radius**2
    inner_radius = 0.0
    for index, layer in enumerate(detector.layers):
        r_min, r_max, z_min, z_max = _extent(conditions.chips[first_chips[index] : first_chips[index + 1]])
        if r_min <= inner_radius:
            raise UserError(f"the geometry's layer {index} does not lie outside the layers before it")
        radius, inner_radius = (r_min + r_max) / 2, r_max
        material = (_scattering(layer), inner_scattering, layer.areal_density)
        errors = (settings.extra_variances_y[index], settings.extra_variances_z[index])
        model["layers"][0, index] = (radius, r_min, r_max, z_min, z_max, *material, *errors, first_chips[index])
        inner_scattering += _scattering(layer) * radius**2
    record: np.void = model[0]
    return record


def _scattering(material: Material) -> float:
    """Highland's formula, squared, for beta * p = 1 GeV."""
    return (0.0136 * (1 + 0.038 * math.log(material.x_over_x0))) ** 2 * material.x_over_x0


def _extent(chips: Records) -> tuple[float, float, float, float]:
    """The range of r and of z over the sensors. A flat one is nearest the axis somewhere inside."""
    across, along = np.meshgrid(np.linspace(-FIRST_ROW_X, FIRST_ROW_X, 9), [FIRST_COLUMN_Z, -FIRST_COLUMN_Z])
    local = np.stack([across.ravel(), np.zeros(across.size), along.ravel(), np.ones(across.size)])
    x, y, z = (chips["to_global"] @ local).swapaxes(0, 1)
    r, margin = np.hypot(x, y), 0.005
    return r.min() - margin, r.max() + margin, z.min() - margin, z.max() + margin
