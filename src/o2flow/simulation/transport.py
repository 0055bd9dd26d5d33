"""Carries particles outward through the barrel, and records where they cross sensors. Units: cm, GeV, kG, rad.

A layer's material acts at one point: the particle's first hit there, or the nominal radius if it has none.
A particle ends when it stops, decays, is absorbed or turns back.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.configs.loader import Detector, Material
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, COLUMN_PITCH, ROW_PITCH, Records
from o2flow.simulation.barrel import CHIP_SPACING, SENSOR_LENGTH, SENSOR_WIDTH, BarrelLayer
from o2flow.simulation.collisions import POSITRON, Indices
from o2flow.simulation.cosmics import ANTIMUON
from o2flow.track.helix import Floats, Helices, curvature

# row and column count pixels, with whole numbers at their centres. The slopes are against the chip's normal.
HIT = np.dtype(
    [("particle", "i4"), ("chip", "i4"), ("position", "f4", (3,))]
    + [(name, "f4") for name in ("row", "column", "row_slope", "column_slope")]
)
CROSSING = np.dtype([("particle", "i4"), ("layer", "i1"), ("position", "f4", (3,))])

# From helices and their paths to a layer's nominal radius: the hits, and the paths to where its material acts.
_Sensing = Callable[[Helices, Floats], tuple[Records, Floats]]

_NEARBY_STRIPS = np.arange(-2, 2)
_MIN_PT = 0.005
_MIN_COS_INCIDENCE = 0.1
_THINNEST = 1e-10  # radiation lengths; below about this, Highland's formula turns negative
_INTERACTION_LENGTH = 70.0  # g/cm², of hadrons in light materials, with hard elastic collisions
_TAIL_FRACTION, _TAIL_WIDTH = 0.02, 2.5  # single scatters beyond the Gaussian core
_STRAGGLING_SHAPE = 16  # of a gamma distribution: the energy loss varies by a quarter
_ELECTRON_MASS, _EXCITATION_ENERGY = POSITRON.mass, 120e-9


def transport(
    rng: Generator, particles: Records, beam_pipe: Material, barrel: list[BarrelLayer], bz: float, chip_shifts: Floats
) -> tuple[Records, Records, Indices]:
    """HIT records, by layer; the particles that leave the barrel or start beyond it, as they then are; and their rows.

    The shifts are those of ChipDefects.
    """
    layers = [(layer.nominal, partial(_cross_sensors, layer=layer, chip_shifts=chip_shifts)) for layer in barrel]
    return _fly(rng, particles, [(beam_pipe, None), *layers], bz)


def transport_through_cylinders(rng: Generator, particles: Records, detector: Detector, bz: float) -> Records:
    """CROSSING records, by layer."""
    layers = [
        (layer, partial(_cross_cylinder, number=number, half_length=layer.half_length))
        for number, layer in enumerate(detector.layers)
    ]
    return _fly(rng, particles, [(detector.beam_pipe, None), *layers], bz)[0]


def _fly(
    rng: Generator, particles: Records, layers: Sequence[tuple[Material, _Sensing | None]], bz: float
) -> tuple[Records, Records, Indices]:
    flying = particles.copy()
    alive = np.ones(len(particles), bool)
    hits = []
    for material, sense in layers:
        index = np.flatnonzero(alive & (np.hypot(flying["x"], flying["y"]) < material.radius))
        path = _helices(flying[index], bz).path_to_radius(material.radius)
        alive[index] = arrives = _survives_flight(rng, flying[index], path)
        index, path = index[arrives], path[arrives]
        crossing = flying[index]
        start = _helices(crossing, bz)
        if sense is not None:
            layer_hits, path = sense(start, path)
            layer_hits["particle"] = index[layer_hits["particle"]]
            hits.append(layer_hits)
        alive[index] = _cross_material(rng, crossing, start.advanced(path), material)
        flying[index] = crossing
    return np.concatenate(hits), flying.compress(alive), np.flatnonzero(alive)


def _helices(particles: Records, bz: float) -> Helices:
    state = (particles[name] for name in ("x", "y", "z", "phi", "tgl"))
    x, y, z, phi, tgl = map(np.ascontiguousarray, state)
    return Helices(x, y, z, phi, tgl, curvature(particles["charge"] / particles["pt"], bz))


def _survives_flight(rng: Generator, particles: Records, path: Floats) -> NDArray[np.bool_]:
    lifetimes = path * particles["mass"] / (particles["pt"] * particles["decay_length"])
    return np.asarray(lifetimes < rng.exponential(size=len(path)))


def _cross_cylinder(start: Helices, path: Floats, number: int, half_length: float) -> tuple[Records, Floats]:
    there = start.advanced(path)
    inside = np.flatnonzero(np.abs(there.z) < half_length)
    crossings = np.empty(len(inside), CROSSING)
    crossings["particle"], crossings["layer"] = inside, number
    crossings["position"] = np.stack([there.x, there.y, there.z], axis=1)[inside]
    return crossings, path


def _cross_sensors(
    start: Helices, nominal_path: Floats, layer: BarrelLayer, chip_shifts: Floats
) -> tuple[Records, Floats]:
    """The hits, and each helix's path to its first one, or to the nominal radius."""
    near = start.advanced(nominal_path)
    following = np.searchsorted(layer.strip_azimuths, np.arctan2(near.y, near.x) % (2 * np.pi))
    first_step = np.full(len(nominal_path), np.nan)
    hits = []
    for shift in _NEARBY_STRIPS:
        strip_index = (following + shift) % len(layer.strips)
        strip_hits, step = _cross_strips(near, layer, strip_index, -nominal_path, chip_shifts)
        first_step[strip_hits["particle"]] = np.fmin(first_step[strip_hits["particle"]], step)
        hits.append(strip_hits)
    return np.concatenate(hits), nominal_path + np.nan_to_num(first_step)


