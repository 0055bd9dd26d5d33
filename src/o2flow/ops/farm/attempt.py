"""What a worker does for a task: it runs the workflow in a fresh folder.

Dask may run a task twice, even at the same time. So a worker never publishes: it only hands its folder to the client.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import uproot
from distributed import get_worker

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.schema import AOD_FORMAT
from o2flow.devices.dpl.file_group_specs import COUNTS_FILE
from o2flow.errors import UserError
from o2flow.framework.conditions.settings import USAGE_FILE
from o2flow.framework.conditions.usage import Usage, read_usage
from o2flow.framework.driver.activity import STARTING
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.memory_files import as_stdin
from o2flow.io.kinds import is_own_file
from o2flow.io.root.reading import is_root_file, root_directory, stored_format
from o2flow.machine import CORES_VARIABLE, all_cores
from o2flow.ops.farm.records import LOG_FILE, REPORT_FILE
from o2flow.version import __version__

GPU_RESOURCE, VISIBLE_GPUS = "GPU", "CUDA_VISIBLE_DEVICES"  # HIP obeys it too

_COUNTERS = {"nITSTrack": "tracks", "nVertices": "vertices", "nTPCCluster": "tpc_clusters"}
_COUNTERS |= {"nPrimaryVertex": "collisions", "nV0": "v0s", "nTPCTrack": "tpc_tracks"}
# A split vector's own branch holds its length.
_COUNTERS |= {"ITSTrack": "tracks", "Vertices": "vertices", "TPCTracks": "tpc_tracks"}
_AOD_TABLES = {"O2track_iu": "tracks", "O2collision": "collisions", "O2v0": "v0s"}
_LOOK_SECONDS = 1
_busy_gpus: set[int] = set()
_choosing_gpu = threading.Condition()


@dataclass(frozen=True)
class Place:
    host: str
    worker: str
    gpu: int | None = None  # among those of a worker that has several


class Order:
    """A task, as its worker gets it. Dask logs the arguments of tasks, and this shows none of the plan's URLs."""

    def __init__(
        self, parent: Path, plan: Plan, needs_gpu: bool, cores: int | None, broken: set[Place], avoided: set[Place]
    ) -> None:
        """`cores` are those of a task, if the farm has started the workers."""
        self.parent, self.plan_json, self.version = parent, json.dumps(asdict(plan)), __version__
        self.needs_gpu, self.cores, self.broken, self.avoided = needs_gpu, cores, broken, avoided


@dataclass(frozen=True)
class FailedAttempt:
    place: Place
    cause: str
    folder: str | None  # with the log
    is_ahead_of_files: bool = False  # so none of them is to blame


@dataclass(frozen=True)
class Attempt:
    folder: str
    place: Place
    seconds: float
    timeframes_by_file: list[int]
    outputs: dict[str, int]
    counts: dict[str, int]
    dropped: tuple[str, ...]
    warnings: tuple[str, ...]
    conditions: list[Usage]


def attempt_task(order: Order) -> Attempt | FailedAttempt:
    place, folder = Place(socket.gethostname(), get_worker().address), order.parent / uuid.uuid4().hex
    if order.version != __version__:
        return FailedAttempt(place, f"it has o2flow {__version__}, and the farm has {order.version}", None, True)
    with _own_gpu(order, place) as (place, variables):
        try:
            folder.mkdir()
        except OSError as error:
            cause = f"it cannot write into {order.parent}, which all must share: {error.strerror}"
            return FailedAttempt(place, cause, None, is_ahead_of_files=True)
        exit_code = _run_workflow(folder, order.plan_json, variables | {CORES_VARIABLE: str(_own_cores(order))})
    if exit_code:
        return _failure(folder, place, exit_code)
    try:
        return _describe(folder, place)
    except (UserError, OSError) as error:
        return FailedAttempt(place, str(error), str(folder))


def visible_gpus(count: int) -> list[str]:
    """The names of this process's first so many GPUs."""
    return os.environ[VISIBLE_GPUS].split(",")[:count] if VISIBLE_GPUS in os.environ else list(map(str, range(count)))


