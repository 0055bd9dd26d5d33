"""The MC labels of ITS tracks and vertices, from those of their clusters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.io.labels import (
    EVENT_SHIFT,
    FAKE_FLAG,
    IDENTITY_MASK,
    NOISE,
    WHOLE_EVENT,
    ClusterLabels,
    Labels,
    is_particle,
)
from o2flow.threads import workers

_ITEMS_PER_PART = 1 << 15  # for one thread at a time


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
