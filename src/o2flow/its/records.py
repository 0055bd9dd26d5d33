"""What goes into and comes out of ITS reconstruction. Units: cm, GeV, kG, rad."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import constant, dtype_of
from o2flow.messages.table import Table

if TYPE_CHECKING:
    from o2flow.its.files.pixel_maps import PixelMap, TimeDeadMap

Records = NDArray[Any]

ITS_LAYERS, ITS_CHIPS, CHIP_ROWS, CHIP_COLUMNS = 7, 24120, 512, 1024
ROW_PITCH, COLUMN_PITCH = constant("its::kRowPitch"), constant("its::kColumnPitch")
FIRST_ROW_X, FIRST_COLUMN_Z = constant("its::kFirstRowX"), constant("its::kFirstColumnZ")
NO_TOPOLOGY = constant("its::kNoTopology")

# Of one timeframe. Kernels count in int32.
MAX_CLUSTERS, MAX_PATTERN_BYTES, MAX_FRAMES = 200_000_000, 2**30, 1_000_000

# A readout frame: its start, and its range in a list of clusters, tracks or vertices.
FRAME = np.dtype([("orbit", "u4"), ("bc", "u4"), ("first", "i4"), ("count", "i4")])
# A simulated collision: the row of the first frame with its signals, or -1, and the numbers of its first and last.
EVENT_FRAMES = np.dtype([("event", "i4"), ("first_frame", "i4"), ("min_rof", "u4"), ("max_rof", "u4")])

COMPACT_CLUSTER = dtype_of("its::CompactCluster")
TOPOLOGY = dtype_of("its::Topology")
CHIP = dtype_of("its::Chip")
SPACE_POINT = dtype_of("its::SpacePoint")
TRACK = dtype_of("its::Track")
VERTEX = dtype_of("its::Vertex")
BEAM = dtype_of("its::Beam")
CONTRIBUTOR = dtype_of("its::Contributor")


def cluster_words(row: Records, column: Records, pattern_id: Records) -> NDArray[np.uint32]:
    """The `data` of compact clusters."""
    words: Records = row | column << 9 | pattern_id << 19
    return words.astype(np.uint32)


def cluster_fields(words: Records) -> tuple[Records, Records, Records]:
    """The row, column and pattern ID."""
    return words & 511, words >> 9 & 1023, words >> 19 & 2047


def misplaced_frames(frames: Records) -> NDArray[np.intp]:
    """Those whose rows do not follow straight on the rows of all frames before them."""
    count = frames["count"].astype(np.int64)
    return np.flatnonzero((count < 0) | (count > 0) & (frames["first"] != np.cumsum(count) - count))


def with_ranges(frames: Records, counts: NDArray[Any]) -> Records:
    """A copy of the frames, for a list that has so many items in each."""
    frames = np.ascontiguousarray(frames).view(np.uint8).copy().view(FRAME)  # NumPy copies records field by field.
    frames["first"], frames["count"] = counts.cumsum() - counts, counts
    return frames


def omit_absent(instance: object, *names: str) -> None:
    """Fields that are None leave vars(), which then gives just arrays. The dataclass's default answers for them."""
    for name in names:
        if getattr(instance, name) is None:
            object.__delattr__(instance, name)


class FrameFlag(IntFlag):
    """How a readout frame was treated."""

    MASKED_BY_CLUSTERS = 1  # By its multiplicity, or at random.
    MASKED_BY_VERTICES = 2
    UPC = 4  # It has a vertex of the second pass.
    DROPPED = 8  # With its whole timeframe.
    REPEATED = 16  # Skipped, since another frame has the same time.
    IMPOSSIBLE_TIME = 32  # Skipped, since it lies outside its timeframe or out of order.


class VertexingMode(IntEnum):
    """The last pass of the vertexer that tracks of a frame may rest on, as the bits of O2's frames say it."""

    NONE = 0
    STANDARD = 1
    UPC = 2


@dataclass(frozen=True)
class Clusters:
    """One timeframe of input. Clusters and patterns may lie on the host, or on the device that will track them."""

    compact: Table  # COMPACT_CLUSTER
    patterns: NDArray[np.uint8]
    frames: Records  # FRAME
    # If each layer has frames of its own, the layers follow each other. This is each one's first frame, and the end.
    layer_starts: NDArray[np.int32] | None = None

    def __post_init__(self) -> None:
        omit_absent(self, "layer_starts")


@dataclass(frozen=True)
class Points:
    """One timeframe of input that needs no decoding."""

    points: Records  # SPACE_POINT, in order of frame; 0 pixels stand for an unknown size
    frames: Records  # FRAME


@dataclass(frozen=True)
class MeanVertex:
    """The middle of the luminous region, and its standard deviations."""

    x: float
    y: float
    z: float
    sigma_x: float
    sigma_y: float
    sigma_z: float


@dataclass(frozen=True)
class Conditions:
    bz: float
    chips: Records  # CHIP
    dictionary: Records  # TOPOLOGY
    mean_vertex: MeanVertex | None = None
    beam_type: str | None = None
    alpide_param: Mapping[str, Any] | None = None  # For frames.Readout.
    dead_map: "PixelMap | None" = None
    time_dead_map: "TimeDeadMap | None" = None


@dataclass(frozen=True)
class Reconstruction:
    """One timeframe of output. Tracks and vertices are in order of their frame."""

    tracks: Table  # TRACK
    track_clusters: NDArray[np.int32]  # [track, layer]: the cluster's index in the input, or -1
    track_frames: Records  # FRAME
    vertices: Table  # VERTEX
    vertex_frames: Records  # FRAME


def empty_reconstruction(frames: Records, n_layers: int, tracks: int = 0, vertices: int = 0) -> Reconstruction:
    """With room for so many tracks and vertices, which no frame lists yet."""
    frames, clusters = with_ranges(frames, np.zeros(len(frames), int)), np.zeros((tracks, n_layers), np.int32)
    return Reconstruction(Table.empty(tracks, TRACK), clusters, frames, Table.empty(vertices, VERTEX), frames.copy())


@dataclass(frozen=True)
class Annotations:
    """What else is known of a Reconstruction. Each has one entry per frame, track or vertex, or just one."""

    frame_flags: NDArray[np.uint8] | None = None  # FrameFlag
    shares_clusters: NDArray[np.bool_] | None = None
    vertex_is_upc: NDArray[np.bool_] | None = None
    vertex_labels: NDArray[np.uint64] | None = None
    vertex_purities: NDArray[np.float32] | None = None
    bz: NDArray[np.float32] | None = None  # The field in which the tracks were fitted.
    frame_length: NDArray[np.int32] | None = None  # In bunch crossings, like the next.
    frame_bias: NDArray[np.int32] | None = None  # A frame holds the collisions from so long after its nominal start.
    labelled_layers: NDArray[np.uint16] | None = None  # A bit for each layer whose cluster has the track's label.
    # Only O2's classes need the rest, so no track file gives them back.
    vertexing_modes: NDArray[np.uint8] | None = None  # VertexingMode
    event_frames: Records | None = None  # EVENT_FRAMES, for each collision.
    layer_firsts: NDArray[np.int32] | None = None  # For each staggered layer, its first cluster.

    @property
    def is_dropped(self) -> bool:
        """By the tracker, which passes the timeframe on empty."""
        return self.frame_flags is not None and bool((self.frame_flags & FrameFlag.DROPPED).any())
