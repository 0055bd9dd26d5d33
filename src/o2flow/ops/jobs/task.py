"""Runs one command as O2's taskwrapper does, and in its words."""

import itertools
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from o2flow.errors import UserError, without_passwords
from o2flow.framework.processes.standard_output import stdout_may_fail
from o2flow.framework.processes.whole_files import lock, write_whole
from o2flow.io import kinds
from o2flow.io.access import writing
from o2flow.io.outputs import Outputs
from o2flow.ops.jobs.log_lines import EXIT_CODE, INACTIVE, RUNNING, TIMED_OUT
from o2flow.ops.jobs.log_scan import LogFollower, LogScan
from o2flow.ops.jobs.process_tree import ProcessTree
from o2flow.ops.jobs.task_files import DoneFile, Usage, beside

_HITS_FILE = Path("encountered_exceptions_list")
_BESIDE_LOG = {"done": kinds.TASK_DONE, "time": kinds.TASK_TIME, "state": kinds.TASK_STATE}
_FIRST_STEP_SECONDS = 0.05  # the steps grow from this, so that a short task's memory is seen too
_SECONDS_FOR_LAST_WORDS, _SECONDS_TO_DRAIN = 2.0, 30.0
_ACTIVE_CPU_SHARE = 0.05
_CONTEXT_LINES = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Task:
    log: Path
    command: Sequence[str]  # one word is a line for the shell
    skip_done: bool
    timeout: float  # seconds; 0 for none
    kill_inactive: float
    sleep: float
    supervised: Sequence[Path]
    inputs: Sequence[Path]
    outputs: Sequence[Path]
    print_on_error: bool
    no_exit_on_error: bool

    @property
    def text(self) -> str:
        return self.command[0] if len(self.command) == 1 else shlex.join(self.command)

    @property
    def arguments(self) -> Sequence[str]:
        return ["bash", "-o", "pipefail", "-c", "--", *self.command] if len(self.command) == 1 else self.command


def run_task(task: Task) -> int:
    """Returns the wrapper's exit code."""
    done = DoneFile(task.log, task.text, task.inputs, task.outputs)
    with writing(task.log):
        if task.skip_done and done.path.exists():
            if not (reason := done.why_outdated()):
                _say(f"Skipping task since file {done.path} found")
                return 0
            _say(f"Running the task again despite {done.path}, since {reason}")
        files = Outputs(task.inputs)
        final = files.reserve(task.log, kinds.TASK_LOG)
        for suffix, kind in _BESIDE_LOG.items():
            files.reserve(beside(task.log, suffix), kind)
        # The lock has a file object of its own, so that what the task leaves running does not inherit it.
        with final.open("a+b", buffering=0) as log, task.log.open("r+b") as own:
            if not lock(own.fileno()):
                raise UserError(f"another task is running with the log {task.log}")
            for suffix in _BESIDE_LOG:
                beside(task.log, suffix).unlink(missing_ok=True)
            log.truncate(0)
            return _Run(task, log, done).to_its_end()


