"""The stages' commands, and the files that pass between them."""

import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from o2flow.its.files.digit_file import DIGIT_FILE_NAME
from o2flow.ops.system_test import production
from o2flow.ops.system_test.settings import Settings
from o2flow.simulation.ctf_sample import CTF_FILE_NAME
from o2flow.simulation.run_conditions import ORBIT_RESET_MS, RUN_NUMBER
from o2flow.simulation.tpc_sample import TPC_FILES, TRUE_CLUSTERS_FILE_NAME
from o2flow.simulation.truth import TRUTH_FILE_NAME
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME as TPC_CLUSTERS
from o2flow.tpc.keys import MODES_KEY, POOL_KEY, THREADS_KEY

CONDITIONS_FOLDER, SERVER_VARIABLE = "ccdb", "O2FLOW_TEST_CCDB"
CTF_NAMES = f"o2_ctf_run{RUN_NUMBER:08}_*.root"
JUNIT_FILE, CHECKS_FILE, PAGE_FILE = "full_system_test.xml", "checks.xml", "its-qc.html"


class Stage(NamedTuple):
    name: str
    log: str
    command: str  # for the shell
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    may_be_skipped: bool = True


class _Command(NamedTuple):
    name: str
    options: str  # for the shell
    keys: Sequence[str] = ()


class Pass:
    """One reconstruction of the sample, with the names of its files."""

    def __init__(self, name: str, mode: str, on_gpu: bool) -> None:
        self.name, self.mode, self.on_gpu = name, mode, on_gpu
        mark = "" if name == "ASYNC" else f"_{name}"  # the final pass has the usual names
        self.tracks = f"o2trac_its{mark}.root"
        self.its_clusters = f"o2clus_its_{name}.root"  # the usual names are the sample's
        self.tpc_clusters = f"tpc-native-clusters_{name}.root"
        self.tpc_tracks = f"tpctracks{mark}.root"
        self.histograms = f"its-qc{mark}.root"
        self.aod = f"AO2D{mark}.root"
        self.report = f"reco_{name}.json"
        self.ctfs = "ctf_WITHGPU" if on_gpu else "ctf_NOGPU"  # the folder from the synchronous pass to the other


NOGPU, WITHGPU = Pass("NOGPU", "sync", False), Pass("WITHGPU", "sync", True)
ASYNC, ASYNC_WITHGPU = Pass("ASYNC", "async", False), Pass("ASYNC_WITHGPU", "async", True)


def passes(settings: Settings) -> list[Pass]:
    return [each for each in (NOGPU, WITHGPU, ASYNC, ASYNC_WITHGPU) if settings.gpu or not each.on_gpu]


def simulation(settings: Settings) -> Stage:
    names = ["beam_type", "timeframes", "events", "frames", "seed", "repeats"]
    names += ["tpc_max_time_bin"] if settings.has_tpc else []
    options = [f"--{name.replace('_', '-')} {getattr(settings.sample, name)}" for name in names]
    outputs = (DIGIT_FILE_NAME, CONDITIONS_FOLDER, TRUTH_FILE_NAME)
    tpc_files = (TPC_CLUSTERS,) * settings.has_tpc
    # A sample that is replaced here may have a CTF, or a load for the TPC's codec, which would not fit the new one.
    leftovers = shlex.join(map(str, (CTF_FILE_NAME, *(TPC_FILES if settings.has_tpc else ()))))
    clear = f"if [ -e {TRUTH_FILE_NAME} ]; then rm -f {leftovers}; fi"
    if settings.has_tpc:  # Beside such a load and this test's report, these clusters are what the test has decoded.
        is_decoded = f"[ -e {TRUE_CLUSTERS_FILE_NAME} ] && [ -e {ASYNC.report} ]"
        clear = f"if {is_decoded}; then rm -f {TPC_CLUSTERS}; fi && {clear}"
    command = f"{clear} && o2flow-sim {' '.join(options)} --digits{' --tpc' * settings.has_tpc}"
    return Stage("SIM", "sim.log", command, outputs=(*outputs, *tpc_files))


def reconstruction(settings: Settings, this: Pass) -> Stage:
    inputs, outputs = [CONDITIONS_FOLDER, TRUTH_FILE_NAME], [this.tracks, this.its_clusters, this.histograms]
    outputs += [this.tpc_tracks] * settings.has_tpc
    if this.mode == "sync":
        # The writer replaces no CTF, so those of an earlier run must go.
        preparation = f"mkdir -p {this.ctfs} && rm -f {this.ctfs}/{CTF_NAMES} && "
        commands = _synchronous(settings, this)
        inputs += [DIGIT_FILE_NAME, *[TPC_CLUSTERS] * settings.has_tpc]
        outputs += [this.ctfs]
    else:
        preparation, commands = "", _asynchronous(settings, this)
        inputs += [this.ctfs]
        outputs += [this.aod, *[this.tpc_clusters] * settings.has_tpc]
    pipe = preparation + _pipe(settings, [*commands, _qc(settings, this), _driver(settings, this)])
    return Stage(this.name, f"reco_{this.name}.log", f"{pipe} -b --run", tuple(inputs), (*outputs, this.report))


def checks() -> Stage:
    command = shlex.join([sys.executable, "-P", "-m", "o2flow.ops.system_test.checks"])
    return Stage("CHECK", "check.log", command, may_be_skipped=False)


