import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor

import awkward
import numpy as np
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels, encode_labels
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters
from o2flow.messages.table import Table


def timeframe(count):
    compact = np.array([(2**31 - 1 - index % 5, 24119 - index % 3) for index in range(count)], COMPACT_CLUSTER)
    frames = np.array([(2**32 - 1, 3366, 0, count), (7, 0, count, 0)][: min(count, 2)], FRAME)
    labels = ClusterLabels(np.arange(count + 1, dtype=np.uint32), np.arange(count, dtype=np.uint64) << np.uint64(31))
    return Clusters(Table.of(compact), np.arange(count // 2).astype(np.uint8), frames), labels


def write(path, counts, with_labels=True):
    with ClusterWriter(path) as writer:
        for clusters, labels in map(timeframe, counts):
            writer.write(clusters, labels if with_labels else None)
    return path


def read_all(path):
    with ClusterFile(path) as file:
        return [(file.read(entry), file.read_labels(entry)) for entry in range(len(file))]


def write_foreign(path, replacements=(), format_version=None, entries=1):
    """O2's leaf names, each with a counter of its own. A replacement of None leaves a branch out.

    Each entry's values are one more than those of the last.
    """
    leaves = {
        "ITSClusterComp.mData": np.uint32([1, 2]),
        "ITSClusterComp.mChipID": np.uint16([3, 4]),
        "ITSClusterPatt": np.uint8([1, 1, 128]),
        "ITSClustersROF.mBCData.orbit": np.uint32([5]),
        "ITSClustersROF.mBCData.bc": np.uint16([198]),
        "ITSClustersROF.mROFEntry.mFirstEntry": np.int32([0]),
        "ITSClustersROF.mROFEntry.mEntries": np.int32([2]),
    } | dict(replacements)
    branches = {
        name: awkward.unflatten(np.concatenate([leaf + entry for entry in range(entries)]), [len(leaf)] * entries)
        for name, leaf in leaves.items()
        if leaf is not None
    }
    with uproot.recreate(path) as file:
        file.mktree("o2sim", {name: branch.type.content for name, branch in branches.items()}).extend(branches)
        if format_version:
            file["o2flow_format"] = format_version
    return path


def test_timeframes_come_back_as_written(tmp_path):
    counts = [10, 0, 3]

    entries = read_all(write(tmp_path / "clusters.root", counts))

    for (clusters, labels), (expected, expected_labels) in zip(entries, map(timeframe, counts), strict=True):
        for name, array in (vars(expected) | vars(expected_labels)).items():
            found = (vars(clusters) | vars(labels))[name]
            np.testing.assert_array_equal(found, array, strict=True)
            assert (found["chip"] if name == "compact" else found).flags.c_contiguous


def test_threads_may_read_at_once(tmp_path):
    counts = [9000, 0, 70_000, 3]

    with ClusterFile(write(tmp_path / "clusters.root", counts)) as file, ThreadPoolExecutor(8) as threads:
        found = list(threads.map(file.read, list(range(4)) * 10))

    for clusters, count in zip(found, counts * 10, strict=True):
        assert all(map(np.array_equal, vars(clusters).values(), vars(timeframe(count)[0]).values()))


def test_entries_may_share_a_basket(tmp_path):
    with ClusterFile(write_foreign(tmp_path / "clusters.root", entries=3)) as file:
        assert [np.asarray(file.read(entry).compact).tolist() for entry in range(3)] == [
            [(n + 1, n + 3), (n + 2, n + 4)] for n in range(3)
        ]


def test_a_file_without_our_format_version_is_read_as_o2s(tmp_path):
    with ClusterFile(write_foreign(tmp_path / "clusters.root")) as file:
        clusters = file.read(0)

    assert np.asarray(clusters.compact).tolist() == [(1, 3), (2, 4)]
    assert clusters.frames.tolist() == [(5, 198, 0, 2)]


def test_labels_are_optional(tmp_path):
    with ClusterFile(write(tmp_path / "clusters.root", [2], with_labels=False)) as file:
        assert not file.has_labels
        with pytest.raises(UserError, match="no MC labels"):
            file.read_labels(0)


@pytest.mark.parametrize("name", ["a.root:o2sim", "a::b.root", "run*.root", "file:x.root", "~"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)

    assert len(read_all(write(name, [2]))) == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]


def other_root_file(path):
    with uproot.recreate(path) as file:
        file["o2sim"] = "a string"


def too_few_labels(path):
    with ClusterWriter(path) as writer:
        writer.write(timeframe(4)[0], timeframe(3)[1])


def damaged_basket(path):
    write(path, [5000])
    with uproot.open(path) as file:
        place = int(file["o2sim"]["ITSClusterComp.mData"].member("fBasketSeek")[0]) + 130
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "is a directory"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("some text"), "not a ROOT file"),
        (lambda path: path.write_text("root"), "cut short"),
        (lambda path: path.write_bytes(write(path, [9]).read_bytes()[:-500]), "cut short"),
        (other_root_file, "no TTree 'o2sim'"),
        (lambda path: write_foreign(path, {"ITSClusterPatt": None}), "no branch 'ITSClusterPatt'"),
        (lambda path: write_foreign(path, {"ITSClusterComp.mData": np.float32([1, 2])}), "not a list of uint32"),
        (lambda path: write_foreign(path, {"ITSClusterComp.mData": np.uint32([1])}), "disagree on their length"),
        (lambda path: write_foreign(path, format_version="its-clusters 3"), "version 3, and .* 1 or 2"),
        (lambda path: write_foreign(path, format_version="its-tracks 1"), "not its-clusters"),
        (too_few_labels, "4 clusters, but MC labels for 3"),
        (damaged_basket, "damaged .*checksum"),
    ],
)
def test_a_bad_file_gives_one_line_with_name_and_cause(tmp_path, make, cause):
    path = tmp_path / "clusters.root"
    make(path)

    with pytest.raises(UserError, match=f"{re.escape(str(path))}: .*{cause}") as refusal:
        read_all(path)

    assert "\n" not in str(refusal.value)


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("clusters") / "clusters.root", [6])


