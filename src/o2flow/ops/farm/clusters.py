"""The Dask cluster that runs the tasks: on this machine, somebody else's, or in the jobs of a batch system.

Whoever reaches a Dask port can run code there. So a cluster of ours has TLS, with keys that are made for this run.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from o2flow.compute.gpu import count_gpus
from o2flow.errors import UserError
from o2flow.machine import all_cores
from o2flow.ops.farm.attempt import GPU_RESOURCE, VISIBLE_GPUS, visible_gpus
from o2flow.ops.farm.batch import Jobs, batch_jobs
from o2flow.ops.farm.options import DEFAULT_CORES, ClusterOptions

_LOOPBACK = "127.0.0.1"
_NO_WEB_PAGES = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",  # the cores are for the workflows
}
_CORES_PER_WORKER = 2


class Worker(NamedTuple):
    threads: int
    gpus: int


@dataclass(frozen=True)
class Cluster:
    client: Any
    needs_gpu: bool
    ordered_workers: int = 0  # of a cluster that the farm has started
    task_cores: int | None = None  # likewise
    jobs: Jobs | None = None

    def usable_workers(self) -> dict[str, Worker]:
        """By address."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {
            name: Worker(facts["nthreads"], int(facts["resources"].get(GPU_RESOURCE, 0)) if self.needs_gpu else 0)
            for name, facts in workers.items()
            if not self.needs_gpu or facts["resources"].get(GPU_RESOURCE)
        }


@contextmanager
def open_cluster(options: ClusterOptions, gpu_platform: str | None, tasks: int, folder: Path) -> Iterator[Cluster]:
    """It gets no more workers than there are tasks."""
    for name in ("distributed", "distributed.client"):  # the farm says the same without tracebacks
        logging.getLogger(name).handlers = [logging.NullHandler()]
    needs_gpu = bool(gpu_platform)
    with dask.config.set(_CONFIG), ExitStack() as stack:
        if options.scheduler:
            yield Cluster(stack.enter_context(_connect(options.scheduler)), needs_gpu)
        elif options.kind == "local":
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="o2flow-farm-"))
            local = stack.enter_context(_local_cluster(options.workers, gpu_platform, tasks, scratch))
            workers = len(local.worker_spec)
            yield Cluster(stack.enter_context(Client(local)), needs_gpu, workers, max(all_cores() // workers, 1))
        else:
            workers = min(options.workers or 1, tasks)
            jobs = stack.enter_context(batch_jobs(options, workers, needs_gpu, folder, _NO_WEB_PAGES))
            yield Cluster(
                stack.enter_context(Client(jobs.cluster)), needs_gpu, workers, options.cores or DEFAULT_CORES, jobs
            )


def _connect(address: str) -> Any:
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot reach the scheduler at {address}: {error}") from None


def _local_cluster(workers: int | None, gpu_platform: str | None, tasks: int, scratch: str) -> Any:
    gpus = visible_gpus(count_gpus(gpu_platform)) if gpu_platform else []
    security = Security.temporary()
    shared = {"host": _LOOPBACK, "protocol": "tls://", "security": security, **_NO_WEB_PAGES}
    worker = {"nthreads": 1, "memory_limit": 0, "local_directory": scratch, "silence_logs": logging.CRITICAL, **shared}
    worker["preload"] = ["import os; os.setpgrp()"]  # Ctrl-C is for the client alone
    specs = {}
    for number in range(min(workers or len(gpus) or max(all_cores() // _CORES_PER_WORKER, 1), tasks)):
        own = {"resources": {GPU_RESOURCE: 1}, "env": {VISIBLE_GPUS: gpus[number % len(gpus)]}} if gpus else {}
        specs[number] = {"cls": Nanny, "options": worker | own}
    return SpecCluster(specs, {"cls": Scheduler, "options": shared | {"port": 0}}, security=security)