def page() -> Stage:
    files = f"--infile {ASYNC.histograms} --overlay {NOGPU.histograms} --junit {JUNIT_FILE} --page {PAGE_FILE}"
    return Stage("QC", "qc.log", f"o2flow-its-qc-workflow {files} -b --run", may_be_skipped=False)


def _synchronous(settings: Settings, this: Pass) -> list[_Command]:
    """Digits and TPC clusters stand in for the raw data."""
    tpc = [
        _Command("o2flow-tpc-reco-workflow", "--input-type clusters --output-type disable-writer"),
        _gpu_reco(settings, this, f"{MODES_KEY}={Modes.ALL:d}"),
        _Command("o2flow-tpc-reco-workflow", production.TPC_ENCODER),
        _tpc_writers(this),
    ]
    limits = f"--min-file-size {settings.least_ctf_bytes} --max-ctf-per-file {settings.timeframes_per_ctf}"
    written = f"--output-dir {this.ctfs} {production.CTF_WRITER} {limits} --onlyDet {settings.detectors}"
    return [
        _its_reco(settings, this, f"--delay {settings.delay:g}"),
        _Command("o2flow-itsmft-entropy-encoder-workflow", production.ITS_ENCODER),
        *tpc * settings.has_tpc,
        _Command("o2flow-ctf-writer-workflow", written),
    ]


def _asynchronous(settings: Settings, this: Pass) -> list[_Command]:
    source = f"--ctf-input {this.ctfs} --onlyDet {settings.detectors} --its-digits --delay {settings.delay:g}"
    tpc = [_gpu_reco(settings, this, *production.GPU_RECO_KEYS), _tpc_writers(this)]
    reader = _Command("o2flow-ctf-reader-workflow", f"{production.CTF_READER} {source}")
    vertexing = [_Command(name, options) for name, options in production.VERTEXING.items()]
    aod = _Command("o2flow-aod-producer-workflow", f"{production.AOD} --aod-writer-resfile {this.aod}")
    return [reader, _its_reco(settings, this), *tpc * settings.has_tpc, *vertexing, aod]


def _tpc_writers(this: Pass) -> _Command:
    options = f"--input-type pass-through --output-type {production.TPC_WRITERS[this.mode]}"
    options += f" --tpc-track-writer '--outfile {this.tpc_tracks}'"
    options += f" --tpc-native-cluster-writer '--outfile {this.tpc_clusters}'" * (this.mode == "async")
    return _Command("o2flow-tpc-reco-workflow", options)


def _gpu_reco(settings: Settings, this: Pass, *keys: str) -> _Command:
    options = production.GPU_RECO[this.mode] + _device(settings, this)
    return _Command("o2flow-gpu-reco-workflow", options, [*keys, *_resources(settings, this, THREADS_KEY, POOL_KEY)])


def _its_reco(settings: Settings, this: Pass, *more: str) -> _Command:
    options = [production.ITS_RECO[this.mode], "--disable-mc --pipeline its-tracker:1,its-clusterer:1", *more]
    options += [f"--outfile {this.tracks} --its-cluster-writer '--outfile {this.its_clusters}'"]
    options += ["--use-gpu-workflow" if this.on_gpu else f"--nthreads {settings.threads}"]
    keys = production.its_keys(this.mode, settings.sample.beam_type)
    keys += _resources(settings, this, "ITSCATrackerParam.nThreads", "ITSCATrackerParam.maxMemory")
    return _Command("o2flow-its-reco-workflow", " ".join(options) + _device(settings, this), keys)


def _qc(settings: Settings, this: Pass) -> _Command:
    label = f"{settings.sample.beam_type}, {this.mode}{' on the GPU' * this.on_gpu}"
    options = f"--truth {TRUTH_FILE_NAME} --page none --outfile {this.histograms} --label '{label}'"
    return _Command("o2flow-its-qc-workflow", options)


def _driver(settings: Settings, this: Pass) -> _Command:
    # The server's port is new in each run. As a variable it leaves the command the same, and a rerun can skip it.
    backend = f'--condition-backend "${{{SERVER_VARIABLE}:-file://{CONDITIONS_FOLDER}}}"'
    clock = {"startTime": ORBIT_RESET_MS, "runNumber": RUN_NUMBER, "nHBFPerTF": settings.orbits}
    keys = [f"HBFUtils.{name}={value}" for name, value in clock.items() if this.mode == "sync"]  # a CTF has times
    return _Command("o2flow-dpl-run", f"{backend} --report {this.report}", keys)


def _device(settings: Settings, this: Pass) -> str:
    return f" --gpu-device {settings.gpu}" if this.on_gpu else ""


def _resources(settings: Settings, this: Pass, threads_key: str, memory_key: str) -> list[str]:
    if not this.on_gpu:
        return [f"{threads_key}={settings.threads}"]
    return [f"{memory_key}={settings.gpu_memory}"] if settings.gpu_memory else []


def _pipe(settings: Settings, commands: Sequence[_Command]) -> str:
    """The user's options and keys come last on each command, and so win."""
    users_keys = [settings.keys_for_all, *(settings.extra_keys.get(command.name) for command in commands)]
    lines = []
    for command in commands:
        keys = ";".join(filter(None, ["keyval.input_dir=.", *command.keys, *users_keys]))
        last = ["--configKeyValues", keys, *settings.driver_arguments, *settings.extra_arguments.get(command.name, [])]
        lines.append(f"{command.name} {production.OPTIONS_FOR_ALL} {command.options} {shlex.join(last)}")
    return " | ".join(lines)
