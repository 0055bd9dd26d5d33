"""The installed TPC and GPU commands, through a real shell, on a small simulated sample."""

import gzip
import importlib.util
import json
import re
import shutil
from pathlib import Path
from pipes import fail, shell, succeed

import numpy as np
import pytest
import uproot
from ccdb_server import CcdbServer
from numpy import float32 as f32
from tpc_inputs import compressed_of, rough_input, with_dropped_clusters

from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.io.conditions.run_record import RunRecord, write_run_record
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root.layouts import part_of
from o2flow.tpc.codec.compressed import FLAT_HEADER
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.tpc.files.compressed_file import CompressedTreeWriter, open_compressed, write_flat
from o2flow.tpc.files.condition_files import SyncSignal, write_sync_signal
from o2flow.tpc.files.trigger_file import TriggerFile, TriggerWriter
from o2flow.tpc.triggers import TRIGGER
from o2flow.track.field_object import FIELD

TPC, GPU = "o2flow-tpc-reco-workflow", "o2flow-gpu-reco-workflow"
DECODE = f"{TPC} --input-type compressed-clusters --output-type clusters"
ENCODE = f"{TPC} --input-type clusters --output-type compressed-clusters"
TPC_READER = f"{TPC} --input-type compressed-clusters --output-type disable-writer"
TPC_WRITER = f"{TPC} --input-type pass-through --output-type clusters"
ITS_READER, ITS_WRITER = "o2flow-its-cluster-reader-workflow", "o2flow-its-track-writer-workflow"
ITS = f"{ITS_READER} | o2flow-its-reco-workflow --clusters-from-upstream"
BOTH_IN_ONE = f"{GPU} --input-type compressed-clusters-root,its-clusters --output-type clusters,its-tracks"
TPC_ONLY = f"{GPU} --input-type compressed-clusters-root --output-type clusters"
ALLOW = "--allow-dropped-clusters"
TRUTH, DECODED = "tpc-true-clusters.root", "tpc-native-clusters.root"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    result = shell(directory, "o2flow-sim --timeframes 2 --events 10 --tpc-clusters 20000 --bz 2")
    assert "20,000 TPC clusters" in result.stdout
    return directory


@pytest.fixture
def work(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "work")


def entries(path, tree="tpcrec", names=("TPCRow_*", "TPCCluster_*")):
    with uproot.open(path) as file:
        columns = file[tree].arrays(filter_name=names, library="np")
    return [
        {name: column[entry].tobytes() for name, column in columns.items()}
        for entry in range(len(next(iter(columns.values()))))
    ]


def read_format(path):
    with uproot.open(path) as file:
        return str(file["o2flow_format"])


def tracks_in(directory):
    return entries(directory / "o2trac_its.root", "o2sim", "*")


def devices_in(log):
    return set(re.findall(r"Starting (\S+) on pid", log)) - {CONDITIONS_DEVICE}


def test_decoding_gives_the_true_clusters(work):
    log = succeed(work, f"{DECODE} -b --disable-mc --tpc-sectors 0-35 --configKeyValues HBFUtils.runNumber=9")
    assert devices_in(log) == {"tpc-compressed-cluster-reader", "tpc-cluster-decoder", "tpc-native-cluster-writer"}
    assert log.count("Event has 20000 TPC Clusters, 0 TRD Tracklets") == 2
    assert entries(work / DECODED) == entries(work / TRUTH)
    assert entries(work / TRUTH)[0] != entries(work / TRUTH)[1]
    with uproot.open(work / DECODED) as file:
        assert str(file["o2flow_format"]) == "tpc-clusters 1"
        assert file["tpcrec/tfCounter"].array().tolist() == [0, 1]
        assert file["tpcrec/runNumber"].array().tolist() == [9, 9]
        assert file["tpcrec/solenoidBz"].array().tolist() == [2, 2]


@pytest.mark.parametrize("name", ["x.flat", "x.NPZ", "x.root"])
def test_the_round_trip_is_exact(work, name):
    log = succeed(work, f"{ENCODE} --infile {TRUTH} --outfile {name} --nevents 1")
    assert re.search(r"Encoded 20000 clusters: \d{4,} on \d{3} tracks", log)
    succeed(work, f"{DECODE} --infile {name} --outfile back.root")
    assert entries(work / "back.root") == entries(work / TRUTH)[:1]


