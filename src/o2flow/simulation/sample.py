"""A simulated sample, in memory or as a folder of files."""

import contextlib
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from o2flow.errors import UserError
from o2flow.io.access import writing
from o2flow.io.kinds import POINTS, is_own_file
from o2flow.io.outputs import Output, Outputs, final_path
from o2flow.its import event_frames
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, CLUSTER_FORMAT, ClusterWriter
from o2flow.its.files.condition_files import snapshot_formats, write_conditions
from o2flow.its.files.digit_file import DIGIT_FILE_NAME, DIGIT_FORMAT, DigitWriter
from o2flow.its.files.point_table import POINT_FILE_NAME, write_points
from o2flow.its.records import Conditions
from o2flow.simulation.ctf_sample import CTF_FILE_NAME, write_sample_ctf
from o2flow.simulation.defects import ChipDefects
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.run_conditions import run_formats, timing_of, write_run_conditions
from o2flow.simulation.timeframes import ChipSimulator, CylinderSimulator, PointTimeframe, Timeframe, make_simulator
from o2flow.simulation.tpc_sample import TPC_FILES, has_simulated_tpc, write_tpc_sample
from o2flow.simulation.tpc_simulator import TpcSetup
from o2flow.simulation.truth import TRUTH_FILE_NAME, TRUTH_FORMAT, Truth, write_truth
from o2flow.tpc.files import cluster_file as tpc_clusters
from o2flow.tpc.files.drift_files import TGL, write_drift
from o2flow.tpc.files.shift_table import MAPS, write_correction
from o2flow.tpc.tracking.correction_settings import MAP_PATH

__all__ = ["Sample", "SimulationOptions", "simulate", "write_sample"]

_CONDITIONS_FOLDER = Path("ccdb")
# With their kinds.
_CLUSTER_FILES: dict[Path, str | None] = {
    **{path: its_format.name for path, its_format in snapshot_formats(_CONDITIONS_FOLDER).items()},
    **{path: its_format.name for path, its_format in run_formats(_CONDITIONS_FOLDER).items()},
    Path(CLUSTER_FILE_NAME): CLUSTER_FORMAT.name,
    Path(TRUTH_FILE_NAME): TRUTH_FORMAT.name,
}
_POINT_FILES: dict[Path, str | None] = {Path(POINT_FILE_NAME): POINTS, Path(TRUTH_FILE_NAME): TRUTH_FORMAT.name}
_DRIFT_FILE, _MAP_FILE = (kind.file_in(_CONDITIONS_FOLDER) for kind in (TGL, MAPS[MAP_PATH]))
_TPC_CLUSTER_FILE = Path(tpc_clusters.CLUSTER_FILE_NAME)
_BARREL_FILES = {_TPC_CLUSTER_FILE: tpc_clusters.CLUSTER_FORMAT.name, _DRIFT_FILE: TGL.own_format.name}


@dataclass(frozen=True)
class Sample:
    conditions: Conditions  # of plain cylinders, only the field
    timeframes: list[Timeframe | PointTimeframe]
    truth: Truth
    shapes: DictionaryShapes | None = None  # with digits
    defects: ChipDefects | None = None  # with chips
    tpc: TpcSetup | None = None


def simulate(options: SimulationOptions) -> Sample:
    simulator = make_simulator(options)
    timeframes: list[Timeframe | PointTimeframe] = list(simulator.timeframes())
    if isinstance(simulator, CylinderSimulator):
        return Sample(simulator.conditions, timeframes, simulator.truth())
    tpc = simulator.tpc.setup if simulator.tpc else None
    return Sample(simulator.conditions, timeframes, simulator.truth(), simulator.shapes, simulator.defects, tpc)


