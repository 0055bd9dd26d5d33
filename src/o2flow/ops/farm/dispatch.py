"""Hands the groups of files to Dask, takes in what becomes of each, and tries the failed ones again elsewhere."""

import queue
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from distributed import KilledWorker
from distributed.client import ClosedClientError

from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.ops.farm.attempt import GPU_RESOURCE, Attempt, FailedAttempt, Order, Place, attempt_task
from o2flow.ops.farm.batch import JOBS_FOLDER
from o2flow.ops.farm.blame import Blame
from o2flow.ops.farm.clusters import Cluster, Worker
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.merge import retire_all
from o2flow.ops.farm.options import FarmOptions
from o2flow.ops.farm.output_directory import Group, OutputDirectory, task_name
from o2flow.ops.farm.progress import Progress
from o2flow.ops.farm.records import BrokenWorker
from o2flow.ops.farm.template import Template

# Dask gives a task with a resource to a worker at once, and blames it for that worker's loss even if it has not begun.
# So few are submitted ahead, and one that Dask gives up without its having used its attempts is submitted again.
_LEAST_SUBMITTED, _SUBMITTED_PER_THREAD, _MOST_RESUBMISSIONS = 8, 3, 5
_TICK_SECONDS, _RESULT_SECONDS, _MANIFEST_SECONDS, _REMINDER_SECONDS = 0.5, 10, 30, 60
_UNKNOWN_PLACE = Place("", "")


class _Submitted(NamedTuple):
    group: Group
    workers: list[str] | None  # to which it is bound


