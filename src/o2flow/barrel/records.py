"""What goes into and comes out of vertexing (kernels/records.h). Times are in µs from the timeframe's start."""

from dataclasses import dataclass
from enum import IntFlag

from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.messages.table import Table

TRACK_INFO = dtype_of("barrel::TrackInfo")
BEAM = dtype_of("barrel::Beam")
PRIMARY_VERTEX = dtype_of("barrel::PrimaryVertex")
ASSOCIATION = dtype_of("barrel::Association")


class AssociationFlag(IntFlag):
    CONTRIBUTOR = constant("barrel::kContributor")
    AMBIGUOUS = constant("barrel::kAmbiguous")
    NO_APPROACH = constant("barrel::kNoApproach")


@dataclass(frozen=True)
class Tracks:
    """On the device. The tables have room for `count.limit` rows."""

    states: Table
    info: Table  # TRACK_INFO
    frame_starts: Array
    count: Count

    @property
    def frames(self) -> int:
        return self.frame_starts.size - 1


@dataclass(frozen=True)
class Collisions:
    """On the device. There is room for `count.limit` vertices."""

    vertices: Table  # PRIMARY_VERTEX
    frame_starts: Array
    associations: Table  # ASSOCIATION
    beam: Array  # BEAM
    count: Count
