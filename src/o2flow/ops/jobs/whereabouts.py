"""Where each process of a stuck task is. It is read from outside, so the workflow's driver may be stuck too."""

import json
import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import psutil

from o2flow.framework.driver.activity import activity_with_timeframe
from o2flow.framework.processes.board import Board, State
from o2flow.framework.processes.launch import DEVICE_MODULE, Launch
from o2flow.framework.runtime.signals import SHOW_STACK
from o2flow.ops.jobs.log_scan import LogFollower

_SECONDS_FOR_STACKS = 0.5
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@dataclass(frozen=True)
class _Place:
    process: psutil.Process
    command: list[str]
    status: str
    details: str
    device: str | None = None
    activity: str | None = None  # of one of our devices
    is_waiting: bool = False

    def __str__(self) -> str:
        doing = self.activity or self.status
        if self.activity and self.status in _STOPPED:
            doing = f"stopped by a signal, and was {doing}"
        return f"  {self.device or Path(self.command[0]).name} (pid {self.process.pid}) is {doing}"


class Whereabouts:
    def __init__(self, processes: Sequence[psutil.Process]) -> None:
        places = []
        for process in processes:
            with suppress(psutil.Error):
                places.append(_locate(process))
        # The likeliest culprit comes first.
        self._places = sorted(places, key=lambda place: (place.status not in _STOPPED, place.is_waiting))

    def device_lines(self) -> list[str]:
        return [str(place) for place in self._places if place.device]

    def with_stacks(self, log: Path) -> str:
        """Asks our devices for their Python stacks, which reach the log through their driver."""
        follower = LogFollower(log)
        follower.skip_to_end()
        stacks: dict[str | None, list[str]] = {place.device: [] for place in self._places if place.activity}
        for place in self._places:
            if place.activity:
                with suppress(psutil.Error):
                    place.process.send_signal(SHOW_STACK)
        if stacks:
            time.sleep(_SECONDS_FOR_STACKS)
            for line in follower.new_lines(is_complete=True):
                if line.device in stacks and not line.level:
                    stacks[line.device].append(line.text)
        rows = []
        for place in sorted(self._places, key=lambda place: not place.device):
            stack = stacks[place.device] if place.activity else []
            rows += [str(place).strip(), *(f"    {row}" for row in (shlex.join(place.command), place.details, *stack))]
        return "".join(f"{row}\n" for row in rows)


def _locate(process: psutil.Process) -> _Place:
    command, status = process.cmdline() or [process.name()], process.status()
    details = (
        f"{status}, parent {process.ppid()}, {sum(process.cpu_times()[:2]):.1f} s of CPU, "
        f"{process.memory_info().rss / 1e6:.0f} MB"
    )
    with suppress(OSError):
        if (function := Path(f"/proc/{process.pid}/wchan").read_text()) != "0":
            details += f", in the kernel's {function}"
    place = _Place(process, command, status, details)
    if "--id" not in command[:-1]:  # which O2's devices have too
        return place
    device = command[command.index("--id") + 1]
    if DEVICE_MODULE in command:
        with suppress(OSError, ValueError, KeyError):  # another version's, or one that is just starting
            board = _board_of(process.pid)
            if board[device].pid != process.pid:  # it has not taken its row yet, or is that device's --child-driver
                return place if board[device].pid else replace(place, device=device)
            activity, is_waiting = activity_with_timeframe(board, device), State(board[device].state).is_waiting
            return replace(place, device=device, activity=activity, is_waiting=is_waiting)
    return replace(place, device=device, is_waiting=status == psutil.STATUS_SLEEPING)


def _board_of(pid: int) -> Board:
    """A device's stdin still holds its Launch, which says where the board is."""
    files = Path(f"/proc/{pid}/fd")
    if not (files / "0").is_file():
        raise ValueError("no launch")
    launch = msgspec.convert(json.loads((files / "0").read_bytes()), Launch)
    file = os.open(files / str(launch.board_file), os.O_RDWR)
    try:
        return Board(file, list(launch.plan.seats))
    finally:
        os.close(file)