class Dispatch:
    def __init__(
        self, cluster: Cluster, template: Template, directory: OutputDirectory, manifest: Manifest, options: FarmOptions
    ) -> None:
        self._cluster, self._template, self._options = cluster, template, options
        self._directory, self._manifest = directory, manifest
        self._progress = Progress(manifest)
        self._waiting: deque[Group] = deque()
        self._submitted: dict[Any, _Submitted] = {}  # by future
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._workers: dict[str, Worker] = {}
        self._blame = Blame()
        self._failed: dict[str, list[FailedAttempt]] = defaultdict(list)  # by the task's name
        self._resubmissions: Counter[str] = Counter()
        self._last_look = self._last_worker = self._last_reminder = self._last_manifest = time.monotonic()

    def run(self, groups: Iterable[Group], is_interrupted: Callable[[], object]) -> None:
        self._waiting.extend(groups)
        try:
            with self._progress.bar:
                self._until_all_have_ended(is_interrupted)
        except (CancelledError, ClosedClientError):
            raise UserError("the scheduler has gone, or has cancelled the tasks") from None
        finally:
            self._directory.clear_attempts()  # which ends the workflows, ahead of their workers

    def _until_all_have_ended(self, is_interrupted: Callable[[], object]) -> None:
        while self._waiting or self._submitted:
            room = _LEAST_SUBMITTED + _SUBMITTED_PER_THREAD * sum(worker.threads for worker in self._workers.values())
            has_no_place = self._blame.set_aside and not self._sound_workers()
            while self._waiting and len(self._submitted) < room and not has_no_place:
                self._submit(self._waiting.popleft())
            try:
                future = self._ended.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                future = None
            if is_interrupted():  # the signal may have reached the workers too, whose failures then mean nothing
                return
            if future in self._submitted:  # else it has been taken back
                self._take(future)
            if time.monotonic() - self._last_look >= _TICK_SECONDS:
                self._look_around()

    def _sound_workers(self, avoided: Iterable[Place] = ()) -> list[str]:
        return self._blame.sound_workers({name: worker.gpus for name, worker in self._workers.items()}, set(avoided))

    def _submit(self, group: Group) -> None:
        plan, needs_gpu = self._template.plan_for([file.name for file in group]), self._cluster.needs_gpu
        broken, avoided = set(self._blame.set_aside), {each.place for each in self._failed.get(task_name(group), ())}
        workers = self._sound_workers(avoided) or self._sound_workers()
        bound_to = workers if len(workers) < len(self._workers) else None
        future = self._cluster.client.submit(
            attempt_task,
            Order(self._directory.attempts_folder(group), plan, needs_gpu, self._cluster.task_cores, broken, avoided),
            key=f"o2flow-{uuid.uuid4().hex}",
            # The first comes first, but a further attempt soonest: it shows whether the file or the worker is bad.
            priority=0 if avoided else -time.monotonic(),
            resources={GPU_RESOURCE: 1} if needs_gpu else None,
            workers=bound_to,
        )
        self._submitted[future] = _Submitted(group, bound_to)
        future.add_done_callback(self._ended.put)

    def _take(self, future: Any) -> None:
        group = self._submitted[future].group
        try:
            outcome = future.result(_RESULT_SECONDS)
        except TimeoutError:  # its worker is lost with the result, so the task runs again
            future.add_done_callback(self._ended.put)
            return
        except CancelledError:
            raise
        except KilledWorker:
            outcome = None
        except Exception as error:  # whatever a worker that we have not set up may raise
            outcome = FailedAttempt(_UNKNOWN_PLACE, f"{type(error).__name__}: {error}", None)
        del self._submitted[future]
        future.release()
        if isinstance(outcome, Attempt):
            self._take_success(group, outcome)
        elif outcome:
            self._take_failed_attempt(group, outcome)
        else:
            self._take_loss(group)

    def _take_success(self, group: Group, attempt: Attempt) -> None:
        self._blame.clear(attempt.place)
        for earlier in self._failed.pop(task_name(group), ()):
            if earlier.place not in (attempt.place, _UNKNOWN_PLACE) and not earlier.is_ahead_of_files:
                self._strike(earlier)
        retire_all(self._directory, self._manifest)
        self._manifest.add_task(task := self._directory.publish(group, attempt))
        self._progress.task_finished(task)

    def _take_failed_attempt(self, group: Group, attempt: FailedAttempt) -> None:
        self._look_around()
        failed = self._failed[task_name(group)]
        failed.append(attempt)
        counted = [each for each in failed if not each.is_ahead_of_files and each.place not in self._blame.set_aside]
        if attempt not in counted:
            self._strike(attempt)
            self._directory.discard_attempt(attempt.folder)
        elif len(group) > 1 or len(counted) > self._options.retries:
            self._take_failure(group, attempt.cause, attempt.folder)
            return
        self._waiting.appendleft(group)

    def _strike(self, attempt: FailedAttempt) -> None:
        if not self._blame.strike(place := attempt.place):
            return
        kept_log = self._directory.keep_worker_log(attempt.folder)
        self._manifest.broken_workers.append(BrokenWorker(place.host, place.worker, place.gpu, attempt.cause, kept_log))
        subject = f"The worker at {place.worker}" if place.gpu is None else f"GPU {place.gpu} of {place.worker}"
        log.error("%s, on %s, fails whatever the file, and gets no more tasks: %s", subject, place.host, attempt.cause)
        if place.worker not in self._sound_workers():
            # Being idle, it would steal any task that has not begun elsewhere.
            its_keys = self._cluster.client.processing([place.worker]).get(place.worker, ())
            self._take_back(lambda future, task: future.key in its_keys or not self._directory.attempts(task.group))

    def _take_back(self, is_wanted: Callable[[Any, _Submitted], object]) -> None:
        for future in reversed([future for future, task in self._submitted.items() if is_wanted(future, task)]):
            self._waiting.appendleft(self._submitted.pop(future).group)
            future.cancel()

    def _take_loss(self, group: Group) -> None:
        self._resubmissions[name := task_name(group)] += 1
        has_attempts_left = self._directory.attempts(group) <= self._options.retries
        if has_attempts_left and self._resubmissions[name] <= _MOST_RESUBMISSIONS:
            self._waiting.appendleft(group)
        else:
            self._take_failure(group, "each worker that ran it was lost, as at a job's limits", None)

    def _take_failure(self, group: Group, cause: str, folder: str | None) -> None:
        if len(group) > 1:
            log.warning(
                "The task %s has failed, and its %d files now run alone: %s", task_name(group), len(group), cause
            )
            self._directory.discard_attempts(group)
            self._waiting.extendleft([file] for file in reversed(group))
            return
        self._manifest.add_failure(group[0], failure := self._directory.keep_failure(group[0], cause, folder))
        self._progress.file_failed(failure)
        if (most := self._options.max_failures) is not None and len(self._manifest.failures) > most:
            raise UserError(f"more files have failed than --max-failures {most}")

    def _look_around(self) -> None:
        now = self._last_look = time.monotonic()
        earlier, self._workers = self._workers, self._cluster.usable_workers()
        for lost in earlier.keys() - self._workers:
            log.warning("The worker at %s is lost. Others take its tasks.", lost)
        self._progress.workers = len(sound := self._sound_workers())
        self._take_back(lambda _, task: task.workers and {*task.workers}.isdisjoint(sound))
        if not sound and len(self._workers) >= max(self._cluster.ordered_workers, 1):
            raise UserError(f"no worker can run the workflow: {self._manifest.broken_workers[-1].cause}")
        if self._cluster.jobs:
            self._cluster.jobs.renew()
        wanted = f"worker with the resource {GPU_RESOURCE}" if self._cluster.needs_gpu else "worker"
        if sound:
            self._last_worker = self._last_reminder = now
        elif 0 < self._options.worker_timeout <= now - self._last_worker:
            raise UserError(f"there has been no {wanted} for {self._options.worker_timeout} s (--worker-timeout)")
        elif now - self._last_reminder >= _REMINDER_SECONDS:
            self._last_reminder = now
            hint = f" The jobs are queued, or have failed and left logs in {JOBS_FOLDER}/." * bool(self._cluster.jobs)
            log.warning("There has been no %s for %.0f s.%s", wanted, now - self._last_worker, hint)
        if now - self._last_manifest >= _MANIFEST_SECONDS:
            self._manifest.write("running")
            self._last_manifest = time.monotonic()
