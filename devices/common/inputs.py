"""Inputs may come from a proxy, a file or a user's device, so an adapter checks them and names their timeframe."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.messages.headers import Timing


def check_layouts(inputs: Arrays, dtypes: Mapping[str, DTypeLike]) -> None:
    """Each of these inputs that is present must be a list of its dtype."""
    for binding in dtypes.keys() & inputs.keys():
        array = inputs[binding]
        if array.dtype != dtypes[binding] or array.ndim != 1:
            raise UserError(
                f"the input {binding} must be a list of {np.dtype(dtypes[binding])}, "
                f"but is {array.dtype} with the shape {array.shape}"
            )


@contextmanager
def naming_timeframe(timing: Timing) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Timeframe {timing.tf_counter}: {error}") from None
