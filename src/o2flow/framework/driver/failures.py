"""The true cause of a device's death."""

import re
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from o2flow.framework.driver.activity import activity_with_timeframe
from o2flow.framework.driver.process import DeviceProcess
from o2flow.framework.processes.board import NONE, Board

Kind = Literal["bad-input", "python-error", "signal", "out-of-memory", "exit", "stall", "log-line", "driver", "setup"]

_HINTS: dict[int, str] = {
    signal.SIGTERM: "The driver did not send it.",
    signal.SIGXCPU: "It has used up its CPU time (see ulimit -t).",
    signal.SIGBUS: "A mapped file has shrunk, or there was no memory left for a shared page.",
}


@dataclass
class Failure:
    kind: Kind
    cause: str  # a predicate, whose subject is the device
    device: str | None = None  # the id, with its lane
    pid: int | None = None
    signal: str | None = None
    activity: str | None = None
    timeslice: int | None = None
    tf_counter: int | None = None
    python_stack: list[str] = field(default_factory=list)  # innermost frame first
    native_stack: list[str] = field(default_factory=list)
    recovered: bool = False
    monotonic_time: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        return f"{self.device} (pid {self.pid}) {self.cause}" if self.device else self.cause


def out_of_memory_kills() -> int | None:
    """How often the kernel has killed for memory since it started, for the limit of a job as well."""
    try:
        found = re.search(r"^oom_kill (\d+)$", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None


def explain_death(process: DeviceProcess, board: Board, earlier_memory_kills: int | None) -> Failure:
    row, failed = board[process.id], process.failed
    failure = Failure(
        *_cause(process, earlier_memory_kills),
        device=process.id,
        pid=process.pid,
        activity=activity_with_timeframe(board, process.id),
        timeslice=None if row.timeslice == NONE else row.timeslice,
        tf_counter=None if row.tf_counter == NONE else row.tf_counter,
        python_stack=process.log.python_stack(),
        native_stack=process.log.native_stack(),
    )
    if failure.kind in ("signal", "out-of-memory"):
        failure.signal = _signal_name(process.exit_code - 128)
    if failed:
        failure.monotonic_time, failure.python_stack = failed.monotonic_time, failed.stack
    return failure


def _cause(process: DeviceProcess, earlier_memory_kills: int | None) -> tuple[Kind, str]:
    assert process.status is not None
    if process.failed:
        message = process.failed.message
        return ("python-error", f"raised {message}") if process.failed.stack else ("bad-input", f"gave up: {message}")
    if process.stall:
        return "stall", f"was killed by the driver: {process.stall}"
    if process.status >= 0:
        when = "after" if process.has_finished else "ahead of"
        return "exit", f"exited with status {process.status}, {when} the end of its stream"
    number = -process.status
    killed = f"was killed by {_signal_name(number)} ({signal.strsignal(number)})."
    if number != signal.SIGKILL:
        return "signal", f"{killed} {_HINTS.get(number, '')}".strip()
    memory = f"Its memory peaked at {process.peak_memory_mb:.0f} MB."
    kills = out_of_memory_kills()
    if kills is None:
        return "signal", f"{killed} The driver did not send it; a likely sender is the out-of-memory killer. {memory}"
    if kills != earlier_memory_kills:
        return "out-of-memory", f"{killed} This is a likely out-of-memory kill: the kernel has just made one. {memory}"
    return "signal", (
        f"{killed} Neither the driver nor the kernel's out-of-memory killer sent it, "
        f"but a user, or a batch system at one of its limits. {memory}"
    )


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
