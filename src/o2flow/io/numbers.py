"""Stored numbers in the type that o2flow works with."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError


def converted(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Users' programs store numbers in wider types than they need. Whole numbers must keep their values."""
    wanted = np.dtype(dtype)
    if values.dtype.kind not in "iuf":
        raise FormatError(f"{name} holds {values.dtype}, not numbers")
    with np.errstate(all="ignore"):
        result = values.astype(wanted, copy=False)
    if wanted.kind != "f" and not np.can_cast(values.dtype, wanted) and (changed := result != values).any():
        raise FormatError(f"{name} has the value {values.ravel()[changed.argmax()]}, which is no {wanted}")
    return result
