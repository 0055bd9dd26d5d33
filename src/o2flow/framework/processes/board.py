"""A page of shared memory on which each process notes what it is doing.

A note costs no system call and outlives its writer. So the driver knows what a dead or frozen device had in hand, and
a restarted one knows where to go on.
"""

import ctypes
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

from o2flow.framework.processes.memory_files import create_memory_file

T = TypeVar("T")

NONE = -1
_MOST_STAGES, _MOST_COUNTS = 64, 12
_STAGE_NAME_BYTES, _CUT_BYTES = 24, 184  # with these, rows share no cache line


class Phase(IntEnum):
    RUNNING = 0
    DRAINING = 1  # sources stop reading
    QUITTING = 2  # all devices have finished, and may exit
    ABORTING = 3
    PUBLISHED = 4  # the outputs have their names


class State(IntEnum):
    STARTING = 0
    READING = 1
    PROCESSING = 2
    TAKING_CONDITIONS = 3
    FETCHING_CONDITIONS = 4
    RECOVERING = 5
    FINISHING = 6
    PAUSING = 7
    WAITING_FOR_INPUT = 8
    WAITING_FOR_CONSUMER = 9
    WAITING_FOR_CONDITIONS = 10
    WAITING_FOR_RATE_LIMIT = 11
    WAITING_FOR_SOURCE = 12
    WAITING_FOR_NETWORK = 13
    WAITING_FOR_START = 14
    IDLE = 15

    @property
    def is_waiting(self) -> bool:
        return self >= State.WAITING_FOR_INPUT


class Tally(ctypes.Structure):
    """Assigned as a whole, so that no kill leaves it half changed."""

    _fields_ = (
        ("next_timeslice", ctypes.c_int64),  # the first that the seat has not finished
        ("handled", ctypes.c_int64),
        ("dropped", ctypes.c_int64),
    )


class _StageTime(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * _STAGE_NAME_BYTES), ("total", ctypes.c_double))


class _Count(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * _STAGE_NAME_BYTES), ("total", ctypes.c_int64))


def _totals_by_name(slots: Iterable[_StageTime | _Count]) -> dict[str, Any]:
    return {slot.name.decode(): slot.total for slot in slots if slot.name}


def _add_by_name(slots: ctypes.Array[Any], amounts: Mapping[str, float]) -> None:
    totals = _totals_by_name(slots)
    totals |= {name: totals.get(name, 0) + amount for name, amount in amounts.items()}
    for index, (name, total) in enumerate(totals.items()):
        slots[index] = (name.encode(), total)


class Row(ctypes.Structure):
    busy_since: float
    _fields_ = (
        ("pid", ctypes.c_int64),  # of the device itself, not of a --child-driver
        ("beat", ctypes.c_int64),  # rises with every step, and while the process waits
        ("state", ctypes.c_int64),
        ("awaited", ctypes.c_int64),  # the row of the process that it waits for
        ("timeslice", ctypes.c_int64),  # in hand
        ("tf_counter", ctypes.c_int64),
        ("last_shared", ctypes.c_int64),  # the latest timeslice that the seat has put into shared memory
        ("sent_below", ctypes.c_int64),
        ("has_stopped_reading", ctypes.c_int64),
        ("why_cut", ctypes.c_char * _CUT_BYTES),  # of a source that has stopped ahead of its data's end
        ("confirmed", ctypes.c_int64),  # of a last device that hands its timeframes on; NONE for the others
        ("is_confirmed", ctypes.c_int64),
        ("tally", Tally),
        ("first_end", ctypes.c_double),  # when it finished its first timeframe, by time.monotonic; 0 until then
        ("last_end", ctypes.c_double),
        ("ends", ctypes.c_int64),
        ("busy_since", ctypes.c_double),  # the last end, and later by as long as others have held it up since
        ("first_busy_seconds", ctypes.c_double),
        ("busy_seconds", ctypes.c_double),  # for the later timeframes
        ("starved_seconds", ctypes.c_double),  # of those: it overlaps timeframes, and no further one was waiting
        ("shared_bytes", ctypes.c_int64),  # that it has filled in its segments
        ("share_read", ctypes.c_double),  # of a source's input; 0 if it cannot tell
        ("counts", _Count * _MOST_COUNTS),  # of what it has made, such as tracks
        ("work_seconds", ctypes.c_double),  # in the device's own code, for all its timeframes
        ("waited_seconds", ctypes.c_double),  # in calls that this code has made
        ("stages", _StageTime * _MOST_STAGES),  # of its algorithm, in the order in which they first ran
    )

    def enter(self, state: State, timeslice: int = NONE, tf_counter: int = NONE) -> None:
        self.state, self.timeslice, self.tf_counter = state, timeslice, tf_counter
        self.beat += 1

    def timed(self, work: Callable[..., T], *arguments: object) -> T:
        start, waited = time.perf_counter(), self.waited_seconds
        result = work(*arguments)
        self.work_seconds += time.perf_counter() - start - (self.waited_seconds - waited)
        return result

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For a wait inside `timed`."""
        start = time.perf_counter()
        yield
        self.waited_seconds += time.perf_counter() - start

    def note_end(self) -> None:
        self.last_end = time.monotonic()
        busy, self.busy_since = max(self.last_end - self.busy_since, 0.0), self.last_end
        if self.ends:
            self.busy_seconds += busy
        else:
            self.first_end, self.first_busy_seconds = self.last_end, busy
        self.ends += 1

    def note_begin(self) -> None:
        self.busy_since = time.monotonic()

    def note_held_up(self, since: float) -> None:
        """After a wait that a faster neighbour would have spared it."""
        self.busy_since = min(self.busy_since + (now := time.monotonic()) - since, now)

    def counted(self) -> dict[str, int]:
        return _totals_by_name(self.counts)

    def add_counts(self, numbers: Mapping[str, int]) -> None:
        _add_by_name(self.counts, numbers)

    def stage_milliseconds(self) -> dict[str, float]:
        return _totals_by_name(self.stages)

    def add_stage_times(self, milliseconds: Mapping[str, float]) -> None:
        _add_by_name(self.stages, milliseconds)


class _Heading(ctypes.Structure):
    """What the driver tells all."""

    _fields_ = (
        ("phase", ctypes.c_int64),
        ("may_start", ctypes.c_int64),  # the devices' files are checked, so sources may read
        ("why_draining", ctypes.c_char * _CUT_BYTES),
    )


def create_board_file(seats: int) -> int:
    file = create_memory_file("o2flow:board")
    os.ftruncate(file, (seats + 1) * ctypes.sizeof(Row))
    return file


class Board:
    def __init__(self, file: int, ids: Sequence[str]) -> None:
        memory = mmap.mmap(file, 0)
        self.ids = list(ids)
        self.heading = _Heading.from_buffer(memory)
        self._rows = {name: Row.from_buffer(memory, (index + 1) * ctypes.sizeof(Row)) for index, name in enumerate(ids)}

    def __getitem__(self, process_id: str) -> Row:
        return self._rows[process_id]

    @property
    def phase(self) -> int:
        return int(self.heading.phase)

    @phase.setter
    def phase(self, phase: int) -> None:
        self.heading.phase = phase

    def shared_bytes(self) -> int:
        return sum(row.shared_bytes for row in self._rows.values())

    def why_cut(self, sources: Iterable[str]) -> str | None:
        return next((why.decode() for name in sources if (why := self[name].why_cut)), None)

    def awaited_by(self, process_id: str) -> str | None:
        row = self[process_id]
        awaited = row.awaited
        return self.ids[awaited] if awaited != NONE and State(row.state).is_waiting else None
