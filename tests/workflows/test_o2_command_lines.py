"""Command lines from O2's users, with o2flow- for o2-. Each runs, or is refused by name."""

import shutil
import sys
from pathlib import Path
from pipes import fail, shell, succeed

import numpy as np
import pytest
import uproot
from ccdb_server import CcdbServer

from o2flow.io.timeframe_file import TimeframeWriter
from o2flow.its.files.condition_files import DICTIONARY_PATH, GEOMETRY_PATH
from o2flow.its.files.track_file import read_tracks
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.track.field_object import FIELD_PATH

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
ALL = "--session default --severity info --shm-segment-size 8000000000"
READER, WRITER = "o2flow-its-cluster-reader-workflow", "o2flow-its-track-writer-workflow"
TRACKER = "o2flow-its-reco-workflow --clusters-from-upstream --disable-root-output"
TPC_WRITER = "o2flow-tpc-reco-workflow --input-type pass-through --output-type clusters"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """With the tracks of a plain run."""
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SimulationOptions(timeframes=5, events=10))
    succeed(directory, f"{READER} | {TRACKER} | {WRITER} --outfile plain.root")
    return directory


@pytest.fixture
def work(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "work")


def assert_plain_tracks(work, labels=True):
    with uproot.open(work / "plain.root") as plain, uproot.open(work / "o2trac_its.root") as ours:
        names = [name for name in plain["o2sim"].keys() if labels or "_mc" not in name]  # noqa: SIM118
        ours, plain = (file["o2sim"].arrays(names).tolist() for file in (ours, plain))
    assert len(ours) == 5 and ours == plain


def test_its_tracks_from_a_cluster_file_in_two_lanes(work):
    result = shell(
        work,
        f"set -o pipefail; {READER} -b | o2flow-its-reco-workflow -b --trackerCA --clusters-from-upstream --disable-mc "
        f"--disable-root-output --pipeline its-tracker:2 | {WRITER} -b --disable-mc --run | tee reco.log",
    )

    assert result.returncode == 0, result.stdout
    assert "Starting its-tracker_t1" in (work / "reco.log").read_text()
    assert_plain_tracks(work, labels=False)


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        (
            "o2flow-tpc-reco-workflow --tpc-digit-reader '--infile tpcdigits.root' --input-type digits "
            "--output-type clusters,tracks --shm-segment-size 10000000000 --run | tee recTPC.log",
            "--input-type digits is not supported",
        ),
        (
            f"o2flow-ctf-reader-workflow {ALL} --ctf-input ctf.root --onlyDet TPC --max-tf 10 | "
            f"o2flow-gpu-reco-workflow {ALL} --input-type=compressed-clusters-ctf --output-type tracks,error-qa "
            '--disable-mc --gpu-reconstruction "--severity info" --configKeyValues "GPU_global.deviceType=CUDA;;" | '
            f"o2flow-dpl-run {ALL} -b --run",
            "--output-type error-qa is not supported",
        ),
    ],
    ids=["TPC from digits", "TPC from a CTF"],
)
def test_what_o2flow_lacks_is_refused_by_name(tmp_path, line, refusal):
    result = shell(tmp_path, f"set -o pipefail; {line}")

    assert result.returncode == 1
    assert refusal in result.stdout
    assert result.stdout.count("[ERROR]") == 1
    assert "Traceback" not in result.stdout


def test_a_workflow_that_0_2_0_has_saved_runs_and_merges_with_todays_devices(work):
    succeed(work, f"{TRACKER} < {HERE.parent}/formats/release-0.2.0/workflow.json | {WRITER}")

    assert_plain_tracks(work)


def test_recorded_clusters_and_conditions_from_a_server_give_the_same_tracks(work):
    succeed(work, f"{READER} | o2flow-timeframe-writer-workflow")
    with CcdbServer() as server:
        for path in (FIELD_PATH, GEOMETRY_PATH, DICTIONARY_PATH):
            server.upload(path, (work / "ccdb" / path / "snapshot.root").read_bytes())
        shutil.rmtree(work / "ccdb")

        pipe = f"o2flow-timeframe-reader-workflow | {TRACKER} | {WRITER} --condition-backend {server.url}"
        assert "the data has no time" in shell(work, f"{pipe} --run").stdout
        succeed(work, f"{pipe} --configKeyValues HBFUtils.startTime=1700000000000")

    assert_plain_tracks(work)


def test_the_worked_example_counts_the_stiff_tracks(work):
    mine = f"{sys.executable} {EXAMPLES}/stiff_tracks.py --min-pt 0.6 | {sys.executable} {EXAMPLES}/pt_spectrum.py"

    succeed(work, f"{READER} | {TRACKER} | {mine}")

    momenta = np.concatenate(
        [1 / abs(e.reconstruction.tracks["inner"]["q2pt"]) for e in read_tracks(work / "plain.root")]
    )
    table = np.loadtxt(work / "pt.csv", delimiter=",", skiprows=1)
    assert table[:, 1].sum() == ((momenta > 0.6) & (momenta <= 10)).sum() > 0


@pytest.mark.parametrize(
    ("names", "consumer", "message"),
    [
        (["ITS/COMPCLUSTERS/0", "ITS/PATTERNS/0", "ITS/CLUSTERSROF/0"], TRACKER, "must be a list of"),
        (["TPC/CLUSTERNATIVE/36", "TPC/CLUSTERSETUP/0"], TPC_WRITER, "the input native_conditions must be a list of"),
    ],
)
def test_foreign_arrays_are_refused_by_the_built_in_devices(work, names, consumer, message):
    writer = TimeframeWriter(work / "timeframes.o2tf")
    writer.write(Timeframe(Timing(0), {DataType.parse(name): np.ones(7, np.uint8) for name in names}))
    writer.close()

    assert message in fail(work, f"o2flow-timeframe-reader-workflow | {consumer}")


def test_lanes_on_the_gpus_give_the_cpus_tracks(gpu, work):
    log = succeed(work, f"{READER} | {TRACKER} --gpu-device {gpu} --pipeline its-tracker:3 | {WRITER}")

    assert log.count(f"mode on {gpu.upper()} GPU") == 3
    assert_plain_tracks(work)


def test_productions_variable_for_the_mean_vertex_gives_keys(work):
    succeed(
        work, f"export O2_DPL_MVBIAS=';mvbias.xyz[1]=-0.1825;mvbias.slopeX=-4e-05;'; {READER} | {TRACKER} | {WRITER}"
    )
    assert '"mvbias.xyz[1]": "-0.1825"' in shell(work, "o2flow provenance o2trac_its.root").stdout