def test_o2s_layout_replaces_ours_and_gives_the_same_clusters_with_their_triggers(work):
    timeframes = [np.full(count, count, TRIGGER) for count in (0, 2)]
    with TriggerWriter(work / "seen.root") as writer:
        for triggers in timeframes:
            writer.write(triggers)
    reading = f"{ENCODE} --infile {TRUTH} --trigger-infile seen.root"

    succeed(work, f"{reading} | {TPC_WRITER} --root-layout o2")

    with TriggerFile(work / "tpctriggers.root") as file:
        assert [file.read(entry).tobytes() for entry in range(len(file))] == [each.tobytes() for each in timeframes]
    with ClusterFile(work / DECODED) as written, ClusterFile(work / TRUTH) as truth:
        np.testing.assert_equal(vars(written.read(1)[0]), vars(truth.read(1)[0]))
    assert len(entries(work / DECODED, names="TPCClusterNative_*")[0]) == 2 * 36
    assert read_format(work / "tpc-compclusters.root") == "tpc-compressed-clusters 2"

    (work / "tpctriggers.root").unlink()
    succeed(work, DECODE)
    assert entries(work / DECODED) == entries(work / TRUTH)
    assert not (work / "tpctriggers.root").exists()


def test_clusters_without_tracks_are_encoded_without_loss_unless_the_key_asks(work):
    write_flat(work / "rough.flat", rough_input(1))
    succeed(work, f"{DECODE} --infile rough.flat {ALLOW}")
    succeed(work, f"{ENCODE} --outfile 'x{{tf}}.flat' --loop 1")
    with open_compressed(work / "x0.flat") as file:
        assert (file.read(0).header.modes, file.read(0).header.tracks) == (6, 0)
    succeed(work, f"{DECODE} --infile x1.flat --outfile back.root")
    assert entries(work / "back.root") == entries(work / DECODED)

    log = succeed(work, f"{ENCODE} --outfile x.flat --configKeyValues GPU_rec_tpc.compressionTypeMask=7")
    assert "Charges and widths are rounded" in log
    with open_compressed(work / "x.flat") as file:
        assert file.read(0).arrays["qMaxU"].max() == 1023


@pytest.mark.parametrize("decoder", [f"{DECODE},disable-writer --disable-root-input", TPC_ONLY], ids=["TPC", "GPU"])
def test_a_wrong_field_is_an_error_unless_it_is_allowed(work, decoder):
    with open_compressed(work / "tpc-compclusters.root") as file:
        wrong = file.read(0)
    wrong.message[: FLAT_HEADER.itemsize].view(FLAT_HEADER)["solenoidBz"] = -5
    write_flat(work / "x.flat", wrong)

    log = fail(work, f"{TPC_READER} --infile x.flat | {decoder} | {TPC_WRITER}")
    dropped = int(re.search(r"Timeframe 0: the track model drops (\d+) of its 20,000 .* field of -5 kG", log)[1])

    log = succeed(work, f"{TPC_READER} --infile x.flat | {decoder} {ALLOW} | {TPC_WRITER}")
    assert f"has dropped {dropped} of 20000" in log
    assert len(entries(work / DECODED)[0]["TPCCluster_qTot"]) == 2 * (20_000 - dropped)


def test_a_trace_of_dropped_clusters_is_counted_also_in_a_workflow_saved_without_the_option(work):
    with CompressedTreeWriter(work / "x.root") as writer:
        for dropped in 2, 0, 3:
            writer.write(with_dropped_clusters(dropped, 30_000))
    old = gzip.decompress((Path(__file__).parents[1] / "formats/release-0.2.0/workflows.json.gz").read_bytes())
    (work / "saved.json").write_text(json.loads(old)[DECODE])

    log = succeed(work, "o2flow-dpl-run --tpc-compressed-cluster-reader '--infile x.root' < saved.json")

    assert re.findall(r"WARN\] Timeframe (\d): (\d) of 30000 clusters are dropped", log) == [("0", "2"), ("2", "3")]
    assert "WARN] In all, the track model has dropped 5 of 90000 clusters, in 2 timeframe(s)" in log


def test_keys_stand_in_for_conditions_that_are_not_recorded(work):
    write_flat(work / "x.flat", rough_input(1, conditions=Conditions()))
    assert "give the key GPU_global.solenoidBzNominalGPU" in fail(work, f"{DECODE} --infile x.flat")
    keys = "GPU_global.solenoidBzNominalGPU=-5;GPU_global.setMaxTimeBin=0;GPU_global.deviceType=CPU;;"
    log = succeed(
        work, f"{DECODE} --infile x.flat {ALLOW} --configKeyValues '{keys}GPU_proc.ompThreads=3;GPU_proc.debugLevel=1'"
    )
    assert "3 thread(s)" in log
    assert "no effect here: GPU_proc.debugLevel" in log


