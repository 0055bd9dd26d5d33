"""The installed ITS commands, through a real shell, on a small simulated sample."""

import importlib.util
import os
import re
import shutil
from dataclasses import replace
from pipes import fail, shell, succeed

import numpy as np
import pytest
import uproot

from o2flow.devices.its.specs import TRACKER
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.files.condition_files import DICTIONARY_PATH, GEOMETRY_PATH, MEAN_VERTEX_PATH
from o2flow.its.files.pixel_maps import DEAD_MAP_PATH, TIME_DEAD_MAP_PATH
from o2flow.its.files.run_parameters import ALPIDE_PARAM_PATH, BEAMS_PATH
from o2flow.its.records import Clusters
from o2flow.messages.table import Table
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.sample import write_sample
from o2flow.track.field_object import FIELD_PATH

READER = "o2flow-its-cluster-reader-workflow"
RECO = "o2flow-its-reco-workflow"
WRITER = "o2flow-its-track-writer-workflow"
TRACKING = f"{RECO} --clusters-from-upstream"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SimulationOptions(beam_type="pp", timeframes=2, events=10, seed=5))
    return directory


@pytest.fixture
def work(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "work")


def columns(path, tree="o2sim"):
    with uproot.open(path) as file:
        return file[tree].arrays(library="np")


def rewrite_clusters(directory, timeframes_from_first):
    """The new file has no labels."""
    with ClusterFile(directory / "o2clus_its.root") as file:
        first = file.read(0)
    with ClusterWriter(directory / "o2clus_its.root") as writer:
        for clusters in timeframes_from_first(first):
            writer.write(clusters)


def test_the_plain_pipe_writes_labelled_tracks_and_o2s_lines(work):
    log = succeed(work, f"{READER} -b | {TRACKING} --trackerCA -b | {WRITER} -b")

    written = columns(work / "o2trac_its.root")
    assert written["tfCounter"].tolist() == [0, 1]
    assert written["firstTForbit"].tolist() == [orbits[0] for orbits in written["ITSROF_orbit"]]
    assert np.concatenate(written["ITSTrack_mcFake"]).mean() < 0.2
    tracks, frames = len(written["ITSTrack_x"][1]), len(written["ITSROF_bc"][1])
    assert tracks > 20
    assert re.search(rf"its-cluster-reader\]: .* pushes {frames} ROFRecords,\d+ compact clusters at entry 1", log)
    assert re.search(rf"its-tracker\]: .* ITSTracker pulled \d+ clusters, {frames} RO frames", log)
    assert f"ITSTracker pushed {tracks} tracks and {len(written['Vertices_x'][1])} vertices" in log
    assert f"ITSTrackWriter pulled {tracks} tracks, in {frames} RO frames" in log
    assert "### Devices started: 4" in log


def test_options_of_every_stage_take_effect(sample, tmp_path):
    (tmp_path / "out").mkdir()

    log = succeed(
        tmp_path,
        f"{READER} --input-dir {sample} --loop 3 --max-tf 3 --condition-backend file://{sample}/ccdb |"
        f"{TRACKING} --use-gpu-workflow --gpu-device 1 --tracking-mode async --treename tracks |"
        f"{WRITER} --disable-mc --output-dir out --outfile t.root "
        "--configKeyValues 'ITSCATrackerParam.nThreads=2;HBFUtils.runNumber=9;HBFUtils.startTime=5;keyval.input_dir=.'",
    )

    written = columns(tmp_path / "out/t.root", "tracks")
    assert written["tfCounter"].tolist() == [0, 1, 2]
    assert written["runNumber"].tolist() == [9, 9, 9]
    np.testing.assert_array_equal(written["ITSTrack_q2pt"][2], written["ITSTrack_q2pt"][0])
    assert "ITSTrack_mcLabel" not in written
    assert re.search(r"its-gpu-tracker\]: .* runs in async mode", log)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_empty_timeframes_get_their_entry(work):
    def with_empty_ones(first):
        nothing = Clusters(first.compact[:0], first.patterns[:0], first.frames[:0])
        empty_frames = first.frames.copy()
        empty_frames["first"] = empty_frames["count"] = 0
        return [nothing, first, replace(nothing, frames=empty_frames)]

    rewrite_clusters(work, with_empty_ones)

    succeed(work, f"{READER} | {TRACKING}")

    written = columns(work / "o2trac_its.root")
    assert [len(tracks) > 0 for tracks in written["ITSTrack_x"]] == [False, True, False]
    assert "ITSTrack_mcLabel" not in written


def test_with_mc_needs_labels(work):
    rewrite_clusters(work, lambda first: [first])

    assert "o2clus_its.root has no MC labels" in fail(work, f"{READER} --with-mc | {TRACKING}")


def test_a_bad_chip_in_a_later_timeframe_leaves_no_file(work):
    def with_bad_chip(first):
        compact = np.array(first.compact)
        compact["chip"][-1] = 60000
        return [first, replace(first, compact=Table.of(compact))]

    rewrite_clusters(work, with_bad_chip)

    assert re.search(r"FATAL\] Timeframe 1: .*chip", fail(work, f"{READER} | {TRACKING}"))


