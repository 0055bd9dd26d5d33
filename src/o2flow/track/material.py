"""Material as the kernels take it (kernels/material.h)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def scattering_of(x_over_x0: ArrayLike) -> NDArray[np.float64]:
    """Highland's formula, squared, for beta * p = 1 GeV."""
    thickness = np.asarray(x_over_x0, float)
    return np.asarray((0.0136 * (1 + 0.038 * np.log(np.maximum(thickness, 1e-5)))) ** 2 * thickness)
