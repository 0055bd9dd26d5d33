"""Lines like those of ALICE's production: each option and key is obeyed, accepted or refused, and never unknown."""

import json
import re
import shutil
from pipes import fail, shell, succeed

import pytest

from o2flow.configs.keys import KEY_TABLES, key_table
from o2flow.devices.barrel.specs import gpu_reconstruction, shared_backend
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.o2_vocabulary import O2Vocabulary, option_table
from o2flow.devices.saved_workflows import from_json
from o2flow.errors import NotSupportedError
from o2flow.framework.declaring.merging import check_whole_pipe, configure
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.track_file import read_tracks
from o2flow.simulation.ctf_sample import CTF_FILE_NAME
from o2flow.simulation.sample import SimulationOptions, write_sample

ALL = "--session default --shm-segment-id 0 --early-forward-policy noraw --bad-alloc-max-attempts 60 --no-cleanup"
READER = f"o2flow-ctf-reader-workflow {ALL} --ctf-input {CTF_FILE_NAME}"
ITS, GPU, TPC = (f"o2flow-{name}-reco-workflow {ALL}" for name in ("its", "gpu", "tpc"))
SQUASHING = "ITSClustererParam.maxBCDiffToMaskBias=-10;ITSClustererParam.maxBCDiffToSquashBias=10"
ITS_KEYS = f"{SQUASHING};ITSCATrackerParam.sysErrY2[0]=100e-8;;ITSCATrackerParam.nROFsPerIterations=12"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SimulationOptions(events=10, repeats=0.6, ctf=True, tpc_clusters=2000))
    (directory / "o2clus_its.root").rename(directory / "with-repeats.root")
    return directory


def accepted(log):
    (line,) = re.findall("accepted, and have no effect here: (.*)", log)
    return set(line.split(", "))


def results(directory):
    with ClusterFile(directory / "o2clus_its.root") as file:
        (entry,) = read_tracks(directory / "o2trac_its.root")
        return len(file.read(0).compact), entry.reconstruction.tracks.tobytes()


def test_the_asynchronous_pass_on_a_ctf_equals_the_simulations_step_on_its_digits(sample, tmp_path):
    recorded, simulated = (shutil.copytree(sample, tmp_path / name) for name in ("recorded", "simulated"))
    gpu_keys = "GPU_proc.ompThreads=2;GPU_rec_tpc.clustersShiftTimebins=0;trackTuneParams.tpcCovInner[3]=0.1"
    pass_log = succeed(
        recorded,
        f"echo '{{}}' | {READER} --onlyDet ITS,TPC --its-digits --mft-digits --ans-version 1.0 --ctf-dict none | "
        f"{ITS} --disable-tracking --digits-from-upstream --disable-mc --pipeline its-tracker:2,its-clusterer:1 "
        f'--configKeyValues "{ITS_KEYS}" | '
        f'{GPU} --gpu-reconstruction "--severity info --io-threads 2" --gpu-reconstruction-prepare "--rate 1" '
        "--input-type=compressed-clusters-flat,its-clusters --output-type clusters,send-clusters-per-sector,its-tracks "
        f'--configKeyValues "{ITS_KEYS};{gpu_keys};ITSCATrackerParam.trackingMode=1;ITSCATrackerParam.nThreads=1" | '
        f"o2flow-its-track-writer-workflow {ALL}",
    )
    step_log = succeed(
        simulated,
        "o2flow-its-reco-workflow -b --condition-not-after 1800000000000 --no-IPC --tracking-mode async --disable-mc "
        f'--configKeyValues "{ITS_KEYS};NameConf.mDirMatLUT=..;GPU_proc.deviceNum=0"',
    )

    assert accepted(step_log) == {
        *("--no-IPC", "--condition-not-after", "NameConf.mDirMatLUT", "ITSCATrackerParam.nROFsPerIterations"),
        "GPU_proc.deviceNum",  # obeyed where there is a TPC
    }
    assert accepted(pass_log) == {
        *("--shm-segment-id", "--early-forward-policy", "--bad-alloc-max-attempts", "--no-cleanup", "--mft-digits"),
        *("--pipeline its-tracker:2", "--io-threads", "--gpu-reconstruction-prepare"),
        *("--output-type send-clusters-per-sector", "ITSCATrackerParam.nROFsPerIterations"),
        *("GPU_rec_tpc.clustersShiftTimebins", "trackTuneParams.tpcCovInner[]"),
    }
    clusters, tracks = results(recorded)
    assert (clusters, tracks) == results(simulated) and tracks
    with ClusterFile(sample / "with-repeats.root") as file:
        assert clusters < 0.9 * len(file.read(0).compact)


