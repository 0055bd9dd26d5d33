import contextlib
import struct
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import FormatError
from o2flow.io.labels import (
    FAKE_FLAG,
    NOISE,
    NOT_SET,
    WHOLE_EVENT,
    ClusterLabels,
    encode_labels,
    make_labels,
    parse_labels,
    split_labels,
)
from o2flow.its.labels import label_tracks, label_vertices

quick = settings(max_examples=200)
FAKE, QED = int(FAKE_FLAG), 99 << 50 | 5
NO_PARTICLE = [int(NOISE), int(NOT_SET), QED]


def cluster_labels(per_cluster):
    first = np.cumsum([0, *map(len, per_cluster)]).astype(np.uint32)
    return ClusterLabels(first, np.array([label for labels in per_cluster for label in labels], np.uint64))


def o2_bytes(first, labels, layout=(1, 4, 8), counts=None, version=2):
    body = struct.pack("<4B2I", *layout, 0, *(counts or (len(first), len(labels))))
    body += struct.pack(f"<{len(first)}I{len(labels)}Q", *first, *labels)
    empty_vector = bytes.fromhex("40000008 4009 0001 00000000")
    vector = struct.pack(">IHI", 1 << 30 | 6 + len(body), 9, len(body)) + body
    return struct.pack(">IH", 1 << 30 | 26 + len(vector), version) + 2 * empty_vector + vector


def test_o2s_bytes_are_parsed_and_written_alike():
    data = o2_bytes([0, 1, 1], [7, 8, 9])

    labels = parse_labels(data)

    assert (labels.first.tolist(), labels.labels.tolist()) == ([0, 1, 1, 3], [7, 8, 9])
    assert encode_labels(labels) == data
    assert parse_labels(o2_bytes([0], [7], version=3)).labels.tolist() == [7]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "ends early"),
        (o2_bytes([0], [7])[:-1], "ends early"),
        (o2_bytes([0], [7], counts=(2**32 - 1, 2**32 - 1)), "do not fit"),
        (o2_bytes([0], [7], layout=(2, 4, 8)), "unknown version"),
        (o2_bytes([0, 2, 1], [7, 8]), "out of order"),
        (o2_bytes([0, 3], [7, 8]), "out of order"),
    ],
)
def test_bad_label_bytes_are_refused(data, cause):
    with pytest.raises(FormatError, match=cause):
        parse_labels(data)


@quick
@given(st.lists(st.lists(st.integers(0, 2**64 - 1), max_size=3), max_size=10))
def test_labels_survive_encoding(per_cluster):
    labels = parse_labels(encode_labels(cluster_labels(per_cluster)))

    assert [part.tolist() for part in np.split(labels.labels, labels.first)[1:-1]] == per_cluster


@quick
@given(st.integers(0, 87), st.integers(0, 255))
def test_damaged_labels_are_refused_or_stay_in_range(place, value):
    data = bytearray(o2_bytes([0, 1, 1], [7, 8, 9]))
    data[place] = value

    with contextlib.suppress(FormatError):
        labels = parse_labels(bytes(data))
        assert labels.first.tolist() == sorted(labels.first)
        assert labels.first[-1] == len(labels.labels)


def test_labels_split_into_track_event_and_source():
    labels = np.append(make_labels([2**31 - 1], [2**19 - 1]) | np.uint64(3 << 50 | FAKE), NOISE)

    assert [field.tolist() for field in split_labels(labels)] == [[2**31 - 1, -1], [2**19 - 1, -1], [3, -1]]


@pytest.mark.parametrize(
    ("per_cluster", "expected"),
    [
        ([[1], [1], [1]], 1),
        ([[2, 1], [1], [3, 1]], 1),
        ([[1 | FAKE], [1], [1]], 1),
        ([[2], [1], [1]], 1 | FAKE),
        ([[1, 1], [2], [2]], 2 | FAKE),
        ([[3], [2], [1]], 3 | FAKE),
        ([[int(NOISE)], [int(NOISE)], [1]], 1 | FAKE),
        ([[QED], [QED], [QED]], int(NOISE)),
        ([[], [], []], int(NOISE)),
    ],
)
def test_a_track_takes_the_most_frequent_label(per_cluster, expected):
    track = np.array([[-1, 0, 1, 2]], np.int32)

    assert label_tracks(track, cluster_labels(per_cluster))[0].tolist() == [expected]


def label_by_counting(track, per_cluster):
    clusters = [dict.fromkeys(per_cluster[index]) for index in track if index >= 0]
    votes = Counter(label for labels in clusters for label in labels if label not in NO_PARTICLE)
    if not votes:
        return int(NOISE)
    [(label, count)] = votes.most_common(1)
    return label if count == len(clusters) else label | FAKE


@quick
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 1, 1 << 31, *NO_PARTICLE]), max_size=3), min_size=6, max_size=6),
    st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 5), st.integers(-1, 5)), max_size=8),
)
def test_track_labels_equal_those_from_plain_counting(per_cluster, tracks):
    labels = label_tracks(np.array(tracks, np.int32).reshape(-1, 3), cluster_labels(per_cluster))[0]

    assert labels.dtype == np.uint64
    assert labels.tolist() == [label_by_counting(track, per_cluster) for track in tracks]


def label_of_vertex(lines):
    """From the labels of each line's middle cluster."""
    events = Counter((labels[0] & ~FAKE) >> 31 for labels in lines if labels and labels[0] not in NO_PARTICLE)
    if not events:
        return int(NOISE), 0
    event = min(events, key=lambda event: (-events[event], event))
    return event << 31 | int(WHOLE_EVENT) | FAKE * (2 * events[event] <= len(lines)), events[event] / len(lines)


@quick
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.lists(st.sampled_from([1, 2, 1 << 31, FAKE | 1 << 31 | 7, 2 << 31, 1 << 50, *NO_PARTICLE]), max_size=2),
        ),
        max_size=20,
    )
)
def test_a_vertex_has_the_collision_of_most_of_its_lines(lines):
    vertex, cluster = np.int32([number for number, _ in lines]), np.arange(len(lines), dtype=np.int32)

    found, purities = label_vertices(4, vertex[::-1], cluster[::-1], cluster_labels([labels for _, labels in lines]))

    expected = [label_of_vertex([labels for number, labels in lines if number == own]) for own in range(4)]
    assert found.tolist() == [label for label, _ in expected]
    assert purities.tolist() == pytest.approx([purity for _, purity in expected])


def test_many_tracks_and_lines_are_labelled_like_few():
    labels, copies = cluster_labels([[1], [1], [2 << 31], [], [int(NOISE), 1]]), 30_000
    tracks = np.int32([[0, 1, -1], [0, 2, 4], [3, 3, -1]])
    vertex, cluster = np.int32([0, 0, 0, 1, 2]), np.int32([0, 1, 2, 2, 3])

    of_tracks = label_tracks(np.tile(tracks, (copies, 1)), labels)[0]
    of_vertices = label_vertices(3, vertex.repeat(copies), cluster.repeat(copies), labels)

    assert of_tracks.tolist() == [1, 1 | FAKE, int(NOISE)] * copies
    np.testing.assert_equal(of_vertices, label_vertices(3, vertex, cluster, labels))
