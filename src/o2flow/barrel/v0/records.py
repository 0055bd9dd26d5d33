"""What comes out of the search for V0s (records.h)."""

from dataclasses import dataclass
from enum import IntFlag

from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.messages.table import Table

V0 = dtype_of("barrel::V0")
V0_PAIR = dtype_of("barrel::V0Pair")


class V0Type(IntFlag):
    """AO2D's fV0Type."""

    STANDARD = constant("barrel::kStandardV0")
    PHOTON = constant("barrel::kPhotonV0")
    COLLINEAR = constant("barrel::kCollinearV0")


class V0Hypothesis(IntFlag):
    PHOTON = constant("barrel::kPhoton")
    K0S = constant("barrel::kK0Short")
    LAMBDA = constant("barrel::kLambda")
    ANTILAMBDA = constant("barrel::kAntiLambda")


@dataclass(frozen=True)
class V0s:
    """On the device. There is room for `count.limit` of them.

    If `needed` is more than that, the count is 0, and the search must run again with `needed` as its room.
    """

    table: Table  # V0
    count: Count
    needed: Array  # One int32.
