"""The response of plain cylinders: each crossing, smeared along the surface, is one space point. Units: cm, rad."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from o2flow.configs.loader import Layer
from o2flow.its.records import COLUMN_PITCH, ROW_PITCH, SPACE_POINT, Records
from o2flow.simulation.pixels import Integers
from o2flow.simulation.readout import NO_PARTICLE
from o2flow.simulation.transport import CROSSING
from o2flow.track.helix import Floats


def count_pixels(layers: Sequence[Layer]) -> Floats:
    """Per layer, if it were covered with the pixels of ITS2."""
    return np.array([4 * np.pi * layer.radius * layer.half_length / (ROW_PITCH * COLUMN_PITCH) for layer in layers])


def measure_points(
    rng: Generator, crossings: Records, frame: Integers, frames: int, noise: float, layers: Sequence[Layer]
) -> tuple[Records, Records]:
    """SPACE_POINT records in order of frame, layer and z, and the CROSSING behind each."""
    noise_layer = np.repeat(np.arange(len(layers)), rng.poisson(noise * frames * count_pixels(layers)))
    sources = np.concatenate([crossings, np.zeros(len(noise_layer), CROSSING)])
    noise_sources = sources[len(crossings) :]
    noise_sources["particle"], noise_sources["layer"], noise_sources["position"] = NO_PARTICLE, noise_layer, np.nan

    sizes = np.array([(layer.radius, layer.half_length, layer.resolution_y, layer.resolution_z) for layer in layers])
    radius, half_length, sigma_y, sigma_z = sizes[sources["layer"]].T
    x, y, z = sources["position"].T.astype(np.float64)
    is_noise = sources["particle"] == NO_PARTICLE
    phi = np.where(is_noise, rng.uniform(-np.pi, np.pi, len(x)), rng.normal(np.arctan2(y, x), sigma_y / radius))
    z = np.where(is_noise, rng.uniform(-half_length, half_length), rng.normal(z, sigma_z))

    points = np.zeros(len(sources), SPACE_POINT)
    points["x"], points["y"] = radius * np.cos(phi), radius * np.sin(phi)
    points["z"], points["alpha"] = np.clip(z, -half_length, half_length), np.arctan2(points["y"], points["x"])
    points["variance_y"], points["variance_z"], points["layer"] = sigma_y**2, sigma_z**2, sources["layer"]
    points["frame"] = np.concatenate([frame, rng.integers(frames, size=len(noise_layer))])
    order = np.lexsort((points["z"], points["layer"], points["frame"]))
    return points[order], sources[order]
