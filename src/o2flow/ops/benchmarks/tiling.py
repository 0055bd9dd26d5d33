"""TPC timeframes of any size at one occupancy, from a sample that is repeated in time."""

import numpy as np

from o2flow.compute.host_memory import mapped_bytes
from o2flow.errors import UserError
from o2flow.threads import workers
from o2flow.tpc.clusters import CLUSTER, TIME_BITS, NativeClusters, message_size, starts_of
from o2flow.tpc.codec.header import MAX_CLUSTERS
from o2flow.tpc.geometry import ROWS, STEPS_PER_UNIT

CLUSTERS_PER_TIME_BIN = 7000  # Pb-Pb at 50 kHz: 100 million in 32 orbits
_TIME_MASK = 2**TIME_BITS - 1
_WORDS = CLUSTER.itemsize // 4  # The first has the time.


def tiled(sample: NativeClusters, clusters: int) -> NativeClusters:
    """Whole copies that come nearest to that number, or the earliest part of a larger sample. Rows are sorted by time.

    Clusters of copies that overlap are not merged. The result lies in a memory map, as a message does.
    """
    size, words = len(sample.clusters), sample.clusters.view(np.uint32).reshape(-1, _WORDS)
    if clusters and not size:
        raise UserError("the sample has no clusters to repeat")
    times, rows = words[:, 0] & _TIME_MASK, starts_of(sample.counts)
    if clusters < size:
        is_kept = times < np.partition(times, clusters)[clusters]
        rows[:], words, times = np.searchsorted(np.flatnonzero(is_kept), rows), words[is_kept], times[is_kept]
    copies = max(round(clusters / (size or 1)), 1)
    copies -= clusters <= MAX_CLUSTERS < copies * size  # Rounding must not pass the limit.
    shifts = np.arange(copies) * max(size * STEPS_PER_UNIT // CLUSTERS_PER_TIME_BIN, 1)
    if copies * len(words) > MAX_CLUSTERS or shifts[-1] + times.max(initial=0) > _TIME_MASK:
        raise UserError(
            f"{copies} copies of the sample would have more than {MAX_CLUSTERS} clusters, or end after time bin "
            f"{_TIME_MASK // STEPS_PER_UNIT}"
        )
    result, shifts = NativeClusters(mapped_bytes(message_size(copies * len(words)))), shifts.astype(np.uint32)
    result.counts[:] = copies * np.diff(rows)
    targets = result.clusters.view(np.uint32).reshape(-1, _WORDS)

    def fill(row: int) -> None:
        first, end = int(rows[row]), int(rows[row + 1])
        copy, own = np.divmod(np.argsort((shifts[:, None] + times[first:end]).ravel(), kind="stable"), end - first or 1)
        target = targets[copies * first : copies * end]
        words[first:end].take(own, axis=0, out=target, mode="clip")
        target[:, 0] += shifts[copy]

    list(workers().map(fill, range(ROWS)))
    return result
