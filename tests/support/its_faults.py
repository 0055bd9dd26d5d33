"""Timeframes of a sick detector, made from healthy ones."""

from dataclasses import replace

import numpy as np

from o2flow.its.frames import BC_PER_ORBIT
from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    COMPACT_CLUSTER,
    NO_TOPOLOGY,
    Clusters,
    cluster_fields,
    cluster_words,
    with_ranges,
)
from o2flow.messages.table import Table


def frame_numbers(clusters):
    return np.repeat(np.arange(len(clusters.frames)), clusters.frames["count"])


def at_times(clusters, bunch_crossings):
    frames = clusters.frames.copy()
    frames["orbit"], frames["bc"] = np.divmod(bunch_crossings, BC_PER_ORBIT)
    return replace(clusters, frames=frames)


def only(sample, is_kept, timeframe=0):
    """The timeframe without the other clusters and their patterns."""
    clusters, is_group = sample.timeframes[timeframe].clusters, sample.conditions.dictionary["is_group"]
    ids = cluster_fields(clusters.compact["data"])[2]
    has_pattern = (ids == NO_TOPOLOGY) | (is_group[np.minimum(ids, len(is_group) - 1)] != 0)
    stream, kept, start = clusters.patterns.tobytes(), [], 0
    for keeps in is_kept[has_pattern]:
        end = start + 2 + (stream[start] * stream[start + 1] + 7) // 8
        kept += [stream[start:end]] * int(keeps)
        start = end
    counts = np.bincount(frame_numbers(clusters)[is_kept], minlength=len(clusters.frames))
    patterns = np.frombuffer(b"".join(kept), np.uint8)
    return Clusters(clusters.compact[is_kept], patterns, with_ranges(clusters.frames, counts))


def random_pixels(sample, rng, chips, count):
    """So many different single pixels on each chip."""
    single = int(np.flatnonzero(sample.conditions.dictionary["pixels"] == 1)[0])
    places = np.concatenate([rng.choice(CHIP_ROWS * CHIP_COLUMNS, count, replace=False) for _ in chips])
    pixels = np.empty(len(places), COMPACT_CLUSTER)
    pixels["chip"] = np.repeat(chips, count)
    pixels["data"] = cluster_words(places % CHIP_ROWS, places // CHIP_ROWS, single)
    return pixels


def with_pixels(clusters, of_frame):
    """With more single pixels in each frame, in order of chip. Also returns each cluster's earlier index, or -1."""
    added = [of_frame(frame) for frame in range(len(clusters.frames))]
    compact = np.concatenate([clusters.compact, *added])
    frames = np.concatenate([frame_numbers(clusters), np.repeat(np.arange(len(added)), list(map(len, added)))])
    order = np.lexsort((compact["chip"], frames))
    ranges = with_ranges(clusters.frames, np.bincount(frames, minlength=len(added)))
    return Clusters(Table.of(compact[order]), clusters.patterns, ranges), np.where(
        order < len(clusters.compact), order, -1
    )


def other_geometry(sample):
    """Each layer's chips are numbered from another stave, as in a detector that is built differently."""
    layers = np.split(sample.conditions.chips, [108, 252, 432, 3120, 6480, 14712])
    return np.concatenate(
        [np.roll(chips, len(chips) // 12 * (number % 4), axis=0) for number, chips in enumerate(layers)]
    )
