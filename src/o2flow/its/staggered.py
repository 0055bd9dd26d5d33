"""Staggered readout, in which each layer has frames of its own: the layers as one list, and that list as layers."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError
from o2flow.io.labels import ClusterLabels
from o2flow.its.records import Clusters, Records
from o2flow.messages.table import Table


def join_layers(layers: Sequence[Clusters]) -> Clusters:
    """Each comes counted from 0, as in O2's files."""
    frames, layer_starts = join_frames([layer.frames for layer in layers], [len(layer.compact) for layer in layers])
    patterns = np.concatenate([layer.patterns for layer in layers])
    return Clusters(Table.joined([layer.compact for layer in layers]), patterns, frames, layer_starts)


def join_frames(layers: Sequence[Records], sizes: Sequence[int]) -> tuple[Records, NDArray[np.int32]]:
    """For lists of these sizes that follow each other. Also returns each layer's first frame, and the end."""
    for layer, (frames, size) in enumerate(zip(layers, sizes, strict=True)):
        _check_within(frames, size, layer)
    joined, counts = np.concatenate(layers), [len(frames) for frames in layers]
    joined["first"] += np.repeat(np.cumsum([0, *sizes[:-1]]), counts)
    return joined, np.cumsum([0, *counts], dtype=np.int32)


def frames_by_layer(frames: Records, layer_starts: Records, n_layers: int) -> list[Records]:
    """Views, whose `first` still counts through all layers."""
    starts = layer_starts.tolist()
    if len(starts) != n_layers + 1 or starts != sorted(starts) or (starts[0], starts[-1]) != (0, len(frames)):
        raise FormatError(f"the frames of {n_layers} layers cannot start at {starts}, since there are {len(frames)}")
    return [frames[first:end] for first, end in itertools.pairwise(starts)]


def layer_firsts(chips: Records) -> NDArray[np.int32]:
    """Of the clusters or digits on these chips: each layer's first row."""
    first_chips = np.cumsum([0, *(layer.chips for layer in load_detector().layers[:-1])], dtype=chips.dtype)
    return np.searchsorted(chips, first_chips).astype(np.int32)


def split_layers(chips: Records, frames: Records, layer_starts: Records) -> list[tuple[slice, Records]]:
    """Each layer's rows, and its frames, which count from those."""
    bounds = [*layer_firsts(chips).tolist(), len(chips)]
    layers = []
    for layer, own in enumerate(frames_by_layer(frames, layer_starts, len(bounds) - 1)):
        first, end, moved = bounds[layer], bounds[layer + 1], own.copy()
        moved["first"] -= first
        _check_within(moved, end - first, layer)
        layers.append((slice(first, end), moved))
    return layers


def labels_of(labels: ClusterLabels, rows: slice) -> ClusterLabels:
    first = labels.first[rows.start : rows.stop + 1]
    return ClusterLabels(first - first[0], labels.labels[first[0] : first[-1]])


def _check_within(frames: Records, size: int, layer: int) -> None:
    first, count = frames["first"].astype(np.int64), frames["count"]
    if (wrong := np.flatnonzero((count != 0) & ((count < 0) | (first < 0) | (first + count > size)))).size:
        frame = wrong[0]
        raise FormatError(
            f"readout frame {frame} of layer {layer} claims {count[frame]} entries from number {first[frame]} on, "
            f"but the layer has {size}"
        )
