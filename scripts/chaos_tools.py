"""What the chaos runs of a pipe and of `o2flow reco` share."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE_SECONDS = 120
TOO_LATE = "came too late, and were repeated earlier"
# What each blow must be reported as.
SIGNALS = {"SIGKILL": "signal", "SIGTERM": "signal", "SIGSEGV": "signal", "SIGSTOP": "stall"}


class WrongEndingError(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise WrongEndingError(complaint)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        require(time.monotonic() < deadline, complaint)
        time.sleep(0.005)


class WatchedRun:
    driver: psutil.Popen
    log_file: Path
    processes: list[psutil.Process]

    @property
    def log(self) -> str:
        return self.log_file.read_text() if self.log_file.exists() else ""

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log or self.driver.poll() is not None, f"the log never had '{text}'")

    def process_of(self, victim: str, choose: Callable[[list[psutil.Process]], psutil.Process]) -> psutil.Process:
        if victim == "driver":
            return self.driver
        pids = {name: int(pid) for name, pid in re.findall(r"Starting (\S+) on pid (\d+)", self.log)}
        if victim == "janitor":
            return next(process for process in self.processes if process.pid not in pids.values())
        lanes = [pid for name, pid in pids.items() if name.split("_t")[0] == victim]
        return choose([process for process in self.processes if process.pid in lanes])

    def finish(self) -> int:
        """Checks that the run ends, and leaves no process behind."""
        try:
            wait_until(lambda: self.driver.poll() is not None, "the driver hangs")
            for pid in re.findall(r"Restarting .*\n.*Starting \S+ on pid (\d+)", self.log):
                require(not psutil.pid_exists(int(pid)), "a restarted process is left")
            wait_until(lambda: not any(map(is_alive, self.processes)), "a process is left")
        finally:
            self.abandon()
        return int(self.driver.returncode)

    def abandon(self) -> None:
        for process in (self.driver, *self.processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
