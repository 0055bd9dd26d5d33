"""What comes out of TPC tracking (records.h). Times are in time bins from the timeframe's start."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.messages.table import Table, pitch_for

TRACK = dtype_of("tpc::Track")
SIDE_A, SIDE_C = constant("tpc::kSideA"), constant("tpc::kSideC")


@dataclass(frozen=True)
class TpcTracks:
    """On the host or on the device, in order of the time of their first clusters."""

    table: Table = field(default_factory=lambda: Table.empty(0, TRACK))
    # Track after track, from the first cluster to the last: int32 indices into the timeframe's sorted clusters.
    # Tracks that cross may share a cluster, and a track may have several in one row.
    clusters: Any = field(default_factory=lambda: np.empty(0, np.int32))
    rows: Any = field(default_factory=lambda: np.empty(0, np.uint16))  # Of those clusters: 152 * sector + row.


class Report(NamedTuple):
    clusters: int
    tracks: int
    attached: int  # The length of the tracks' list of clusters.
    slices: int
    milliseconds: dict[str, float]
    counts: dict[str, int]  # What has become of the candidates, in words for a log.


def room_for_tracks(take_memory: TakeMemory, tracks: int, clusters: int) -> TpcTracks:
    """On the host, in one piece of memory."""
    pitch = pitch_for(tracks)
    shapes: dict[str, Any] = {
        "table": (pitch * TRACK.itemsize, np.uint8),
        "clusters": (clusters, np.int32),
        "rows": (clusters, np.uint16),
    }
    table, *lists = take_arrays(take_memory, shapes).values()
    return TpcTracks(Table(table, TRACK, pitch, tracks), *lists)
