"""Joining the trees of several files."""

import numpy as np
import pytest
import uproot
from its_runs import run, small_sample

from o2flow.errors import UserError
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.root.writer import RootWriter
from o2flow.its.files import cluster_file as its_clusters
from o2flow.its.files.track_file import TRACK_FORMAT, TrackEntry, TrackWriter, read_tracks
from o2flow.its.labels import label_tracks
from o2flow.ops.farm.merge import _mergers
from o2flow.simulation.sample import SimulationOptions
from o2flow.simulation.tpc_sample import write_tpc_sample
from o2flow.tpc.files.cluster_file import CLUSTER_FORMAT
from o2flow.tpc.files.compressed_file import COMPRESSED_FORMAT


def entries(*paths, tree="tpcrec"):
    trees = [uproot.open(path)[tree].arrays(library="np") for path in paths]
    return {name: [(each.dtype, each.tobytes()) for one in trees for each in one[name]] for name in trees[0]}


@pytest.mark.parametrize(
    ("name", "file_format"), [("tpc-true-clusters.root", CLUSTER_FORMAT), ("tpc-compclusters.root", COMPRESSED_FORMAT)]
)
def test_every_branch_of_tpc_files_is_joined(tmp_path, name, file_format):
    for clusters in (3000, 0):
        (tmp_path / str(clusters)).mkdir()
        write_tpc_sample(tmp_path / str(clusters), SimulationOptions(timeframes=2, tpc_clusters=clusters))
    parts = [tmp_path / folder / name for folder in ("0", "3000", "0")]

    merge_trees(file_format, parts, tmp_path / "merged.root", VERSION_ONLY)

    assert entries(tmp_path / "merged.root") == entries(*parts)


def test_its_cluster_files_keep_the_names_of_their_branches(tmp_path):
    timeframe = small_sample().timeframes[0]
    with its_clusters.ClusterWriter(part := tmp_path / "part.root") as writer:
        writer.write(timeframe.clusters, timeframe.labels)

    _mergers()[its_clusters.CLUSTER_FORMAT.name]([part, part], tmp_path / "merged.root", VERSION_ONLY)

    assert entries(tmp_path / "merged.root", tree="o2sim") == entries(part, part, tree="o2sim")


def test_an_empty_track_file_joins_any_and_others_must_have_the_same_branches(tmp_path):
    result, _ = run(small_sample(), {})
    labels = label_tracks(result.track_clusters, small_sample().timeframes[0].labels)[0]
    for name, timeframes in {"empty": [], "plain": [None], "labelled": [labels]}.items():
        with TrackWriter(tmp_path / name, "tree") as writer:
            for each in timeframes:
                writer.write(TrackEntry(5, 0, 0, result, each))

    def merged(*names):
        merge_trees(TRACK_FORMAT, [tmp_path / name for name in names], tmp_path / "merged", VERSION_ONLY)
        return [entry.labels.tolist() for entry in read_tracks(tmp_path / "merged", "tree")]

    assert merged("empty", "labelled", "empty", "labelled") == [labels.tolist()] * 2
    assert merged("empty", "empty") == []
    with pytest.raises(UserError, match="differ in the branch ITSTrack_mc"):
        merged("plain", "labelled")


def test_a_damaged_part_is_named(tmp_path):
    good, damaged = tmp_path / "good.root", tmp_path / "damaged.root"
    with RootWriter(good, TRACK_FORMAT) as writer:
        writer.extend("tree", {"values": np.random.default_rng(0).random(50_000)})
    content = bytearray(good.read_bytes())
    content[200_000] ^= 1
    damaged.write_bytes(content)

    with pytest.raises(UserError, match=r"^cannot read \S*damaged.root: it is damaged"):
        merge_trees(TRACK_FORMAT, [good, damaged], tmp_path / "merged.root", VERSION_ONLY)
