"""The files on either side of the clusterer, and the truth's way to clusters that are made anew."""

import re
from dataclasses import replace
from pipes import fail, succeed

import numpy as np
import pytest
import uproot
from click.testing import CliRunner

from o2flow.io.labels import FAKE_FLAG
from o2flow.io.stored_provenance import read_provenance
from o2flow.its import event_frames
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.digit_file import DigitFile, DigitWriter
from o2flow.its.files.track_file import read_tracks
from o2flow.qc.run_file import read_run
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.workflows import its_score

RECO = "o2flow-its-reco-workflow --input-dir ../sample --condition-backend file://../sample/ccdb --tracking-mode async"
SQUASH = "ITSClustererParam.maxBCDiffToMaskBias=-10;ITSClustererParam.maxBCDiffToSquashBias=10"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Many of its frames are empty, and so get no record from the clusterer."""
    folder = tmp_path_factory.mktemp("digits") / "sample"
    write_sample(folder, SimulationOptions(timeframes=2, events=12, frames=60, noise=1e-11, repeats=0.6))
    return folder


@pytest.fixture
def folder(sample, request):
    (folder := sample.parent / request.node.name).mkdir()
    return folder


def score(*arguments):
    result = CliRunner().invoke(its_score.main, list(map(str, arguments)))
    return dict(re.findall(r"^(\S.*?) +([\d.]+)%$", result.output, re.MULTILINE)) or result.output


def test_tracks_from_digits_are_judged_by_the_truth(sample, folder):
    qc = "o2flow-its-qc-workflow --truth ../sample --page none --root-layout o2"

    log = succeed(folder, f"{RECO} --configKeyValues '{SQUASH}' | {qc}")

    with ClusterFile(folder / "o2clus_its.root") as new, ClusterFile(sample / "o2clus_its.root") as stored:
        clusters = new.read(1)
        assert len(new) == 2 and len(clusters.frames) < 60
        assert len(new.read_labels(1).first) - 1 == len(clusters.compact) < 0.7 * len(stored.read(1).compact)
        events, reached = new.read_event_frames(1), event_frames.of_clusters(clusters.frames, new.read_labels(1))
    assert events["first_frame"].tolist() == reached["first_frame"].tolist()
    assert f"ITSClusterWriter pulled {len(clusters.compact)} clusters, in {len(clusters.frames)} RO frames" in log
    assert re.search(r"ITSDigitReader pushes 60 ROFRecords, \d+ digits at entry 1", log)
    assert SQUASH.partition("=")[0] in str(read_provenance(folder / "o2clus_its.root"))
    with uproot.open(folder / "o2trac_its.root") as tracks, uproot.open(folder / "o2_its_irframe.root") as spans:
        is_fake = tracks["o2sim/ITSTrackMCTruth.mLabel"].array(library="np")[1] >= FAKE_FLAG
        pattern = tracks["o2sim/ITSTrack.mPattern"].array(library="np")[1]
        assert np.array_equal(pattern >> 16 != pattern & 0xFFFF, is_fake)
        assert tracks["o2sim/ITSTracksMC2ROF.maxROF"].array()[1].tolist() == events["max_rof"].tolist()
        assert spans["o2sim/IRFrames.info"].array(library="np")[1].sum() == len(pattern) > 0
        assert spans["o2sim/IRFrames.mMax.bc"].array()[1].tolist() == (clusters.frames["bc"] + 197).tolist()
    figures = score(sample, folder / "o2trac_its.root")
    assert float(figures["efficiency"]) > 95 and float(figures["vertex efficiency"]) > 80
    assert float(figures["fake rate"]) < 2 and float(figures["duplicates"]) < 2
    found, findable = (read_run(folder / "its-qc.root").histograms[f"{name}_pt"] for name in ("found", "findable"))
    assert 100 * found.sum() / findable.sum() == pytest.approx(float(figures["efficiency"]), abs=0.5)
    (folder / "o2clus_its.root").rename(folder / "moved.root")
    assert "their file must be named" in score(sample, folder / "o2trac_its.root")
    assert score(sample, folder / "o2trac_its.root", "--clusters", folder / "moved.root") == figures


def test_a_stray_frame_sets_no_time_and_the_input_is_never_replaced(sample, folder):
    with DigitFile(sample / "itsdigits.root") as file, DigitWriter(folder / "stray.root") as writer:
        digits = file.read(1)
        frames = digits.frames.copy()
        frames["orbit"][0] = 4_000_000_000
        writer.write(replace(digits, frames=frames))
    reco = f"{RECO.replace('../sample ', '. ')} --its-digit-infile stray.root"

    succeed(folder, reco)
    log = fail(folder, f"{reco} --disable-tracking --outfile stray.root")

    assert [entry.first_orbit for entry in read_tracks(folder / "o2trac_its.root")] == [32]
    assert "cannot write" in log and "stray.root" in log
    with ClusterFile(folder / "o2clus_its.root") as clusters, DigitFile(folder / "stray.root") as file:
        assert not clusters.has_labels
        np.testing.assert_equal(file.read(0).frames, frames)
