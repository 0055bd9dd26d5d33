"""The clusters of a stretch of time on the device, checked, and the table in which the finder searches (hits.h)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import packed
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array
from o2flow.compute.slices import TooDenseError
from o2flow.errors import FormatError
from o2flow.tpc.clusters import TIME_BITS, starts_of
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR
from o2flow.tpc.tracking.setup import Setup

BLOCK_BINS: int = constant("tpc::kBlockBins")

_TICK_SHIFT, _BLOCK_SHIFT = constant("tpc::kTickShift"), constant("tpc::kBlockShift")
_FINEST_CELL_SHIFT = 4  # One time bin.


@dataclass(frozen=True)
class ClusterRows:
    clusters: Array
    first_hit: Array
    first_cluster: Array
    counts: NDArray[Any]  # On the host.

    @classmethod
    def of(cls, backend: Backend, clusters: Array, counts: NDArray[Any], firsts: NDArray[Any] | None = None) -> Self:
        """Each row has so many clusters, from these on. By default, the rows follow each other."""
        first_hit = backend.upload(starts_of(counts))
        return cls(
            clusters, first_hit, first_hit if firsts is None else backend.upload(firsts.astype(np.int32)), counts
        )

    @property
    def size(self) -> int:
        return int(self.counts.sum())


def survey(backend: Backend, rows: ClusterRows) -> range:
    """The clusters' times, in their own units. Raises an error if the finder cannot take them."""
    with backend.pool.level():
        result = backend.zeros(1, dtype_of("tpc::Survey"))
        backend.kernels("tpc").survey_rows(ROWS, rows, result)
        earliest_from_end, latest, unsorted, crowded = backend.download(result)[0].item()
    if unsorted:
        raise FormatError(f"the clusters of {_name(unsorted - 1)} are not in order of time")
    if crowded:
        raise TooDenseError(
            f"{_name(crowded - 1)} has more than {constant('tpc::kMostPerBin')} clusters within a time bin, or more "
            f"than {constant('tpc::kMostPerBlock'):,} within {BLOCK_BINS}. Its pads cannot give so many."
        )
    return range(min(2**TIME_BITS - 1 - earliest_from_end, latest), latest + 1)


def hit_table(backend: Backend, setup: Setup, rows: ClusterRows, times: range, is_dead: Array) -> np.void:
    """It lasts as long as the pool's present level."""
    origin, last = times[0] >> _TICK_SHIFT + _BLOCK_SHIFT << _BLOCK_SHIFT, times[-1] >> _TICK_SHIFT
    # A cell then holds about one hit.
    shift = int(np.clip(((last - origin) * ROWS // (rows.size + 1)).bit_length(), _FINEST_CELL_SHIFT, _BLOCK_SHIFT))
    cells, blocks = ((last - origin >> bits) + 1 for bits in (shift, _BLOCK_SHIFT))
    table: dict[str, Any] = {
        "hits": backend.empty(rows.size + constant("tpc::kSpareHits"), np.int32),
        "first_hit": rows.first_hit,
        "cell_starts": backend.empty(ROWS * (cells + 1), np.int32),
        "owners": backend.empty(rows.size, np.int32),
        "crowding": backend.empty(ROWS * blocks, np.float32),
        "origin": origin,
        "cell_shift": shift,
        "cells": cells,
        "blocks": blocks,
    }
    backend.clear(table["hits"][rows.size :])
    backend.kernels("tpc").fill_hit_table(ROWS, rows, table)
    backend.kernels("tpc").measure_crowding(ROWS * blocks, setup.chamber, is_dead, table)
    return packed("tpc::HitTable", table)


def check_counts(counts: NDArray[Any]) -> None:
    if counts.max() > (most := 2 ** constant("tpc::kPlaceBits")):
        raise TooDenseError(
            f"{_name(int(counts.argmax()))} has {counts.max():,} clusters, and the tracker takes {most:,}"
        )


def _name(row: int) -> str:
    return "sector {}, row {}".format(*divmod(row, ROWS_PER_SECTOR))
