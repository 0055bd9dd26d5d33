"""The TPC's files in O2's classes: those that o2flow writes, and the forms that O2's own can have."""

import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import NOMINAL, rough_input

import o2flow
from o2flow.errors import UserError
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.layouts import named
from o2flow.io.root.writer import Objects, RootWriter, Vectors
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.ops.farm.merge import _mergers
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import COUNTS_BYTES, NativeClusters
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.header import Header
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import CompressedTreeWriter, open_compressed
from o2flow.tpc.files.trigger_file import TriggerFile, TriggerWriter
from o2flow.tpc.triggers import TRIGGER

NATIVE, TRACKS = simulate_tpc(2000, NOMINAL, (1,))
NAME, COMPRESSED = "TPCClusterNative", "o2::tpc::CompressedClustersROOT"


def random_clusters(count_by_row):
    counts = np.zeros(36 * 152, np.uint32)
    counts[list(count_by_row)] = list(count_by_row.values())
    native = NativeClusters.with_counts(counts, NOMINAL)
    native.message[COUNTS_BYTES:] = np.random.default_rng(0).integers(0, 256, native.clusters.nbytes)
    return native


def write_as_o2(path, messages, sizes=()):
    """One entry, with no label and none of o2flow's branches."""
    branches = {f"{name}Size": np.array([len(message)], np.uint32) for name, message in messages.items()}
    branches |= {name: Vectors("char", [len(message)], message) for name, message in messages.items()}
    with RootWriter(path, None) as writer:
        writer.extend("tpcrec", {name: each for name, each in (branches | dict(sizes)).items() if each is not None})
    return path


def twice(path, kind):
    _mergers()[kind]([path, path], merged := path.with_name("merged.root"), VERSION_ONLY)
    return merged


@settings(max_examples=5)
@given(st.lists(st.dictionaries(st.sampled_from([0, 151, 152, 3000, 5471]), st.integers(0, 99)), max_size=2))
def test_any_timeframes_come_back(tmp_path_factory, timeframes):
    path, written = tmp_path_factory.getbasetemp() / "any.root", list(map(random_clusters, timeframes))
    with ClusterWriter(path, layout=RootLayout.O2) as writer:
        for native in written:
            writer.write(Timing(0), native)
    with ClusterFile(path) as file:
        read = [file.read(entry)[0] for entry in range(len(file))]
    np.testing.assert_equal(list(map(vars, read)), list(map(vars, written)))


def test_each_sector_has_a_message_of_its_own_beside_our_branches(tmp_path):
    with ClusterWriter(tmp_path / "a.root", with_tracks=True, layout=RootLayout.O2) as writer:
        writer.write(Timing(7, 8, 9), NATIVE, TRACKS)

    with uproot.open(tmp_path / "a.root") as file:
        assert str(file["o2flow_format"]) == "tpc-clusters 2"
        entry = {name: values[0] for name, values in file["tpcrec"].arrays(library="np").items()}
    parts = [NativeClusters(entry[f"{NAME}_{sector}"].view(np.uint8)) for sector in range(36)]
    assert [entry[f"{NAME}_{sector}Size"] for sector in range(36)] == [len(part.message) for part in parts]
    assert np.array_equal([part.counts for part in parts], NATIVE.counts * np.repeat(np.eye(36), 152, axis=1))
    assert b"".join(part.clusters.tobytes() for part in parts) == NATIVE.clusters.tobytes()
    assert [entry[name] for name in ("tfCounter", "firstTForbit", "runNumber", "nTPCCluster")] == [7, 8, 9, 2000]
    _, read = o2flow.read_tpc_clusters(twice(tmp_path / "a.root", "tpc-clusters"))
    assert np.array_equal(read.q_tot, NATIVE.clusters["qTot"])
    assert Conditions(read.bz, read.max_time_bin) == NOMINAL
    np.testing.assert_equal(vars(read.tracks), vars(TRACKS))


FIRST, LAST = random_clusters({3: 2, 151: 1}), random_clusters({5471: 4})
BOTH = np.concatenate(
    [(FIRST.counts + LAST.counts).view(np.uint8), *(each.message[COUNTS_BYTES:] for each in (FIRST, LAST))]
)
NOTHING = np.empty(0, np.uint8)


@pytest.mark.parametrize(
    ("messages", "branch_name"),
    [
        ({NAME: BOTH}, None),
        ({NAME: np.pad(BOTH, (0, 50))}, None),
        ({f"{NAME}_35": LAST.message, f"{NAME}_0": np.pad(FIRST.message, (0, 24)), f"{NAME}_7": NOTHING}, None),
        ({NAME: FIRST.message, "Other": BOTH}, "Other"),
    ],
)
def test_o2s_file_may_have_one_branch_or_some_sectors_and_spare_bytes(tmp_path, messages, branch_name):
    with ClusterFile(write_as_o2(tmp_path / "a.root", messages), branch_name=branch_name) as file:
        native, _ = file.read(0)
        assert np.array_equal(file.read_counts(0), FIRST.counts + LAST.counts)
    assert (native.message.tobytes(), native.conditions) == (BOTH.tobytes(), Conditions())


