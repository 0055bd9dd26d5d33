"""TpcTracker, and the readers of TPC tracks."""

import shutil
import subprocess
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
from random_tpc_tracks import random_entry

import o2flow
from o2flow.io.root.writer import RootWriter
from o2flow.tpc.files.o2_tracks import o2_branches
from o2flow.tpc.files.track_file import TrackWriter

COLUMNS = ("time_flags", "pad", "sigma_time", "sigma_pad", "q_max", "q_tot")
FITTED = ["state", "outer_state", "time0", "dedx", "chi2", "rows"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """With the tracks of the workflow."""
    folder = tmp_path_factory.mktemp("barrel")
    simulate = "o2flow-sim --tpc --ctf --events 3 --current -30000 --tpc-drift-velocity 2.5 --tpc-distortions 2"
    track = "o2flow-tpc-reco-workflow --input-type clusters --condition-backend file://ccdb --run"
    subprocess.run(f"{simulate} && {track}", shell=True, check=True, cwd=folder, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def stored(sample):
    return o2flow.read_tpc_tracks(sample)[0]


@pytest.fixture
def clusters(sample):
    return next(o2flow.read_tpc_clusters(sample))


def is_same(one, other, fields=(*FITTED, "clusters"), least=40):
    return len(one.tracks) >= least and one.tracks[list(fields)].tolist() == other.tracks[list(fields)].tolist()


def test_every_kind_of_input_gives_the_workflows_tracks(sample, stored, clusters, device):
    tracker = o2flow.TpcTracker(sample / "ccdb", device=device)
    (of_folder,), (of_ctf,) = tracker.track_files(sample), tracker.track_files(sample / "o2_ctf_run*.root")
    assert is_same(of_folder, stored, stored.tracks.fields)
    assert (of_folder.drift_velocity, of_folder.bz) == (2.5, stored.bz)
    assert "mc_track" in of_folder.tracks.fields
    assert is_same(of_ctf, stored)
    library = np if device == "cpu" else pytest.importorskip("cupy")
    there = replace(clusters, **{name: library.asarray(getattr(clusters, name).copy()) for name in COLUMNS})
    assert is_same(tracker.track(there), stored)


def test_unsorted_clusters_give_the_same_tracks_which_point_into_them(sample, stored, clusters, device):
    rows = np.repeat(np.arange(clusters.counts.size), clusters.counts.ravel())
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), rows])
    shuffled = replace(clusters, **{name: getattr(clusters, name)[order] for name in COLUMNS})
    found = o2flow.TpcTracker(sample / "ccdb", device=device).track(shuffled)
    assert is_same(found, stored, FITTED)
    assert order[ak.ravel(found.tracks.clusters)].tolist() == ak.ravel(stored.tracks.clusters).tolist()


def test_a_tracks_clusters_lie_where_its_state_does(sample, stored, clusters):
    tracks = stored.tracks[stored.tracks.n_clusters > 100]
    locator = o2flow.TpcLocator(sample / "ccdb")
    first = locator.locate(clusters, tracks.time0, indices=tracks.clusters[:, 0], frame="sector")
    assert max(np.median(abs(getattr(first, axis) - tracks.state[axis].to_numpy())) for axis in "xyz") < 0.2


def test_a_memory_limit_and_a_cut_in_time_are_obeyed(sample, stored):
    compressed = next(o2flow.read_tpc_compressed(sample))
    tracker = o2flow.TpcTracker(sample / "ccdb", keys={"GPU_global.overrideTPCTimeBinCur": 500})
    with pytest.warns(UserWarning, match="cut leaves out"):
        early, kept = tracker.track(compressed), tracker.decode(compressed)
    assert is_same(tracker.track(kept), early, least=5)
    assert ak.sum(early.tracks.n_clusters) < ak.sum(stored.tracks.n_clusters)
    with (
        pytest.warns(UserWarning, match="the host decodes it"),
        pytest.raises(o2flow.UserError, match="Too much memory"),
    ):
        o2flow.TpcTracker(sample / "ccdb", keys={"GPU_proc.forceMemoryPoolSize": 1000}).track(compressed)


def test_the_encoder_follows_the_tracks_and_loses_nothing(sample, stored, clusters):
    codec = o2flow.TpcCodec()
    compressed = codec.encode(clusters, stored.tracks)
    assert compressed["nAttachedClusters"] > 0.85 * len(np.unique(ak.ravel(stored.tracks.clusters).to_numpy()))
    assert all(np.array_equal(getattr(codec.decode(compressed), name), getattr(clusters, name)) for name in COLUMNS)
    with pytest.raises(o2flow.UserError, match="those of one timeframe"):
        codec.encode(clusters, stored)


