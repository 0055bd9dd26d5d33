"""A staggered cluster file through the installed commands, and through the array calls."""

from pipes import succeed

import awkward
import numpy as np
import pytest
import uproot
from its_runs import simulated

import o2flow
from o2flow.io.labels import ClusterLabels
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.its.files.condition_files import write_conditions
from o2flow.simulation.staggering import regroup


def test_a_staggered_file_is_tracked_with_its_labels(tmp_path):
    sample = simulated(events=30, frames=72, seed=81, noise=2e-9)
    timeframe, times, readout = (
        sample.timeframes[0],
        3564 * 5 + 99 + 33 * np.arange(72),
        [(198, 0)] * 3 + [(594, 99)] * 4,
    )
    layers = timeframe.truth["cluster_layer"]
    clusters, origins = regroup(timeframe.clusters, layers, sample.conditions.dictionary, times, readout)
    clusters.frames["orbit"][0] = 4_000_000  # It is empty, and must not set the time.
    leading = timeframe.labels.labels[timeframe.labels.first[origins]]
    write_conditions(tmp_path / "ccdb", sample.conditions)
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer:
        writer.write(clusters, ClusterLabels(np.arange(len(leading) + 1, dtype=np.uint32), leading))

    succeed(
        tmp_path,
        "o2flow-its-cluster-reader-workflow --enable-its-staggering | "
        "o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async --enable-its-staggering",
    )

    with uproot.open(tmp_path / "o2trac_its.root") as file:
        entry = file["o2sim"].arrays(library="np")
    used = np.stack([entry[f"ITSTrack_cluster{layer}"][0] for layer in range(7)], axis=1)
    assert len(used) > 300
    assert (layers[origins][used] == np.arange(7))[used >= 0].all()
    assert np.mean(entry["ITSTrack_mcFake"][0]) < 0.03
    assert entry["firstTForbit"].tolist() == [0]
    (read,) = o2flow.read_its_clusters(tmp_path / "o2clus_its.root")
    with pytest.warns(UserWarning, match="impossible"):
        tracks = o2flow.ItsTracker(tmp_path / "ccdb").track(read).tracks
    assert np.array_equal(awkward.to_numpy(tracks.clusters), used)

    reco = "o2flow-its-reco-workflow --clusters-from-upstream --output-dir o2"
    (tmp_path / "o2").mkdir()
    reader = "o2flow-its-cluster-reader-workflow --root-layout o2"
    succeed(tmp_path, f"{reader} | {reco} --disable-tracking | {reco} --tracking-mode async")

    with uproot.open(tmp_path / "o2/o2trac_its.root") as tracks, uproot.open(tmp_path / "o2/o2clus_its.root") as file:
        indices = tracks["o2sim/ITSTrackClusIdx"].array(library="np")[0]
        chips = [file[f"o2sim/ITSClusterComp_{layer}.mChipID"].array(library="np")[0] for layer in range(7)]
    _, inward = np.nonzero(used[:, ::-1] >= 0)
    found = [chips[6 - step][index] for step, index in zip(inward, indices, strict=True)]
    assert found == clusters.compact["chip"][used[:, ::-1][used[:, ::-1] >= 0]].tolist()
    assert np.array_equal(
        awkward.to_numpy(o2flow.read_tracks(tmp_path / "o2/o2trac_its.root")[0].tracks.clusters), used
    )
