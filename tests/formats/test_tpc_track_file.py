import math
from dataclasses import replace

import numpy as np
import pytest
import uproot
from random_tpc_tracks import random_entry, tracks_through

from o2flow.errors import UserError
from o2flow.io.kinds import is_own_file
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.writer import RootWriter
from o2flow.messages.headers import Timing
from o2flow.ops.farm.merge import _mergers
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.files.o2_tracks import o2_branches
from o2flow.tpc.files.track_file import TrackEntry, TrackFile, TrackWriter
from o2flow.tpc.geometry import ROWS

both_layouts = pytest.mark.parametrize("layout", ["columns", "o2"])


def written(path, entries, layout="columns"):
    with TrackWriter(path, layout=layout) as writer:
        for entry in entries:
            writer.write(entry)
    return path


def content(entry):
    arrays = (*vars(entry.tracks).values(), entry.row_counts, entry.labels)
    return [each if each is None else each.tobytes() for each in arrays], entry.timing, entry.bz, entry.time_offset


def only_entry(path):
    with uproot.open(path) as file:
        branches = (branch for branch in file["tpcrec"].itervalues() if not branch.branches)
        return {branch.name: branch.array(library="np")[0] for branch in branches}


@both_layouts
@pytest.mark.parametrize("with_labels", [False, True])
def test_every_value_comes_back(tmp_path, layout, with_labels):
    entries = [random_entry(seed, tracks, with_labels) for seed, tracks in enumerate([40, 0, 1, 300])]
    with TrackFile(written(tmp_path / "tracks.root", entries, layout)) as file:
        assert [content(file.read(number)) for number in range(len(file))] == list(map(content, entries))


@both_layouts
def test_the_farm_knows_the_file_and_merges_it(tmp_path, layout):
    entries = [random_entry(seed, with_labels=True) for seed in range(3)]
    parts = [written(tmp_path / f"{n}.root", own, layout) for n, own in enumerate([entries[:2], [], entries[2:]])]
    (kind,) = (kind for kind in _mergers() if is_own_file(parts[0], kind))
    _mergers()[kind](parts, tmp_path / "merged.root", VERSION_ONLY)
    with TrackFile(tmp_path / "merged.root") as file:
        assert [content(file.read(number)) for number in range(len(file))] == list(map(content, entries))


@both_layouts
def test_a_run_without_timeframes_leaves_a_file_that_opens(tmp_path, layout):
    with TrackFile(written(tmp_path / "tracks.root", [], layout)) as file:
        assert len(file) == 0


def known_entry():
    """Two tracks. The first has clusters in rows 0, 1 and 3 of sector 20, and the second in row 151 of sector 35."""
    row_counts, first = np.full(ROWS, 10, np.uint32), 20 * 1520
    tracks = tracks_through([[first + 7, first + 18, first + 39], [54710, 54711]], row_counts)
    table, dedx = tracks.table, tracks.table["dedx"]
    table["time_later"], table["time_earlier"], table["hypothesis"] = 1.5, 2.5, [4, 7]
    dedx["total"], dedx["peak"], dedx["clusters"], dedx["rows"] = range(50, 55), range(10, 15), 0x04030201, 0x08070605
    return TrackEntry(Timing(1), tracks, row_counts)


def test_the_columns_have_the_documented_names(tmp_path):
    entry = known_entry()
    stored = only_entry(written(tmp_path / "tracks.root", [entry]))
    due = {"dEdx": 54, "dEdxMax": 14, "dEdxTotIROC": 50, "dEdxMaxOROC3": 13, "deltaTFwd": 1.5, "deltaTBwd": 2.5}
    due |= {"nHitsIROC": 1, "nHitsSubThresholdOROC1": 6, "firstCluster": 3, "nClusters": 2, "hypothesis": 7}
    due |= {"outCov14": entry.tracks.table["outer"]["cov"][1, 14], "time0": entry.tracks.table["time0"][1]}
    assert {name: stored[f"TPCTrack_{name}"][1] for name in due} == due
    assert stored["TPCTrackCluster_index"].tolist() == entry.tracks.clusters.tolist()


def test_o2s_references_run_from_the_outside_in_and_count_within_rows(tmp_path):
    stored = only_entry(written(tmp_path / "tracks.root", [known_entry()], "o2"))
    assert stored["ClusRefs"].tolist() == [9, 8, 7, 0x03_14_14_14, 0x00_00_00_01, 1, 0, 0x97_97_23_23]
    due = {"mClustersReference.mFirstEntry": [0, 5], "mClustersReference.mEntries": [3, 2], "mAbsCharge": [1, 2]}
    due |= {"mOuterParam.mAbsCharge": [1, 2], "mDeltaTBwd": [2.5] * 2, "mdEdx.NHitsSubThresholdOROC3": [8] * 2}
    assert {name: stored[f"TPCTracks.{name}"].tolist() for name in due} == due


def test_a_file_with_only_o2s_branches_gives_indices_within_rows(tmp_path):
    entry = random_entry(1)
    branches = o2_branches(entry.tracks, entry.row_counts, None, lambda size: np.empty(size, np.uint8))
    with RootWriter(tmp_path / "o2.root", None) as writer:
        writer.extend("tpcrec", {name: branches[name] for name in ("TPCTracks", "ClusRefs")})
    with TrackFile(tmp_path / "o2.root") as file:
        found = file.read(0)
    assert (found.row_counts, found.timing, math.isnan(found.bz)) == (None, Timing(0), True)
    assert np.array_equal(found.tracks.clusters + starts_of(entry.row_counts)[found.tracks.rows], entry.tracks.clusters)


@both_layouts
def test_tracks_that_do_not_fit_together_are_refused(tmp_path, layout):
    entry, overlapping = random_entry(1), random_entry(1)
    overlapping.tracks.table["first_cluster"][5] -= 1
    for spoilt, message in [
        (overlapping, "track 5 cannot have"),
        (replace(entry, tracks=replace(entry.tracks, rows=entry.tracks.rows[1:])), "but list"),
        (replace(entry, labels=np.zeros(3, np.uint64)), "3 MC labels for 40 tracks"),
        (replace(entry, row_counts=None), "lacks the numbers of clusters"),
    ]:
        with pytest.raises(UserError, match=f"cannot write timeframe 1 .*{message}"):
            written(tmp_path / "tracks.root", [spoilt], layout)
    with pytest.raises(UserError, match="in having MC labels"):
        written(tmp_path / "tracks.root", [entry, random_entry(2, with_labels=True)], layout)


def test_an_index_beyond_the_clusters_is_an_error(tmp_path):
    entry = known_entry()
    entry.tracks.clusters[-1] = entry.row_counts.sum()
    with pytest.raises(UserError, match="track 1 has a cluster that"):
        written(tmp_path / "o2.root", [entry], "o2")
    with TrackFile(written(tmp_path / "tracks.root", [entry])) as file, pytest.raises(UserError, match="track 1 has"):
        file.read(0)