@settings(max_examples=100)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_damage_anywhere_raises_nothing_but_a_user_error(small_file, where, flipped_bits):
    data = bytearray(small_file.read_bytes())
    data[int(where * len(data))] ^= flipped_bits
    damaged = small_file.with_name("damaged.root")
    damaged.write_bytes(data)

    with contextlib.suppress(UserError):
        read_all(damaged)


def test_a_file_that_got_no_timeframe_has_its_tree(tmp_path):
    assert read_all(write(tmp_path / "clusters.root", [])) == []


def layers_of_o2(layers=range(7)):
    """Layer L has L + 1 clusters, of which its one frame lists all but the first."""
    first_chips, leaves = [0, 108, 252, 432, 3120, 6480, 14712], {}
    for layer in layers:
        labels = ClusterLabels(np.arange(layer + 2, dtype=np.uint32), np.full(layer + 1, layer, np.uint64))
        leaves |= {
            f"ITSClusterComp_{layer}.mData": np.arange(layer + 1, dtype=np.uint32),
            f"ITSClusterComp_{layer}.mChipID": np.full(layer + 1, first_chips[layer], np.uint16),
            f"ITSClusterPatt_{layer}": np.uint8([1, 1, layer]),
            f"ITSClusterMCTruth_{layer}": np.frombuffer(encode_labels(labels), np.uint8),
            f"ITSClustersROF_{layer}.mBCData.orbit": np.uint32([5]),
            f"ITSClustersROF_{layer}.mBCData.bc": np.uint16([10 * layer]),
            f"ITSClustersROF_{layer}.mROFEntry.mFirstEntry": np.int32([1]),
            f"ITSClustersROF_{layer}.mROFEntry.mEntries": np.int32([layer]),
        }
    return {name.replace("_0", ""): None for name in leaves if "_0" in name} | leaves


def test_staggered_layers_are_joined_and_come_back_as_written(tmp_path):
    [(clusters, labels)] = read_all(write_foreign(tmp_path / "o2.root", layers_of_o2()))
    with ClusterWriter(tmp_path / "own.root") as writer:
        writer.write(clusters, labels)
        with pytest.raises(UserError, match=r"differs from the first one in .* staggered layers"):
            writer.write(*timeframe(3))
    [again] = read_all(tmp_path / "own.root")

    assert clusters.layer_starts.tolist() == list(range(8))
    assert clusters.frames.tolist() == [(5, 10 * n, first + 1, n) for n, first in enumerate([0, 1, 3, 6, 10, 15, 21])]
    assert clusters.patterns[2::3].tolist() == list(range(7))
    assert labels.labels[labels.first[:-1]].tolist() == [layer for layer in range(7) for _ in range(layer + 1)]
    for one, other in zip((clusters, labels), again, strict=True):
        assert all(map(np.array_equal, vars(one).values(), vars(other).values()))
    with uproot.open(tmp_path / "own.root") as file:
        assert file["o2sim"]["ITSClustersROF_6.mROFEntry.mFirstEntry"].array().tolist() == [[1]]


@pytest.mark.parametrize(
    ("leaves", "cause"),
    [
        (layers_of_o2(range(6)), "no branch 'ITSClusterComp_6.mData'"),
        (layers_of_o2() | {"ITSClusterMCTruth_2": None}, "no branch 'ITSClusterMCTruth_2'"),
        (layers_of_o2() | {"ITSClustersROF_2.mROFEntry.mEntries": np.int32([3])}, "frame 0 of layer 2 claims 3"),
    ],
)
def test_a_bad_layer_is_named(tmp_path, leaves, cause):
    with pytest.raises(UserError, match=cause):
        read_all(write_foreign(tmp_path / "clusters.root", leaves))