def _cross_strips(
    near: Helices, layer: BarrelLayer, strip_index: NDArray[np.int64], min_step: Floats, chip_shifts: Floats
) -> tuple[Records, Floats]:
    """Tries one strip per helix. Gives the hits, and the step to each."""
    strips = layer.strips[strip_index]
    step = near.path_to_plane(strips["alpha"], strips["distance"])
    there = near.advanced(step)
    across = there.y * np.cos(strips["alpha"]) - there.x * np.sin(strips["alpha"]) - strips["offset"]
    slot, along = np.divmod(there.z + layer.chips_per_strip * CHIP_SPACING / 2, CHIP_SPACING)
    along -= CHIP_SPACING / 2
    in_strip = (slot >= 0) & (slot < layer.chips_per_strip)
    chip = layer.first_chip + strip_index * layer.chips_per_strip + np.where(in_strip, slot, 0).astype(np.int64)
    across -= strips["facing"] * chip_shifts[chip, 0]
    along -= strips["facing"] * chip_shifts[chip, 1]
    on_sensor = (np.abs(across) < SENSOR_WIDTH / 2) & (np.abs(along) < SENSOR_LENGTH / 2)
    hit = np.flatnonzero(on_sensor & in_strip & (step > min_step))

    there, strips = there[hit], strips[hit]
    hits = np.empty(len(hit), HIT)
    hits["particle"] = hit
    hits["chip"] = chip[hit]
    hits["position"] = np.stack([there.x, there.y, there.z], axis=1)
    hits["row"] = (CHIP_ROWS - 1) / 2 - strips["facing"] * across[hit] / ROW_PITCH
    hits["column"] = (CHIP_COLUMNS - 1) / 2 + strips["facing"] * along[hit] / COLUMN_PITCH
    hits["row_slope"] = np.tan(there.phi - strips["alpha"])
    hits["column_slope"] = there.tgl / np.cos(there.phi - strips["alpha"])
    return hits, step[hit]


def _cross_material(rng: Generator, particles: Records, there: Helices, material: Material) -> NDArray[np.bool_]:
    cos_incidence = np.maximum(np.cos(there.phi - np.arctan2(there.y, there.x)), _MIN_COS_INCIDENCE)
    crossings = np.hypot(1, there.tgl) / cos_incidence
    return scatter_and_slow(rng, particles, there, material.x_over_x0 * crossings, material.areal_density * crossings)


def scatter_and_slow(
    rng: Generator,
    particles: Records,
    there: Helices,
    x_over_x0: Floats,
    areal_density: Floats,
    whole: float | None = None,
) -> NDArray[np.bool_]:
    """Moves the particles there, through this material, which may be part of a whole x/X0. True if they go on."""
    secant = np.hypot(1, there.tgl)
    momentum, mass = particles["pt"] * secant, particles["mass"]
    energy = np.hypot(momentum, mass)

    if whole:
        width = scattering_angle(momentum, mass, np.array(whole)) * np.sqrt(x_over_x0 / whole)
    else:
        width = scattering_angle(momentum, mass, x_over_x0)
    width *= np.where(rng.random(len(width)) < _TAIL_FRACTION, _TAIL_WIDTH, 1)
    dip = np.arctan(there.tgl) + rng.normal(0, width)
    loss = stopping_power(momentum, mass) * areal_density
    energy -= loss * rng.gamma(_STRAGGLING_SHAPE, 1 / _STRAGGLING_SHAPE, len(loss))

    particles["x"], particles["y"], particles["z"] = there.x, there.y, there.z
    particles["phi"] = there.phi + rng.normal(0, width * secant)
    particles["tgl"] = np.tan(dip)
    particles["pt"] = np.sqrt(np.maximum(energy, mass) ** 2 - mass**2) * np.cos(dip)
    absorbed = rng.exponential(_INTERACTION_LENGTH, len(mass)) < areal_density
    is_hadron = mass > ANTIMUON.mass
    return np.asarray((particles["pt"] > _MIN_PT) & ~(absorbed & is_hadron))


def scattering_angle(momentum: Floats, mass: Floats, x_over_x0: Floats) -> Floats:
    """Highland's width, in one plane."""
    beta = momentum / np.hypot(momentum, mass)
    correction = 1 + 0.038 * np.log(np.maximum(x_over_x0, _THINNEST) / beta**2)
    return np.asarray(0.0136 / (beta * momentum) * np.sqrt(x_over_x0) * correction)


def stopping_power(momentum: Floats, mass: Floats) -> Floats:
    """Bethe's mean loss in GeV cm²/g, for Z/A = 1/2. The density effect is a plateau above βγ = 30."""
    beta_gamma2 = np.clip(momentum / mass, 0.05, 30) ** 2
    beta2 = beta_gamma2 / (1 + beta_gamma2)
    return np.asarray(0.1535e-3 / beta2 * (np.log(2 * _ELECTRON_MASS * beta_gamma2 / _EXCITATION_ENERGY) - beta2))