def test_nothing_to_decode_is_normal(tmp_path):
    assert shell(tmp_path, "o2flow-sim --events 0 --timeframes 2 --tpc-clusters 0").returncode == 0
    succeed(tmp_path, DECODE)
    assert entries(tmp_path / DECODED) == entries(tmp_path / TRUTH)


def test_its_and_tpc_share_a_pipe_or_a_device(work):
    keys = "--configKeyValues 'ITSCATrackerParam.nThreads=2;GPU_proc.ompThreads=2'"
    log = succeed(work, f"{ITS} {keys} | {DECODE}")
    assert {"its-tracker", "tpc-cluster-decoder"} <= devices_in(log)
    assert entries(work / DECODED) == entries(work / TRUTH)
    tracks = tracks_in(work)
    assert len(tracks[1]["ITSTrack_q2pt"]) > 0

    for output in DECODED, "o2trac_its.root":
        (work / output).unlink()
    log = succeed(work, f"{TPC_READER} | {ITS_READER} | {BOTH_IN_ONE} {keys} | {TPC_WRITER} | {ITS_WRITER}")
    assert not {"its-tracker", "tpc-cluster-decoder"} & devices_in(log)
    assert re.search(r"gpu-reconstruction\].*TPC Clusters(.|\n)*gpu-reconstruction\].*ITSTracker pushed", log)
    assert entries(work / DECODED) == entries(work / TRUTH)
    assert tracks_in(work) == tracks


def test_the_hosted_jobs_share_one_pool(work):
    def peak(readers, types):
        log = succeed(work, f"{readers} | {GPU} {types}")
        return float(re.search(r"memory pool has held at most (\S+) MB", log)[1])

    tpc = peak(TPC_READER, "--input-type compressed-clusters-root --output-type clusters")
    its = peak(ITS_READER, "--input-type its-clusters --output-type its-tracks")
    assert peak(f"{TPC_READER} | {ITS_READER}", BOTH_IN_ONE.removeprefix(GPU)) == max(tpc, its) < tpc + its


def test_the_gpu_is_verified_in_both_commands(work, gpu):
    succeed(work, ITS)
    tracks = tracks_in(work)
    log = succeed(work, f"{DECODE} --gpu-device {gpu} --verify --loop 3")
    assert log.count("Verified: all 20000 clusters") == 8
    assert entries(work / DECODED) == entries(work / TRUTH) * 4
    hosted = f"{BOTH_IN_ONE} --verify --configKeyValues GPU_global.deviceType={gpu}"
    log = succeed(work, f"{TPC_READER} | {ITS_READER} | {hosted} | {TPC_WRITER} | {ITS_WRITER}")
    assert log.count(f"on {gpu.upper()} GPU") == log.count("Verified") == 2
    assert "cannot lock" not in log
    assert (entries(work / DECODED), tracks_in(work)) == (entries(work / TRUTH), tracks)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="needs a machine without CuPy")
@pytest.mark.parametrize("option", ["--gpu-device cuda", "--configKeyValues GPU_global.deviceType=CUDA"])
def test_a_missing_gpu_is_an_error(work, option):
    assert "a CUDA GPU was asked for, but CuPy is not installed" in fail(work, f"{DECODE} {option}")


def test_another_programs_file_is_not_replaced_even_if_it_is_named(work):
    with uproot.recreate(work / "tpc-compclusters.root") as file:
        file["note"] = "recorded data"
    assert "o2flow has not written it" in fail(work, f"{ENCODE} --infile {TRUTH}")
    assert "o2flow has not written it" in fail(work, f"{ENCODE} --infile {TRUTH} --outfile tpc-compclusters.root")


def test_declaring_the_devices_imports_no_file_or_gpu_library(tmp_path):
    imports = shell(tmp_path, f"export PYTHONPROFILEIMPORTTIME=1; {DECODE} | cat").stdout
    assert "tpc-cluster-decoder" in imports
    assert not re.findall(r"\| +(uproot|awkward|zmq|cupy)$", imports, re.MULTILINE)


