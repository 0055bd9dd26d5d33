"""All processes of a run, and what they share: the sockets' directory, the segments and the board."""

import os
import resource
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from o2flow.framework.declaring.common_options import SESSION
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.process import DeviceProcess
from o2flow.framework.driver.timeline import Timeline
from o2flow.framework.driver.warning_lines import WarningLines
from o2flow.framework.log import log
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import NONE, Board, State, Tally, create_board_file
from o2flow.framework.processes.janitor import remove, remove_after_run
from o2flow.framework.processes.launch import Launch
from o2flow.framework.processes.reports import Staged
from o2flow.framework.runtime.segments import create_segment_files

_LONGEST_TEMPORARY_DIRECTORY = 80  # a socket's path has at most 107 bytes, and ours add up to 25


class Fleet:
    def __init__(self, plan: Plan, console: Console, cleanup: ExitStack) -> None:
        self.plan, self._console, self._cleanup = plan, console, cleanup
        self._board_file = create_board_file(len(plan.seats))
        self.board = Board(self._board_file, list(plan.seats))
        self.current: dict[str, DeviceProcess] = {}  # by id
        self.all: list[DeviceProcess] = []  # with those that have been replaced
        self.warnings = WarningLines()
        self.timeline = Timeline(plan, self.board)

    @property
    def living(self) -> list[DeviceProcess]:
        return [process for process in self.current.values() if process.status is None]

    @property
    def staged(self) -> list[Staged]:
        return [output for process in self.current.values() for output in process.staged]

    def start(self, janitor_pipe: int, done_before: Mapping[str, int]) -> None:
        """`done_before` has, by device, how many timeframes a checkpoint holds."""
        plan = self.plan
        _allow_many_files()
        directory = self._cleanup.enter_context(_socket_directory())
        session = plan.configuration[SESSION] or f"dpl_{os.getpid()}"
        pools = {
            seat.id: create_segment_files(f"o2flow:{session}:{seat.id}", plan.credits(seat.device))
            for seat in plan.seats.values()
        }
        for name in plan.seats:
            self._prepare_row(name, done_before.get(plan.seats[name].device, 0))
        slow = {device.name for device in plan.topology.devices if device.prelude}  # to start, so they go first
        for seat in sorted(plan.seats.values(), key=lambda seat: seat.device not in slow):
            files = {owner: pools[owner] for owner in (seat.id, *plan.ids(*plan.topology.producers(seat.device)))}
            self._spawn(Launch(seat.id, plan, str(directory), files, self._board_file, janitor_pipe))
        self.current = {name: self.current[name] for name in plan.seats}

    def restart(self, dead: DeviceProcess, set_aside: tuple[int, ...]) -> None:
        self._spawn(replace(dead.launch, restarts=dead.launch.restarts + 1, set_aside=set_aside))

    def _prepare_row(self, name: str, done: int) -> None:
        seat, row = self.plan.seats[name], self.board[name]
        # A device with a journal counts its timeframes again, as it takes them up.
        counted = 0 if self.plan.keeps_journal(seat.device) else len(range(seat.lane, done, seat.lanes))
        row.tally = Tally(seat.first_timeslice_from(done), counted)
        row.last_shared, row.sent_below, row.confirmed = NONE, done, NONE

    def _spawn(self, launch: Launch) -> None:
        row = self.board[launch.id]
        row.pid = 0
        row.enter(State.STARTING)
        process = self.current[launch.id] = DeviceProcess(launch, self._console, self.warnings)
        self.all.append(process)
        self._cleanup.callback(_clear_away, process)
        log.info("Starting %s on pid %d", self.plan.label(launch.id), process.pid)


def _allow_many_files() -> None:
    """Each lane takes a dozen descriptors."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def _socket_directory() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_TEMPORARY_DIRECTORY:
        parent = "/tmp"
    # Not mkdtemp: the janitor must know the name before the directory exists.
    directory = Path(parent, f"o2flow-{os.urandom(6).hex()}")
    remove_after_run(directory)
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        remove(directory)


def _clear_away(process: DeviceProcess) -> None:
    process.kill()
    for temporary in process.temporaries:
        remove(Path(temporary))