def test_a_damaged_entry_ends_the_run_in_its_turn_unless_it_is_not_asked_for(work, monkeypatch):
    monkeypatch.setattr("o2flow.io.root.tree._FULL_BYTES", 0)  # each entry gets its own baskets
    rewrite_clusters(work, lambda first: [first] * 4)
    with uproot.open(work / "o2clus_its.root") as file:
        place = int(file["o2sim"]["ITSClusterComp.mChipID"].member("fBasketSeek")[2])
        end = file.file.fEND
    with (work / "o2clus_its.root").open("r+b") as stream:
        stream.truncate(end)  # without a seal, as O2's are; in so small a file, one checksum covers all entries
        stream.seek(place)
        stream.write(b"\xff" * 200)

    log = fail(work, f"{READER} | {TRACKING}")

    assert re.findall(r"compact clusters at entry (\d)", log) == ["0", "1"]
    assert re.search(r"cannot read entry 2 of .*o2clus_its.root: it is damaged", log)
    assert "2 read, 2 written" in succeed(work, f"{READER} --max-tf 2 | {TRACKING}")


def test_a_full_disk_is_named_and_leaves_no_file(work):
    log = fail(work, f"ulimit -f 50; {READER} | {TRACKING}")

    assert re.search(r"cannot write .*o2trac_its.root: File too large", log)


def test_a_cut_file_is_named(work):
    os.truncate(work / "o2clus_its.root", 3000)

    assert "o2clus_its.root: it is cut short" in fail(work, f"{READER} | {TRACKING}")


def test_a_tree_name_that_could_not_be_read_back_is_refused(work):
    assert "--treename takes letters" in fail(work, f"{READER} | {TRACKING} --treename 'a;1'")


def test_the_full_geometry_alone_gets_a_hint(work):
    (work / "ccdb" / GEOMETRY_PATH).rename(work / "ccdb/GLO/Config/GeometryAligned")

    log = fail(work, f"{READER} | {TRACKING}")

    assert re.search(r"Unable to find object ITS/Config/Geometry/\d+: .*has GLO/Config/GeometryAligned", log)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="a GPU may be present")
def test_a_gpu_that_is_absent_is_an_error_even_without_use_gpu_workflow(work):
    assert re.search(r"(?i)its-tracker\]: .*FATAL.*cuda", fail(work, f"{READER} | {TRACKING} --gpu-device 2"))


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (f"{READER} | {RECO} | {WRITER}", "Found duplicate outputs ITS/COMPCLUSTERS/0"),
        (f"{READER} | {TRACKING} --use-gpu-workflow | {WRITER}", "--use-gpu-workflow needs --gpu-device"),
        (f"{READER} | {TRACKING} --tracking-mode fast | {WRITER}", "the modes are sync, async, cosmics"),
        (
            f"{READER} | {TRACKING} --ccdb-meanvertex-seed "
            "--configKeyValues ITSCATrackerParam.overrideBeamEstimation=0",
            "--ccdb-meanvertex-seed contradicts",
        ),
        (f"{READER} | {TRACKING} --configKeyValues ITSCATrackerParam.nThread=2", "ITSCATrackerParam.nThreads"),
        (f"{READER} | {TRACKING} | {WRITER} --configKeyValues ITSCATrackerParam.nThreads=x", "nThreads"),
        (f"{READER} | {TRACKING} --select-with-triggers trd", "--select-with-triggers trd is not supported"),
        (f"{READER} | {TRACKING} --disable-root-output --outfile x", "--outfile belongs to its-track-writer"),
        (f"{READER} | {TRACKING} --outfile x | {WRITER} --outfile y", "conflicting values"),
        (f"{READER} --input-dri . | {TRACKING} | {WRITER}", "Did you mean --input-dir?"),
        (f"{READER} | {WRITER}", "No matching output found for ITS/TRACKS/0"),
    ],
)
def test_a_bad_command_line_starts_no_device(tmp_path, pipe, message):
    log = fail(tmp_path, pipe)

    assert message in log
    assert log.count("[ERROR]") == 1
    assert "Starting" not in log


@pytest.mark.parametrize("command", [READER, RECO, WRITER])
def test_help_and_version(tmp_path, command):
    result = shell(tmp_path, f"{command} --help && {command} --version")

    assert result.returncode == 0
    assert f"Usage: {command}" in result.stdout
    assert f"{command}, version " in result.stdout


def test_the_commands_import_nothing_heavy(tmp_path):
    imports = shell(tmp_path, f"export PYTHONPROFILEIMPORTTIME=1; {READER} | {TRACKING} | {WRITER} | cat").stdout

    assert '"its-track-writer"' in imports
    assert not re.findall(r"\| +(numpy|uproot|zmq|cupy)$", imports, re.MULTILINE)


def test_the_tracker_asks_for_the_objects_that_the_library_parses():
    of_run = [BEAMS_PATH, ALPIDE_PARAM_PATH, DEAD_MAP_PATH, TIME_DEAD_MAP_PATH]
    assert [spec.path for spec in TRACKER.conditions] == [
        FIELD_PATH,
        GEOMETRY_PATH,
        DICTIONARY_PATH,
        MEAN_VERTEX_PATH,
        *of_run,
    ]