def _own_cores(order: Order) -> int:
    """A workflow fills all that it is given, so the tasks of one worker share its cores out."""
    state = get_worker().state
    tasks = min(state.nthreads, int(state.total_resources[GPU_RESOURCE])) if order.needs_gpu else state.nthreads
    return order.cores or max(all_cores() // int(tasks), 1)


@contextmanager
def _own_gpu(order: Order, worker: Place) -> Iterator[tuple[Place, dict[str, str]]]:
    """Dask only counts a worker's GPUs. Where it has several, this says which one a task gets."""
    count = int(get_worker().state.total_resources[GPU_RESOURCE]) if order.needs_gpu else 0
    if count < 2:
        yield worker, {}
        return
    visible, places = visible_gpus(count), {replace(worker, gpu=slot): slot for slot in range(count)}
    sound = places.keys() - order.broken
    slots = {places[place] for place in sound - order.avoided or sound or places}
    with _choosing_gpu:
        _choosing_gpu.wait_for(lambda: slots - _busy_gpus)
        _busy_gpus.add(slot := min(slots - _busy_gpus))
    try:
        yield replace(worker, gpu=slot), {VISIBLE_GPUS: visible[slot % len(visible)]}
    finally:
        with _choosing_gpu:
            _busy_gpus.remove(slot)
            _choosing_gpu.notify_all()


def _run_workflow(folder: Path, plan_json: str, variables: dict[str, str]) -> int:
    environment = os.environ | variables
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's value makes each large array fault its pages anew
    with (folder / LOG_FILE).open("wb") as log, as_stdin(plan_json) as plan:
        command = [sys.executable, "-P", "-m", "o2flow.ops.farm.task_driver", str(os.getpid())]
        driver = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=plan, stdout=log, stderr=log, start_new_session=True
        )
    while driver.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            driver.wait(_LOOK_SECONDS)
        if not folder.exists():  # the farm has ended, and Dask cannot stop a running task
            driver.kill()
    return driver.returncode


def _failure(folder: Path, place: Place, exit_code: int) -> FailedAttempt:
    ending = f"was killed by signal {-exit_code}" if exit_code < 0 else f"has exited with {exit_code}"
    cause, is_at_start = f"the workflow's driver {ending}", False
    with suppress(OSError, ValueError):
        report = json.loads((folder / REPORT_FILE).read_bytes())
        if failure := report["first_failure"]:
            cause = " ".join(filter(None, [failure["device"], failure["cause"]]))
            is_at_start = failure["activity"] == STARTING  # a device opens its GPU then, and the reader no file yet
        elif report["ending"] != "running":
            cause = f"the workflow was cut short by {report['interrupted_by'] or 'its --timeout'}"
    return FailedAttempt(place, cause, str(folder), is_at_start)


def _describe(folder: Path, place: Place) -> Attempt:
    report, by_file = (json.loads((folder / name).read_bytes()) for name in (REPORT_FILE, COUNTS_FILE))
    conditions = read_usage(folder / USAGE_FILE)
    for name in (COUNTS_FILE, USAGE_FILE):
        (folder / name).unlink(missing_ok=True)
    outputs = sorted(path for path in folder.iterdir() if path.is_file() and path.name not in (LOG_FILE, REPORT_FILE))
    counts = {f"timeframes_{name}": report["timeframes"][name] for name in ("read", "written", "dropped")}
    by_format: dict[str | None, Counter[str]] = defaultdict(Counter)
    for own_format, rows in map(_count_rows, filter(is_root_file, outputs)):
        by_format[own_format].update(rows)
    for rows in by_format.values():  # Several formats may have the same tracks.
        counts |= {name: max(count, counts.get(name, 0)) for name, count in rows.items()}
    return Attempt(
        folder=str(folder),
        place=place,
        seconds=report["seconds"],
        timeframes_by_file=by_file,
        outputs={path.name: path.stat().st_size for path in outputs},
        counts=counts,
        dropped=tuple(f"tfCounter {drop['tf_counter']}: {drop['reason']}" for drop in report["dropped"]),
        warnings=tuple(_warnings(report)),
        conditions=conditions,
    )


def _warnings(report: dict[str, Any]) -> Iterator[str]:
    for each in report["warnings"]:
        yield f"{each['device']}: {each['text']}" + f" ({each['count']} times)" * (each["count"] > 1)
    for failure in report["recovered_failures"]:
        yield f"{failure['device']} was restarted, after it {failure['cause']}"


def _count_rows(path: Path) -> tuple[str | None, Mapping[str, int]]:
    """With the file's format."""
    if is_own_file(path, AOD_FORMAT.name):
        rows = Counter[str]()
        with AodFile(path) as file:
            for frame in file.frames:
                rows.update({name: file.rows(frame, table) for table, name in _AOD_TABLES.items()})
        return AOD_FORMAT.name, rows
    with root_directory(path) as directory:
        return stored_format(directory), {
            name: int(tree[counter].array(uproot.AsDtype(">i4"), library="np").sum())
            for tree in directory.values(filter_classname="TTree")
            for counter, name in _COUNTERS.items()
            if counter in tree
        }
