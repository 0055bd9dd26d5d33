"""o2flow-its-qc-workflow, in the pipe and on finished files."""

import json
import re
import shutil
from html.parser import HTMLParser
from pipes import fail, succeed

import pytest
from kinematics_files import write_as_o2

from o2flow.devices.qc.track_files import file_entries
from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.files.track_file import TrackEntry, TrackWriter, read_tracks
from o2flow.its.records import empty_reconstruction
from o2flow.qc.curves import width_of
from o2flow.qc.run_file import read_run
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.simulation.truth_files import open_truth

QC = "o2flow-its-qc-workflow"
TRACKING = "o2flow-its-cluster-reader-workflow | o2flow-its-reco-workflow --clusters-from-upstream"
DECODING = "o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type clusters"
LABEL = r"<script>$\x_ 日本"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("qc")
    write_sample(directory, SimulationOptions(timeframes=2, events=60, tpc_clusters=20_000))
    succeed(directory, f"{TRACKING} --pipeline its-tracker:2 | {DECODING} | {QC} --truth . --page none")
    return directory


@pytest.fixture
def work(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "work")


def test_a_finished_file_gives_the_histograms_of_the_pipe(work):
    files = "--infile o2trac_its.root --tpc-infile tpc-native-clusters.root --truth truth.npz"
    log = succeed(work, f"{QC} {files} --page none --outfile later.root --verdict verdict.json")
    in_pipe, later = read_run(work / "its-qc.root"), read_run(work / "later.root")

    assert "Timeframes: 2 read, 2 written" in log
    assert "ITS QC verdict: good" in log
    assert json.loads((work / "verdict.json").read_text())["verdict"] == "good"
    assert later.histograms == in_pipe.histograms
    assert later.facts.trend == in_pipe.facts.trend
    assert all(later.entries(name) for name in ("chip_clusters", "layer_pull_y", "dca_xy_pt", "mass_k0s"))
    assert later.facts.display == in_pipe.facts.display
    assert later.entries("tpc_clusters") == 40_000
    tracker = next(device for device in in_pipe.facts.overview.devices if device.name == "its-tracker")
    assert (tracker.lanes, tracker.timeframes) == (2, 2)
    assert 0 < tracker.stages["cells"] < sum(tracker.stages.values()) <= tracker.milliseconds


def test_the_page_stands_alone_compares_with_o2_and_labels_stay_text(work, monkeypatch):
    monkeypatch.setattr(Format, "labels", lambda *_: {})  # as in O2's own file
    with TrackWriter(work / "theirs.root", root_layout=RootLayout.O2) as writer:
        for entry in read_tracks(work / "o2trac_its.root"):
            writer.write(entry)
    before = (work / "its-qc.root").read_bytes()
    log = succeed(work, f"{QC} --infile its-qc.root --overlay theirs.root --truth . --label '{LABEL}'")
    page = Page(work / "its-qc.html")

    assert (work / "its-qc.root").read_bytes() == before
    assert "Warning" not in log
    ours, theirs = re.findall(r"(?:ITS QC|Overlaid, O2): (.*efficiency.*)", log)
    assert ours.startswith(theirs)
    assert f"ITS quality control: {LABEL} against O2" in page.text
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert all(each["href"].startswith(("#", "data:image/png")) for _, each in page.tags if "href" in each)
    pictures = [attributes["aria-label"] for _, attributes in page.tags if "aria-label" in attributes]
    for topic in (
        "Transverse",
        "Azimuth",
        "χ²",
        "Position in z",
        "Efficiency",
        "Fake",
        "Pull of q/pT",
        "in rz",
        "per pad",
    ):
        assert any(topic in caption for caption in pictures), topic
    for text in ("O2: the track file has no run number", "TPC track model", "its-tracker → its-qc", "2 lanes"):
        assert text in page.text


def test_mc_labels_give_a_fake_rate_without_truth_and_a_delay_is_no_work(work):
    delayed = f"{TRACKING} --its-cluster-reader '--delay 2' --disable-root-output"
    log = succeed(work, f"{delayed} | {QC} --without-tpc --page none")
    assert "fake rate" in log
    assert "efficiency" not in log
    reader = next(each for each in read_run(work / "its-qc.root").facts.overview.devices if "reader" in each.name)
    assert 0 < reader.milliseconds * reader.timeframes < 2000


def test_other_clusters_beside_the_tracks_are_left_out_and_refused_if_named(work):
    write_sample(work / "other", SimulationOptions(timeframes=2, events=60, seed=9))
    shutil.copy(work / "o2trac_its.root", tracks := work / "other/o2trac_its.root")

    assert [clusters for _, clusters, _ in file_entries(tracks, None)] == [None, None]
    with pytest.raises(UserError, match="not made from the cluster file's clusters"):
        list(file_entries(tracks, None, work / "other/o2clus_its.root"))


def test_the_kinematics_of_o2_serve_as_truth(tmp_path):
    write_sample(tmp_path, SimulationOptions(events=60))
    with ClusterFile(tmp_path / "o2clus_its.root") as file:
        clusters, labels = file.read(0), file.read_labels(0)
    truth = open_truth(tmp_path).compare(TrackEntry(0, 0, 0, empty_reconstruction(clusters.frames, 7))).truth
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer:
        writer.write(clusters, write_as_o2(tmp_path / "o2sim_Kine.root", truth, labels))

    succeed(tmp_path, f"{TRACKING} --disable-root-output | {QC} --truth o2sim_Kine.root --page none")

    run = read_run(tmp_path / "its-qc.root")
    assert 0.9 < run.entries("found_pt") / run.entries("findable_pt") <= 1
    assert 0.8 < width_of(run, "pull_dxy") < 1.3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "No matching output found for ITS/TRACKS/0"),
        ("--infile o2clus_its.root", "its format is 'its-clusters 1', not its-tracks"),
        ("--infile o2trac_its.root --overlay its-qc.root", "its-qc.root: it is an input of this run"),
        ("--infile its-qc.root --truth .", "--truth goes with a track file"),
        ("--infile o2trac_its.root --overlay-label old", "--overlay-label has no effect without --overlay"),
        ("--infile its-qc.root --junit truth.npz", "cannot read truth.npz"),
    ],
)
def test_bad_input_leaves_no_output(work, options, cause):
    assert cause in fail(work, f"{QC} {options}")
