"""O2's multiplicity mask: which readout frames to leave out. Each frame is judged alone."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from o2flow.configs.loader import Detector
from o2flow.its.records import Records
from o2flow.its.settings import MaskSettings

Flags = NDArray[np.bool_]


def estimate_multiplicities(counts: NDArray[np.int32], mask: MaskSettings, detector: Detector) -> NDArray[np.float64]:
    """Fits each frame's clusters per layer to multiplicity × acceptance + noise × chips, with Poisson's weights.

    NaN where too few layers have a cluster.
    """
    layers = list(mask.layers)
    clusters, acceptance = counts[:, layers].astype(float), np.array(mask.acceptances)[layers]
    chips = np.array([layer.chips for layer in detector.layers], float)[layers]
    weights = np.divide(1, clusters, out=np.zeros_like(clusters), where=clusters > 0)

    def moment(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((weights * one * other).sum(axis=1))

    signal, mixed = moment(acceptance, acceptance), moment(acceptance, chips)
    with np.errstate(divide="ignore", invalid="ignore"):
        if mask.noise_per_chip or not chips.any():
            return np.maximum((moment(acceptance, clusters) - mask.noise_per_chip * mixed) / signal, 0)
        noise = moment(chips, chips)
        fitted = (moment(acceptance, clusters) * noise - moment(chips, clusters) * mixed) / (signal * noise - mixed**2)
    return np.where((clusters > 0).sum(axis=1) >= 2, np.maximum(fitted, 0), np.nan)


def masked_by_clusters(counts: NDArray[np.int32], frames: Records, mask: MaskSettings, detector: Detector) -> Flags:
    is_masked = _chances(frames, mask.seed) < mask.random_fraction
    if mask.multiplicities:
        is_masked |= ~_within(np.nan_to_num(estimate_multiplicities(counts, mask, detector)), mask.multiplicities)
    return is_masked


def is_written(vertices: Records, mask: MaskSettings) -> Flags:
    return _within(vertices["contributors"], mask.contributors or (0, np.inf))


def masked_by_vertices(vertices: Records, frames: int, mask: MaskSettings) -> Flags:
    """The frames that have vertices, but none that is written."""
    is_masked = np.zeros(frames, bool)
    is_masked[vertices["frame"]] = True
    is_masked[vertices["frame"][is_written(vertices, mask)]] = False
    return is_masked


def _within(values: Records, window: tuple[float, float]) -> Flags:
    return (values >= window[0]) & (values <= window[1])


def _chances(frames: Records, seed: int) -> NDArray[np.float64]:
    """Uniform in [0, 1), from the seed and each frame's start alone, so that lanes and slices choose alike."""
    starts = zip(frames["orbit"].tolist(), frames["bc"].tolist(), strict=True)
    return np.array([xxhash.xxh64_intdigest(b"%d %d" % start, seed) / 2**64 for start in starts])