def test_the_tpcs_tracking_lines_have_no_unknown_option_or_key(tmp_path):
    obeyed = {
        "GPU_proc.ignoreNonFatalGPUErrors": "1",
        "GPU_rec.maxTrackQPtB5": "20",
        "TPCGasParam.DriftV": "2.69",
        "TPCCorrMap.lumiInst": "1e5",
        "TPCCorrMap.lumiInstFactor": "2.414",
    }
    idle = ["GPU_global.dEdxUseFullGainMap", "GPU_rec_tpc.minTrackdEdxMax", "trackTuneParams.tpcCovInnerType"]
    keys = ";".join([*(f"{key}={value}" for key, value in obeyed.items()), *(f"{key}=1" for key in idle)])
    scaling = "--lumi-type 1 --corrmap-lumi-mode 1 --enable-M-shape-correction --disable-ctp-lumi-request"
    lines = (
        f"{READER} --onlyDet TPC | {GPU} --input-type=compressed-clusters-ctf --disable-mc {scaling} "
        "--output-type tracks,clusters,send-clusters-per-sector --pipeline gpu-reconstruction:4 | "
        f"{TPC} --input-type pass-through --output-type clusters,tpc-triggers,tracks,send-clusters-per-sector",
        f"{TPC} --input-type clusters --output-type clusters,disable-writer | {TPC} --disable-root-input "
        f"--input-type clusters --output-type tracks,send-clusters-per-sector {scaling} --tpc-mc-time-gain",
    )
    for line in lines:
        workflow = from_json(shell(tmp_path, f"{line} --configKeyValues '{keys}' --dump").stdout)
        configuration = check_whole_pipe(workflow, configure(workflow))

        assert configuration.key_values == obeyed and obeyed.keys().isdisjoint(configuration.accepted)
        assert {*idle, "--disable-ctp-lumi-request"} <= {*configuration.accepted}
        assert "--lumi-type" not in configuration.accepted and "tpc-track-writer" in configuration.device_options


def test_all_refusals_of_a_pipe_are_told_at_once(tmp_path):
    result = shell(
        tmp_path,
        f"{READER} --shuffle --report run.json | "
        f"{ITS} --clusters-from-upstream --select-with-triggers trd --its-track-writer '--nevents 5' "
        "--configKeyValues ITSVertexerParam.useTruthSeeding=true | "
        f"{GPU} --input-type zsraw --output-type tracks,qa --configKeyValues GPU_proc.tpcSingleSector=3 | "
        f"o2flow-dpl-run {ALL} --hbfutils-config o2_tfidinfo.root,upstream --run",
    )

    assert result.returncode == 1
    assert result.stdout.count("[ERROR]") == 1
    assert sorted(re.findall(r"^  o2flow-([\w-]+?)(?:-workflow)?: (.*) is not supported: \w", result.stdout, re.M)) == [
        ("ctf-reader", "--shuffle"),
        ("dpl-run", "--hbfutils-config o2_tfidinfo.root,upstream"),
        ("gpu-reco", "--input-type zsraw"),
        ("gpu-reco", "--output-type qa"),
        ("gpu-reco", "GPU_proc.tpcSingleSector=3"),
        ("its-reco", "--select-with-triggers trd"),
        ("its-reco", "ITSVertexerParam.useTruthSeeding=true"),
        ("its-reco", "in --its-track-writer, --nevents 5"),
    ]
    assert json.loads((tmp_path / "run.json").read_text())["exit_code"] == 1


def test_a_refusal_is_not_lost_in_a_pipe_that_ends_in_another_program(tmp_path):
    result = shell(tmp_path, f"set -o pipefail; {READER} --shuffle | cat > /dev/null")

    assert result.returncode == 1
    assert "--shuffle is not supported" in result.stdout


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        (f"{ITS} --ctf-input x.root", "--ctf-input is an option of o2flow-ctf-reader-workflow"),
        (f"{ITS} --ctf-output x.root", "unrecognised option '--ctf-output'."),
        (f"{READER} --pipeline tpc-entropy-decodr:2", "Did you mean tpc-entropy-decoder?"),
        (f"{READER} --configKeyValues NameConf.mDirGPR=.", "Did you mean NameConf.mDirGRP?"),
    ],
)
def test_a_mistake_is_still_an_error(tmp_path, line, ending):
    assert fail(tmp_path, line).rstrip().endswith(ending)


def test_types_and_modes_that_stand_for_other_options(tmp_path):
    dump = shell(
        tmp_path,
        f"{ITS} --tracking-mode OFF --ccdb-meanvertex-seed --outfile c.root --environment 'GPU={{timeslice4}}' | "
        f"{GPU} --input-type its-clusters,its-mean-vertex --output-type its-tracks --dump",
    )

    configuration = configure(from_json(dump.stdout))
    options = configuration.device_options
    assert "its-tracker" not in options and "--ccdb-meanvertex-seed" in configuration.accepted
    assert options["its-cluster-writer"]["outfile"] == "c.root"
    assert options["gpu-reconstruction"]["ccdb-meanvertex-seed"] is True
    assert configuration.environment("its-clusterer", lane=1) == {"GPU": "5"}


@pytest.mark.parametrize(("host", "tracker", "threads"), [(8, 2, 8), (2, 5, 5)])
def test_of_two_numbers_of_threads_the_larger_holds(host, tracker, threads):
    options = {option.name: option.default for option in gpu_reconstruction(TRACKER).options}
    keys = {"GPU_proc.ompThreads": str(host), "ITSCATrackerParam.nThreads": str(tracker)}

    assert shared_backend(options, keys).threads == threads


def test_no_option_and_no_key_is_of_two_kinds():
    for device in option_table()["devices"].split():
        options = set(O2Vocabulary().options_of([device]))
        assert len(options) == len({option.name for option in options}), device
    keys = key_table(*KEY_TABLES)
    assert not keys.obeyed & keys.accepted and not (keys.obeyed | keys.accepted) & keys.refused.keys()
    for key, (harmless, _) in keys.refused.items():
        assert all(keys.is_accepted(key, value) for value in harmless)
        with pytest.raises(NotSupportedError, match=re.escape(key)):
            keys.is_accepted(key, "77")
