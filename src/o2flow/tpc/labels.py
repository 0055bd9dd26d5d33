"""The Monte Carlo labels of TPC tracks, by O2's rule."""

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.labels import FAKE_FLAG, IDENTITY_MASK, NOT_SET, ClusterLabels, Labels
from o2flow.threads import workers
from o2flow.tpc.tracking.records import TpcTracks

Integers = NDArray[np.integer]

LEAST_PURITY = np.float32(1) - np.float32(0.1)  # In O2's arithmetic, which settles the case of exactly 90%.

_TRACKS_PER_PART = 1 << 11  # for one thread at a time


def label_tracks(tracks: TpcTracks, labels: ClusterLabels) -> Labels:
    """Per track on the host, the label that most of its clusters have, flagged as fake unless 90% of them have it.

    Every label of a cluster votes, also that of noise. A tie goes to the one that is met first, and a track whose
    clusters have no label is NOT_SET.
    """
    if len(tracks.clusters) and (last := tracks.clusters.max()) >= len(labels.first) - 1:
        raise FormatError(f"a track has cluster {last}, but only {len(labels.first) - 1} clusters have MC labels")
    first, sizes = tracks.table["first_cluster"], tracks.table["clusters"]

    def label_part(part: slice) -> Labels:
        track, places = ballots_of(first[part], sizes[part], tracks.clusters, labels)
        winners, votes = most_voted(track, labels.labels[places], len(sizes[part]))
        return np.where(votes < LEAST_PURITY * sizes[part].astype(np.float32), winners | FAKE_FLAG, winners)

    parts = (slice(start, start + _TRACKS_PER_PART) for start in range(0, len(sizes) + 1, _TRACKS_PER_PART))
    return np.concatenate(list(workers().map(label_part, parts)))


def ballots_of(
    first: Integers, sizes: Integers, clusters: Integers, labels: ClusterLabels
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Of each label on the clusters of these tracks: its track, and its place among the labels."""
    track, slots = spelled_out(first, sizes)
    on_tracks = clusters[slots]
    slot, places = spelled_out(labels.first[on_tracks], labels.first[1:][on_tracks] - labels.first[on_tracks])
    return track[slot], places


def spelled_out(first: Integers, sizes: Integers) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Of each element of these ranges: its range, and its value."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (first - np.cumsum(sizes, dtype=np.int64) + sizes)[owner]


def most_voted(track: NDArray[np.int64], ballots: Labels, tracks: int) -> tuple[Labels, NDArray[np.int64]]:
    """Each track's winning label and its votes, from ballots in order of track."""
    winners, most = np.full(tracks, NOT_SET), np.zeros(tracks, np.int64)
    if not len(track):
        return winners, most
    # Most ballots repeat the one before, so only runs of them are sorted.
    identity = ballots & IDENTITY_MASK
    runs = _starts(track, identity)
    by_label = np.lexsort((identity[runs], track[runs]))
    groups = _starts(track[runs[by_label]], identity[runs[by_label]])
    votes, met = np.add.reduceat(np.diff(runs, append=len(track))[by_label], groups), runs[by_label[groups]]
    ranking = np.lexsort((met, -votes, track[met]))
    best = ranking[np.flatnonzero(np.diff(track[met[ranking]], prepend=-1))]
    winners[track[met[best]]], most[track[met[best]]] = ballots[met[best]], votes[best]
    return winners, most


def _starts(track: NDArray[np.int64], identity: Labels) -> NDArray[np.int64]:
    return np.flatnonzero(np.append(True, (track[1:] != track[:-1]) | (identity[1:] != identity[:-1])))
