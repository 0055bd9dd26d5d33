import re

import awkward as ak
import numpy as np
import pytest
import uproot

from o2flow.errors import UserError
from o2flow.io.labels import FAKE_FLAG, NOISE, NOT_SET, WHOLE_EVENT, make_labels
from o2flow.its.files.track_file import TRACK_FORMAT, TrackEntry, TrackWriter, read_tracks
from o2flow.its.records import FRAME, TRACK, VERTEX, Annotations, Reconstruction, empty_reconstruction

STATE = ["x", "alpha", "y", "z", "snp", "tgl", "q2pt", *(f"cov{index}" for index in range(15))]


def reconstruction(track_count, layers=7):
    """Two frames, with all tracks and one vertex in the second."""
    rng = np.random.default_rng(track_count)
    tracks = np.zeros(track_count, TRACK)
    for state in tracks["inner"], tracks["outer"]:
        for name in state.dtype.names:
            state[name] = rng.random(state[name].shape)
    tracks["chi2"], tracks["frame"], tracks["iteration"] = rng.random(track_count), 1, 2
    tracks["next_frame"], tracks["cluster_sizes"] = np.arange(track_count) % 2, 16**layers - 1
    return Reconstruction(
        tracks=tracks,
        track_clusters=rng.integers(-1, 1000, (track_count, layers), np.int32),
        track_frames=np.array([(9, 0, 0, 0), (9, 198, 0, track_count)], FRAME),
        vertices=np.array([(1, 2, 3, range(6), 1, 40)], VERTEX),
        vertex_frames=np.array([(9, 0, 0, 0), (9, 198, 0, 1)], FRAME),
    )


def assert_same(found, expected):
    for name, array in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), array, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tracks.root"


def test_the_tree_has_the_documented_columns(path):
    written = reconstruction(3)
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 2**32 - 1, 500_000, written))

    with uproot.open(path) as file:
        assert file.classname_of("o2sim") == "TTree"
        assert file["o2flow_format"] == "its-tracks 1"
        columns = {name: values[0] for name, values in file["o2sim"].arrays(library="np").items()}
    per_track = ["rof", "nextRof", "chi2", "clusterSizes", "iteration", "sharesClusters", "pt", "eta", "phi", *STATE]
    per_track += [f"out{name.capitalize()}" for name in STATE] + [f"cluster{layer}" for layer in range(7)]
    per_vertex = ["x", "y", "z", "rof", "contributors", "upc", *(f"cov{index}" for index in range(6))]
    assert set(columns) == {
        *("tfCounter", "firstTForbit", "runNumber", "nITSROF", "nITSTrack", "nVertices", "ITSROF_orbit", "ITSROF_bc"),
        *("ITSROF_flags", "solenoidBz", "rofLengthInBC", "rofBiasInBC"),
        *(f"ITSTrack_{name}" for name in per_track),
        *(f"Vertices_{name}" for name in per_vertex),
    }
    assert (columns["firstTForbit"], columns["runNumber"]) == (2**32 - 1, 500_000)
    assert columns["ITSTrack_outCov14"].tolist() == written.tracks["outer"]["cov"][:, 14].tolist()
    assert columns["ITSTrack_cluster5"].tolist() == written.track_clusters[:, 5].tolist()
    assert columns["ITSTrack_clusterSizes"].dtype == np.uint32


@pytest.mark.parametrize(("counts", "layers"), [([4, 0, 2], 7), ([0], 7), ([3], 11), ([1, 40_000, 2], 4)])
def test_timeframes_come_back_as_written(path, counts, layers):
    with TrackWriter(path, "tracks") as writer:
        for number, count in enumerate(counts):
            writer.write(TrackEntry(number, 32 * number, 7, reconstruction(count, layers)))

    for number, (entry, count) in enumerate(zip(read_tracks(path, "tracks"), counts, strict=True)):
        assert (entry.tf_counter, entry.first_orbit, entry.run_number, entry.labels) == (number, 32 * number, 7, None)
        assert_same(entry.reconstruction, reconstruction(count, layers))


def test_small_timeframes_share_baskets(path):
    small = reconstruction(1)
    with TrackWriter(path) as writer:
        for number in range(1001):
            writer.write(TrackEntry(number, 0, 0, small))

    with uproot.open(path) as file:
        assert file["o2sim"]["tfCounter"].array(library="np").tolist() == list(range(1001))
        assert file["o2sim"]["ITSTrack_x"].num_baskets == 1


def test_the_writer_keeps_no_reference_to_its_input(path):
    borrowed, labels = reconstruction(1), np.uint64([5])
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, borrowed, labels))
        for array in *vars(borrowed).values(), labels:
            array.view(np.uint8).fill(0xAB)

    [entry] = read_tracks(path)
    assert_same(entry.reconstruction, reconstruction(1))
    assert entry.labels.tolist() == [5]


def test_labels_are_also_stored_in_parts(path):
    labels = make_labels([3, 4, 0], [1, 2, 0]) | np.array([0, FAKE_FLAG, NOISE], np.uint64)
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(3), labels))

    with uproot.open(path) as file:
        assert file["o2sim"].arrays(filter_name="ITSTrack_mc*")[0].tolist() == {
            "ITSTrack_mcLabel": labels.tolist(),
            "ITSTrack_mcTrack": [3, 4, -1],
            "ITSTrack_mcEvent": [1, 2, -1],
            "ITSTrack_mcSource": [0, 0, -1],
            "ITSTrack_mcFake": [False, True, True],
            "ITSTrack_mcLayers": [2**16 - 1] * 3,
        }
    assert next(read_tracks(path)).annotations.labelled_layers is None


