"""The full system test on a small sample: it passes, and each kind of fault makes it fail."""

import fcntl
import json
import shutil
from pathlib import Path
from pipes import shell
from xml.etree import ElementTree

import numpy as np
import pytest
from ccdb_server import CcdbServer
from ctf_inputs import CODEC, decode

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.writer import AodWriter
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexFile, with_collisions
from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import ITS, encode_its
from o2flow.ctf.tpc import TPC
from o2flow.errors import UserError
from o2flow.its.files.cluster_file import ClusterFile as ItsClusterFile
from o2flow.its.files.cluster_file import ClusterWriter as ItsClusterWriter
from o2flow.its.files.track_file import TrackWriter, read_tracks
from o2flow.messages.headers import Timing
from o2flow.ops.system_test import stages
from o2flow.ops.system_test.checks import run_checks
from o2flow.ops.system_test.settings import read_settings
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.track_file import TrackFile as TpcTrackFile
from o2flow.tpc.files.track_file import TrackWriter as TpcTrackWriter

SMALL = {"BEAMTYPE": "pp", "NEvents": "60", "NTIMEFRAMES": "2", "NJOBS": "1"}
TEST = f"{' '.join(f'{name}={value}' for name, value in SMALL.items())} o2flow-full-system-test"
SCRIPT = Path(__file__).parents[3] / "scripts" / "full_system_test.sh"


@pytest.fixture(scope="module")
def passed(tmp_path_factory, worker_id):
    """One good run, for all workers."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent
    directory = root / "full system test"
    with (root / "full-system-test.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            directory.mkdir()
            shell(directory, f"{TEST.replace('o2flow-full-system-test', str(SCRIPT))} > output; echo $? > code")
    assert (directory / "code").read_text() == "0\n", (directory / "output").read_text()
    return directory


@pytest.fixture
def work(passed, tmp_path):
    return shutil.copytree(passed, tmp_path / "work")


def outcomes(directory):
    """By name: None for a pass, "skipped", or the message of a failure."""
    cases = ElementTree.parse(directory / "full_system_test.xml").iter("testcase")
    return {
        case.get("name"): next(
            (
                each.get("message") if each.tag == "failure" else each.tag
                for each in case
                if each.tag in ("failure", "skipped")
            ),
            None,
        )
        for case in cases
    }


def fails_in(stage, directory, variables=""):
    """Returns the test's output, the stage's log and its message in the JUnit file."""
    result = shell(directory, f"{variables} {TEST}")
    assert result.returncode == 1, result.stdout
    assert f"Full system test FAILED in {stage}," in result.stdout, result.stdout
    assert f"success_{stage},conf=full_system_test_N60" in (metrics := (directory / "metrics.dat").read_text())
    assert next(line for line in metrics.splitlines() if line.startswith(f"success_{stage},")).endswith(" value=0")
    log = directory / ("check.log" if stage == "CHECK" else f"reco_{stage}.log")
    assert not Path(f"{log}_done").exists()
    assert (directory / "its-qc.html").exists() == (stage == "CHECK")
    return result.stdout, log.read_text(), outcomes(directory)[stage]


def sabotaged_decoder(directory, statement):
    """The variables with which the decoder's process runs the statement at its second timeframe."""
    (directory / "fault").mkdir()
    (directory / "fault" / "sitecustomize.py").write_text(
        "import sys, time\n"
        "if sys.orig_argv[-1] == 'gpu-reconstruction':\n"
        "    from o2flow.devices.tpc.decoder import DecoderDevice\n"
        "    start = DecoderDevice.start\n"
        "    def sabotaged(self, timing, inputs):\n"
        f"        if timing.tf_counter == 1: {statement}\n"
        "        return start(self, timing, inputs)\n"
        "    DecoderDevice.start = sabotaged\n"
    )
    return "PYTHONPATH=$PWD/fault"


