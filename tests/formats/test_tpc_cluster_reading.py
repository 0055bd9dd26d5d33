"""The labels of TPC clusters, and baskets that are long enough for threads to share them."""

import awkward as ak
import numpy as np
import pytest
import uproot
from tpc_inputs import NOMINAL

from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels, label_view
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root import long_lists
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.root.writer import Objects, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.tpc.clusters import CLUSTER, NativeClusters, starts_of
from o2flow.tpc.files.cluster_file import CLUSTER_FORMAT, ClusterFile, ClusterWriter
from o2flow.tpc.files.sector_branches import sector_branches
from o2flow.tpc.geometry import ROWS


def labelled_clusters(seed, most_per_row=3):
    """Sector 0 is empty. Some columns compress, and others do not."""
    rng = np.random.default_rng(seed)
    native = NativeClusters.with_counts(rng.integers(0, most_per_row, ROWS) * (np.arange(ROWS) >= 152), NOMINAL)
    for number, name in enumerate(CLUSTER.names):
        native.clusters[name] = rng.integers(0, 2**31, len(native.clusters)) if number % 2 else number
    first = starts_of(rng.integers(0, 3, len(native.clusters))).astype(np.uint32)
    return native, ClusterLabels(first, rng.integers(0, 2**64, first[-1], np.uint64))


def content(native, labels):
    return native.message.tobytes(), labels.first.tolist(), labels.labels.tolist()


@pytest.mark.parametrize("layout", RootLayout)
def test_labels_come_back_with_their_clusters_also_after_a_merge(tmp_path, layout):
    timeframes = [labelled_clusters(1), labelled_clusters(2, most_per_row=1)]
    with ClusterWriter(path := tmp_path / "clusters.root", layout=layout, with_labels=True) as writer:
        for native, labels in timeframes:
            writer.write(Timing(0), native, labels=labels)
        with pytest.raises(UserError, match=r"0 clusters have MC labels, and \d+ should"):
            writer.write(Timing(0), timeframes[0][0])
    merge_trees(CLUSTER_FORMAT, [path], tmp_path / "merged.root", VERSION_ONLY)
    with ClusterFile(tmp_path / "merged.root") as file:
        for entry, timeframe in enumerate(timeframes):
            assert content(file.read(entry)[0], file.read_labels(entry)) == content(*timeframe)


def test_o2s_one_container_for_all_sectors_may_end_early_but_not_late(tmp_path):
    native, labels = labelled_clusters(1)
    shorter = ClusterLabels(labels.first[:11], labels.labels[: labels.first[10]])
    longer = ClusterLabels(np.append(labels.first, labels.first[-1]), labels.labels)
    with RootWriter(path := tmp_path / "o2.root", None) as writer:
        for each in shorter, longer:
            view = Objects("o2::dataformats::IOMCTruthContainerView", [label_view(each)], O2_CLASSES)
            writer.extend("tpcrec", {**sector_branches(native), "TPCClusterNativeMCTruth": view})
    with ClusterFile(path) as file:
        assert file.read_labels(0).first.tolist() == np.minimum(labels.first, labels.first[10]).tolist()
        with pytest.raises(UserError, match=f"MC labels for {len(native.clusters) + 1} clusters"):
            file.read_labels(1)


@pytest.mark.parametrize("layout", RootLayout)
def test_long_baskets_are_read_in_parts_and_checked(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(long_lists, "TASK_BYTES", 3001)
    native, _ = labelled_clusters(1, most_per_row=40)
    with ClusterWriter(path := tmp_path / "clusters.root", layout=layout) as writer:
        writer.write(Timing(0), native)
    with ClusterFile(path) as file:
        assert not file.has_labels
        assert np.array_equal(file.read(0)[0].message, native.message)
    stored = bytearray(path.read_bytes())
    stored[len(stored) // 2] ^= 1
    path.write_bytes(stored)
    with ClusterFile(path) as file, pytest.raises(UserError, match="do not match their checksum"):
        file.read(0)


@pytest.mark.parametrize("codec", [uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1), None], ids=str)
def test_long_baskets_of_other_writers_are_unpacked(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(long_lists, "TASK_BYTES", 1000)
    native, _ = labelled_clusters(1)
    columns = {f"TPCCluster_{name}": native.clusters[name].astype(np.int64) for name in CLUSTER.names}
    columns["TPCRow_count"] = native.counts
    with uproot.recreate(path := tmp_path / "users.root", compression=codec) as file:
        tree = file.mktree("tpcrec", {name: f"var * {values.dtype}" for name, values in columns.items()})
        tree.extend({name: ak.unflatten(each, [len(each)]) for name, each in columns.items()})
    with ClusterFile(path) as file:
        assert np.array_equal(file.read(0)[0].message, native.message)
