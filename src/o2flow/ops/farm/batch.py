"""Workers in the jobs of Slurm or HTCondor, through dask-jobqueue.

It pastes its arguments into the job script without quotes. So no name of the user's files is among them: jobs are
submitted from their own folder, and a task's files reach its worker over Dask's connection.
"""

import contextlib
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes
from distributed import Status

from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.io.access import writing
from o2flow.ops.farm.attempt import GPU_RESOURCE
from o2flow.ops.farm.options import DEFAULT_CORES, DEFAULT_MEMORY, ClusterOptions

JOBS_FOLDER = "jobs"

_RENEWAL_SECONDS, _SECONDS_AFTER_REFUSAL = 2, 60
_LEAST_MEMORY = 200e6
# Slurm takes a % or a backslash in the log's folder for a pattern. There the job opens its log itself, which then lacks
# Slurm's own last words.
_REDIRECTION = 'exec > "o2flow-farm-$SLURM_JOB_ID.out" 2>&1'


class Jobs:
    """Keeps up the number of jobs."""

    def __init__(self, cluster: Any, count: int) -> None:
        self.cluster, self._count, self._last_renewal = cluster, count, time.monotonic()

        async def submitted() -> None:
            await cluster

        cluster.scale(jobs=count)
        cluster.sync(submitted)
        if all(refusals := [job.refusal for job in cluster.workers.values()]):
            raise UserError(f"the batch system has refused the job: {refusals[0]}")
        log.info("Submitted %d job(s). Their logs go to %s.", refusals.count(None), Path.cwd())

    def renew(self) -> None:
        """Dask forgets the job of a lost worker after 15 s, but submits another only when it is asked to scale."""
        if time.monotonic() - self._last_renewal < _RENEWAL_SECONDS:
            return
        self._last_renewal = time.monotonic()
        refused = {name: job.refusal for name, job in list(self.cluster.workers.items()) if job.refusal}
        for name in refused:
            del self.cluster.workers[name]
        if refused:
            self._last_renewal += _SECONDS_AFTER_REFUSAL
            log.warning("%d job(s) were refused, and are submitted again: %s", len(refused), max(refused.values()))
        self.cluster.scale(jobs=self._count)


@contextlib.contextmanager
def batch_jobs(
    options: ClusterOptions, count: int, needs_gpu: bool, directory: Path, scheduler_options: Mapping[str, Any]
) -> Iterator[Jobs]:
    import dask_jobqueue  # it reads the user's settings

    kind = dask_jobqueue.SLURMCluster if options.kind == "slurm" else dask_jobqueue.HTCondorCluster
    if not shutil.which(command := kind.job_cls.submit_command):
        raise UserError(f"--cluster {options.kind} needs {command}, which is not on the PATH")

    class Job(kind.job_cls):  # type: ignore[misc, name-defined]
        refusal: str | None = None

        async def start(self) -> None:
            """Dask would only log the error."""
            try:
                await super().start()
            except RuntimeError as error:
                self.refusal = " ".join(str(error).rpartition("stderr:")[2].split()) or f"{command} has failed"
                self.status = Status.running  # it insists on that

    arguments, folder = job_arguments(options, needs_gpu), directory / JOBS_FOLDER
    if options.kind == "slurm" and {"%", "\\"} & set(str(folder)):
        arguments |= {"log_directory": None, "job_script_prologue": [_REDIRECTION, *options.job_prologue]}
        arguments["job_extra_directives"].append("--output=/dev/null")
    with writing(folder):
        folder.mkdir(exist_ok=True)
    with (
        contextlib.chdir(folder),
        _open(kind, job_cls=Job, scheduler_options=scheduler_options, **arguments) as cluster,
    ):
        yield Jobs(cluster, count)


def job_arguments(options: ClusterOptions, needs_gpu: bool) -> dict[str, Any]:
    """A job has one worker of one thread, whose workflow gets the job's cores."""
    worker = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *["--resources", f"{GPU_RESOURCE}=1"] * needs_gpu]
    shared = {
        "job_name": "o2flow-farm",
        "cores": 1,
        "processes": 1,
        "memory": _memory(options.memory or DEFAULT_MEMORY),
        "python": shlex.join([sys.executable, "-P"]),
        "interface": options.interface,
        "worker_extra_args": worker,
        "job_script_prologue": list(options.job_prologue) or None,
        "log_directory": ".",
        "shared_temp_directory": ".",
        "security": True,
    }
    cores, lines = options.cores or DEFAULT_CORES, options.job_directive
    if options.kind == "slurm":
        asks_for_gpu = needs_gpu and not any("gpu" in line and line.startswith(("--g", "-G")) for line in lines)
        own = {"queue": options.queue, "account": options.account, "walltime": options.walltime, "job_cpu": cores}
        return shared | own | {"job_extra_directives": [*["--gres=gpu:1"] * asks_for_gpu, *lines]}
    directives = {"RequestCpus": cores, "getenv": True, "should_transfer_files": "NO"}
    directives |= {"request_gpus": 1} if needs_gpu else {}
    given = {name.strip(): value.strip() for name, _, value in (line.partition("=") for line in lines)}
    return shared | {"disk": "1GB", "job_extra_directives": directives | given}


def _memory(text: str) -> int:
    """Slurm's users write 8G."""
    try:
        size = parse_bytes(text)
    except (ValueError, OverflowError):
        size = 0
    if size < _LEAST_MEMORY:
        raise UserError(f"--memory takes at least {_LEAST_MEMORY / 1e6:g}MB, with a unit as in 8GB, not {text!r}")
    return int(size)


def _open(kind: Any, **arguments: Any) -> Any:
    try:
        return kind(**arguments)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"cannot start the scheduler: {error.__cause__ or error}") from None
