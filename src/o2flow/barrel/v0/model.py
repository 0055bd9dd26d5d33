"""The detector, the field and the cuts as the kernels take them (setup.h)."""

import functools

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.shells import shells_of
from o2flow.barrel.v0.settings import MassWindow, V0Settings
from o2flow.compute.backend import Backend
from o2flow.compute.headers import record
from o2flow.configs.detector import Detector
from o2flow.its.model import NOMINAL_BZ
from o2flow.track.state import WEAKEST_FIELD


def upload_setup(backend: Backend, settings: V0Settings, detector: Detector, bz: float) -> dict[str, object]:
    # The weaker the field, the wider the peaks.
    scale = max(NOMINAL_BZ / max(abs(bz), WEAKEST_FIELD), 1)
    windows = {name: _widened(getattr(settings, name), scale) for name in ("k0s", "lambdas")}
    return {
        "shells": shells_of(detector, bz),
        "fitted_through": backend.upload_lasting(fitted_through(detector)),
        "cuts": record("barrel::V0Cuts", vars(settings) | windows),
    }


def _widened(window: MassWindow, scale: float) -> MassWindow:
    return MassWindow(window.constant * scale, window.per_pt * scale, window.soft * scale, window.fall)


@functools.cache
def fitted_through(detector: Detector) -> NDArray[np.float32]:
    """For each pattern of layers: the g/cm² between a track's innermost cluster and where its curvature is measured.

    Where the loss of energy matters, scattering limits the fit. Each cluster between two others then measures the mean
    curvature from one to the other, with a weight of that length squared over its layer's thickness.
    """
    radius, thickness, density = np.transpose(
        [(one.radius, one.x_over_x0, one.areal_density) for one in detector.layers]
    )
    behind = density.cumsum()
    along = np.append(0, (behind[:-1] * np.diff(radius)).cumsum())  # The integral of that over the radius.
    result = np.zeros(1 << len(radius), np.float32)
    for pattern in range(len(result)):
        if len(layers := np.flatnonzero(pattern >> np.arange(len(radius)) & 1)) >= 3:
            lengths = radius[layers[2:]] - radius[layers[:-2]]
            means, weights = (
                (along[layers[2:]] - along[layers[:-2]]) / lengths,
                lengths**2 / (thickness[layers[1:-1]] + 1e-5),
            )
            result[pattern] = np.average(means, weights=weights) - behind[layers[0]] + density[layers[0]] / 2
    return result