def test_it_passes_and_leaves_o2s_logs_and_its_reports(passed):
    found = outcomes(passed)
    assert list(found)[:5] == ["SIM", "NOGPU", "ASYNC", "CHECK", "QC"]
    assert set(found.values()) == {None}
    assert {"ASYNC: efficiency", "ASYNC: decoded TPC clusters equal the simulated ones"} < found.keys()
    for name in ("sim", "reco_NOGPU", "reco_ASYNC", "check", "qc"):
        log = (passed / f"{name}.log").read_text()
        assert log.endswith("TASK-EXIT-CODE: 0\n")
        assert "[WARN]" not in log.replace("[WARN] Timed out sending", "")
        assert (passed / f"{name}.log_done").exists()
    assert "--ctf-input ctf_NOGPU" in (passed / "reco_ASYNC.log").read_text()
    for line in ("ITS Entropy Encoding total timing", "TPC Entropy Encoding total timing", "Wrote 2 timeframes"):
        assert line in (passed / "reco_NOGPU.log").read_text()
    assert "squashes pixels" in (passed / "reco_ASYNC.log").read_text()
    assert "ccdb reads http://127.0.0.1:" in (passed / "reco_ASYNC.log").read_text()
    metrics = dict(line.split(",")[::2] for line in (passed / "metrics.dat").read_text().splitlines())
    with ClusterFile(passed / "tpc-native-clusters.root") as simulated:
        assert metrics["tpcclusters_ASYNC"].endswith(f" value={sum(simulated.read_counts(n).sum() for n in range(2))}")
    page = (passed / "its-qc.html").read_text()
    assert "No stage and no check of the full system test has failed" in page
    assert "gpu-reconstruction" in page and "its-clusterer" in page


def test_a_conditions_server_that_times_out(work):
    with CcdbServer() as server:
        server.faults = ["silence"] * 100
        extra = f"ARGS_ALL_EXTRA='--condition-backend {server.url} --condition-timeout 1'"
        output, log, message = fails_in("NOGPU", work, extra)

    assert "Skipping task since file sim.log_done found" in output
    assert "Detected critical problem in logfile reco_NOGPU.log" in output
    assert "[ERROR] CCDBDownloader CURL transfer error - Timeout was reached" in log
    assert "could not be retrieved. No more hosts to try." in log
    assert "[FATAL] Unable to find object" in log
    assert message.startswith("internal-dpl-ccdb-backend")
    assert "Timeout was reached" in message
    assert outcomes(work)["ASYNC"] == "skipped"


def test_a_decoder_that_raises(work):
    (work / "reco_ASYNC.log_done").unlink()
    output, log, message = fails_in("ASYNC", work, sabotaged_decoder(work, "raise ValueError('<bad> \\x1b row')"))

    assert "Skipping task since file reco_NOGPU.log_done found" in output
    assert "Detected critical problem in logfile reco_ASYNC.log" in output
    assert "[ERROR] Exception while running: ValueError: <bad>" in log
    assert "[ERROR] Workflow crashed - PID" in log
    assert "[ERROR] SEVERE: Device gpu-reconstruction" in log
    assert "Exception while running" in (work / "encountered_exceptions_list").read_text()
    assert message.startswith("gpu-reconstruction")
    assert message.endswith("raised ValueError: <bad> ? row")


def test_a_hung_device(work):
    """The time-out comes when the workflow has had four times what the good run took."""
    (work / "reco_ASYNC.log_done").unlink()
    (work / "tmp").mkdir()
    limit = 4 * json.loads((work / "reco_ASYNC.json").read_text())["seconds"] + 3
    variables = f"TMPDIR=$PWD/tmp JOBUTILS_JOB_TIMEOUT={limit} {sabotaged_decoder(work, 'time.sleep(600)')}"
    output, _, message = fails_in("ASYNC", work, variables)

    assert "task timeout reached .. killing all processes\n  gpu-reconstruction (pid " in output
    assert "killing child " in output
    assert message == "gpu-reconstruction: task timeout reached .. killing all processes"
    state = (work / "reco_ASYNC.log_state").read_text()
    assert state.splitlines()[0].endswith("is processing, with timeslice 1 (tfCounter 1) in hand")
    assert 'sitecustomize.py", line 6 in sabotaged' in state
    assert "is waiting for input from gpu-reconstruction" in state
    assert not [*work.glob(".*.partial"), *(work / "tmp").iterdir()]


def test_a_ctf_that_is_cut_short(work):
    (ctf,) = (work / stages.NOGPU.ctfs).iterdir()
    ctf.write_bytes(ctf.read_bytes()[:-1000])
    output, log, message = fails_in("ASYNC", work)

    assert f"since {stages.NOGPU.ctfs} has changed" in output
    assert "Detected critical problem in logfile reco_ASYNC.log" in output
    assert "[ERROR] SEVERE: Device ctf-reader" in log
    assert ctf.name in message


def test_a_tracker_cut_that_ruins_the_efficiency(work):
    cut = "CONFIG_EXTRA_PROCESS_o2_its_reco_workflow=ITSCATrackerParam.maxChi2NDF=0.7"
    output, log, message = fails_in("CHECK", work, cut)

    assert "had nonzero exit code 1" in output
    assert "[ERROR] Check failed: ASYNC: efficiency: " in log
    assert message.startswith("Check failed: NOGPU: efficiency: ")
    assert outcomes(work)["ASYNC"] is None  # its exit code alone would have passed
    assert "✗ ASYNC: efficiency" in (work / "its-qc.html").read_text()


