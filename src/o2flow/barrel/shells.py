"""The material inside a track's innermost cluster, as the kernels take it (kernels/shells.h)."""

import numpy as np

from o2flow.compute.headers import constant, dtype_of
from o2flow.configs.detector import Detector
from o2flow.its.material import HEAVIER_THAN_PIONS
from o2flow.track.material import scattering_of
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, WEAKEST_FIELD

_NO_BENDING = constant("barrel::kNoBending")


def shells_of(detector: Detector, bz: float) -> np.void:
    """The struct Shells."""
    parts = (detector.beam_pipe, *detector.layers)
    record = np.zeros(1, dtype_of("barrel::Shells"))
    record["count"] = len(parts)
    record["curvature_per_q2pt"] = CURVATURE_PER_Q2PT_AND_KG * bz if abs(bz) >= WEAKEST_FIELD else _NO_BENDING
    shells = record["shells"][0, : len(parts)]
    shells["radius"], shells["areal_density"] = np.transpose([(one.radius, one.areal_density) for one in parts])
    shells["half_length"] = [np.inf, *(layer.half_length for layer in detector.layers)]
    shells["scattering"] = HEAVIER_THAN_PIONS * scattering_of([one.x_over_x0 for one in parts])
    result: np.void = record[0]
    return result
