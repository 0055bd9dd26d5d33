"""The ITS's files in O2's classes. uproot shows what O2 would find in them."""

from dataclasses import replace

import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

import o2flow
from o2flow.errors import UserError
from o2flow.io.kinds import is_own_file
from o2flow.io.labels import FAKE_FLAG, NOISE, ClusterLabels, make_labels
from o2flow.io.root.writer import RootWriter
from o2flow.its import event_frames
from o2flow.its.files import o2_tracks
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.files.ir_frame_file import IrFrameWriter
from o2flow.its.files.track_file import TrackEntry, TrackWriter, read_tracks
from o2flow.its.labels import label_tracks
from o2flow.its.records import (
    COMPACT_CLUSTER,
    EVENT_FRAMES,
    FRAME,
    TOPOLOGY,
    Annotations,
    Clusters,
    FrameFlag,
    empty_reconstruction,
    with_ranges,
)
from o2flow.its.results import vertexing_modes
from o2flow.its.settings import make_settings
from o2flow.its.staggered import join_layers
from o2flow.messages.table import Table

FRAMES = np.array([(9, 0, 0, 0), (9, 198, 0, 0), (9, 3366, 0, 0)], FRAME)
NO_FRAME = (-1, 2**32 - 1, 0)


def random_entry(seed, tracks, vertices, has_labels=True, layers=7):
    rng, result = np.random.default_rng(seed), empty_reconstruction(FRAMES, layers, tracks, vertices)
    for rows, frames in (result.tracks, result.track_frames), (result.vertices, result.vertex_frames):
        rows.memory.view(np.float32)[:] = rng.normal(size=rows.memory.size // 4)
        rows["frame"] = np.sort(rng.integers(3, size=len(rows)))
        frames[:] = with_ranges(frames, np.bincount(rows["frame"], minlength=3))
    for name, end in ("cluster_sizes", 2**28), ("next_frame", 2), ("iteration", 7):
        result.tracks[name] = rng.integers(end, size=tracks)
    result.vertices["contributors"] = rng.integers(2**16, size=vertices)
    result.track_clusters[:] = rng.integers(-(2**30), 2**31, (tracks, layers)).clip(-1)
    flags, shares, is_upc = (
        rng.integers(64, size=3, dtype=np.uint8),
        rng.random(tracks) < 0.5,
        rng.random(vertices) < 0.5,
    )
    notes = Annotations(flags, shares, is_upc, bz=np.float32([-5]))
    if not has_labels:
        return TrackEntry(seed, 9, 7, result, None, notes)
    labels, vertex_labels = (make_labels(rng.integers(9, size=n), rng.integers(9, size=n)) for n in (tracks, vertices))
    notes = replace(notes, vertex_labels=vertex_labels, vertex_purities=rng.random(vertices, np.float32))
    labelled = ((result.track_clusters >= 0) & (rng.random((tracks, layers)) < 0.8)) @ 2 ** np.arange(layers)
    return TrackEntry(seed, 9, 7, result, labels, replace(notes, labelled_layers=labelled.astype(np.uint16)))


def bytes_of(*groups):
    return {name: values.tobytes() for group in groups for name, values in vars(group).items()}


def plain(entry):
    return vars(entry) | {"reconstruction": bytes_of(entry.reconstruction), "annotations": vars(entry.annotations)}


def written(path, *entries, layout="o2"):
    with TrackWriter(path, root_layout=layout) as writer:
        for entry in entries:
            writer.write(entry)
    return path


def first_entry(path):
    with uproot.open(path) as file:
        lists = file["o2sim"].arrays(filter_branch=has_numbers, how=dict)
    return lambda name: lists[name][0].tolist()


def has_numbers(branch):
    return not branch.branches and "PID" not in branch.name and branch.name != "ITSClusterMCTruth"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.root"


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5)), max_size=3), st.booleans())
def test_both_layouts_read_back_the_same(tmp_path_factory, sizes, has_labels):
    entries = [random_entry(seed, *size, has_labels) for seed, size in enumerate(sizes)]
    for layout in "columns", "o2":
        path = written(tmp_path_factory.mktemp("tracks") / "file.root", *entries, layout=layout)

        np.testing.assert_equal(list(map(plain, read_tracks(path))), list(map(plain, entries)))
        assert is_own_file(path, "its-tracks")


