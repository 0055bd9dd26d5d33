"""Decoded clusters, held as O2's CLUSTERNATIVE message, and the tracks that the encoder may follow through them."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import constant, dtype_of
from o2flow.errors import FormatError
from o2flow.tpc.codec.conditions import UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR

CLUSTER = dtype_of("tpc::Cluster")
COUNTS_BYTES = 4 * ROWS
TIME_BITS, FIRST_SATURATED_Q_TOT = constant("tpc::kTimeBits"), constant("tpc::kFirstSaturatedQTot")
CONDITIONS = np.dtype([("solenoidBz", "<f4"), ("maxTimeBin", "<i4")])


def record_of(conditions: Conditions) -> NDArray[np.void]:
    return np.array([(conditions.bz, conditions.max_time_bin)], CONDITIONS)


def message_size(clusters: int) -> int:
    return COUNTS_BYTES + clusters * CLUSTER.itemsize


def starts_of(counts: NDArray[Any]) -> NDArray[np.int32]:
    """Where each of a series of runs begins, with one entry for the end."""
    starts = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, dtype=np.int32, out=starts[1:])
    return starts


@dataclass(frozen=True)
class NativeClusters:
    """The message has the number of clusters in each row, and then the clusters, sector by sector and row by row."""

    message: NDArray[np.uint8]
    conditions: Conditions = UNKNOWN_CONDITIONS

    @classmethod
    def with_counts(cls, counts: NDArray[Any], conditions: Conditions) -> Self:
        """The clusters are left to be filled in."""
        native = cls(np.empty(message_size(int(counts.sum())), np.uint8), conditions)
        native.counts[:] = counts
        return native

    @property
    def counts(self) -> NDArray[np.uint32]:
        return self.message[:COUNTS_BYTES].view(np.uint32)

    @property
    def clusters(self) -> NDArray[np.void]:
        return self.message[COUNTS_BYTES:].view(CLUSTER)


@dataclass(frozen=True)
class ClustersByRow:
    """The same in two parts, so that the clusters may lie on a device."""

    counts: NDArray[Any]
    clusters: Any  # CLUSTER records or their bytes: a NumPy or CuPy array, or a back end's Array
    conditions: Conditions


def checked_total(native: NativeClusters | ClustersByRow) -> int:
    """The number of clusters."""
    total: int = native.clusters.nbytes // CLUSTER.itemsize
    if native.counts.sum() != total:
        raise FormatError(f"it has {total} clusters, but its rows' counts add up to {native.counts.sum()}")
    return total


@dataclass(frozen=True)
class Tracks:
    q2pt: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))  # 1/(GeV/c)
    lengths: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    # Track after track, in the order in which each passes them: indices into the timeframe's clusters.
    clusters: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    legs: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))  # Changes where a looper turns.

    def check(self, clusters: int) -> None:
        """After this, no kernel can leave its arrays."""
        if len(self.q2pt) != len(self.lengths):
            raise FormatError(f"it has the q/pT of {len(self.q2pt)} tracks, and the lengths of {len(self.lengths)}")
        if np.isnan(self.q2pt).any():
            raise FormatError(f"the q/pT of track {np.isnan(self.q2pt).argmax()} is not a number")
        if (self.lengths < 1).any():
            raise FormatError(f"track {(self.lengths < 1).argmax()} has no clusters")
        if not (total := self.lengths.sum(dtype=np.int64)) == len(self.clusters) == len(self.legs):
            raise FormatError(
                f"the tracks' lengths add up to {total}, but they list {len(self.clusters)} clusters "
                f"and {len(self.legs)} legs"
            )
        if (outside := (self.clusters < 0) | (self.clusters >= clusters)).any():
            raise FormatError(f"a track has cluster {self.clusters[outside.argmax()]}, but there are {clusters}")
        is_taken = np.zeros(clusters, bool)
        is_taken[self.clusters] = True
        if np.count_nonzero(is_taken) < total:
            raise FormatError(f"cluster {np.bincount(self.clusters).argmax()} is on a track more than once")


TRACK_COLUMNS = {name: empty.dtype for name, empty in vars(Tracks()).items()}


def first_difference(sides: dict[str, NativeClusters]) -> str | None:
    """Names the sector, row and cluster at which two named results part, and says what each has there."""
    first, second = sides.values()
    if np.array_equal(first.message.view(np.uint32), second.message.view(np.uint32)):
        return None
    rows = zip(*(np.split(side.clusters, np.cumsum(side.counts)[:-1]) for side in (first, second)), strict=True)
    differing = [(row, pair) for row, pair in enumerate(rows) if pair[0].tobytes() != pair[1].tobytes()]
    row, pair = differing[0]
    shared = min(map(len, pair))
    index = int(np.append(pair[0][:shared] != pair[1][:shared], True).argmax())
    found = "; ".join(f"{name} has {_describe(clusters, index)}" for name, clusters in zip(sides, pair, strict=True))
    sector, row = divmod(row, ROWS_PER_SECTOR)
    return f"{len(differing)} row(s) differ, first at sector {sector}, row {row}, cluster {index}: {found}"


def _describe(clusters: NDArray[np.void], index: int) -> str:
    if index == len(clusters):
        return "no more clusters"
    time_flags, pad, sigma_time, sigma_pad, q_max, q_tot = clusters[index].item()
    flags, time = divmod(time_flags, 2**TIME_BITS)
    return f"time {time}, pad {pad}, widths {sigma_time} and {sigma_pad}, qMax {q_max}, qTot {q_tot}, flags {flags}"
