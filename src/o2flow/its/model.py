"""The detector and the field as the kernels see them: real extents from the geometry, material from the config."""

import numpy as np

from o2flow.compute.headers import constant, dtype_of, record
from o2flow.configs.detector import MAX_LAYERS, MIN_LAYERS
from o2flow.errors import UserError
from o2flow.its.finding.iterations import Iteration
from o2flow.its.records import FIRST_COLUMN_Z, FIRST_ROW_X, Records
from o2flow.its.settings import Settings
from o2flow.track.material import scattering_of
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, WEAKEST_FIELD

NOMINAL_BZ = 5.0066791
SOFTEST_SEED_PT = 0.05  # GeV; a softer particle stops in the detector, however weak the field.
SCATTERING_CURVATURE = 0.002  # 1/cm; scattering alone makes a soft track look this curved.


def make_model(settings: Settings, bz: float, chips: Records | None) -> np.void:
    """Without a geometry of chips, the layers are where the detector's file puts them."""
    detector, n_layers = settings.detector, len(settings.detector.layers)
    if not MIN_LAYERS <= n_layers <= MAX_LAYERS:
        raise UserError(f"{detector.name} has {n_layers} layers; the tracker takes {MIN_LAYERS} to {MAX_LAYERS}")
    chip_ends = np.cumsum([layer.chips for layer in detector.layers])
    if chips is None:
        extents = [
            (one.radius - one.half_thickness, one.radius + one.half_thickness, -one.half_length, one.half_length)
            for one in detector.layers
        ]
    elif len(chips) == chip_ends[-1]:
        extents = [_extent(layer) for layer in np.split(chips, chip_ends[:-1])]
    else:
        raise UserError(f"the geometry has {len(chips)} chips, but {detector.name} has {chip_ends[-1]}")
    r_min, r_max, z_min, z_max = np.transpose(extents)
    if (tangled := np.flatnonzero(r_min <= [0, *r_max[:-1]])).size:
        raise UserError(f"the geometry's layer {tangled[0]} does not lie outside the layers before it")
    radius = (r_min + r_max) / 2
    gap_inside = np.diff(radius, prepend=0)

    model = np.zeros(1, dtype_of("its::Model"))
    model["n_layers"] = n_layers
    model["curvature_per_q2pt"] = CURVATURE_PER_Q2PT_AND_KG * bz * (abs(bz) >= WEAKEST_FIELD)
    per_q2pt = float(model["curvature_per_q2pt"][0])
    model["q2pt2_per_curvature2"] = per_q2pt**-2 if per_q2pt else 0
    model["least_q2pt2"] = 0 if per_q2pt else constant("track::kQ2ptWithoutField") ** 2
    layers = model["layers"][0, :n_layers]
    layers["radius"], layers["r_min"], layers["r_max"] = radius, r_min, r_max
    layers["z_min"], layers["z_max"] = z_min, z_max
    layers["scattering"] = scattering = scattering_of([layer.x_over_x0 for layer in detector.layers])
    beam_pipe = scattering_of(detector.beam_pipe.x_over_x0) * detector.beam_pipe.radius**2
    layers["scattering_to_origin"] = beam_pipe + np.cumsum(scattering * radius**2)
    layers["areal_density"] = [layer.areal_density for layer in detector.layers]
    layers["birth_score"] = 2 * np.log(gap_inside / radius)
    layers["extra_variance_y"], layers["extra_variance_z"] = settings.extra_variances_y, settings.extra_variances_z
    layers["first_chip"] = [0, *chip_ends[:-1]]
    result: np.void = model[0]
    return result


def iteration_cuts(iteration: Iteration, bz: float) -> np.void:
    min_pt = max(iteration.min_pt * min(abs(bz) / NOMINAL_BZ, 1), min(iteration.min_pt, SOFTEST_SEED_PT))
    max_curvature = max(abs(CURVATURE_PER_Q2PT_AND_KG * bz) / min_pt, SCATTERING_CURVATURE * SOFTEST_SEED_PT / min_pt)
    derived = {"max_curvature": max_curvature, "n_sigma_cell_z": iteration.n_sigma * iteration.slope_tolerance}
    return record("its::IterationCuts", vars(iteration) | derived)


def _extent(chips: Records) -> tuple[float, float, float, float]:
    """The range of r and of z over the sensors. A flat one is nearest the axis somewhere inside."""
    across, along = np.meshgrid(np.linspace(-FIRST_ROW_X, FIRST_ROW_X, 9), [FIRST_COLUMN_Z, -FIRST_COLUMN_Z])
    local = np.stack([across.ravel(), np.zeros(across.size), along.ravel(), np.ones(across.size)])
    x, y, z = (chips["to_global"] @ local).swapaxes(0, 1)
    r, margin = np.hypot(x, y), 0.005
    return r.min() - margin, r.max() + margin, z.min() - margin, z.max() + margin
