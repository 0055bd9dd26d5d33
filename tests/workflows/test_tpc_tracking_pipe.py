"""TPC tracks through real pipes: every way from clusters, compressed clusters and CTFs gives the library's bits."""

import re
from pathlib import Path
from pipes import fail, shell, succeed

import late_backend
import numpy as np
import pytest

from o2flow.compute.backends import open_backend
from o2flow.devices.catalogue import declare
from o2flow.devices.saved_workflows import from_json
from o2flow.errors import UserError
from o2flow.framework.declaring.merging import configure
from o2flow.framework.declaring.options import given_values
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import open_compressed
from o2flow.tpc.files.track_file import TrackFile
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.labels import label_tracks
from o2flow.tpc.settings import tracking_settings
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.tpc.tracking_field import field_for_tracking
from o2flow.track.field import Field
from o2flow.workflows import gpu_reco

TPC, GPU = "o2flow-tpc-reco-workflow", "o2flow-gpu-reco-workflow"
CLUSTERS, CURRENT = "tpc-native-clusters.root", -30_000


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SimulationOptions(timeframes=2, events=60, frames=2000, tpc=True, current=CURRENT))
    return directory


@pytest.fixture(scope="module")
def conditions(sample):
    return f"--condition-backend file://{sample}/ccdb"


@pytest.fixture(scope="module")
def expected(sample):
    """Each timeframe's clusters, their labels, and the library's tracks."""
    tracker = Tracker(open_backend("cpu"))
    tracker.set_conditions(TrackingConditions(Field.solenoid(CURRENT)))
    with ClusterFile(sample / CLUSTERS) as file:
        given = [(file.read(entry)[0], file.read_labels(entry)) for entry in range(len(file))]
    return [(native, labels, tracker.track(native)[0]) for native, labels in given]


@pytest.fixture(scope="module")
def sync_pass(sample, conditions, tmp_path_factory):
    """Its folder and its log."""
    folder = tmp_path_factory.mktemp("sync")
    types = "--input-type clusters --output-type tracks,compressed-clusters,encoded-clusters"
    return folder, succeed(folder, f"{TPC} {types} --input-dir {sample} | o2flow-ctf-writer-workflow {conditions}")


def entries_in(path):
    with TrackFile(path) as file:
        return [file.read(entry) for entry in range(len(file))]


def bits(tracks):
    return tracks.table.tobytes(), tracks.clusters.tobytes(), tracks.rows.tobytes()


def assert_has_the_tracks(path, expected):
    assert [bits(entry.tracks) for entry in entries_in(path)] == [bits(tracks) for *_, tracks in expected]


def test_the_synchronous_pass_labels_its_tracks_and_encodes_along_them(sync_pass, expected):
    folder, log = sync_pass

    assert_has_the_tracks(folder / "tpctracks.root", expected)
    with open_compressed(folder / "tpc-compclusters.root") as compressed:
        for number, entry in enumerate(entries_in(folder / "tpctracks.root")):
            native, labels, tracks = expected[number]
            assert len(tracks.table) > 100 and f"found {len(tracks.table)} track(s)" in log
            assert np.array_equal(entry.labels, label_tracks(tracks, labels))
            header = compressed.read(number).header
            assert header.attached > 0.9 * len(tracks.clusters) and header.clusters == len(native.clusters)
            assert (header.conditions.bz, header.conditions.max_time_bin) == (np.float32(-5.00668), 57025)  # as O2's
    assert "2.58" in log and "8.28" in log and "no calibration" in log


def test_a_ctf_gives_the_same_tracks_in_one_process_and_in_two(sync_pass, conditions, expected, tmp_path):
    reader = f"o2flow-ctf-reader-workflow --ctf-input {sync_pass[0]} --onlyDet TPC {conditions}"
    chained = succeed(tmp_path, f"{reader} | {TPC} --input-type compressed-clusters-ctf --outfile chained.root")
    apart = succeed(
        tmp_path,
        f"{reader} | {TPC} --input-type compressed-clusters-ctf --output-type clusters,disable-writer | "
        f"{TPC} --input-type clusters --disable-root-input --pipeline tpc-tracker:2 --root-layout o2",
    )

    assert "tpc-cluster-decoder" not in chained and "tpc-cluster-decoder" in apart
    assert not re.search("TPC decoding completed.*download", chained)
    assert_has_the_tracks(tmp_path / "chained.root", expected)
    for entry, (*_, tracks) in zip(entries_in(tmp_path / "tpctracks.root"), expected, strict=True):
        assert entry.labels is None and np.array_equal(entry.tracks.clusters, tracks.clusters)
        assert entry.tracks.table["inner"].tobytes() == tracks.table["inner"].tobytes()


@pytest.mark.parametrize("kind", ["late", "gpu"])
def test_one_device_serves_both_detectors_and_gives_the_clusters_too(
    kind, request, sync_pass, sample, conditions, expected, tmp_path, monkeypatch
):
    if kind == "late":
        (tmp_path / "sitecustomize.py").write_text(late_backend.IN_PLACE_OF_A_GPU)
        monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(late_backend.__file__).parent}")
    log = succeed(
        tmp_path,
        f"o2flow-its-cluster-reader-workflow --input-dir {sample} | "
        f"o2flow-ctf-reader-workflow --ctf-input {sync_pass[0]} --onlyDet TPC | "
        f"{GPU} --input-type compressed-clusters-ctf,its-clusters --output-type tracks,clusters,its-tracks "
        f"--gpu-device {'cuda' if kind == 'late' else request.getfixturevalue('gpu')} | "
        f"{TPC} --input-type pass-through --output-type clusters,tracks {conditions}",
    )

    assert "columns that are left to the GPU" in log and len(re.findall("ITSTracker pushed [1-9]", log)) == 2
    assert_has_the_tracks(tmp_path / "tpctracks.root", expected)
    with ClusterFile(tmp_path / CLUSTERS) as file:
        for entry, (native, *_) in enumerate(expected):
            assert file.read(entry)[0].message.tobytes() == native.message.tobytes()


