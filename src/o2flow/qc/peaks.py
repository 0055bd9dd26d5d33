"""The peaks of the K0S and the Λ: which V0s enter them, and their fit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.v0.records import V0Hypothesis
from o2flow.messages.table import Table
from o2flow.qc.run import Run

_MOST_CHI2, _MOST_POINTING_CHI2 = 6.0, 6.0
_LEAST_GAIN = 30.0  # in twice the logarithm of the likelihood, over a background alone
_FEWEST = 15
_STEPS = 12
_WEAK_FIELD = 3.5  # kG; below it, a peak is so wide that a parabola could pass for it.

Floats = NDArray[Any]


class Species(NamedTuple):
    """In GeV/c²."""

    name: str
    histogram: str
    mass: float
    response: float  # how far the peak moves, over the relative error of the momenta
    fitted: tuple[float, float]  # The V0 finder keeps all candidates of this range.
    widths: tuple[float, float]  # that a peak may have


K0S = Species("K0S", "mass_k0s", 0.497611, 0.341, (0.398, 0.598), (0.004, 0.05))
LAMBDA = Species("Λ", "mass_lambda", 1.115683, 0.07, (1.092, 1.14), (0.001, 0.012))


class Peak(NamedTuple):
    """A Gaussian on a parabola, or in a weak field on a line, with the masses in GeV/c²."""

    position: float
    position_error: float
    width: float
    decays: float
    decays_error: float
    masses: Floats  # the middles of the bins
    background: Floats
    total: Floats


def chosen_v0s(v0s: Table) -> dict[str, tuple[Floats, ...]]:
    """What to fill, by histogram."""
    rows = np.flatnonzero((v0s["chi2"] < _MOST_CHI2) & (v0s["pointing_chi2"] < _MOST_POINTING_CHI2))
    hypotheses = v0s["hypotheses"][rows]

    def masses(name: str, hypothesis: V0Hypothesis) -> Floats:
        return np.asarray(v0s[f"mass_{name}"][rows[hypotheses & hypothesis != 0]])

    lambdas = masses("lambda", V0Hypothesis.LAMBDA), masses("antilambda", V0Hypothesis.ANTILAMBDA)
    return {
        K0S.histogram: (masses("k0s", V0Hypothesis.K0S),),
        LAMBDA.histogram: (np.concatenate(lambdas),),
        "armenteros": (v0s["armenteros_alpha"][rows], v0s["armenteros_qt"][rows]),
    }


def fit_peak(run: Run, species: Species, repeats: float = 1) -> Peak | None:
    """By the Poisson likelihood. None unless it stands out beyond doubt, at that dispersion of the counts."""
    histogram = run.histograms[species.histogram]
    masses, step = histogram.axes[0].centers, histogram.axes[0].widths[0]
    is_fitted = (masses > species.fitted[0]) & (masses < species.fitted[1])
    masses, counts = masses[is_fitted], histogram.values()[is_fitted]
    if counts.sum() < _FEWEST:
        return None
    terms = np.linspace(-1, 1, len(masses))[:, None] ** np.arange(2 if run.field_strength < _WEAK_FIELD else 3)
    floor = 0.02 * counts.mean()

    def bell(position: Any, width: Any) -> Floats:
        return np.asarray(step * np.exp(-0.5 * ((masses - position) / width) ** 2) / (width * np.sqrt(2 * np.pi)))

    def model(values: Floats) -> tuple[Floats, Floats]:
        """And its derivatives, by position, width, count and the terms."""
        (position, width, count), shape = values[:3], bell(*values[:2])
        off = (masses - position) / width
        slopes = np.column_stack([count * shape * off / width, count * shape * (off**2 - 1) / width, shape, terms])
        return slopes[:, 2:] @ values[2:], slopes

    # The start is the bell that the background can least stand in for.
    places, widths = (each.reshape(-1, 1) for each in np.meshgrid(masses[3:-3], np.geomspace(*species.widths, 8)[1:-1]))
    bells = bell(places, widths)
    bells -= bells @ terms @ np.linalg.pinv(terms)
    best = np.argmax(bells @ counts / np.linalg.norm(bells, axis=1))
    linear = np.column_stack([bell(places[best], widths[best]), terms])
    values = np.concatenate([places[best], widths[best], np.linalg.lstsq(linear, counts)[0]])
    for _ in range(_STEPS):
        expected, slopes = model(values)
        weighted = slopes.T / np.maximum(expected, floor)
        covariance = np.linalg.pinv(weighted @ slopes, rcond=1e-18, hermitian=True)
        values += 0.7 * covariance @ (weighted @ (counts - expected))
        values[0], values[1] = np.clip(values[0], *species.fitted), np.clip(values[1], *species.widths)
    (position, width, count), errors = values[:3], np.sqrt(np.abs(np.diag(covariance)))
    is_inside = species.fitted[0] + width < position < species.fitted[1] - width
    total, background = model(values)[0], np.full(len(counts), counts.mean())
    for _ in range(_STEPS):
        weighted = terms.T / np.maximum(background, floor)
        background = (background + terms @ np.linalg.solve(weighted @ terms, weighted @ counts)) / 2
    gain = 2 * np.diff([np.sum(counts * np.log(each) - each) for each in np.maximum([background, total], floor)])[0]
    if not (is_inside and width < species.widths[1] and count >= repeats * _FEWEST and gain > repeats * _LEAST_GAIN):
        return None
    return Peak(position, errors[0], width, count, errors[2], masses, terms @ values[3:], total)
