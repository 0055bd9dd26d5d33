"""Digits: the pixels that have fired in one timeframe."""

from dataclasses import dataclass

from o2flow.compute.headers import dtype_of
from o2flow.its.records import Records
from o2flow.messages.table import Table

DIGIT = dtype_of("its::Digit")
MAX_DIGITS = 1_000_000_000  # Of one timeframe. Kernels count in int32.


@dataclass(frozen=True)
class Digits:
    """Each frame's digits are in order of chip, column and row."""

    digits: Table  # DIGIT
    frames: Records  # FRAME