class _Run:
    def __init__(self, task: Task, log: BinaryIO, done: DoneFile) -> None:
        self._task, self._log, self._done = task, log, done
        self._scans = [LogScan(path) for path in (task.log, *task.supervised)]
        self._signals: list[int] = []
        self._wake_up, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end)
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self._signals.append(number))
        done.note_inputs()
        _say(f"Launching task: {task.text} &> {task.log} &")
        self._note(RUNNING + task.text.replace("\n", " "))
        self._start = self._last_sample = self._last_active = time.monotonic()
        self._cpu_seconds = self._peak_bytes = self._byte_seconds = 0.0
        self._tree = ProcessTree(task.arguments, log.fileno())

    def to_its_end(self) -> int:
        try:
            limit = self._watch()
            usage = self._usage()
            if limit:
                self._save_whereabouts(limit)
            elif self._signals:
                self._drain()
            else:
                self._report_hits()
            is_stopped = bool(limit or self._has_hits() or self._signals)
            if is_stopped or not self._tree.ending or self._tree.ending.exit_code:
                self._kill()
        except BaseException:
            self._kill()
            raise
        finally:
            self._tree.release()
        usage.write(self._task.log)
        _say(f"Task took {usage.wall_seconds:.1f} s, and its memory peaked at {usage.peak_memory_mb:.0f} MB")
        return self._conclude(is_stopped)

    def _watch(self) -> str | None:
        """Until the command ends, a signal comes or a crash shows. Returns the line for a limit that is reached."""
        task, first_hit = self._task, None
        while not self._signals:
            now = time.monotonic()
            step = min(task.sleep, _FIRST_STEP_SECONDS + (now - self._start) / 20)
            if task.timeout:
                step = min(step, self._start + task.timeout - now)
            self._tree.wait(0 if any(scan.is_behind for scan in self._scans) else step, self._wake_up)
            if self._tree.ending:
                break
            now = self._sample()
            for scan in self._scans:
                scan.advance()
            first_hit = (first_hit or now) if self._has_hits() else None
            if first_hit:  # the driver gets to say why, or to restart the device
                if now - first_hit > _SECONDS_FOR_LAST_WORDS:
                    break
            elif task.timeout and now - self._start >= task.timeout:
                return TIMED_OUT
            elif task.kill_inactive and now - self._last_active >= task.kill_inactive:
                return INACTIVE
        return None

    def _sample(self) -> float:
        now, memory, cpu_seconds = time.monotonic(), self._tree.memory_bytes(), self._tree.cpu_seconds()
        elapsed = now - self._last_sample
        if cpu_seconds - self._cpu_seconds >= _ACTIVE_CPU_SHARE * elapsed:
            self._last_active = now
        self._last_sample, self._cpu_seconds = now, cpu_seconds
        self._peak_bytes, self._byte_seconds = max(self._peak_bytes, memory), self._byte_seconds + memory * elapsed
        return now

    def _usage(self) -> Usage:
        peak = max(self._peak_bytes, self._tree.ending.largest_process_bytes if self._tree.ending else 0)
        mean = self._byte_seconds / (self._last_sample - self._start) if self._byte_seconds else peak
        return Usage(time.monotonic() - self._start, self._tree.cpu_seconds(), peak / 1e6, mean / 1e6)

    def _has_hits(self) -> bool:
        return any(scan.hits for scan in self._scans)

    def _report_hits(self) -> None:
        for scan in self._scans:
            scan.advance(is_complete=self._tree.ending is not None)
            if hits := scan.hits:
                _say(f"Detected critical problem in logfile {scan.path}")
                _say(f"{scan.path}:{hits[0].number}:{hits[0]}")
                with suppress(OSError), _HITS_FILE.open("ab") as file:
                    file.write(os.fsencode("".join(f"{scan.path}:{hit}\n" for hit in hits)))

    def _save_whereabouts(self, limit: str) -> None:
        from o2flow.ops.jobs.whereabouts import Whereabouts  # most tasks never need the framework

        whereabouts, state = Whereabouts(self._tree.processes()), beside(self._task.log, "state")
        lines = "\n".join([limit, *whereabouts.device_lines()])
        self._note(lines)
        _say(lines)
        write_whole(state, os.fsencode(without_passwords(whereabouts.with_stacks(self._task.log))), kinds.TASK_STATE)
        _say(f"Where each process was is saved in {state}")

    def _drain(self) -> None:
        _say(
            f"Interrupted by {signal.Signals(self._signals[0]).name}: the task gets SIGTERM. A second signal kills it."
        )
        self._tree.terminate()
        deadline = time.monotonic() + _SECONDS_TO_DRAIN
        time.sleep(_FIRST_STEP_SECONDS)
        del self._signals[1:]  # timeout(1) signals a process and then its group, which is one request
        while len(self._signals) == 1 and time.monotonic() < deadline and self._tree.processes():
            self._tree.wait(_FIRST_STEP_SECONDS, self._wake_up)

    def _kill(self) -> None:
        for pid in self._tree.kill(lambda pid: _say(f"killing child {pid}")):
            _say(f"child {pid} cannot be killed")
        if not self._tree.ending:
            self._tree.wait(1, self._wake_up)

    def _conclude(self, is_stopped: bool) -> int:
        task = self._task
        code = self._tree.ending.exit_code if self._tree.ending else 128 + signal.SIGKILL
        verdict = 128 + self._signals[0] if self._signals else 1 if is_stopped else code
        self._note(f"{EXIT_CODE}{code or verdict}")
        if not verdict:
            self._done.write()
            return 0
        if code and (not is_stopped or code != 128 + signal.SIGKILL):
            _say(f"command {task.text} had nonzero exit code {code}")
        if task.print_on_error:
            self._print_log()
        return 0 if task.no_exit_on_error and not is_stopped else verdict

    def _print_log(self) -> None:
        for scan in self._scans:
            offsets = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
            shown = {hit.number + offset for hit in scan.hits for offset in offsets}
            for line in itertools.islice(LogFollower(scan.path).new_lines(is_complete=True), max(shown, default=0)):
                if line.number in shown:
                    _say(f"{scan.path}:{line.number}:{line}")
        _say("----- Last log: -----")
        with suppress(OSError), self._task.log.open("rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        _say("----- End of log -----")

    def _note(self, line: str) -> None:
        """On a line of its own, whatever the task has written last."""
        size = self._log.seek(0, os.SEEK_END)
        is_open = size > 0 and os.pread(self._log.fileno(), 1, size - 1) != b"\n"
        self._log.write(b"\n" * is_open + os.fsencode(f"{without_passwords(line)}\n"))


def _say(line: str) -> None:
    """A closed stdout must not keep the task from being watched."""
    with stdout_may_fail():
        sys.stdout.buffer.write(os.fsencode(f"{without_passwords(line)}\n"))