def annotations():
    return Annotations(
        frame_flags=np.uint8([1, 4]),
        shares_clusters=np.array([True, False, True]),
        vertex_is_upc=np.array([True]),
        vertex_labels=make_labels([WHOLE_EVENT], [12]) | FAKE_FLAG,
        vertex_purities=np.float32([0.25]),
    )


def test_annotations_come_back_and_may_be_absent_from_a_timeframe(path):
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(3), np.uint64([5, 6, 7]), annotations()))
        writer.write(TrackEntry(1, 0, 0, reconstruction(1), np.uint64([5])))

    given, absent = (entry.annotations for entry in read_tracks(path))
    assert_same(given, annotations())
    lists = [values for values in vars(absent).values() if values is not None]
    assert [array.tolist() for array in lists] == [[0, 0], [False], [False], [NOT_SET], [0]]
    assert absent.bz is None
    with uproot.open(path) as file:
        parts = file["o2sim"].arrays(["Vertices_mcEvent", "Vertices_mcSource", "Vertices_mcFake"])
        assert [list(entry.values()) for entry in parts.tolist()] == [[[12], [0], [True]], [[-1], [-1], [True]]]


def test_annotations_of_another_length_are_refused(path):
    with pytest.raises(UserError, match="3 flags or labels do not fit 2"), TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(2), None, annotations()))


def changed_copy(path, change):
    with uproot.open(path) as file, uproot.recreate(copy := path.with_name("copy.root")) as changed:
        columns = change({name: column for name, column in file["o2sim"].arrays(how=dict).items() if name[0] != "n"})
        changed["o2flow_format"] = str(TRACK_FORMAT)
        changed.mktree("o2sim", {name: ak.type(column).content for name, column in columns.items()}).extend(columns)
    return copy


def test_labels_that_hadd_has_made_up_are_refused(path):
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(3), np.uint64([5, 6, 7])))
    stale_memory = ak.Array(np.uint64([[0, 140536509834016, 94295678683376]]))

    with pytest.raises(UserError, match="hadd has joined files with and without"):
        list(read_tracks(changed_copy(path, lambda columns: columns | {"ITSTrack_mcLabel": stale_memory})))


def test_a_file_without_the_annotations_branches_opens(path):
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(3), np.uint64([5, 6, 7]), annotations()))
    annotation = re.compile("_flags|_shares|_upc|Vertices_mc")
    old = changed_copy(path, lambda columns: {name: columns[name] for name in columns if not annotation.search(name)})

    [entry] = read_tracks(old)

    assert_same(entry.reconstruction, reconstruction(3))
    assert (entry.labels.tolist(), entry.annotations) == ([5, 6, 7], Annotations())


def test_a_run_without_timeframes_gives_an_empty_tree(path):
    with TrackWriter(path):
        pass

    assert list(read_tracks(path)) == []


def test_labels_cannot_start_midway(path):
    with pytest.raises(UserError, match="timeframe 1 differs"), TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, reconstruction(1)))
        writer.write(TrackEntry(1, 0, 0, reconstruction(1), np.uint64([5])))


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot write .*absent/tracks\.root: No such file"):
        TrackWriter(tmp_path / "absent" / "tracks.root")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"its-tracks 1", b"its-tracks 3", "version 3"), (b"o2flow_format", b"another_thing", "no format version")],
)
def test_the_reader_checks_the_version(path, old, new, cause):
    with TrackWriter(path):
        pass
    path.write_bytes(path.read_bytes().replace(old, new).removesuffix(b"SEAL"))

    with pytest.raises(UserError, match=rf"tracks\.root: .*{cause}"):
        list(read_tracks(path))


@pytest.mark.parametrize("layout", ["columns", "o2"])
def test_the_frames_length_and_bias_come_back_where_they_are_known(path, layout):
    result = empty_reconstruction(np.zeros(1, FRAME), 7)
    known = Annotations(frame_length=np.array([594], np.int32), frame_bias=np.array([0], np.int32))
    with TrackWriter(path, root_layout=layout) as writer:
        for notes in known, Annotations():
            writer.write(TrackEntry(0, 0, 0, result, annotations=notes))

    found = [(each.annotations.frame_length, each.annotations.frame_bias) for each in read_tracks(path)]
    assert found == [(594, 0), (None, None)]


@pytest.mark.parametrize("bz", [-5, 0])
def test_pt_eta_and_phi_are_those_at_the_innermost_cluster(path, bz):
    result = reconstruction(3)
    state = result.tracks["inner"]
    state["q2pt"], state["tgl"], state["alpha"], state["snp"] = -0.25, np.sinh(0.7), -np.pi / 2, 0.5
    with TrackWriter(path) as writer:
        writer.write(TrackEntry(0, 0, 0, result, annotations=Annotations(bz=np.array([bz]))))

    with uproot.open(path) as file:
        found = np.array([file["o2sim"][f"ITSTrack_{name}"].array()[0] for name in ("pt", "eta", "phi")])
    np.testing.assert_allclose(found.T, [[4 if bz else np.nan, 0.7, 5 * np.pi / 3]] * 3, rtol=1e-6)