@pytest.mark.parametrize("has_labels", [False, True])
def test_tracks_that_several_threads_pack_read_back_the_same(path, monkeypatch, has_labels):
    monkeypatch.setattr(o2_tracks, "_TRACKS_PER_PART", 7)
    entry = random_entry(0, 40, 2, has_labels)

    np.testing.assert_equal(list(map(plain, read_tracks(written(path, entry)))), [plain(entry)])


def two_tracks():
    entry = random_entry(1, 2, 1)
    tracks, vertices = entry.reconstruction.tracks, entry.reconstruction.vertices
    entry.reconstruction.track_clusters[:] = [[10, 11, 12, 13, 14, 15, 16], [-1, 21, -1, 23, 24, 25, -1]]
    tracks["frame"], tracks["next_frame"], tracks["cluster_sizes"], vertices["frame"] = [0, 2], [1, 0], [0x21, 0xF0], 2
    notes = replace(
        entry.annotations,
        shares_clusters=np.array([False, True]),
        vertex_is_upc=np.array([True]),
        vertexing_modes=np.uint8([1, 2, 2]),
        labelled_layers=np.uint16([0x7F, 0x38]),
    )
    return replace(entry, labels=make_labels([5, 6], [3, 5]) | np.uint64([0, FAKE_FLAG]), annotations=notes)


def test_each_member_means_what_it_means_to_o2(path):
    entry = two_tracks()
    stored, outer = first_entry(written(path, entry)), np.asarray(entry.reconstruction.tracks["outer"])

    assert stored("ITSTrackClusIdx") == [16, 15, 14, 13, 12, 11, 10, 25, 24, 23, 21]
    assert stored("ITSTrack.mClusRef.mData") == [7, 7 * 16 + 4]
    assert stored("ITSTrack.mPattern") == [0x7F007F, 0x38003A]
    assert stored("ITSTrack.mClusterSizes") == [0x10000021, 0x200000F0]
    assert stored("ITSTrack.mParamOut.mP[5]") == list(map(list, outer[["y", "z", "snp", "tgl", "q2pt"]].tolist()))
    assert stored("ITSTrack.mAbsCharge") == [1, 1]
    assert (stored("Vertices.mBits"), stored("Vertices.mTimeStamp.mTimeStamp")) == ([2], [2])
    for name, ranges in ("ITSTracksROF", [[0, 1, 1], [1, 0, 1]]), ("VerticesROF", [[0, 0, 0], [0, 0, 1]]):
        assert [stored(f"{name}.mROFEntry.{member}") for member in ("mFirstEntry", "mEntries")] == ranges
        assert (stored(f"{name}.mROFrame"), stored(f"{name}.mBits")) == ([0, 1, 2], [1, 2, 2])
    events = [stored(f"ITSTracksMC2ROF.{member}") for member in ("eventRecordID", "rofRecordID", "minROF", "maxROF")]
    assert list(zip(*events, strict=True)) == [(3, 0, 0, 1), (4, *NO_FRAME), (5, 2, 2, 2)]


def test_staggered_layers_count_their_clusters_from_0(path):
    entry = two_tracks()
    written(path, replace(entry, annotations=replace(entry.annotations, layer_firsts=np.int32(range(0, 14, 2)))))

    assert first_entry(path)("ITSTrackClusIdx") == [4, 5, 6, 7, 8, 9, 10, 15, 16, 17, 19]
    np.testing.assert_equal(next(read_tracks(path)).reconstruction.track_clusters, entry.reconstruction.track_clusters)


@pytest.mark.parametrize(
    ("table", "column", "values", "cause"),
    [
        ("vertices", "contributors", 65536, "a vertex's contributors is 65536"),
        ("tracks", "cluster_sizes", 2**28, "cluster sizes is 268435456"),
        ("tracks", "frame", [2, 0], "tracks are not in the order of its 3 frames"),
        ("track_frames", "bc", 70_000, "bunch crossing of a frame is 70000"),
    ],
)
def test_what_the_classes_cannot_hold_is_refused(path, table, column, values, cause):
    getattr((entry := two_tracks()).reconstruction, table)[column] = values

    with pytest.raises(UserError, match=f"cannot write timeframe 1 to .*file.root: .*{cause}"):
        written(path, entry)