def test_the_checks_notice_repeats_and_other_clusters(work, monkeypatch):
    """The synchronous pass's files, with their repeats and a moved cluster, stand in for a GPU's asynchronous one."""
    monkeypatch.chdir(work)
    twice = stages.ASYNC_WITHGPU
    with ItsClusterFile(Path(stages.NOGPU.its_clusters)) as file, ItsClusterWriter(Path(twice.its_clusters)) as writer:
        for entry in range(2):
            clusters = file.read(entry)
            clusters.compact["chip"][-1] -= entry
            writer.write(clusters)
    with TrackWriter(twice.tracks) as writer:
        for entry in read_tracks(stages.NOGPU.tracks):
            entry.reconstruction.track_clusters[1::2] = entry.reconstruction.track_clusters[:-1:2]
            writer.write(entry)

    cases = run_checks(read_settings(SMALL | {"ENABLE_GPU_TEST": "1"}))
    failed = {case.name.partition(": ")[2] for case in cases if case.outcome == "failure" and case.group == twice.name}

    assert {"ITS clusters", "no particle has a second track", "the GPU's ITS clusters equal the CPU's"} <= failed
    assert "the ITS's clusters have the pixels of the simulated digits" in failed


def test_both_passes_on_the_gpu(gpu, work):
    result = shell(work, f"GPUTYPE={gpu} GPUMEMSIZE=6000000000 {TEST}")

    assert result.returncode == 0, result.stdout
    assert outcomes(work)["ASYNC_WITHGPU: the GPU's tracks equal the CPU's"] is None
    assert "its-gpu-tracker" in (work / "reco_WITHGPU.log").read_text()


def test_a_gpu_that_is_missing_fails_the_test(work):
    _, _, message = fails_in("WITHGPU", work, "ENABLE_GPU_TEST=1 CUDA_VISIBLE_DEVICES=")
    assert "cuda" in message.lower()


def test_the_checks_notice_wrong_results(work, monkeypatch):
    """The CPU's files stand in for a GPU's, each with one fault."""
    monkeypatch.chdir(work)

    def rewrite(source, target, change):
        entries = list(read_tracks(source))
        change(entries)
        with TrackWriter(target) as writer, PrimaryVertexFile(stages.ASYNC.tracks) as collisions:
            for number, entry in enumerate(entries):
                (found := collisions.read(number)).vertices["z"] += 1
                writer.write(with_collisions(entry, found) if source == stages.ASYNC.tracks else entry)

    def spoil(entries):
        for entry in entries:
            entry.reconstruction.tracks["inner"]["q2pt"] *= 1.3
            entry.reconstruction.track_clusters[:150, 0] = entry.reconstruction.track_clusters[:150, 0][::-1].copy()

    rewrite(stages.NOGPU.tracks, stages.WITHGPU.tracks, list.pop)
    rewrite(stages.ASYNC.tracks, stages.ASYNC_WITHGPU.tracks, spoil)
    for this in (stages.WITHGPU, stages.ASYNC_WITHGPU):
        shutil.copy(stages.ASYNC.report, this.report)
        shutil.copy((stages.NOGPU if this.mode == "sync" else stages.ASYNC).its_clusters, this.its_clusters)
    with AodFile(stages.ASYNC.aod) as aod, AodWriter(stages.ASYNC_WITHGPU.aod) as writer:
        for number, frame in enumerate(aod.frames):
            tables = {name: aod.read(frame, name) for name in ("O2collision", "O2track_iu")}
            tables["O2track_iu"]["fIndexCollisions"] = np.minimum(tables["O2track_iu"]["fIndexCollisions"], 5)
            writer.write_tables(number, tables)
    (ctf,) = Path(stages.NOGPU.ctfs).iterdir()
    with CtfFile(str(ctf)) as file:
        first = CtfTimeframe(file.timing(0), file.read([ITS, TPC], 0, mapped_bytes))
    clusters = decode(first.detectors[0])
    clusters.compact["data"][7] ^= 1
    Path(stages.WITHGPU.ctfs).mkdir()
    changed = first._replace(detectors=[encode_its(CODEC, clusters), first.detectors[1]])
    write_ctf(Path(stages.WITHGPU.ctfs, ctf.name), [changed])
    with (
        ClusterFile(stages.ASYNC.tpc_clusters) as file,
        ClusterWriter(Path(stages.ASYNC_WITHGPU.tpc_clusters)) as writer,
    ):
        for entry in range(2):
            native, _ = file.read(entry)
            native.clusters["qTot"][0] ^= entry
            writer.write(Timing(entry), native)
    shutil.copy(stages.NOGPU.tpc_tracks, stages.WITHGPU.tpc_tracks)
    with TpcTrackFile(stages.ASYNC.tpc_tracks) as file, TpcTrackWriter(stages.ASYNC_WITHGPU.tpc_tracks) as writer:
        writer.write(file.read(0))

    cases = run_checks(read_settings(SMALL | {"ENABLE_GPU_TEST": "1"}))
    failed = {case.name: case.message for case in cases if case.outcome == "failure"}

    assert failed.pop("WITHGPU: every timeframe has arrived").endswith("has none where timeframe 1 is due")
    assert failed.pop("WITHGPU: the CTFs are whole") == "ctf_WITHGPU has none where timeframe 1 is due"
    assert failed.pop("WITHGPU: the CTFs give back the pass's ITS clusters") == "timeframe 0 differs in compact"
    stored = failed.pop("WITHGPU: the CTFs give back the simulated TPC clusters, along their tracks")
    assert stored.endswith("has timeframe 1")
    assert failed.pop("ASYNC_WITHGPU: the TPC's tracks equal the first pass's").endswith("has timeframe 1")
    assert "number of timeframes" in failed.pop("WITHGPU: the GPU's tracks equal the CPU's")
    assert failed.pop("ASYNC_WITHGPU: the GPU's tracks equal the CPU's") == "the tracks of timeframe 0 differ"
    assert failed.pop("ASYNC_WITHGPU: decoded TPC clusters equal the simulated ones").startswith(
        "timeframe 1: 1 row(s)"
    )
    assert failed.pop("ASYNC_WITHGPU: the AO2D has every collision and track").startswith("timeframe 0 differs")
    assert "O2track_iu.fIndexCollisions" in failed.pop("ASYNC_WITHGPU: the GPU's AO2D equals the CPU's")
    wrong = ("efficiency", "fake rate", "momentum", "primary vertices")
    assert failed.keys() == {f"ASYNC_WITHGPU: {name}" for name in wrong}