def test_a_damaged_timeframe_leaves_no_output(work):
    damaged = rough_input(2)
    damaged.arrays["sliceA"][7] = 36
    with CompressedTreeWriter(work / "x.root") as writer:
        writer.write(rough_input(1))
        writer.write(damaged)
    assert "cannot read entry 1 of x.root: sliceA[7] is 36" in fail(work, f"{DECODE} --infile x.root {ALLOW}")


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (TPC, "--input-type is required"),
        (f"{TPC} --input-type digits --output-type clusters", "--input-type digits is not supported"),
        (f"{TPC} --input-type cluster --output-type clusters", "invalid input type: cluster."),
        (f"{DECODE},qa", "--output-type qa is not supported"),
        (f"{DECODE},x", "invalid output type: x."),
        (f"{TPC} --input-type clusters --output-type clusters", "would only copy the input"),
        (f"{TPC_WRITER},disable-writer", "leave no reader, no writer"),
        (f"{TPC} --input-type compressed-clusters-ctf --output-type clusters", "found for TPC/COMPCLUSTERSFLAT/0"),
        (f"{DECODE} --tpc-sectors 0-17", "--tpc-sectors 0-17 is not supported"),
        (f"{DECODE} --verify", "needs --gpu-device cuda or hip"),
        (f"{ENCODE} --verify", "--verify belongs to tpc-cluster-decoder"),
        (f"{DECODE} --gpu-device cpu --configKeyValues GPU_global.deviceType=CUDA", "asks for cpu, but"),
        (f"{DECODE} --configKeyValues GPU_global.deviceTyp=CUDA", "Did you mean GPU_global.deviceType?"),
        (f"{DECODE} --configKeyValues GPU_global.forceDeviceType=false", "=false is not supported"),
        (f"{DECODE} --configKeyValues ITSCATrackerParam.nThread=2", "Did you mean ITSCATrackerParam.nThreads?"),
        (f"{DECODE} --configKeyValues GPU_proc.forceMemoryPoolSize=9999", "Too much memory used"),
        (f"{DECODE} --infile absent.flat", "cannot read absent.flat: No such file"),
        (f"{DECODE} --infile {TRUTH}", "its format is 'tpc-clusters 1'"),
        (f"{DECODE} --clusterbranch Other", "has no branch 'Other_0'"),
        (f"{DECODE} --outfile x.flat", "decoded clusters go into one ROOT file"),
        (f"{ENCODE} --infile {TRUTH} --outfile x.dat", "go into NAME.root, NAME.flat or NAME.npz"),
        (f"{ENCODE} --infile {TRUTH} --outfile x.flat", "it holds one timeframe, and there are more"),
        (f"{ENCODE} --infile {TRUTH} --outfile x.npz --max-tf 0", "--max-tf 0 would skip all"),
        (f"{TPC_READER} | {GPU} --input-type its-clusters --output-type clusters", "does not fit"),
        (f"{TPC_READER} --max-tf 1 | {ITS_READER} | {BOTH_IN_ONE} | {TPC_WRITER}", "can never be completed"),
        (
            f"{TPC_READER} | {GPU} --input-type compressed-clusters-root --output-type clusters --beam-type PbPb",
            "--beam-type belongs to a job of gpu-reconstruction",
        ),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(work, pipe, message):
    assert message in fail(work, pipe)


def test_the_conditions_give_the_cut_and_what_old_data_lacks(tmp_path):
    folder, current = tmp_path / "ccdb", {"mL3Current": -11999.7}
    field = Kind(FIELD.path, FIELD.own_format, FIELD.o2_class, (part_of(FIELD.o2_class, "float mL3Current"),))
    field.write_object(folder, current, VERSION_ONLY)
    write_run_record(folder, RunRecord(1, 0, 0, 128))
    write_sync_signal(folder, SyncSignal(period=2, time_bin=100))
    arrays = {"nTrackClusters": [1], "nSliceRowClusters": [2], "timeDiffU": [6399, 1]}
    with CompressedTreeWriter(tmp_path / "tpc-compclusters.root") as writer:
        for _ in range(5):
            writer.write(compressed_of(7, Conditions(), **arrays))

    log = succeed(tmp_path, TPC_ONLY.replace(GPU, f"{TPC_READER} | {GPU}") + f" | {TPC_WRITER}")

    assert re.findall(r"Event has (\d+) TPC", log) == ["3", "3", "3", "2", "3"]
    assert "Timeframe 3: 1 clusters from time bin 100 on are cut" in log
    assert "the time-bin cut has left out 1 of 15 clusters" in log
    with uproot.open(tmp_path / DECODED) as file:
        used = {name: set(file["tpcrec"][name].array().tolist()) for name in ("solenoidBz", "maxTimeBin")}
    assert used == {"solenoidBz": {float(f32(5.00668) / f32(30000) * f32(-11999.7))}, "maxTimeBin": {57025}}

    log = succeed(tmp_path, f"{DECODE} --configKeyValues GPU_global.overrideTPCTimeBinCur=1")
    assert re.findall(r"Event has (\d+) TPC", log) == ["1"] * 5


def test_data_without_a_time_needs_nothing_of_a_server_that_is_named(work):
    with CcdbServer() as server:
        succeed(work, f"{DECODE} --condition-backend {server.url}")
    assert entries(work / DECODED) == entries(work / TRUTH)
