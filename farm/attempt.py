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
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import get_worker

from o2flow.devices.file_group_specs import COUNTS_FILE
from o2flow.errors import UserError
from o2flow.farm.records import LOG_FILE, REPORT_FILE
from o2flow.files.root_file import is_root_file, root_directory
from o2flow.framework.memory_files import as_stdin
from o2flow.version import __version__

GPU_RESOURCE, VISIBLE_GPUS = "GPU", "CUDA_VISIBLE_DEVICES"  # HIP obeys it too

_COUNTERS = {"nITSTrack": "tracks", "nVertices": "vertices", "nTPCCluster": "tpc_clusters"}
_LOOK_SECONDS = 1
_busy_gpus: set[int] = set()
_choosing_gpu = threading.Lock()


class AttemptError(Exception):
    """Its arguments are the cause, and the folder with the log if there is one."""


@dataclass(frozen=True)
class Attempt:
    folder: str
    host: str
    seconds: float
    timeframes_by_file: list[int]
    outputs: dict[str, int]
    counts: dict[str, int]
    dropped: tuple[str, ...]


def attempt_task(parent: str, plan_json: str, version: str, needs_gpu: bool) -> Attempt:
    host, folder = socket.gethostname(), Path(parent, uuid.uuid4().hex)
    if version != __version__:
        raise AttemptError(f"{host} has o2flow {__version__}, and the farm has {version}", None)
    try:
        folder.mkdir()
    except OSError as error:
        raise AttemptError(f"{host} cannot write into {parent}, which all must share: {error.strerror}", None) from None
    with _own_gpu(needs_gpu) as variables:
        exit_code = _run_workflow(folder, plan_json, variables)
    if exit_code:
        raise AttemptError(_cause(folder, exit_code), str(folder))
    try:
        return _describe(folder, host)
    except (UserError, OSError) as error:
        raise AttemptError(str(error), str(folder)) from None


def visible_gpus(count: int) -> list[str]:
    """The names of this process's first so many GPUs."""
    return os.environ[VISIBLE_GPUS].split(",")[:count] if VISIBLE_GPUS in os.environ else list(map(str, range(count)))


@contextmanager
def _own_gpu(is_needed: bool) -> Iterator[dict[str, str]]:
    """Dask only counts a worker's GPUs. Where it has several, this says which one a task gets."""
    count = int(get_worker().state.total_resources[GPU_RESOURCE]) if is_needed else 0
    if count < 2:
        yield {}
        return
    visible = visible_gpus(count)
    with _choosing_gpu:
        _busy_gpus.add(slot := min(set(range(count)) - _busy_gpus))
    try:
        yield {VISIBLE_GPUS: visible[slot % len(visible)]}
    finally:
        _busy_gpus.remove(slot)


def _run_workflow(folder: Path, plan_json: str, variables: dict[str, str]) -> int:
    environment = os.environ | variables
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's value makes each large array fault its pages anew
    with (folder / LOG_FILE).open("wb") as log, as_stdin(plan_json) as plan:
        command = [sys.executable, "-P", "-m", "o2flow.farm.task_driver", str(os.getpid())]
        driver = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=plan, stdout=log, stderr=log, start_new_session=True
        )
    while driver.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            driver.wait(_LOOK_SECONDS)
        if not folder.exists():  # the farm has ended, and Dask cannot stop a running task
            driver.kill()
    return driver.returncode


def _cause(folder: Path, exit_code: int) -> str:
    with suppress(OSError, ValueError):
        report = json.loads((folder / REPORT_FILE).read_bytes())
        if failure := report["first_failure"]:
            return " ".join(filter(None, [failure["device"], failure["cause"]]))
        if report["ending"] != "running":
            return f"the workflow was cut short by {report['interrupted_by'] or 'its --timeout'}"
    ending = f"was killed by signal {-exit_code}" if exit_code < 0 else f"has exited with {exit_code}"
    return f"the workflow's driver {ending}"


def _describe(folder: Path, host: str) -> Attempt:
    report, by_file = (json.loads((folder / name).read_bytes()) for name in (REPORT_FILE, COUNTS_FILE))
    (folder / COUNTS_FILE).unlink()
    outputs = sorted(path for path in folder.iterdir() if path.is_file() and path.name not in (LOG_FILE, REPORT_FILE))
    counts = Counter({f"timeframes_{name}": report["timeframes"][name] for name in ("read", "written", "dropped")})
    for path in filter(is_root_file, outputs):
        counts.update(_count_rows(path))
    return Attempt(
        folder=str(folder),
        host=host,
        seconds=report["seconds"],
        timeframes_by_file=by_file,
        outputs={path.name: path.stat().st_size for path in outputs},
        counts=dict(counts),
        dropped=tuple(f"tfCounter {drop['tf_counter']}: {drop['reason']}" for drop in report["dropped"]),
    )


def _count_rows(path: Path) -> dict[str, Any]:
    with root_directory(path) as directory:
        return {
            name: int(tree[counter].array(library="np").sum())
            for tree in directory.values(filter_classname="TTree")
            for counter, name in _COUNTERS.items()
            if counter in tree
        }