def test_other_detectors_too_many_indices_and_unknown_layouts_are_refused(path, monkeypatch):
    with pytest.raises(UserError, match="its tracks have 11 layers"):
        written(path, random_entry(0, 1, 1, layers=11))
    with pytest.raises(UserError, match="the ROOT layout is columns or o2, not 'O2'"):
        written(path, layout="O2")
    monkeypatch.setattr(o2_tracks, "_FIRST_INDEX_BITS", 2)
    with pytest.raises(UserError, match="length of ITSTrackClusIdx is 11, and O2's classes hold 0 to 3"):
        written(path, two_tracks())


def as_by_o2(path, changes=(), without=()):
    """With no labels of o2flow and no further branches. A change gives a branch's or a member's values."""
    entry = two_tracks()
    branches = o2_tracks.o2_branches(entry.reconstruction, entry.labels, entry.annotations)
    for name, values in dict(changes).items():
        branch, _, member = name.partition(".")
        content = branches[branch].values | {member: np.array(values)} if member else np.array(values)
        branches[branch] = replace(branches[branch], counts=[len(values)], values=content)
    with RootWriter(path, None) as writer:
        for _ in range(2):
            writer.extend(
                "o2sim", {name: each for name, each in branches.items() if not ("_" in name or name in without)}
            )
    return path


def test_what_o2_does_not_store_is_not_made_up(path):
    _, entry = read_tracks(as_by_o2(path))

    assert (entry.tf_counter, entry.first_orbit, entry.run_number, entry.annotations.bz) == (1, 9, 0, None)
    assert entry.reconstruction.tracks["iteration"].tolist() == [-1, -1]
    assert entry.annotations.frame_flags.tolist() == [0, 0, FrameFlag.UPC]
    without_vertices = as_by_o2(path, without=("Vertices", "VerticesROF", "ITSVertexMCTruth", "ITSVertexMCPurity"))
    assert o2flow.read_tracks(without_vertices, timeframes=slice(1)).tracks.vertex.tolist() == [[-1, -1]]


