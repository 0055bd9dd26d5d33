"""Fuzz targets: what users type or edit, which is tables, lists, keys, queries, detectors and saved workflows."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

from fuzz_tools import Trial, file_trial, spoilt_text, spoilt_tree, target

import o2flow.configs
from o2flow import tracking
from o2flow.configs.loader import load_detector
from o2flow.devices.saved_workflows import from_json
from o2flow.framework.declaring.config_files import read_config_file
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.framework.declaring.merging import configure
from o2flow.framework.declaring.queries import parse_query
from o2flow.framework.planning.run_clock import make_run_clock
from o2flow.io.input_lists import Inputs
from o2flow.io.junit import Case, read_junit, to_junit
from o2flow.io.tables.table_file import table_writer
from o2flow.its.files.point_table import read_points, write_points
from o2flow.its.settings import make_settings
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.tpc.settings import make_settings as make_tpc_settings

_ITS_KEYS = (
    "ITSCATrackerParam.sysErrY2[0]=1e-6;ITSCATrackerParam.nThreads=2;ITSCATrackerParam.useDiamond=true;"
    "ITSVertexerParam.phiCut=0.5;ITSAlpideParam.roFrameLengthInBC=198;fastMultConfig.cutMultClusLow=5;"
    "ITSCATrackerParam.corrType=map;ITSCATrackerParam.maxMemory=4000000000;ITSCATrackerParam.minPtIterLgt[1]=0.1"
)


def spoilt_string(rng: Random, sound: str) -> str:
    """As Python decodes a command line, which holds no NUL."""
    return spoilt_text(rng, sound.encode()).replace(b"\0", b"").decode(errors="surrogateescape")


def spoilt_json(rng: Random, sound: bytes) -> bytes:
    return spoilt_text(rng, sound) if rng.random() < 0.3 else json.dumps(spoilt_tree(rng, json.loads(sound))).encode()


def write_point_table(path: Path) -> None:
    sample = simulate(SimulationOptions(events=2, noise=0, detector=load_detector("its3")))
    write_points(path, [timeframe.points for timeframe in sample.timeframes])


def track_table(path: Path) -> None:
    tracking.track_points(**read_points(path).columns, detector="its3")


@target
def csv_table(folder: Path) -> Trial:
    write_point_table(path := folder / "points.csv")
    return file_trial(path, track_table, spoilt_text)


@target
def parquet_table(folder: Path) -> Trial:
    write_point_table(folder / "points.csv")
    table_writer(path := folder / "points.parquet")(path, read_points(folder / "points.csv").columns)
    return file_trial(path, track_table)


@target
def input_list(folder: Path) -> Trial:
    (folder / "data").mkdir()
    (folder / "data/a.root").write_bytes(b"root\0")
    (folder / "inner.txt").write_text("data/a.root\n")
    (path := folder / "files.txt").write_text('# files\ndata/a.root\n\n"inner.txt"\ndata\n')

    def spoil(rng: Random, sound: bytes) -> bytes:
        """No name may lead out of the folder."""
        return (
            spoilt_text(rng, sound)
            .replace(b"/", b"")
            .replace(b"..", b"")
            .replace(b"~", b"")
            .replace(b"dataa", b"data/a")
        )

    return file_trial(path, lambda path: Inputs([str(path)], r".*\.root$").warnings, spoil)


@target
def ini_file(folder: Path) -> Trial:
    (path := folder / "keys.ini").write_text("[ITSCATrackerParam]\nnThreads = 2 # both\nsysErrY2[0]='1e-6'\n")
    return file_trial(path, lambda path: make_settings(None, "pp", read_config_file(str(path))), spoilt_text)


@target
def json_file(folder: Path) -> Trial:
    (path := folder / "keys.json").write_text('{"ITSCATrackerParam": {"nThreads": 2, "sysErrY2": [1e-6, 2e-6]}}')
    return file_trial(path, lambda path: make_settings(None, "pp", read_config_file(str(path))), spoilt_json)


@target
def keys(_: Path) -> Trial:
    groups = {
        _ITS_KEYS: lambda given: make_settings("async", "PbPb", given),
        "GPU_global.solenoidBzNominalGPU=-5;GPU_proc.ompThreads=2": lambda given: make_tpc_settings("cpu", given),
        "HBFUtils.startTime=1700000000000;HBFUtils.nHBFPerTF=32": make_run_clock,
    }
    for sound, use in groups.items():
        use(parse_key_values(sound))

    def trial(rng: Random) -> None:
        sound = rng.choice(list(groups))
        groups[sound](parse_key_values(spoilt_string(rng, sound)))

    return trial


@target
def query(_: Path) -> Trial:
    sound = "a:ITS/TRACKS/0x1?lifetime=sporadic;TPC/*/!0;c:GLO/FIELD/0?lifetime=condition&ccdb-path=GLO/Config/A"
    parse_query(sound)
    return lambda rng: parse_query(spoilt_string(rng, sound))


@target
def detector_file(folder: Path) -> Trial:
    shutil.copy(Path(o2flow.configs.__file__).parent / "detectors/its3.toml", path := folder / "mine.toml")
    return file_trial(path, lambda path: make_settings("async", "pp", {}, load_detector(path)), spoilt_text)


@target
def saved_workflow(folder: Path) -> Trial:
    pipe = (
        "o2flow-its-cluster-reader-workflow --max-tf 2 < /dev/null | o2flow-its-reco-workflow --clusters-from-upstream "
        f"--configKeyValues '{_ITS_KEYS}' --pipeline its-tracker:2 --dump-workflow"
    )
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}
    (path := folder / "workflow.json").write_bytes(subprocess.check_output(pipe, shell=True, env=environment))

    def read(path: Path) -> None:
        """A command passes on only what follows a brace."""
        configure(from_json("{" + path.read_text(errors="replace").partition("{")[2]))

    return file_trial(path, read, spoilt_json)


@target
def junit_file(folder: Path) -> Trial:
    cases = [
        Case("stages", "SIM", "passed", seconds=1.5, figures={"tracks": 3}),
        Case("checks", "fakes", "failed", "many"),
    ]
    (path := folder / "junit.xml").write_bytes(to_junit("test", cases))
    return file_trial(path, read_junit, spoilt_text)
