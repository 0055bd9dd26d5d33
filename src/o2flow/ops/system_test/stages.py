"""The stages' commands, and the files that pass between them."""

import shlex
import sys
from typing import NamedTuple

from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME
from o2flow.ops.system_test.settings import Settings
from o2flow.simulation.tpc_sample import TRUE_CLUSTERS_FILE_NAME
from o2flow.simulation.truth import TRUTH_FILE_NAME

CONDITIONS_FOLDER, SERVER_VARIABLE = "ccdb", "O2FLOW_TEST_CCDB"
JUNIT_FILE, CHECKS_FILE, PAGE_FILE = "full_system_test.xml", "checks.xml", "its-qc.html"

_START_TIME = 1_700_000_000_000  # ms; any will do, but without one no server can be asked


class Stage(NamedTuple):
    name: str
    log: str
    command: str  # for the shell
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    may_be_skipped: bool = True


class Pass:
    """One reconstruction of the sample, with the names of its files."""

    def __init__(self, name: str, mode: str, on_gpu: bool) -> None:
        self.name, self.mode, self.on_gpu = name, mode, on_gpu
        mark = "" if name == "ASYNC" else f"_{name}"  # the final pass has the usual names
        self.tracks = f"o2trac_its{mark}.root"
        self.tpc_clusters = f"tpc-native-clusters{mark}.root"
        self.histograms = f"its-qc{mark}.root"
        self.report = f"reco_{name}.json"
        # A synchronous pass writes it, and an asynchronous one reads it.
        self.timeframes = "timeframes_WITHGPU.o2tf" if on_gpu else "timeframes.o2tf"


NOGPU, WITHGPU = Pass("NOGPU", "sync", False), Pass("WITHGPU", "sync", True)
ASYNC, ASYNC_WITHGPU = Pass("ASYNC", "async", False), Pass("ASYNC_WITHGPU", "async", True)


def passes(settings: Settings) -> list[Pass]:
    return [each for each in (NOGPU, WITHGPU, ASYNC, ASYNC_WITHGPU) if settings.gpu or not each.on_gpu]


def simulation(settings: Settings) -> Stage:
    names = ["beam_type", "timeframes", "events", "frames", "seed"]
    names += ["tpc_clusters", "tpc_max_time_bin"] if settings.has_tpc else []
    options = [f"--{name.replace('_', '-')} {getattr(settings.sample, name)}" for name in names]
    return Stage(
        "SIM", "sim.log", " ".join(["o2flow-sim", *options]), outputs=(*_sample_files(settings), TRUTH_FILE_NAME)
    )


def reconstruction(settings: Settings, this: Pass) -> Stage:
    outputs = [this.tracks, this.histograms, this.report]
    if this.mode == "sync":
        commands, inputs = _synchronous(settings, this), _sample_files(settings)
        outputs += [this.timeframes]
    else:
        commands, inputs = _asynchronous(settings, this), (this.timeframes, CONDITIONS_FOLDER)
        outputs += [this.tpc_clusters] * settings.has_tpc
    pipe = [shlex.join([*command, *settings.extra_arguments.get(command[0], [])]) for command in commands]
    command = " | ".join([*pipe, _driver(settings, this, [command[0] for command in commands])])
    return Stage(this.name, f"reco_{this.name}.log", command, (*inputs, TRUTH_FILE_NAME), tuple(outputs))


def checks() -> Stage:
    command = shlex.join([sys.executable, "-P", "-m", "o2flow.ops.system_test.checks"])
    return Stage("CHECK", "check.log", command, may_be_skipped=False)


def page() -> Stage:
    files = f"--infile {ASYNC.histograms} --overlay {NOGPU.histograms} --junit {JUNIT_FILE} --page {PAGE_FILE}"
    return Stage("QC", "qc.log", f"o2flow-its-qc-workflow {files} -b --run", may_be_skipped=False)