def test_a_timeframe_that_the_decoder_cannot_fit_is_decoded_outside_and_cut(sync_pass, conditions, expected, tmp_path):
    command = f"{TPC} --input-type compressed-clusters --input-dir {sync_pass[0]} {conditions} --configKeyValues"
    limit = 31 * min(len(native.clusters) for native, *_ in expected)
    log = succeed(tmp_path, f"{command} GPU_proc.forceMemoryPoolSize={limit}")

    assert log.count("so the CPU has decoded it outside that limit") >= 2 and log.count("slices of time") == 2
    assert_has_the_tracks(tmp_path / "tpctracks.root", expected)
    dropping = fail(tmp_path, f"{command} 'GPU_proc.forceMemoryPoolSize=99999;GPU_proc.ignoreNonFatalGPUErrors=1'")
    assert "got dropped starting at 1: Too much memory used" in dropping and dropping.count("writing 0 track(s)") == 2


def test_unsorted_and_empty_timeframes_with_cuts_through_the_reader(conditions, expected, tmp_path):
    native, _, tracks = expected[0]
    rows = np.repeat(np.arange(ROWS), native.counts)
    order = np.lexsort((np.random.default_rng(1).random(len(rows)), rows))
    shuffled = NativeClusters.with_counts(native.counts, native.conditions)
    shuffled.clusters[:] = native.clusters[order]
    with ClusterWriter(tmp_path / CLUSTERS) as writer:
        writer.write(Timing(0), shuffled)
        writer.write(Timing(1), NativeClusters.with_counts(np.zeros(ROWS, np.uint32), native.conditions))
    keys = "GPU_rec_tpc.minNClustersFinalTrack=100;GPU_rec.maxTrackQPtB5=2;GPU_rec_tpc.enablePID=0"

    log = succeed(
        tmp_path, f"{TPC} --input-type clusters {conditions} --configKeyValues '{keys};TPCGasParam.DriftV=2.6'"
    )
    succeed(tmp_path, f"o2flow-tpc-track-reader | {TPC} --input-type pass-through --outfile copy.root")

    first, empty = entries_in(tmp_path / "copy.root")
    table = first.tracks.table
    assert 10 < len(table) < len(tracks.table) and not len(empty.tracks.table)
    assert table["clusters"].min() >= 100 and abs(table["inner"]["q2pt"]).max() < 2.02
    assert first.drift_velocity == np.float32(2.6) and "(from TPCGasParam.DriftV)" in log
    assert set(table["hypothesis"].tolist()) == {2}
    assert np.isin(order[first.tracks.clusters], tracks.clusters).mean() > 0.99


def test_keys_that_only_a_tracker_cannot_obey_are_refused_only_there(sample, tmp_path):
    keys = "--configKeyValues 'GPU_global.gainCalibFile=g.root;GPU_global.tpcTriggeredMode=1;GPU_global.constBz=1'"
    refusals = fail(tmp_path, f"{TPC} --input-type clusters {keys}")
    dump = shell(tmp_path, f"{TPC} --input-type compressed-clusters --output-type clusters {keys} --dump")

    assert re.findall(r"tpc-tracker: GPU_global\.(\w+)=.* is not supported", refusals) == [
        "gainCalibFile",
        "tpcTriggeredMode",
    ]
    assert len(configure(from_json(dump.stdout)).accepted) == 3


@pytest.mark.parametrize(
    ("given", "made", "hosted"),
    [
        ("clusters", "tracks", "tpc-tracker"),
        ("clusters", "tracks,clusters,compressed-clusters-ctf", "tpc-tracker-encoding-flat"),
        ("clusters", "compressed-clusters-ctf", "tpc-cluster-encoder-flat"),
        ("compressed-clusters-root", "tracks", "tpc-tracker-decoding"),
    ],
)
def test_the_gpu_command_hosts_what_its_types_ask_for(given, made, hosted):
    context = gpu_reco.main.make_context(GPU, ["--input-type", given, "--output-type", made])
    _, (device,) = gpu_reco.main.stage_of(context, given_values(context))

    assert device.built_in[1:] == (hosted,) and declare(device.built_in) == device


def test_keys_scale_with_the_field_and_may_replace_it():
    weak = Field.solenoid(12_000)

    assert tracking_settings({"GPU_rec.maxTrackQPtB5": "20"}).tuning(-2.002672).min_pt == pytest.approx(0.02)
    assert tracking_settings({"GPU_rec_tpc.dEdxTruncHigh": "90"}).tuning(5).truncation == (2, 90)
    with pytest.raises(UserError, match="dEdxTruncLow must be below"):
        tracking_settings({"GPU_rec_tpc.dEdxTruncLow": "77"})
    assert field_for_tracking(weak, 2.002672, False) is weak
    assert field_for_tracking(weak, -5.00668, False).central == pytest.approx(Field.solenoid(CURRENT).central)
    assert field_for_tracking(weak, 2.002672, True).form == "uniform"