def test_arguments_and_a_folders_field_replace_the_conditions(sample, stored, clusters, tmp_path):
    with pytest.warns(UserWarning, match="has recorded a field of -5.01 kG, but is tracked with 2.05 kG"):
        weaker = o2flow.TpcTracker(sample / "ccdb", field=o2flow.Field.solenoid(12_000)).track(clusters)
    assert weaker.bz == pytest.approx(2.045, abs=1e-3)
    assert o2flow.TpcTracker(sample / "ccdb", keys={"TPCGasParam.DriftV": 2.75}).track(clusters).drift_velocity == 2.75

    shutil.copytree(sample / "ccdb", tmp_path / "ccdb")
    shutil.copy(sample / "tpc-native-clusters.root", tmp_path)
    (tmp_path / "ccdb/GLO/Config/GRPMagField/snapshot.root").rename(tmp_path / "o2sim_grpMagField.root")
    assert is_same(next(o2flow.TpcTracker(tmp_path / "ccdb").track_files(tmp_path)), stored)


def test_bad_arguments_are_named(sample, clusters):
    for how, cause in [
        ({"field": 5}, "must be a Field"),
        ({"lumi_type": 7}, "lumi_type"),
        ({"keys": {"A.b": 1}}, "A.b"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            o2flow.TpcTracker(sample / "ccdb", **how)
    tracker = o2flow.TpcTracker(sample / "ccdb")
    with pytest.raises(o2flow.UserError, match="those of one timeframe"):
        tracker.track([clusters])
    empty = replace(clusters, counts=0 * clusters.counts, **dict.fromkeys(COLUMNS, np.zeros(0)))
    assert len(tracker.track(empty).tracks) == 0


def test_tracks_are_propagated_as_their_own_particles_through_the_tpcs_walls(stored):
    tracks = stored.tracks[stored.tracks.n_clusters > 100]
    tracks = ak.with_field(tracks, np.where(np.arange(len(tracks)) % 2, 0.93827, 0.13957), "mass")
    at_beam = o2flow.propagate(tracks, point=(0, 0, 0))
    for first, particle in enumerate(["pion", "proton"]):
        alone = o2flow.propagate(tracks[first::2], point=(0, 0, 0), particle=particle)
        assert np.array_equal(at_beam.pt[first::2], alone.pt, equal_nan=True)
    in_its_alone = o2flow.propagate(tracks, point=(0, 0, 0), material="its2")
    assert np.nanmedian((at_beam.sigma_dca_xy / in_its_alone.sigma_dca_xy).to_numpy()) > 1.3


def test_files_of_both_layouts_are_read_together_and_o2s_own_alone(tmp_path):
    entries = [random_entry(seed, tracks) for seed, tracks in enumerate([5, 0, 9])]
    for layout in "columns", "o2":
        with TrackWriter(tmp_path / f"{layout}.root", layout=layout) as writer:
            for entry in entries:
                writer.write(entry)
    both = o2flow.read_tpc_tracks(tmp_path / "*.root", timeframes=slice(2, 6))
    assert both.tf_counter.tolist() == [2, 0, 1, 2]
    assert both[0].tracks.tolist() == both[3].tracks.tolist()
    table, last = entries[2].tracks.table, both[3].tracks
    assert ak.ravel(last.clusters).tolist() == entries[2].tracks.clusters.tolist()
    assert last.dedx.tolist() == table["dedx"]["total"][:, 4].tolist()
    assert last.chambers.n_rows[:, 1].tolist() == (table["dedx"]["rows"] >> 8 & 255).tolist()
    assert [len(each[0].tracks) for each in o2flow.iterate_tpc_tracks(tmp_path / "o2.root")] == [5, 0, 9]

    branches = o2_branches(entries[2].tracks, entries[2].row_counts, None, lambda size: np.empty(size, np.uint8))
    with RootWriter(tmp_path / "theirs", None) as writer:
        writer.extend("tpcrec", {name: branches[name] for name in ("TPCTracks", "ClusRefs")})
    theirs = o2flow.read_tpc_tracks(tmp_path / "theirs")[0].tracks
    assert "clusters" not in theirs.fields
    assert ak.max(theirs.places_in_rows) == 2
