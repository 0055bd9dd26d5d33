"""What AO2D.root gets of a timeframe (records.h)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import dtype_of
from o2flow.messages.table import Table

AOD_COLLISION = dtype_of("barrel::AodCollision")
AOD_TRACK = dtype_of("barrel::AodTrack")
CROSSING_NANOSECONDS = 1000 / 40.0789

Columns = Mapping[str, NDArray[Any]]  # By the names of their branches.


@dataclass(frozen=True)
class AodRows:
    """On the device, each table has the room and the count of the one that it was made from."""

    collisions: Table  # AOD_COLLISION
    tracks: Table  # AOD_TRACK
    v0s: Table  # V0, whose daughters are rows of these tracks


@dataclass(frozen=True)
class McTables:
    """With the branches of schema.py, but for the collisions' fIndexBCs, which the writer makes from `crossings`.

    A list NAME has all its rows' values in one array, and their numbers in NAME_size.
    """

    crossings: NDArray[np.int64]  # For each of the collisions: orbit · 3564 + bunch crossing.
    collisions: Columns
    particles: Columns
    track_labels: Columns  # In the order of AodRows.tracks.
    collision_labels: Columns


@dataclass(frozen=True)
class AodEntry:
    """On the host."""

    tf_counter: int
    first_orbit: int
    run_number: int
    rows: AodRows
    bz: float
    mc: McTables | None = None
    upc_spans: NDArray[np.int64] | None = None  # From tables.upc_spans.
