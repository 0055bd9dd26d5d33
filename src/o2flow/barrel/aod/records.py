"""What AO2D.root gets of a timeframe (records.h)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.mc import Generated
from o2flow.compute.headers import dtype_of
from o2flow.messages.table import Table

AOD_COLLISION = dtype_of("barrel::AodCollision")
AOD_TRACK = dtype_of("barrel::AodTrack")


@dataclass(frozen=True)
class AodRows:
    """On the device, each table has the room and the count of the one that it was made from."""

    collisions: Table  # AOD_COLLISION
    tracks: Table  # AOD_TRACK
    v0s: Table  # V0, whose daughters are rows of these tracks


@dataclass(frozen=True)
class AodEntry:
    """On the host."""

    tf_counter: int
    first_orbit: int
    run_number: int
    rows: AodRows
    bz: float
    generated: Generated | None = None
    upc_spans: NDArray[np.int64] | None = None  # From tables.upc_spans.
