"""Which device has set the pace of a run: the one that needs most time per timeframe when nothing holds it up."""

from collections.abc import Iterator
from typing import NamedTuple

from o2flow.framework.log import log
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import Board, Row


class Pace(NamedTuple):
    device: str
    lanes: int
    timeframes: int
    ms_per_timeframe: float  # with all its lanes at work
    busy_share: float  # of the time from its first timeframe to its last
    is_lower_limit: bool  # It overlaps timeframes, and what it did while it was short of input is unknown.

    def __str__(self) -> str:
        lanes = f" in {self.lanes} lanes" * (self.lanes > 1)
        return f"{self.device} set the pace, at {self.ms_per_timeframe:.2f} ms per timeframe{lanes}"


def pace_of(plan: Plan, board: Board) -> Pace | None:
    """None if no timeframe has come through."""
    return max(_paces(plan, board), key=lambda pace: pace.ms_per_timeframe * pace.timeframes, default=None)


def log_pace(plan: Plan, board: Board) -> None:
    if pace := pace_of(plan, board):
        others = (
            f"{each.device} {'at least ' * each.is_lower_limit}{each.ms_per_timeframe:.2f}"
            for each in _paces(plan, board)
            if each != pace
        )
        log.info("%s%s", pace, f". The others took: {listed}" if (listed := ", ".join(others)) else "")


def _paces(plan: Plan, board: Board) -> Iterator[Pace]:
    for device in plan.topology.devices:
        if rows := [board[name] for name in plan.ids(device.name) if board[name].ends]:
            seconds = max(map(_busy_per_timeframe, rows)) / len(rows)  # Lanes take turns, so all wait for the slowest.
            span = sum(row.last_end - row.first_end for row in rows)
            share = sum(row.busy_seconds for row in rows) / span if span else 1.0
            is_lower_limit = any(row.has_been_excused for row in rows)
            yield Pace(device.name, len(rows), sum(row.ends for row in rows), 1e3 * seconds, share, is_lower_limit)


def _busy_per_timeframe(row: Row) -> float:
    """The first timeframe, which also takes in conditions and fresh memory, counts only if it is the only one."""
    return float(row.busy_seconds / (row.ends - 1) if row.ends > 1 else row.first_busy_seconds)
