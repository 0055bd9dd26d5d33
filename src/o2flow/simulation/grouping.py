"""From digits to the clusters that a CTF records: pixels that touch within one frame, with their repeats left in.

It shares no code with the clusterer, so that either can test the other.
"""

import numpy as np

from o2flow.errors import UserError
from o2flow.its.records import COMPACT_CLUSTER, NO_TOPOLOGY, cluster_words
from o2flow.simulation.digitizer import COLUMN_SHIFT, FiredPixels, distinct_sources, pixel_fields
from o2flow.simulation.pixels import MAX_SPAN, Integers
from o2flow.simulation.readout import Readout
from o2flow.simulation.topologies import Codebook

_MAX_PATTERN_SPAN = 128
_COLUMN = 1 << COLUMN_SHIFT
_EARLIER_NEIGHBOURS = (1, _COLUMN - 1, _COLUMN, _COLUMN + 1)


def group_pixels(fired: FiredPixels, codebook: Codebook) -> Readout:
    """The clusters are in the order of their first pixels."""
    roots, cluster, pixels = np.unique(_first_of_cluster(fired.keys), return_inverse=True, return_counts=True)
    order, starts = np.argsort(cluster, kind="stable"), np.cumsum(pixels) - pixels
    owner, (_, _, column, row) = cluster[order], pixel_fields(fired.keys[order])
    top, left = np.minimum.reduceat(row, starts), np.minimum.reduceat(column, starts)
    row, column = row - top[owner], column - left[owner]
    rows, columns = np.maximum.reduceat(row, starts) + 1, np.maximum.reduceat(column, starts) + 1
    spans = np.maximum(rows, columns)
    if spans.max(initial=0) > _MAX_PATTERN_SPAN:
        raise UserError(f"the noise joins into clusters over {_MAX_PATTERN_SPAN} pixels wide: ask for less")

    is_small = (spans <= MAX_SPAN)[owner].astype(np.uint64)  # The others get the shape 0, which has no entry.
    shapes = np.bitwise_or.reduceat(is_small << (MAX_SPAN * row + column).astype(np.uint64), starts)
    ids = codebook.pattern_ids(shapes, rows, columns)
    is_spelled_out = ids >= len(codebook.common_shapes)
    is_group = is_spelled_out & (ids != NO_TOPOLOGY)
    middle_row, middle_column = ((2 * np.add.reduceat(each, starts) + pixels) // (2 * pixels) for each in (row, column))
    compact = np.empty(len(roots), COMPACT_CLUSTER)
    frame, compact["chip"], _, _ = pixel_fields(fired.keys[roots])
    compact["data"] = cluster_words(top + is_group * middle_row, left + is_group * middle_column, ids)

    lengths = is_spelled_out * (2 + (rows * columns + 7) // 8)
    offsets, bits = np.cumsum(lengths) - lengths, np.zeros(8 * lengths.sum(), bool)
    bits[(8 * (offsets[owner] + 2) + row * columns[owner] + column)[is_spelled_out[owner]]] = True
    patterns = np.packbits(bits)
    for place, span in enumerate((rows, columns)):
        patterns[offsets[is_spelled_out] + place] = span[is_spelled_out]
    _, first_hit, sources = distinct_sources(np.repeat(cluster, np.diff(fired.first_source)), fired.sources, fired.hits)
    return Readout(compact, patterns, frame, first_hit, fired.hits[sources])


def _first_of_cluster(keys: Integers) -> Integers:
    """For each pixel, the first of those that it is connected to."""
    pairs = []
    for step in _EARLIER_NEIGHBOURS:
        neighbour = np.searchsorted(keys, keys - step)
        touches = np.flatnonzero(keys[neighbour] == keys - step)
        pairs.append(np.stack([neighbour[touches], touches]))
    first, links = np.arange(len(keys)), np.concatenate(pairs, axis=1)
    while links.size:
        np.minimum.at(first, links.max(axis=0), links.min(axis=0))
        while ((further := first[first]) != first).any():
            first = further
        links = first[links]
        links = links[:, links[0] != links[1]]
    return first
