"""What the TPC's histograms tell of its calibration: the gain, the drift velocity and the distortions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.qc.run import Run
from o2flow.tpc.geometry import DRIFT_LENGTH

MIP = 50.0  # the dE/dx of a minimum-ionising particle, by convention
_FEWEST_IN_PEAK, _STEPS = 20, 20
_WINDOW, _WIDTH_IN_WINDOW = 2.0, 0.8796  # in σ; what is left of a Gaussian's width inside it
_FIRST_MIP_WIDTH = 0.1
_FEWEST_STEEP_TRACKS, _DRIFT_WINDOW = 30, 3.0  # on each side; cm

Floats = NDArray[Any]


class Bell(NamedTuple):
    position: float
    width: float
    entries: float

    @property
    def error(self) -> float:
        """Of the position."""
        return float(self.width / np.sqrt(self.entries))


def mip_peak(run: Run, sectors: slice = np.s_[:]) -> Bell | None:
    """Of the pions among the tracks near 0.5 GeV/c that begin there. Its width is relative."""
    histogram = run.histograms["tpc_mip_sector"]
    logarithms, counts = np.log(histogram.axes[1].centers), histogram.values()[sectors].sum(axis=0)
    position, width = _mode(logarithms, counts, _FIRST_MIP_WIDTH), _FIRST_MIP_WIDTH
    for _ in range(_STEPS):
        position, spread, entries = _in_window(logarithms, counts, position, _WINDOW * width)
        if entries < _FEWEST_IN_PEAK:
            return None
        width = max(spread / _WIDTH_IN_WINDOW, logarithms[1] - logarithms[0])
    return Bell(float(np.exp(position)), width, entries)


def drift_length(run: Run) -> Bell | None:
    """The TPC's half length as the tracks measure it, in cm. It is too long by as much as the assumed velocity is.

    A track that leaves through an end plate gives the distance of its collision from that plate, whatever its time. The
    distances from both plates add up to the same for every collision, so the peak of all pairs' means is the length.
    """
    one, other = (run.histograms[f"tpc_drift_{side}"] for side in "ac")
    if (fewest := min(one.values().sum(), other.values().sum())) < _FEWEST_STEEP_TRACKS:
        return None
    pairs = np.convolve(one.values(), other.values())
    lengths = np.linspace(one.axes[0].centers[0], one.axes[0].centers[-1], len(pairs))
    position = _mode(lengths, pairs, _DRIFT_WINDOW / 2)
    for _ in range(_STEPS):
        position, spread, inside = _in_window(lengths, pairs, position, _DRIFT_WINDOW)
    # A window so narrow doubles the error.
    return Bell(position, 2 * spread, fewest * inside / pairs.sum())


def velocity_error(length: Bell) -> float:
    """By which share the assumed drift velocity is too high."""
    return float(length.position / DRIFT_LENGTH - 1)


def _mode(values: Floats, counts: Floats, width: float) -> float:
    step = values[1] - values[0]
    reach = round(3 * width / step)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / width) ** 2)
    return float(values[np.convolve(counts, bell, "same").argmax()])


def _in_window(values: Floats, counts: Floats, middle: float, reach: float) -> tuple[float, float, float]:
    """The mean, the standard deviation and the entries. Bins at its ends count in part."""
    weights = counts * np.clip((reach - np.abs(values - middle)) / (values[1] - values[0]) + 0.5, 0, 1)
    if not (total := weights.sum()):
        return middle, 0, 0
    mean = weights @ values / total
    return float(mean), float(np.sqrt(weights @ (values - mean) ** 2 / total)), float(total)