@pytest.mark.parametrize(
    ("messages", "sizes", "cause"),
    [
        ({"Other": BOTH}, {}, f"no branch 'TPCRow_count', '{NAME}' or '{NAME}_<sector>'"),
        ({NAME: BOTH}, {f"{NAME}Size": None}, f"no branch '{NAME}Size'"),
        ({NAME: BOTH}, {NAME: Vectors("int", [1], np.ones(1))}, "not a list of int8"),
        ({NAME: BOTH}, {f"{NAME}Size": np.ones(1, "u4")}, f"entry 0 .* has 21972 bytes, but {NAME}Size is 1"),
        ({NAME: BOTH}, {f"{NAME}Size": np.full(1, 2**32 - 1, "u4")}, "the limit for a timeframe"),
        ({NAME: BOTH[:100]}, {}, f"{NAME} ends early: 21888 bytes are needed"),
        ({NAME: BOTH[:-1]}, {}, f"{NAME} ends early: 84 bytes are needed, and 83 are left"),
        ({f"{NAME}_0": BOTH}, {}, f"{NAME}_0 has clusters of sector 35"),
    ],
)
def test_a_damaged_file_of_o2_is_refused_by_name(tmp_path, messages, sizes, cause):
    with pytest.raises(UserError, match=f"cannot read (?=.*a.root).*{cause}"):
        list(o2flow.read_tpc_clusters(write_as_o2(tmp_path / "a.root", messages, sizes)))


def test_compressed_clusters_lie_in_flatdata_in_o2s_order(tmp_path):
    with CompressedTreeWriter(tmp_path / "a.root", layout=RootLayout.O2) as writer:
        writer.write(compressed := rough_input(1, tracks=20))

    with uproot.open(tmp_path / "a.root") as file:
        assert str(file["o2flow_format"]) == "tpc-compressed-clusters 2"
        (stored,) = file["tpcrec/TPCCompClusters_0"].array(library="np")
    order = (
        "qTotA qMaxA flagsA sigmaPadA sigmaTimeA qTotU qMaxU flagsU padDiffU timeDiffU sigmaPadU sigmaTimeU rowDiffA "
        "sliceLegDiffA padResA timeResA qPtA rowA sliceA timeA padA nTrackClusters nSliceRowClusters"
    )
    assert stored.member("flatdata").tobytes() == b"".join(compressed.arrays[name].tobytes() for name in order.split())
    assert {name: stored.member(name) for name in compressed.header.fields()} == compressed.header.fields()
    _, read = o2flow.read_tpc_compressed(twice(tmp_path / "a.root", "tpc-compressed-clusters"))
    np.testing.assert_equal(read, compressed.members())


def test_older_compressed_clusters_record_no_conditions(tmp_path):
    counters = named("o2::tpc::CompressedClustersCounters", O2_CLASSES)
    layouts = [counters._replace(version=2, members=counters.members[:-2]), *O2_CLASSES]
    members = Header(0, 0, 0, 1, 7, NOMINAL).fields() | {"flatdataSize": 4, "flatdata": np.zeros(4, np.int8)}
    with RootWriter(tmp_path / "a.root", None) as writer:
        writer.extend("tpcrec", {"TPCCompClusters_0": Objects(COMPRESSED, [members], layouts, is_split=False)})
    with open_compressed(tmp_path / "a.root") as file:
        assert file.read(0).header == Header(0, 0, 0, 1, 7, Conditions())


@pytest.mark.parametrize(
    ("version", "cause"), [(3, "its flatdata has 5 bytes, but its counters need"), (4, "has class version 4")]
)
def test_compressed_clusters_of_another_size_or_version_are_refused(tmp_path, version, cause):
    layouts = [each._replace(version=version) if each.name == COMPRESSED else each for each in O2_CLASSES]
    members = rough_input(1).header.fields() | {"flatdataSize": 5, "flatdata": np.zeros(5, np.int8)}
    with RootWriter(tmp_path / "a.root", None) as writer:
        writer.extend("tpcrec", {"TPCCompClusters_0": Objects(COMPRESSED, [members], layouts, is_split=False)})
    with pytest.raises(UserError, match=f"entry 0 of .*{cause}"), open_compressed(tmp_path / "a.root") as file:
        file.read(0)


def test_compressed_clusters_beyond_one_root_object_are_refused_with_a_way_out(tmp_path):
    untouched = CompressedClusters.unfilled(Header(0, 0, 83_000_000, 0, 6, NOMINAL), lambda size: np.empty(size, "u1"))
    writer = CompressedTreeWriter(tmp_path / "a.root", layout=RootLayout.O2)
    with writer, pytest.raises(UserError, match=r"83,000,000 compressed clusters .* 1 GiB\. Write a CTF"):
        writer.write(untouched)


def test_triggers_come_back_also_from_the_farms_merge(tmp_path):
    timeframes = [
        np.random.default_rng(count).integers(0, 256, 20 * count, np.uint8).view(TRIGGER) for count in (3, 0, 1)
    ]
    with TriggerWriter(tmp_path / "a.root") as writer:
        for triggers in timeframes:
            writer.write(triggers)
    with TriggerFile(twice(tmp_path / "a.root", "tpc-triggers")) as file:
        assert [file.read(entry).tobytes() for entry in range(len(file))] == [each.tobytes() for each in timeframes] * 2
