"""Clusters in any order within their rows, as O2's files have them, for stages that need them sorted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of
from o2flow.compute.memory import Array
from o2flow.threads import thread_count
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters, checked_total, starts_of
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TpcTracks

_NUMBERED = dtype_of("tpc::NumberedCluster")
_BATCHES = 6  # of rows, so that the scratch memory is less than the clusters'
_MOST_OF_ROOM = 1 / 2  # that given and sorted clusters may take on a GPU; beyond, the host sorts them


@dataclass(frozen=True)
class Ordered:
    clusters: ClustersByRow
    _sorter: Backend
    _origins: Array | None = None  # where each was in the input, if that differs

    def renumber(self, tracks: TpcTracks) -> None:
        """Makes tracks through `clusters`, on the host, point into the input instead."""
        if self._origins is None:
            return
        with self._sorter.pool.level():
            indices = self._sorter.lend(tracks.clusters)
            self._sorter.kernels("tpc").renumber_clusters(indices.size, self._origins, indices)
            self._sorter.download_into(indices, tracks.clusters)


@contextmanager
def in_order(backend: Backend, given: NativeClusters | ClustersByRow) -> Iterator[Ordered]:
    """The clusters as the decoder would give them, on a GPU if they fit. The input is left as it is."""
    total, starts = checked_total(given), starts_of(given.counts)
    fits = total * (CLUSTER.itemsize + _NUMBERED.itemsize) <= _MOST_OF_ROOM * backend.most_pool_bytes()
    on_host = backend.kind == "CPU" or not (fits or backend.in_place(given.clusters))
    sorter = CpuBackend(backend.threads if backend.kind == "CPU" else thread_count()) if on_host else backend
    with sorter.pool.level():
        clusters, first_of_row = sorter.lend(given.clusters).view(CLUSTER), sorter.upload(starts)
        sorter.kernels("tpc").find_disorder(ROWS, first_of_row, clusters, found := sorter.zeros(1, np.int32))
        if not sorter.download(found)[0]:
            yield Ordered(
                ClustersByRow(given.counts, given.clusters if on_host else clusters, given.conditions), sorter
            )
            return
        result: Any = np.empty(total, CLUSTER) if on_host else sorter.empty(total, CLUSTER)
        origins = sorter.empty(total, np.int32)
        _sort(sorter, starts, first_of_row, clusters, sorter.lend(result), origins)
        yield Ordered(ClustersByRow(given.counts, result, given.conditions), sorter, origins)


def _sort(backend: Backend, starts: NDArray[np.int32], first_of_row: Array, clusters: Array, *results: Array) -> None:
    rows = ROWS // _BATCHES
    with backend.pool.level():
        scratch = [backend.empty(np.diff(starts[::rows]).max(), _NUMBERED) for _ in range(2)]
        for first in range(0, ROWS, rows):
            backend.kernels("tpc").sort_rows_with_origins(rows, first_of_row[first:], clusters, *scratch, *results)
