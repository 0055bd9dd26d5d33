#!/usr/bin/env python3
"""Fits the K0S peak of AO2D files, prints it and draws k0s.png. The exit code is 1 if the peak is not there.

Example:
  examples/k0s_peak.py AO2D.root
"""

import sys
from typing import NamedTuple

import awkward as ak
import numpy as np
from matplotlib.figure import Figure

import o2flow

K0S_MASS = 0.497611
EDGES = np.linspace(0.42, 0.58, 21)
MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2


class Peak(NamedTuple):
    count: float
    error: float
    mass: float
    width: float
    curve: np.ndarray

    @property
    def is_k0s(self) -> bool:
        return self.count > 5 * self.error and abs(self.mass - K0S_MASS) < 0.005 and 0.005 < self.width < 0.025

    def __str__(self) -> str:
        return f"{self.count:.0f} ± {self.error:.0f} at {1e3 * self.mass:.1f} MeV, {1e3 * self.width:.1f} MeV wide"


def fit_peak(counts: np.ndarray) -> Peak:
    """A Gaussian on a straight line. For each place and width on a grid, the rest is a linear fit."""
    errors, fits = np.sqrt(np.convolve(np.pad(counts, 1, "edge"), [1 / 3] * 3, "valid") + 1), []
    for mass in np.arange(0.47, 0.53, 0.0005):
        for width in np.arange(0.004, 0.03, 0.0005):
            gaussian = np.exp(-0.5 * ((MIDDLES - mass) / width) ** 2)
            terms = np.stack([gaussian / gaussian.sum(), np.ones_like(MIDDLES), MIDDLES - K0S_MASS]) / errors
            covariance = np.linalg.inv(terms @ terms.T)
            values = covariance @ terms @ (counts / errors)
            peak = Peak(values[0], np.sqrt(covariance[0, 0]), mass, width, values @ terms * errors)
            fits.append((np.sum(((counts - peak.curve) / errors) ** 2), peak))
    return min(fits, key=lambda fit: fit[0])[1]


def main(files: list[str]) -> None:
    counts = np.zeros(len(MIDDLES), int)
    for v0s in o2flow.iterate_aod(files, table="v0s"):
        chosen = v0s[v0s.may_be_k0s & (v0s.cos_pointing > 0.999) & (v0s.radius > 0.5) & (v0s.armenteros_qt > 0.11)]
        counts += np.histogram(ak.to_numpy(chosen.mass_k0s), EDGES)[0]
    peak = fit_peak(counts)

    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "m(π⁺π⁻) (GeV/c²)", "ylabel": "V0s per 8 MeV/c²", "title": str(peak)})
    axes.errorbar(MIDDLES, counts, np.sqrt(counts), fmt="k.")
    axes.plot(MIDDLES, peak.curve)
    figure.savefig("k0s.png")
    for middle, count in zip(MIDDLES, counts, strict=True):
        print(f"{1e3 * middle:4.0f} MeV {count:6} {'#' * (50 * count // max(counts.max(), 1))}")
    if not peak.is_k0s:
        sys.exit(f"There is no K0S peak. The best fit has {peak}.")
    print(f"K0S: {peak}. k0s.png shows the fit.")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or ["AO2D.root"])
    except o2flow.UserError as error:
        sys.exit(f"Error: {error}")
