import io
import zipfile
from contextlib import suppress

import awkward
import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import NOMINAL, rough_input

from o2flow.errors import UserError
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import CompressedTreeWriter, open_compressed, write_flat, write_npz

GOOD = rough_input(1, tracks=20)
MEMBERS = GOOD.header.fields() | GOOD.arrays
NATIVE, TRACKS = simulate_tpc(2000, NOMINAL, (1,))


def write_root(path, *timeframes, layout=RootLayout.COLUMNS):
    with CompressedTreeWriter(path, layout=layout) as writer:
        for compressed in timeframes:
            writer.write(compressed)


WRITERS = {".flat": write_flat, ".npz": write_npz, ".root": write_root}


def messages_in(path):
    with open_compressed(path) as file:
        return [file.read(entry).message.tobytes() for entry in range(len(file))]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("name", ["a{}", "A B:é{}", "no-suffix"])
def test_compressed_clusters_come_back_under_any_name(tmp_path, suffix, name):
    path = tmp_path / name.format(suffix.upper())
    WRITERS[suffix](path, GOOD)
    assert messages_in(path) == [GOOD.message.tobytes()]


@pytest.mark.parametrize("tracks", [[], [0], [5, 0, 30]])
@pytest.mark.parametrize("layout", RootLayout)
def test_a_root_file_holds_any_number_of_timeframes(tmp_path, tracks, layout):
    timeframes = [rough_input(count, count, conditions=Conditions(count, count)) for count in tracks]
    write_root(tmp_path / "a.root", *timeframes, layout=layout)
    assert messages_in(tmp_path / "a.root") == [compressed.message.tobytes() for compressed in timeframes]


def test_an_npz_may_have_wider_types_and_more_arrays(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", note="x", **{name: values.tolist() for name, values in MEMBERS.items()})
    assert messages_in(tmp_path / "a.npz") == [GOOD.message.tobytes()]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"padA": None}, "it lacks padA"),
        ({"padA": np.zeros(19, "u2")}, "padA has 19 values, but nTracks is 20"),
        ({"padA": np.zeros((4, 5), "u2")}, r"padA has the shape \(4, 5\)"),
        ({"padA": np.zeros(10**7, "u2")}, "padA has 20000128 bytes, but nTracks is 20"),
        ({"padA": np.full(20, 65536)}, "padA has the value 65536, which is no uint16"),
        ({"padA": np.full(20, 0.5)}, "padA has the value 0.5"),
        ({"padA": np.full(20, "1")}, "padA holds <U1, not numbers"),
        ({"padA": np.full(20, None)}, "Object arrays cannot be loaded"),
        ({"rowA": np.full(20, 200)}, r"rowA\[0\] is 200"),
        ({"nTracks": -1}, "nTracks has the value -1"),
        ({"nTracks": [20, 20]}, "nTracks has 2 values, not one"),
        ({"solenoidBz": 1e300}, "solenoidBz is inf"),
        ({"o2flow_format": "tpc-compressed-clusters 3"}, "format version 3"),
    ],
)
def test_a_bad_npz_is_refused_by_name(tmp_path, changes, message):
    members = {name: values for name, values in (MEMBERS | changes).items() if values is not None}
    np.savez_compressed(tmp_path / "a.npz", **members)
    with pytest.raises(UserError, match=f"cannot read .*a.npz: .*{message}"):
        messages_in(tmp_path / "a.npz")


def test_an_array_that_claims_more_than_it_has_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **{name: values for name, values in MEMBERS.items() if name != "padA"})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<u2", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("padA.npy", header.getvalue())
    with pytest.raises(UserError, match="it is damaged"):
        messages_in(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("name", "message"), [("a.root", "not a ROOT file"), ("a.npz", "not a complete .npz"), ("a.txt", "no flat message")]
)
def test_another_kind_of_file_is_refused(tmp_path, name, message):
    (tmp_path / name).write_text("pad,time\n" * 100)
    with pytest.raises(UserError, match=message):
        messages_in(tmp_path / name)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for suffix, write in WRITERS.items():
        write(directory / f"good{suffix}", GOOD)
    return directory


