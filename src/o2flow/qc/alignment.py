"""The staves' mean residuals, and the one shift of a layer or a stave that explains them best."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import constant
from o2flow.qc.run import Run
from o2flow.qc.staves import FIRST_STAVES, LAYER_OF_STAVE, LAYERS, STAVES, stave_name

_FEWEST_RESIDUALS = 5

Floats = NDArray[Any]


class StaveMeans(NamedTuple):
    """In µm, by stave. NaN for one with too few residuals."""

    values: Floats
    errors: Floats
    widths: Floats  # by layer: the factor in its errors that its wide pulls have caused


class Shift(NamedTuple):
    layer: int
    name: str
    microns: float  # of a layer's stave that it moves most
    chi2: float  # that it explains, less what chance would
    sigmas: float  # by which it stands out, with the errors as large as the layer's residuals scatter


def stave_means(run: Run, axis: str) -> StaveMeans:
    """Weighted means. Where a layer's pulls are wider than 1, its errors grow with them."""
    count, weight, weighted, squares = run.histograms[f"stave_sums_{axis}"].values().T
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.where(count >= _FEWEST_RESIDUALS, weighted / weight, np.nan)
        errors = (weight * constant("qc::kWeightUnit")) ** -0.5
        spread = squares * constant("qc::kSquaredPullUnit") - (values / errors) ** 2
    is_known = np.isfinite(spread)
    spread, freedom = (np.bincount(LAYER_OF_STAVE[is_known], each[is_known], LAYERS) for each in (spread, count - 1))
    widths = np.sqrt(np.maximum(spread / np.maximum(freedom, 1), 1))
    return StaveMeans(
        np.where(is_known, values, np.nan), np.where(is_known, errors * widths[LAYER_OF_STAVE], np.nan), widths
    )


def shifts(means: StaveMeans) -> list[Shift]:
    """Of each layer and each stave, as if it alone were off, the likeliest first.

    A shifted part also pulls its neighbours' residuals, but none by as many standard deviations as its own. A layer
    may be turned, or moved or tilted in any direction, which shows as a constant and a sine around it.
    """
    found = []
    for layer, staves in enumerate(STAVES):
        rows, width = slice(*FIRST_STAVES[layer : layer + 2]), means.widths[layer]
        values, errors = means.values[rows], means.errors[rows] / width
        known = np.flatnonzero(np.isfinite(values))
        pulls, angles = (values / errors)[known], 2 * np.pi * known / staves
        for stave, pull in zip(known.tolist(), pulls.tolist(), strict=True):
            found.append(
                Shift(layer, f"stave {stave_name(layer, stave)}", abs(values[stave]), pull**2 - 1, abs(pull) / width)
            )
        if len(known) > staves // 2:
            modes = np.transpose([np.ones(len(known)), np.cos(angles), np.sin(angles)])
            fitted = modes @ np.linalg.lstsq(modes / errors[known, None], pulls)[0]
            chi2 = np.sum((fitted / errors[known]) ** 2)
            found.append(Shift(layer, f"layer {layer}", np.abs(fitted).max(), chi2 - 3, np.sqrt(chi2) / width))
    return sorted(found, key=lambda shift: -shift.chi2)
