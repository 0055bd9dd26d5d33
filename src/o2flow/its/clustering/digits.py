"""Digits: the pixels that have fired in one timeframe."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import dtype_of
from o2flow.errors import FormatError
from o2flow.its.records import MAX_FRAMES, Records, omit_absent
from o2flow.messages.table import Table

DIGIT = dtype_of("its::Digit")
MAX_DIGITS = 1_000_000_000  # Of one timeframe. Kernels count in int32.


@dataclass(frozen=True)
class Digits:
    """Each frame's digits are in order of chip, column and row."""

    digits: Table  # DIGIT
    frames: Records  # FRAME
    layer_starts: NDArray[np.int32] | None = None  # If staggered: each layer's first frame, and the end.

    def __post_init__(self) -> None:
        omit_absent(self, "layer_starts")


@dataclass(frozen=True)
class DictionaryShapes:
    """The pixels that the cluster dictionary's entries stand for."""

    patterns: NDArray[np.uint8]  # One for each entry, as in the pattern stream.
    groups: NDArray[np.int32]  # By entry: 32 * ((rows - 1) // 4) + (columns - 1) // 4 for a group, and else -1.


def check_digit_counts(digits: int, frames: int) -> None:
    for what, size, limit in (("digits", digits, MAX_DIGITS), ("readout frames", frames, MAX_FRAMES)):
        if size > limit:
            raise FormatError(f"the timeframe has {size} {what}; the limit is {limit}")