def test_o2_also_counts_vertices_that_it_has_cut(path):
    entry = next(read_tracks(as_by_o2(path, {"VerticesROF.mROFEntry.mEntries": [2, 0, 3]})))

    assert entry.reconstruction.vertex_frames["count"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ITSTrack.mPattern": [0x7F, 0x3B]}, "track 1 has 4 clusters, but the layers 0b111011"),
        ({"ITSTrack.mPattern": [0xFE, 0x3A]}, "track 0 has 7 clusters, but the layers 0b11111110"),
        ({"ITSTrackClusIdx": range(10)}, "clusters of track 1 lie beyond the 10"),
        ({"ITSTrackClusIdx": range(-1, 10)}, "negative cluster index"),
        ({"ITSTracksROF.mROFEntry.mEntries": [1, 0, 2]}, "do not share out the 2 rows of ITSTrack"),
        ({"ITSTracksROF.mROFEntry.mFirstEntry": [1, 0, 0]}, "do not share out the 2 rows of ITSTrack"),
        ({"VerticesROF.mROFEntry.mEntries": [0, 0, 0]}, "do not share out the 1 rows of Vertices"),
        ({"VerticesROF.mBCData.bc": [0, 1, 2]}, "have different frames"),
        ({"ITSTrackMCTruth.mLabel": [1]}, "ITSTrackMCTruth has 1 values where 2 are due"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(path, changes, cause):
    with pytest.raises(UserError, match=f"cannot read entry 0 of .*file.root: .*{cause}"):
        next(read_tracks(as_by_o2(path, changes)))


def test_ir_frames_span_the_frames_that_were_tracked(path):
    notes = Annotations(np.uint8([FrameFlag.UPC, FrameFlag.MASKED_BY_VERTICES, 0]), frame_length=np.int32([199]))
    with IrFrameWriter(path) as writer:
        writer.write(with_ranges(FRAMES, np.array([5, 0, 0])), notes)

    spans = [
        first_entry(path)(f"IRFrames.{name}") for name in ("mMin.orbit", "mMin.bc", "mMax.orbit", "mMax.bc", "info")
    ]
    assert list(zip(*spans, strict=True)) == [(9, 0, 9, 198, 5), (9, 3366, 10, 0, 0)]


@pytest.mark.parametrize(
    ("mode", "keys", "expected"),
    [
        ("async", {}, [1] * 4),
        ("async", {"ITSCATrackerParam.doUPCIteration": "1"}, [1, 2, 2, 1]),
        ("cosmics", {}, [0] * 4),
    ],
)
def test_only_the_upc_iteration_marks_frames(mode, keys, expected):
    frames = with_ranges(np.zeros(4, FRAME), np.array([1, 1, 0, 0]))
    flags = np.uint8([0, FrameFlag.UPC, 0, FrameFlag.MASKED_BY_VERTICES])

    assert vertexing_modes(make_settings(mode, "pp", keys), frames, flags).tolist() == expected


def test_the_layers_that_carry_a_tracks_label_are_known():
    labels = ClusterLabels(np.uint32([0, 1, 2, 4, 5, 6]), np.uint64([7, 7, 8, 7, 8, NOISE]))
    clusters = np.int32([[0, -1, 1], [0, 3, 2], [4, 3, -1], [4, -1, -1]])

    assert label_tracks(clusters, labels)[1].tolist() == [0b101, 0b101, 0b010, 0]


def labelled_clusters(first_chip=0):
    """Cluster 2 lies in no frame."""
    compact = np.array([(2047 << 19 | number, first_chip) for number in range(5)], COMPACT_CLUSTER)
    frames = np.array([(9, 0, 3, 2), (9, 198, 0, 0), (9, 396, 0, 2)], FRAME)
    labels = ClusterLabels(np.uint32([0, 1, 3, 4, 5, 6]), np.append(make_labels(1, [4, 4, 6, 5, 4]), NOISE))
    return Clusters(Table.of(compact), np.uint8([1, 1, 128] * 5), frames), labels


def test_clusters_come_back_with_the_frames_of_their_events(path):
    (clusters, labels), given = labelled_clusters(), np.array([(8, 1, 1, 2)], EVENT_FRAMES)
    with ClusterWriter(path, root_layout="o2") as writer:
        writer.write(clusters, labels)
        writer.write(clusters, labels, given)

    with ClusterFile(path) as file:
        assert bytes_of(file.read(1), file.read_labels(1)) == bytes_of(clusters, labels)
        assert file.read_event_frames(0).tolist() == [(4, 0, 0, 2), (5, *NO_FRAME), (6, 2, 2, 2)]
        assert file.read_event_frames(1).tolist() == given.tolist()
    assert first_entry(path)("ITSClustersROF.mROFrame") == [0, 1, 2]
    assert is_own_file(path, "its-clusters")
    ClusterWriter(path, root_layout="o2").close()
    with ClusterFile(path) as file:
        assert len(file) == 0


def test_each_staggered_layer_has_its_own_patterns(path):
    layers = [labelled_clusters(chip)[0] for chip in (0, 108, 252, 432, 3120, 6480, 14712)]
    clusters, labels = (
        join_layers(layers),
        ClusterLabels(np.arange(36, dtype=np.uint32), np.arange(35, dtype=np.uint64)),
    )
    with ClusterWriter(path, root_layout="o2") as writer:
        writer.write(clusters, labels, topologies=np.zeros(0, TOPOLOGY))

    with ClusterFile(path) as file, uproot.open(path) as plain_file:
        assert bytes_of(file.read(0), file.read_labels(0)) == bytes_of(clusters, labels)
        assert plain_file["o2sim/ITSClusterPatt_6"].array().tolist() == [layers[6].patterns.tolist()]


def test_events_follow_the_frames_that_the_clusterer_keeps():
    frames = np.array([(9, 198 * number, 0, 0) for number in range(5)], FRAME)
    records = np.array([(0, 0, 70, 73), (1, 2, 72, 72), (2, *NO_FRAME), (3, 3, 73, 99), (4, 9, 9, 9)], EVENT_FRAMES)

    refiled = event_frames.refiled(records, frames, frames[[1, 3, 4]])

    assert refiled.tolist() == [(0, 0, 0, 1), (1, *NO_FRAME), (2, *NO_FRAME), (3, 1, 1, 2), (4, *NO_FRAME)]