def write_sample(directory: str | Path, options: SimulationOptions) -> Truth:
    """Writes the truth with clusters and conditions, or with points, whole or not at all.

    Only an earlier simulated sample of the same kind is replaced.
    """
    directory = Path(directory)
    has_load = options.tpc_clusters is not None
    simulator = make_simulator(options)
    has_points = isinstance(simulator, CylinderSimulator)
    its_files = dict(_POINT_FILES if has_points else _CLUSTER_FILES)
    its_files |= {Path(DIGIT_FILE_NAME): DIGIT_FORMAT.name} if options.has_digits else {}
    its_files |= {Path(CTF_FILE_NAME): None} if options.ctf else {}
    tpc_files = dict(_BARREL_FILES if options.tpc else TPC_FILES if has_load else {})
    tpc_files |= {_MAP_FILE: MAPS[MAP_PATH].own_format.name} if options.tpc_distortions else {}
    files = its_files | tpc_files
    with writing(directory), contextlib.ExitStack() as undo:
        has_sample = _is_own(directory / TRUTH_FILE_NAME, TRUTH_FORMAT.name)
        had_tpc = has_sample and _is_own(directory / _DRIFT_FILE, TGL.own_format.name)
        if has_sample:
            _refuse_other_kind(directory, has_points)
            _refuse_leftovers(directory, [Path(DIGIT_FILE_NAME), Path(CTF_FILE_NAME)], files)
        if had_tpc or options.tpc:  # Otherwise such a cluster file is the user's, who has decoded it.
            _refuse_leftovers(directory, [_TPC_CLUSTER_FILE, _MAP_FILE, *(TPC_FILES if options.tpc else ())], files)
        _refuse_foreign_files(directory, its_files, has_sample)
        _refuse_foreign_files(directory, tpc_files, has_simulated_tpc(directory) if has_load else had_tpc)
        _make_folders(directory, undo)
        with tempfile.TemporaryDirectory(prefix=".o2flow-sim-", dir=directory) as staging:
            outputs = Outputs()
            for file, kind in files.items():
                _make_folders(directory / file.parent, undo)
                outputs.add(Output(final_path(directory / file), kind, staging / file))
            truth = _write_files(Path(staging), simulator, options)
            if has_load:
                write_tpc_sample(Path(staging), options)
            if options.ctf:
                write_sample_ctf(Path(staging), options)
            outputs.publish(options.provenance)
        undo.pop_all()
    return truth


def _is_own(path: Path, kind: str) -> bool:
    return path.is_file() and is_own_file(path, kind)


def _refuse_other_kind(directory: Path, has_points: bool) -> None:
    had_clusters = (directory / CLUSTER_FILE_NAME).exists()
    had_points = not had_clusters and (directory / POINT_FILE_NAME).exists()
    if had_clusters if has_points else had_points:
        raise UserError(
            f"{directory} holds a sample of {'clusters' if had_clusters else 'points'}: choose another folder"
        )


def _refuse_leftovers(directory: Path, earlier: Iterable[Path], files: Collection[Path]) -> None:
    """They would stay, beside a truth that is not theirs."""
    for name in earlier:
        if name not in files and (directory / name).exists():
            raise UserError(f"{directory / name} would not fit the new sample: remove it, or choose another folder")


def _refuse_foreign_files(directory: Path, files: Iterable[Path], replaceable: bool) -> None:
    for path in (directory / file for file in files):
        if path.exists() and not (replaceable and path.is_file()):
            raise UserError(f"{path} exists and is not part of a simulated sample: choose another folder")


def _make_folders(folder: Path, undo: contextlib.ExitStack) -> None:
    for path in reversed([folder, *folder.parents]):
        if not path.is_dir():
            path.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, path)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _write_files(directory: Path, simulator: ChipSimulator | CylinderSimulator, options: SimulationOptions) -> Truth:
    provenance = options.provenance
    if isinstance(simulator, CylinderSimulator):
        write_points(directory / POINT_FILE_NAME, (each.points for each in simulator.timeframes()))
    else:
        write_conditions(directory / _CONDITIONS_FOLDER, simulator.conditions, provenance, simulator.shapes)
        write_run_conditions(directory / _CONDITIONS_FOLDER, options, simulator.defects)
        if simulator.tpc:
            write_drift(directory / _CONDITIONS_FOLDER, simulator.tpc.setup.drift, provenance)
            if correction := simulator.tpc.setup.correction:
                write_correction(directory / _CONDITIONS_FOLDER, correction, provenance)
        with (
            ClusterWriter(directory / CLUSTER_FILE_NAME, provenance=provenance) as writer,
            DigitWriter(directory / DIGIT_FILE_NAME, provenance)
            if options.has_digits
            else contextlib.nullcontext() as digit_writer,
            tpc_clusters.ClusterWriter(directory / _TPC_CLUSTER_FILE, provenance=provenance, with_labels=True)
            if options.tpc
            else contextlib.nullcontext() as tpc_writer,
        ):
            for number, timeframe in enumerate(simulator.timeframes()):
                if tpc_writer and timeframe.tpc:
                    timing = timing_of(number, int(timeframe.clusters.frames["orbit"][0]))
                    tpc_writer.write(timing, timeframe.tpc.clusters, labels=timeframe.tpc.labels)
                events = event_frames.of_clusters(timeframe.clusters.frames, timeframe.labels)
                writer.write(timeframe.clusters, timeframe.labels, events)
                if digit_writer and timeframe.digits:
                    digit_writer.write(timeframe.digits, timeframe.digit_labels, events)  # their frames are the same
    truth = simulator.truth()
    write_truth(directory / TRUTH_FILE_NAME, truth, provenance)
    return truth