@settings(max_examples=60)
@given(st.sampled_from(list(WRITERS)), st.floats(0, 0.999))
def test_a_cut_file_is_refused(stored, suffix, fraction):
    content = (stored / f"good{suffix}").read_bytes()
    (stored / f"cut{suffix}").write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match=r"cut short|is empty|not a complete|not a ROOT file"):
        messages_in(stored / f"cut{suffix}")


@settings(max_examples=60)
@given(st.sampled_from(list(WRITERS)), st.randoms())
def test_a_changed_file_is_refused_or_safe_to_decode(stored, suffix, source):
    content = bytearray((stored / f"good{suffix}").read_bytes())
    content[source.randrange(len(content))] ^= source.randrange(1, 256)
    (stored / f"changed{suffix}").write_bytes(content)
    with suppress(UserError), open_compressed(stored / f"changed{suffix}") as file:
        for entry in range(len(file)):
            arrays = file.read(entry).arrays
            assert arrays["nTrackClusters"].sum() == len(arrays["qTotA"])
            assert arrays["rowDiffA"].max() < 152


def test_clusters_and_tracks_come_back(tmp_path):
    empty = simulate_tpc(0, Conditions(0, 0), (1,))
    with ClusterWriter(tmp_path / "a.root", with_tracks=True) as writer:
        writer.write(Timing(0), *empty)
        writer.write(Timing(1), NATIVE, TRACKS)
    with ClusterFile(tmp_path / "a.root") as file:
        for entry, (native, tracks) in enumerate([empty, (NATIVE, TRACKS)]):
            read_native, read_tracks = file.read(entry)
            assert read_native.conditions == native.conditions
            np.testing.assert_equal([read_native.message, vars(read_tracks)], [native.message, vars(tracks)])


def users_file(path, **changes):
    """Only the documented branches, in 64 bits, and without a format version."""
    columns = {f"TPCCluster_{name}": NATIVE.clusters[name] for name in NATIVE.clusters.dtype.names}
    columns |= {"TPCTrack_q2pt": TRACKS.q2pt, "TPCTrack_nClusters": TRACKS.lengths}
    columns |= {"TPCRow_count": NATIVE.counts, "TPCTrack_clusters": TRACKS.clusters}
    branches = {name: awkward.Array([np.array(v).tolist()]) for name, v in (columns | changes).items() if v is not None}
    with uproot.recreate(path) as file:
        file.mktree("tpcrec", {name: values.type.content for name, values in branches.items()}).extend(branches)
    with ClusterFile(path) as file:
        return file.read(0)


def test_a_users_own_cluster_file_is_read(tmp_path):
    native, tracks = users_file(tmp_path / "a.root")
    assert native.conditions == Conditions()
    np.testing.assert_equal([native.message, vars(tracks)], [NATIVE.message, vars(TRACKS)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"TPCCluster_qMax": None}, "no branch 'TPCCluster_qMax'"),
        ({"TPCTrack_clusters": None}, "no branch 'TPCTrack_clusters'"),
        ({"TPCRow_count": [2000]}, "TPCRow_count has 1 values, but the TPC has 5472 rows"),
        ({"TPCRow_count": [2**32 - 1] * 5472}, "the limit for a timeframe"),
        ({"TPCCluster_qMax": [1]}, "TPCCluster_qMax has 1 values, but TPCRow_count adds up to 2000"),
        ({"TPCCluster_qMax": [-1] * 2000}, "TPCCluster_qMax has the value -1"),
        ({"TPCTrack_clusters": TRACKS.clusters + 2000}, "but there are 2000"),
        ({"solenoidBz": np.nan}, "solenoidBz is nan"),
    ],
)
def test_a_bad_cluster_file_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(UserError, match=f"cannot read .*a.root: .*{message}"):
        users_file(tmp_path / "a.root", **changes)
