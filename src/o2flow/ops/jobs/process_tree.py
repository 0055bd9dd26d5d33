"""A command and all that it starts, however they detach themselves.

A forked keeper starts the command and adopts its orphans. So the tree is exactly the keeper's descendants: the wrapper
itself may have inherited other children from a shell. The keeper also ends the tree if the wrapper is killed.
"""

import json
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

import psutil

from o2flow.framework.processes.parent_death import adopt_orphans, die_with_parent

_JANITOR = re.compile(r"o2flow/framework/.*janitor\.py$")
_SECONDS_FOR_JANITORS, _SECONDS_TO_DIE = 3.0, 10.0
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them


class Ending(NamedTuple):
    exit_code: int  # 128 + the signal, as in a shell
    largest_process_bytes: int


class ProcessTree:
    def __init__(self, command: Sequence[str], output: int) -> None:
        self._news, write_end = os.pipe()
        wrapper = os.getpid()
        if not (keeper := os.fork()):
            _keep(command, output, write_end, wrapper)
        os.close(write_end)
        self._keeper = psutil.Process(keeper)
        self.ending: Ending | None = None  # of the command itself

    def wait(self, seconds: float, wake_up: int) -> None:
        """Until the command ends, or there is something to read on `wake_up`."""
        ready, _, _ = select.select([wake_up] if self.ending else [wake_up, self._news], [], [], max(seconds, 0))
        if wake_up in ready:
            os.read(wake_up, 4096)
        if self._news in ready:
            news = os.read(self._news, 4096)
            self.ending = Ending(*json.loads(news)) if news else Ending(128 + signal.SIGKILL, 0)

    def processes(self) -> list[psutil.Process]:
        return _living_descendants(self._keeper)

    def cpu_seconds(self) -> float:
        """Of the living, and of the dead through whoever has reaped them."""
        total = 0.0
        for process in (self._keeper, *self.processes()):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def memory_bytes(self) -> int:
        """A page that several processes share counts once."""
        total = 0
        for process in self.processes():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total

    def terminate(self) -> None:
        """SIGTERM to all, as from a batch system, at which a workflow drains."""
        for process in self.processes():
            with suppress(psutil.Error):
                process.terminate()

    def kill(self, announce: Callable[[int], object]) -> list[int]:
        """Returns the processes that would not die."""
        return _kill_descendants(self._keeper, announce)

    def release(self) -> None:
        """Whatever is left runs on."""
        self._keeper.kill()
        self._keeper.wait()
        os.close(self._news)


def _keep(command: Sequence[str], output: int, news: int, wrapper: int) -> NoReturn:
    def end_all(*_: object) -> None:
        if os.getppid() != wrapper:  # a batch system signals all processes, and then the wrapper decides
            _kill_descendants(psutil.Process(), lambda _: None)
            os._exit(1)

    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        adopt_orphans()
        signal.signal(signal.SIGTERM, end_all)
        die_with_parent(wrapper, signal.SIGTERM)
        os.write(news, json.dumps(_run(command, output)).encode())
        with suppress(ChildProcessError):
            while True:
                os.wait()
        while True:  # the wrapper still reads the CPU time
            signal.pause()
    finally:
        os._exit(1)


def _run(command: Sequence[str], output: int) -> Ending:
    try:
        task = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0)
    except OSError as error:
        os.write(output, os.fsencode(f"[ERROR] Cannot run {command[0]}: {error.strerror}\n"))
        return Ending(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE, 0)
    largest = 0
    while task.returncode is None:
        pid, status, usage = os.wait4(-1, 0)
        largest = max(largest, usage.ru_maxrss * 1024)
        if pid == task.pid:
            task.returncode = os.waitstatus_to_exitcode(status)
    return Ending(task.returncode if task.returncode >= 0 else 128 - task.returncode, largest)


def _living_descendants(keeper: psutil.Process) -> list[psutil.Process]:
    living = []
    with suppress(psutil.Error):
        for process in keeper.children(recursive=True):
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    living.append(process)
    return living


def _kill_descendants(keeper: psutil.Process, announce: Callable[[int], object]) -> list[int]:
    """In rounds, since a process may fork meanwhile. A driver's janitor first gets to remove the run's files."""
    start, killed = time.monotonic(), set()
    # A process that is handed to the keeper during one look at the tree can be missed by it.
    while living := _living_descendants(keeper) or _living_descendants(keeper):
        if (elapsed := time.monotonic() - start) > _SECONDS_TO_DIE:
            break
        for process in living:
            with suppress(psutil.Error):
                is_janitor = _JANITOR.search(" ".join(process.cmdline()))
                if process not in killed and (not is_janitor or elapsed > _SECONDS_FOR_JANITORS):
                    process.kill()
                    killed.add(process)
                    announce(process.pid)
        time.sleep(0.02)
    return [process.pid for process in living]
