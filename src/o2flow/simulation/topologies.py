"""The cluster dictionary, and O2's compact encoding of clusters with it.

Frequent shapes get an entry each. Rarer ones share a group entry per size of bounding box, and the rarest sizes
have no entry. The errors are the residuals of a fixed calibration run, so they are honest.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    COLUMN_PITCH,
    NO_TOPOLOGY,
    ROW_PITCH,
    TOPOLOGY,
    Records,
    cluster_words,
)
from o2flow.simulation.collisions import draw_slopes
from o2flow.simulation.pixels import (
    MAX_SPAN,
    Footprints,
    Integers,
    Shapes,
    ShapeTable,
    describe_shapes,
    draw_radii,
    fire_pixels,
)
from o2flow.simulation.transport import HIT

_CALIBRATION_SEED, _CALIBRATION_HITS = 0, 60_000
_MIN_HITS_PER_SHAPE, _MIN_HITS_PER_GROUP = 100, 60
_TYPICAL_ROW_SLOPE = 0.35


@dataclass(frozen=True)
class Codebook:
    """Entries for the common shapes come first, then those for groups. Both lists are sorted."""

    common_shapes: Shapes
    group_boxes: Integers

    def pattern_ids(self, shapes: Shapes, table: ShapeTable) -> Integers:
        boxes = _boxes(table)
        group_ids = len(self.common_shapes) + np.searchsorted(self.group_boxes, boxes)
        rare_ids = np.where(np.isin(boxes, self.group_boxes), group_ids, NO_TOPOLOGY)
        return np.where(np.isin(shapes, self.common_shapes), np.searchsorted(self.common_shapes, shapes), rare_ids)


def _boxes(table: ShapeTable) -> Integers:
    return table.rows * (MAX_SPAN + 1) + table.columns


def _nearest(mean: NDArray[np.float64]) -> Integers:
    return np.floor(mean + 0.5).astype(np.int64)


@functools.cache
def calibrate() -> tuple[Codebook, Records]:
    """The codebook, and its read-only TOPOLOGY records."""
    rng = np.random.default_rng(_CALIBRATION_SEED)
    hits = _calibration_hits(rng)
    footprints = fire_pixels(rng, hits, draw_radii(rng, len(hits)))
    shapes, which, counts = np.unique(footprints.shape, return_inverse=True, return_counts=True)
    table = describe_shapes(shapes)
    common = counts >= _MIN_HITS_PER_SHAPE
    rare_hits_per_box = np.bincount(_boxes(table)[~common], counts[~common])
    codebook = Codebook(shapes[common], np.flatnonzero(rare_hits_per_box >= _MIN_HITS_PER_GROUP))

    ids = codebook.pattern_ids(shapes, table)[which]
    entries = np.zeros(len(codebook.common_shapes) + len(codebook.group_boxes), TOPOLOGY)

    def mean_per_entry(values: NDArray[np.float64] | Integers) -> NDArray[np.float64]:
        return np.asarray(np.bincount(ids, values)[: len(entries)] / np.bincount(ids)[: len(entries)])

    entries["variance_x"] = mean_per_entry((footprints.top + table.mean_row[which] - hits["row"]) ** 2) * ROW_PITCH**2
    column_residuals = footprints.left + table.mean_column[which] - hits["column"]
    entries["variance_z"] = mean_per_entry(column_residuals**2) * COLUMN_PITCH**2
    entries["pixels"] = np.rint(mean_per_entry(table.pixels[which]))
    single, groups = np.split(entries, [len(codebook.common_shapes)])
    single["x"] = (_nearest(table.mean_row) - table.mean_row)[common] * ROW_PITCH  # x falls as the row rises
    single["z"] = (table.mean_column - _nearest(table.mean_column))[common] * COLUMN_PITCH
    groups["is_group"] = 1
    entries.flags.writeable = False
    return codebook, entries


def _calibration_hits(rng: np.random.Generator) -> Records:
    hits = np.zeros(_CALIBRATION_HITS, HIT)
    hits["row"] = CHIP_ROWS / 2 + rng.random(len(hits))
    hits["column"] = CHIP_COLUMNS / 2 + rng.random(len(hits))
    hits["row_slope"] = rng.normal(0, _TYPICAL_ROW_SLOPE, len(hits))
    hits["column_slope"] = draw_slopes(rng, len(hits))
    return hits


def encode_clusters(footprints: Footprints, codebook: Codebook) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Each cluster's data word, and the pattern stream."""
    shapes, which = np.unique(footprints.shape, return_inverse=True)
    table = describe_shapes(shapes)
    ids = codebook.pattern_ids(shapes, table)
    # With an entry, the address is the pixel nearest to the centre of gravity; without, it is the corner.
    row = footprints.top + np.where(ids == NO_TOPOLOGY, 0, _nearest(table.mean_row))[which]
    column = footprints.left + np.where(ids == NO_TOPOLOGY, 0, _nearest(table.mean_column))[which]
    words = cluster_words(row, column, ids[which])

    patterns, lengths = _stored_patterns(table)
    spelled_out = which[ids[which] >= len(codebook.common_shapes)]
    return words, patterns[spelled_out][np.arange(patterns.shape[1]) < lengths[spelled_out, None]]


def _stored_patterns(table: ShapeTable) -> tuple[NDArray[np.uint8], Integers]:
    """Per shape: its bytes in the stream, padded to one length, and how many of them count."""
    shape, row, column = np.nonzero(table.bitmaps)
    bits = np.zeros((len(table.rows), MAX_SPAN**2), bool)
    bits[shape, row * table.columns[shape] + column] = True
    patterns = np.column_stack([table.rows, table.columns, np.packbits(bits, axis=1)]).astype(np.uint8)
    return patterns, 2 + (table.rows * table.columns + 7) // 8
