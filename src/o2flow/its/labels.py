"""Monte Carlo labels: O2's stored form, and the labels of tracks and vertices.

A label is 64 bits: 0-30 the track, 31-49 the event, 50-57 the source, 63 the fake flag.
"""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.streaming import object_bytes
from o2flow.threads import workers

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

_ITEMS_PER_PART = 1 << 15  # for one thread at a time
# Layout version, bytes per offset, bytes per label, a spare byte, clusters, labels.
_HEADER = struct.Struct("<BBBxII")
_LAYOUT = (1, 4, 8)


@dataclass(frozen=True)
class ClusterLabels:
    """Cluster i has labels[first[i] : first[i + 1]]."""

    first: NDArray[np.uint32]
    labels: Labels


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


def label_tracks(track_clusters: NDArray[np.int32], labels: ClusterLabels) -> tuple[Labels, NDArray[np.uint16]]:
    """Per track, the particle that most of its clusters have, flagged as fake unless all have it, and their layers.

    A tie goes to the particle that is met first, from the innermost cluster outward. Noise does not vote, and a
    track of nothing else is NOISE. Layers are bits.
    """
    if not len(labels.labels):
        return np.full(len(track_clusters), NOISE), np.zeros(len(track_clusters), np.uint16)
    parts = np.array_split(track_clusters, len(track_clusters) // _ITEMS_PER_PART + 1)
    particles, layers = zip(*workers().map(lambda part: _label_part(part, labels), parts), strict=True)
    return np.concatenate(particles), np.concatenate(layers)


def _label_part(track_clusters: NDArray[np.int32], labels: ClusterLabels) -> tuple[Labels, NDArray[np.uint16]]:
    # Most tracks have the same leading label on every cluster, and need no count.
    by_layer = track_clusters.T.astype(np.intp, order="C")
    first = labels.first.take(by_layer)
    leading = labels.labels.take(first, mode="clip")
    present = by_layer >= 0
    result: Labels = leading[present.argmax(axis=0), np.arange(len(track_clusters))]
    dissents = (leading != result) | (labels.first[1:].take(by_layer) == first)
    disputed = np.flatnonzero((dissents & present).any(axis=0) | ~is_particle(result))
    result &= IDENTITY_MASK
    layers = np.bitwise_or.reduce(present << np.arange(len(present), dtype=np.uint16)[:, None])
    result[disputed], layers[disputed] = _vote(track_clusters[disputed], labels)
    return result, layers


def _vote(track_clusters: NDArray[np.int32], labels: ClusterLabels) -> tuple[Labels, NDArray[np.uint16]]:
    result, layers = np.full(len(track_clusters), NOISE), np.zeros(len(track_clusters), np.uint16)
    track, layer, particle = _ballots(track_clusters, labels)
    if not len(track):
        return result, layers
    order = np.argsort(particle, kind="stable")
    starts = np.flatnonzero(np.append(True, (np.diff(particle[order]) != 0) | (np.diff(track[order]) != 0)))
    # Layers are counted as bits, so that a label repeated within a cluster votes once.
    voters = np.zeros(len(track), np.uint16)
    voters[order[starts]] = np.bitwise_or.reduceat(1 << layer[order], starts)
    votes, most_votes = np.bitwise_count(voters), np.zeros(len(result), np.uint8)
    np.maximum.at(most_votes, track, votes)
    leaders = np.flatnonzero(votes == most_votes[track])
    winners = leaders[np.append(True, np.diff(track[leaders]) != 0)]
    result[track[winners]], layers[track[winners]] = particle[winners], voters[winners]
    result[most_votes < (track_clusters >= 0).sum(axis=1)] |= FAKE_FLAG
    return result, layers


def _ballots(
    track_clusters: NDArray[np.int32], labels: ClusterLabels
) -> tuple[NDArray[np.int64], NDArray[np.int64], Labels]:
    """Track, layer and particle of every label on the tracks, in that order."""
    track, layer = np.nonzero(track_clusters >= 0)
    cluster = track_clusters[track, layer]
    ends = labels.first[cluster + 1].astype(np.int64)
    counts = ends - labels.first[cluster]
    particle = labels.labels[np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)]
    named = is_particle(particle)
    return np.repeat(track, counts)[named], np.repeat(layer, counts)[named], particle[named] & IDENTITY_MASK


def label_vertices(
    vertex_count: int, vertex: NDArray[np.int32], cluster: NDArray[np.int32], labels: ClusterLabels
) -> tuple[Labels, NDArray[np.float32]]:
    """Per vertex, the collision that most of its lines come from, and their share: its purity.

    A line is given by its vertex and its middle cluster. Unless over half agree, the label is flagged as fake. A tie
    goes to the lower label, and a vertex of nothing but noise is NOISE.
    """
    result, most_votes = np.full(vertex_count, NOISE), np.zeros(vertex_count, np.int64)
    parts = [slice(start, start + _ITEMS_PER_PART) for start in range(0, len(vertex) + 1, _ITEMS_PER_PART)]
    tallies = workers().map(lambda part: _tally_lines(vertex[part], cluster[part], labels), parts)
    part_ballots, part_votes = map(np.concatenate, zip(*tallies, strict=True))
    ballots, places = np.unique(part_ballots, return_inverse=True)
    votes = np.bincount(places, part_votes)
    order = np.argsort(-votes, kind="stable")
    voters, best = np.unique(ballots[order] >> 32, return_index=True)
    result[voters] = (ballots[order[best]] & 0xFFFFFFFF) << EVENT_SHIFT | WHOLE_EVENT
    most_votes[voters] = votes[order[best]]
    purities = most_votes / np.maximum(np.bincount(vertex, minlength=vertex_count), 1)
    result[purities <= 0.5] |= FAKE_FLAG
    return result, purities.astype(np.float32)


def _tally_lines(
    vertex: NDArray[np.int32], cluster: NDArray[np.int32], labels: ClusterLabels
) -> tuple[NDArray[Any], ...]:
    """The distinct ballots and their votes. A ballot has the vertex in its upper half, source and event below."""
    first = labels.first.take(cluster)
    has_label = labels.first[1:].take(cluster) > first
    leading = labels.labels.take(first[has_label])
    ballots = vertex[has_label].astype(np.uint64) << 32 | (leading & IDENTITY_MASK) >> EVENT_SHIFT
    return np.unique(ballots[is_particle(leading)], return_counts=True)
