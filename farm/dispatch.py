"""Hands the groups of files to Dask, which places and retries them, and takes in what becomes of each."""

import json
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import asdict
from typing import Any

from distributed import KilledWorker
from distributed.client import ClosedClientError

from o2flow.errors import UserError
from o2flow.farm.attempt import GPU_RESOURCE, AttemptError, attempt_task
from o2flow.farm.batch import JOBS_FOLDER
from o2flow.farm.clusters import Cluster
from o2flow.farm.manifest import Manifest
from o2flow.farm.options import FarmOptions
from o2flow.farm.output_directory import Group, OutputDirectory, task_name
from o2flow.farm.progress import Progress
from o2flow.farm.template import Template
from o2flow.framework.log import log
from o2flow.version import __version__

# Dask gives a task with a resource to a worker at once, and blames it for that worker's loss even if it has not begun.
# So few are submitted ahead, and one that Dask gives up without its having used its attempts is submitted again.
_LEAST_SUBMITTED, _SUBMITTED_PER_THREAD, _MOST_RESUBMISSIONS = 8, 3, 5
_TICK_SECONDS, _RESULT_SECONDS, _MANIFEST_SECONDS, _REMINDER_SECONDS = 0.5, 10, 30, 60


class Dispatch:
    def __init__(
        self, cluster: Cluster, template: Template, directory: OutputDirectory, manifest: Manifest, options: FarmOptions
    ) -> None:
        self._cluster, self._template, self._options = cluster, template, options
        self._directory, self._manifest = directory, manifest
        self._waiting: deque[Group] = deque()
        self._submitted: dict[Any, Group] = {}  # by future
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._workers: dict[str, int] = {}
        self._resubmissions: Counter[str] = Counter()
        self._last_look = self._last_worker = self._last_reminder = self._last_manifest = time.monotonic()

    def run(self, groups: Iterable[Group], progress: Progress, is_interrupted: Callable[[], object]) -> None:
        self._waiting.extend(groups)
        try:
            self._until_all_have_ended(progress, is_interrupted)
        except (CancelledError, ClosedClientError):
            raise UserError("the scheduler has gone, or has cancelled the tasks") from None

    def _until_all_have_ended(self, progress: Progress, is_interrupted: Callable[[], object]) -> None:
        while self._waiting or self._submitted:
            room = _LEAST_SUBMITTED + _SUBMITTED_PER_THREAD * sum(self._workers.values())
            while self._waiting and len(self._submitted) < room:
                self._submit(self._waiting.popleft())
            try:
                future = self._ended.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                future = None
            if is_interrupted():  # the signal may have reached the workers too, whose failures then mean nothing
                return
            if future:
                self._take(future, progress)
            if time.monotonic() - self._last_look >= _TICK_SECONDS:
                self._look_around(progress)

    def _submit(self, group: Group) -> None:
        plan, needs_gpu = self._template.plan_for([file.name for file in group]), self._cluster.needs_gpu
        future = self._cluster.client.submit(
            attempt_task,
            *(str(self._directory.attempts_folder(group)), json.dumps(asdict(plan)), __version__, needs_gpu),
            key=f"o2flow-{uuid.uuid4().hex}",
            retries=self._options.retries if len(group) == 1 else 0,  # a group is split instead
            priority=-time.monotonic(),  # the first comes first
            resources={GPU_RESOURCE: 1} if needs_gpu else None,
        )
        self._submitted[future] = group
        future.add_done_callback(self._ended.put)

    def _take(self, future: Any, progress: Progress) -> None:
        group = self._submitted[future]
        try:
            attempt = future.result(_RESULT_SECONDS)
        except TimeoutError:  # its worker is lost with the result, so the task runs again
            future.add_done_callback(self._ended.put)
            return
        except CancelledError:
            raise
        except AttemptError as error:
            self._take_failure(group, error.args[0], error.args[1], progress)
        except KilledWorker:
            self._take_loss(group, progress)
        except Exception as error:  # whatever a worker that we have not set up may raise
            self._take_failure(group, f"{type(error).__name__}: {error}", None, progress)
        else:
            self._manifest.add_task(task := self._directory.publish(group, attempt))
            progress.task_finished(task)
        del self._submitted[future]
        future.release()

    def _take_loss(self, group: Group, progress: Progress) -> None:
        self._resubmissions[name := task_name(group)] += 1
        if (
            self._directory.attempts(group) <= self._options.retries
            and self._resubmissions[name] <= _MOST_RESUBMISSIONS
        ):
            self._waiting.appendleft(group)
        else:
            self._take_failure(group, "each worker that ran it was lost, as at a job's limits", None, progress)

    def _take_failure(self, group: Group, cause: str, folder: str | None, progress: Progress) -> None:
        if len(group) > 1:
            log.warning(
                "The task %s has failed, and its %d files now run alone: %s", task_name(group), len(group), cause
            )
            self._directory.discard_attempts(group)
            self._waiting.extendleft([file] for file in reversed(group))
            return
        self._manifest.add_failure(group[0], failure := self._directory.keep_failure(group[0], cause, folder))
        progress.file_failed(failure)
        if (most := self._options.max_failures) is not None and len(self._manifest.failures) > most:
            raise UserError(f"more files have failed than --max-failures {most}")

    def _look_around(self, progress: Progress) -> None:
        now = self._last_look = time.monotonic()
        earlier, self._workers = self._workers, self._cluster.usable_workers()
        for lost in earlier.keys() - self._workers:
            log.warning("The worker at %s is lost. Others take its tasks.", lost)
        progress.workers = len(self._workers)
        if self._cluster.jobs:
            self._cluster.jobs.renew()
        wanted = f"worker with the resource {GPU_RESOURCE}" if self._cluster.needs_gpu else "worker"
        if self._workers:
            self._last_worker = self._last_reminder = now
        elif 0 < self._options.worker_timeout <= now - self._last_worker:
            raise UserError(f"there has been no {wanted} for {self._options.worker_timeout} s (--worker-timeout)")
        elif now - self._last_reminder >= _REMINDER_SECONDS:
            self._last_reminder = now
            hint = (
                f" The jobs are queued, or have failed and left logs in {JOBS_FOLDER}/." if self._cluster.jobs else ""
            )
            log.warning("There has been no %s for %.0f s.%s", wanted, now - self._last_worker, hint)
        if now - self._last_manifest >= _MANIFEST_SECONDS:
            self._manifest.write("running")
            self._last_manifest = time.monotonic()