def test_the_variables_reach_the_commands_as_text(tmp_path):
    variables = (
        "WORKFLOWMODE=print BEAMTYPE=pbpb NEvents=200 NHBPERTF=32 TFDELAY=0.5 SHMSIZE=8000000000 GPUTYPE=HIP "
        "CTF_MINSIZE=5 NEventsQED=5 ARGS_EXTRA_PROCESS_o2_its_qc_workflow='--label \"$(touch x)\"'"
    )
    result = shell(tmp_path, f"{variables} o2flow-full-system-test")

    assert result.returncode == 0
    assert not any(tmp_path.iterdir())
    for expected in (
        "NEventsQED has no effect",
        "--beam-type PbPb --timeframes 3 --events 200 --frames 192 --seed 0",
        "--tpc-max-time-bin 14256 --digits --tpc",
        "--its-digits --delay 0.5",
        "--min-file-size 5 --max-ctf-per-file 2 --onlyDet ITS,TPC",
        "ITSCATrackerParam.nROFsPerIterations=12",
        "--shm-segment-size=8000000000",
        "--use-gpu-workflow --gpu-device hip",
        "--label '$(touch x)'",
    ):
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"BEAMTYPE": "XeXe"}, "BEAMTYPE: 'XeXe' is not one of"),
        ({"NEvents": "ten"}, "NEvents: 'ten' is not a valid integer"),
        ({"NTIMEFRAMES": "0"}, "NTIMEFRAMES: 0 is not in the range"),
        ({"NEvents": "9000"}, "million clusters, and the limit is"),
        ({"ENABLE_GPU_TEST": "1", "GPUTYPE": "CPU"}, "needs GPUTYPE=CUDA or HIP"),
        ({"WORKFLOW_DETECTORS": "ITS,TOF"}, "takes ALL, ITS,TPC or ITS"),
        ({"ARGS_ALL_EXTRA": "'open"}, "ARGS_ALL_EXTRA: No closing quotation"),
        ({"CONFIG_EXTRA_PROCESS_o2_its_reco": "a=b"}, "Did you mean CONFIG_EXTRA_PROCESS_o2_its_reco_workflow"),
    ],
)
def test_bad_variables(variables, cause):
    with pytest.raises(UserError, match=cause):
        read_settings(variables)
