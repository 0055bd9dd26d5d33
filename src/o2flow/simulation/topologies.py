"""The cluster dictionary, and O2's compact encoding of clusters with it.

Frequent shapes get an entry each. Rarer ones share a group entry per size of bounding box, and the rarest sizes
have no entry. The errors are the residuals of a fixed calibration run, so they are honest.

A sample with digits has a dictionary that a clusterer can use. As in O2's, a frequent shape is addressed by its
corner, and a group spans four sizes in each direction.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.its.clustering.digits import DictionaryShapes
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
    for_digits: bool

    def pattern_ids(self, shapes: Shapes, rows: Integers, columns: Integers) -> Integers:
        boxes = _boxes(rows, columns, self.for_digits)
        group_ids = len(self.common_shapes) + np.searchsorted(self.group_boxes, boxes)
        rare_ids = np.where(np.isin(boxes, self.group_boxes), group_ids, NO_TOPOLOGY)
        return np.where(np.isin(shapes, self.common_shapes), np.searchsorted(self.common_shapes, shapes), rare_ids)

    def shapes(self) -> DictionaryShapes | None:
        if not self.for_digits:
            return None
        one_pixel_per_group = np.ones(len(self.group_boxes), np.uint64)
        patterns, lengths = _stored_patterns(describe_shapes(np.append(self.common_shapes, one_pixel_per_group)))
        groups = np.append(np.full(len(self.common_shapes), -1), self.group_boxes).astype(np.int32)
        return DictionaryShapes(patterns[np.arange(patterns.shape[1]) < lengths[:, None]], groups)


def _boxes(rows: Integers, columns: Integers, for_digits: bool) -> Integers:
    return 32 * ((rows - 1) // 4) + (columns - 1) // 4 if for_digits else rows * (MAX_SPAN + 1) + columns


def _nearest(mean: NDArray[np.float64]) -> Integers:
    return np.floor(mean + 0.5).astype(np.int64)


@functools.cache
def calibrate(for_digits: bool = False) -> tuple[Codebook, Records]:
    """The codebook, and its read-only TOPOLOGY records."""
    rng = np.random.default_rng(_CALIBRATION_SEED)
    hits = _calibration_hits(rng)
    footprints = fire_pixels(rng, hits, draw_radii(rng, len(hits)))
    shapes, which, counts = np.unique(footprints.shape, return_inverse=True, return_counts=True)
    table = describe_shapes(shapes)
    common = counts >= _MIN_HITS_PER_SHAPE
    rare_hits_per_box = np.bincount(_boxes(table.rows, table.columns, for_digits)[~common], counts[~common])
    codebook = Codebook(shapes[common], np.flatnonzero(rare_hits_per_box >= _MIN_HITS_PER_GROUP), for_digits)

    ids = codebook.pattern_ids(shapes, table.rows, table.columns)[which]
    entries = np.zeros(len(codebook.common_shapes) + len(codebook.group_boxes), TOPOLOGY)

    def mean_per_entry(values: NDArray[np.float64] | Integers) -> NDArray[np.float64]:
        return np.asarray(np.bincount(ids, values)[: len(entries)] / np.bincount(ids)[: len(entries)])

    entries["variance_x"] = mean_per_entry((footprints.top + table.mean_row[which] - hits["row"]) ** 2) * ROW_PITCH**2
    column_residuals = footprints.left + table.mean_column[which] - hits["column"]
    entries["variance_z"] = mean_per_entry(column_residuals**2) * COLUMN_PITCH**2
    entries["pixels"] = np.rint(mean_per_entry(table.pixels[which]))
    single, groups = np.split(entries, [len(codebook.common_shapes)])
    row, column = (0, 0) if for_digits else (_nearest(table.mean_row), _nearest(table.mean_column))
    single["x"] = (row - table.mean_row)[common] * ROW_PITCH  # x falls as the row rises
    single["z"] = (table.mean_column - column)[common] * COLUMN_PITCH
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
    ids = codebook.pattern_ids(shapes, table.rows, table.columns)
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
