"""Reads a simulated timeframe out anew, with frames of any length and delay on each layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from o2flow.its.clustering.gathering import gather_clusters
from o2flow.its.frames import BC_PER_ORBIT
from o2flow.its.records import FRAME, Clusters, Records, with_ranges


class Regrouped(NamedTuple):
    clusters: Clusters
    origins: Records  # Each cluster's number in the simulated timeframe.


def regroup(
    clusters: Clusters, layers: Records, dictionary: Records, times: Records, readout: Sequence[tuple[int, int]]
) -> Regrouped:
    """The simulated frames count as instants, at these times in bunch crossings, which must not precede a delay.

    `layers` has each cluster's. `readout` has a length and a delay for each layer, or one pair for an unstaggered one.
    """
    instants = np.repeat(np.arange(len(times)), clusters.frames["count"])
    borders = np.flatnonzero(np.diff(instants, prepend=-1, append=-1) | np.diff(layers, prepend=-1, append=-1))
    first, end = borders[:-1], borders[1:]
    groups = layers[first] * (len(readout) > 1)
    lengths, delays = np.array(readout).T
    starts = [np.arange(delay, times[-1] + 1, length) for length, delay in readout]
    layer_starts = np.cumsum([0, *map(len, starts)], dtype=np.int32)
    frame = layer_starts[groups] + (times[instants[first]] - delays[groups]) // lengths[groups]
    order = np.lexsort((layers[first], frame))
    first, end, frames = first[order], end[order], np.zeros(layer_starts[-1], FRAME)
    frames["orbit"], frames["bc"] = np.divmod(np.concatenate(starts), BC_PER_ORBIT)
    frames = with_ranges(frames, np.bincount(frame[order], end - first, len(frames)).astype(int))
    origins = np.arange(len(layers)) + np.repeat(end - np.cumsum(end - first), end - first)
    compact, patterns = gather_clusters(clusters.compact, clusters.patterns, dictionary, first, end)
    return Regrouped(Clusters(compact, patterns, frames, layer_starts if len(readout) > 1 else None), origins)
