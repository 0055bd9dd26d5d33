from collections import Counter

import numpy as np
import pytest

from o2flow.errors import FormatError
from o2flow.io.labels import FAKE_FLAG, NOISE, NOT_SET, ClusterLabels
from o2flow.messages.table import Table
from o2flow.tpc.labels import label_tracks
from o2flow.tpc.tracking.records import TRACK, TpcTracks


def labels_of(of_clusters, of_tracks):
    sizes = np.array([len(each) for each in of_tracks], int)
    table = Table.empty(len(sizes), TRACK)
    table["clusters"], table["first_cluster"] = sizes, np.cumsum(sizes) - sizes
    tracks = TpcTracks(table, np.array([cluster for each in of_tracks for cluster in each], np.int32))
    first = np.cumsum([0, *map(len, of_clusters)]).astype(np.uint32)
    flat = np.array([label for each in of_clusters for label in each], np.uint64)
    return label_tracks(tracks, ClusterLabels(first, flat)).tolist()


@pytest.mark.parametrize(
    ("clusters", "label"),
    [
        ([[5]] * 9 + [[6]], 5),
        ([[5]] * 89 + [[6]] * 11, 5 | FAKE_FLAG),
        ([[6, 5]] * 5 + [[5]] * 5, 5),
        ([[6], [5], [5], [6]], 6 | FAKE_FLAG),
        ([[5]] * 8 + [[]] * 2, 5 | FAKE_FLAG),
        ([[5], [NOISE], [NOISE]], NOISE),
        ([[]] * 3, NOT_SET),
    ],
    ids=["90%", "89%", "second labels", "tie", "unlabelled clusters", "noise", "no label"],
)
def test_a_track_has_the_label_of_most_clusters_and_is_fake_below_90_percent(clusters, label):
    assert labels_of(clusters, [range(len(clusters))]) == [label]


def test_many_tracks_get_what_a_plain_count_gives():
    rng = np.random.default_rng(1)
    clusters = [rng.permutation(4)[: rng.integers(1, 3)].tolist() for _ in range(50)]
    tracks = [rng.integers(50, size=rng.integers(1, 9)).tolist() for _ in range(4096)]
    counts = [Counter(label for cluster in track for label in clusters[cluster]).most_common(1)[0] for track in tracks]

    expected = [label | (votes < len(track)) << 63 for (label, votes), track in zip(counts, tracks, strict=True)]
    assert labels_of(clusters, tracks) == expected


def test_no_tracks_have_no_labels_and_too_few_labels_are_refused():
    assert labels_of([], []) == []
    with pytest.raises(FormatError, match="cluster 2, but only 2 clusters have MC labels"):
        labels_of([[1], [1]], [[0, 2]])
