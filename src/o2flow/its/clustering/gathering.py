"""Copies some ranges of a timeframe's clusters, with their patterns, one behind the other. It runs on the host."""

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.its.records import COMPACT_CLUSTER, Records
from o2flow.messages.table import Table


def gather_clusters(
    compact: Table, patterns: NDArray[np.uint8], dictionary: Records, firsts: Records, ends: Records
) -> tuple[Table, NDArray[np.uint8]]:
    """Bytes of the stream that no cluster needs stay at its end, so that decoding refuses them."""
    host, borders = CpuBackend(), np.unique(np.concatenate([[0, len(compact)], firsts, ends])).astype(np.int32)
    pattern_borders = np.zeros(len(borders), np.int32)
    inputs = (compact.rebased().moved(host.lend), *map(host.lend, (borders, dictionary, patterns)))
    host.kernels("its").find_pattern_ends(1, *inputs, host.stand_in(pattern_borders))
    gathered = Table.empty(int((ends - firsts).sum()), COMPACT_CLUSTER)
    for name in COMPACT_CLUSTER.names or ():
        np.concatenate(_ranges(compact[name], firsts, ends), out=gathered[name])
    own_patterns = _ranges(patterns, *pattern_borders[np.searchsorted(borders, [firsts, ends])])
    return gathered, np.concatenate([*own_patterns, patterns[pattern_borders[-1] :]])


def _ranges(values: Records, firsts: Records, ends: Records) -> list[Records]:
    return [values[:0], *(values[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True))]