def _sample_files(settings: Settings) -> tuple[str, ...]:
    return CLUSTER_FILE_NAME, CONDITIONS_FOLDER, *[TRUE_CLUSTERS_FILE_NAME] * settings.has_tpc


def _synchronous(settings: Settings, this: Pass) -> list[list[str]]:
    reader = ["o2flow-its-cluster-reader-workflow", *_pace(settings)]
    encoder = ["o2flow-tpc-reco-workflow", *_device(settings, this), "--input-type", "clusters"]
    encoder += ["--output-type", "compressed-clusters,disable-writer", "--infile", TRUE_CLUSTERS_FILE_NAME]
    stored = "ITS/COMPCLUSTERS;ITS/PATTERNS;ITS/CLUSTERSROF" + ";TPC/COMPCLUSTERS" * settings.has_tpc
    writer = ["o2flow-timeframe-writer-workflow", "--dataspec", stored, "--outfile", this.timeframes]
    return [reader, *[encoder] * settings.has_tpc, _tracker(settings, this), writer, _qc(settings, this)]


def _asynchronous(settings: Settings, this: Pass) -> list[list[str]]:
    reader = ["o2flow-timeframe-reader-workflow", "--infile", this.timeframes, *_pace(settings)]
    decoder = ["o2flow-tpc-reco-workflow", *_device(settings, this), "--input-type", "compressed-clusters"]
    decoder += ["--output-type", "clusters", "--disable-root-input", "--outfile", this.tpc_clusters]
    return [reader, *[decoder] * settings.has_tpc, _tracker(settings, this), _qc(settings, this)]


def _tracker(settings: Settings, this: Pass) -> list[str]:
    command = ["o2flow-its-reco-workflow", "--clusters-from-upstream", "--tracking-mode", this.mode]
    command += _device(settings, this) + ["--use-gpu-workflow"] * this.on_gpu
    return [*command, "--beam-type", settings.sample.beam_type, "--outfile", this.tracks]


def _qc(settings: Settings, this: Pass) -> list[str]:
    command = ["o2flow-its-qc-workflow", "--truth", TRUTH_FILE_NAME, "--page", "none", "--outfile", this.histograms]
    return [*command, "--label", f"{settings.sample.beam_type}, {this.mode}{' on the GPU' * this.on_gpu}"]


def _device(settings: Settings, this: Pass) -> list[str]:
    return ["--gpu-device", settings.gpu] if this.on_gpu and settings.gpu else []


def _pace(settings: Settings) -> list[str]:
    return ["--delay", f"{settings.delay:g}"] if settings.delay else []


def _driver(settings: Settings, this: Pass, commands: list[str]) -> str:
    """The user's options and keys come last, and so win."""
    keys = [f"HBFUtils.startTime={_START_TIME}", f"HBFUtils.runNumber={settings.run_number}"]
    keys += [f"HBFUtils.nHBFPerTF={settings.orbits}"]
    if not this.on_gpu:
        keys += [f"ITSCATrackerParam.nThreads={settings.threads}"]
        keys += [f"GPU_proc.ompThreads={settings.threads}"] * settings.has_tpc
    elif settings.gpu_memory:
        keys += [f"ITSCATrackerParam.maxMemory={settings.gpu_memory}"]
        keys += [f"GPU_proc.forceMemoryPoolSize={settings.gpu_memory}"] * settings.has_tpc
    keys += filter(None, [settings.keys_for_all, *(settings.extra_keys.get(command) for command in commands)])
    # The server's port is new in each run. As a variable it leaves the command the same, and a rerun can skip it.
    backend = f'--condition-backend "${{{SERVER_VARIABLE}:-file://{CONDITIONS_FOLDER}}}"'
    arguments = ["--report", this.report, "--configKeyValues", ";".join(keys), *settings.driver_arguments]
    return f"o2flow-dpl-run {backend} {shlex.join(arguments)} -b --run"
