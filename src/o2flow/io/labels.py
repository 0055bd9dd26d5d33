"""Monte Carlo labels: their bits, and the forms in which they are stored.

A label is 64 bits: 0-30 the track, 31-49 the event, 50-57 the source, 63 the fake flag.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.streaming import object_bytes

Labels = NDArray[np.uint64]

NOT_SET = np.uint64(2**64 - 1)
NOISE = np.uint64(2**64 - 2)
FAKE_FLAG = np.uint64(1 << 63)
IDENTITY_MASK = np.uint64((1 << 58) - 1)
EVENT_SHIFT, SOURCE_SHIFT = 31, 50
MAX_EVENTS = 1 << (SOURCE_SHIFT - EVENT_SHIFT)
QED_SOURCE = 99
WHOLE_EVENT = np.uint64((1 << EVENT_SHIFT) - 1)  # In place of a track.
LABEL_CONTAINER = "o2::dataformats::MCTruthContainer<o2::MCCompLabel>"
VIEW_PARTS = [f"part{number}" for number in range(1, 11)]  # of an IOMCTruthContainerView

# Layout version, bytes per offset, bytes per label, a spare byte, clusters, labels.
_HEADER = struct.Struct("<BBBxII")
_LAYOUT = (1, 4, 8)


@dataclass(frozen=True)
class ClusterLabels:
    """Cluster i has labels[first[i] : first[i + 1]]."""

    first: NDArray[np.uint32]
    labels: Labels


def join_labels(parts: Sequence[ClusterLabels]) -> ClusterLabels:
    counts = np.concatenate([np.zeros(1, np.uint32), *(np.diff(part.first) for part in parts)])
    return ClusterLabels(np.cumsum(counts, dtype=np.uint32), np.concatenate([part.labels for part in parts]))


def make_labels(track: ArrayLike, event: ArrayLike) -> Labels:
    return np.asarray(track).astype(np.uint64) | np.asarray(event).astype(np.uint64) << np.uint64(EVENT_SHIFT)


def is_particle(labels: Labels) -> NDArray[np.bool_]:
    """False for noise, QED electrons and labels that are not set."""
    return np.asarray((labels < NOISE) & ((labels >> SOURCE_SHIFT & 0xFF) != QED_SOURCE))


def split_labels(labels: Labels) -> tuple[NDArray[np.int32], ...]:
    """Track, event and source; all -1 where the label names no particle."""
    fields = (labels & 0x7FFFFFFF, labels >> EVENT_SHIFT & MAX_EVENTS - 1, labels >> SOURCE_SHIFT & 0xFF)
    named = is_particle(labels)
    return tuple(np.where(named, field.astype(np.int32), np.int32(-1)) for field in fields)


def flat_labels(labels: ClusterLabels) -> list[NDArray[Any]]:
    """O2's little-endian form is the bytes of these, one after the other."""
    header = np.frombuffer(_HEADER.pack(*_LAYOUT, len(labels.first) - 1, len(labels.labels)), np.uint8)
    return [header, np.asarray(labels.first[:-1], "<u4"), np.asarray(labels.labels, "<u8")]


def label_container(labels: ClusterLabels) -> dict[str, Any]:
    """The members of O2's LABEL_CONTAINER."""
    return {"mHeaderArray": [], "mTruthArray": [], "mStreamerData": flat_labels(labels)}


def label_view(labels: ClusterLabels) -> dict[str, Any]:
    """The members of O2's IOMCTruthContainerView."""
    flat = np.concatenate([part.view(np.int8) for part in flat_labels(labels)])
    parts = np.split(flat, len(flat) // len(VIEW_PARTS) * np.arange(1, len(VIEW_PARTS)))
    return {"N1": len(parts[0]), "N2": len(parts[-1]), **dict(zip(VIEW_PARTS, parts, strict=True))}


def encode_labels(labels: ClusterLabels) -> bytes:
    """One entry of the branch ITSClusterMCTruth."""
    return object_bytes(LABEL_CONTAINER, label_container(labels), O2_CLASSES)


def parse_labels(data: bytes | memoryview) -> ClusterLabels:
    """The inverse of encode_labels."""
    members = Cursor(data, "the MC labels' object").sized("the MC labels' object")
    members.take(2)  # The class's version. The flat part has one of its own.
    for name in ("mHeaderArray", "mTruthArray"):
        members.sized(name)
    streamed = members.sized("mStreamerData")
    streamed.take(2)
    return parse_flat_labels(streamed.counted("u1").data)


def parse_flat_labels(data: bytes | memoryview) -> ClusterLabels:
    """The little-endian part. O2 stores the labels of digits without a wrapping."""
    start = _HEADER.size
    if len(data) < start:
        raise FormatError(f"the MC labels end after {len(data)} bytes, inside their header")
    *layout, cluster_count, label_count = _HEADER.unpack_from(data)
    if tuple(layout) != _LAYOUT:
        raise FormatError(f"the MC labels have an unknown version (layout {layout})")
    if len(data) != start + 4 * cluster_count + 8 * label_count:
        raise FormatError(f"{label_count} MC labels of {cluster_count} clusters do not fit their {len(data)} bytes")
    first = np.append(np.frombuffer(data, "<u4", cluster_count, start), np.uint32(label_count))
    if first[0] != 0 or (first[1:] < first[:-1]).any():
        raise FormatError("the index of the MC labels is out of order")
    return ClusterLabels(first, np.frombuffer(data, "<u8", label_count, start + 4 * cluster_count).astype(np.uint64))


def label_columns(labels: Labels) -> dict[str, NDArray[Any]]:
    track, event, source = split_labels(labels)
    return {"mcLabel": labels, "mcTrack": track, "mcEvent": event, "mcSource": source, "mcFake": labels >= FAKE_FLAG}


def labels_of_columns(columns: Mapping[str, NDArray[Any]], collection: str) -> Labels | None:
    """Where one of hadd's inputs has no labels, it fills their branches with whatever its memory holds."""
    labels = columns.get(f"{collection}_mcLabel")
    if labels is not None and not np.array_equal(split_labels(labels)[0], columns.get(f"{collection}_mcTrack", ())):
        raise FormatError("its MC labels contradict each other, as when hadd has joined files with and without them")
    return labels
