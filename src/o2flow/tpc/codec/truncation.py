"""The one lossy step of the compression: charges and widths keep only their leading bits."""

import numpy as np
from numpy.typing import NDArray

_CHARGE_BITS, _WIDTH_BITS = 4, 3


def _rounded(values: int, bits: int, cap: int) -> NDArray[np.int64]:
    value = np.arange(values)
    dropped = np.maximum(np.frexp(value)[1] - bits, 0)
    return np.asarray(np.minimum((value + (1 << dropped >> 1)) >> dropped << dropped, cap))


# What each value becomes.
Q_TOT = _rounded(2**16, _CHARGE_BITS, 25599).astype(np.uint16)
Q_MAX = _rounded(2**16, _CHARGE_BITS, 1023).astype(np.uint16)
WIDTH = _rounded(2**8, _WIDTH_BITS, 255).astype(np.uint8)
