"""Which device has set the pace of a run: the one that needs most time per timeframe when nothing holds it up.

A device that overlaps timeframes waits for its GPU whether or not it could take more. While no input is waiting, its
time is therefore only an upper limit, and counts only if no other device comes near it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from o2flow.framework.log import log
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import Board, Row

_NEAR = 0.85


class Pace(NamedTuple):
    device: str
    lanes: int
    timeframes: int
    ms_per_timeframe: float  # with all its lanes at work
    least_ms: float  # without the time in which it was short of input
    busy_share: float  # of the time from its first timeframe to its last

    def __str__(self) -> str:
        lanes = f" in {self.lanes} lanes" * (self.lanes > 1)
        return f"{self.device} set the pace, at {self.ms_per_timeframe:.2f} ms per timeframe{lanes}"


def pace_of(plan: Plan, board: Board) -> Pace | None:
    """None if no timeframe has come through."""
    return max(
        _paces(plan, board),
        key=lambda pace: pace.timeframes * max(pace.least_ms, _NEAR * pace.ms_per_timeframe),
        default=None,
    )


def log_pace(plan: Plan, board: Board) -> None:
    if pace := pace_of(plan, board):
        others = (
            f"{each.device} {'at most ' * (each.least_ms < each.ms_per_timeframe)}{each.ms_per_timeframe:.2f}"
            for each in _paces(plan, board)
            if each != pace
        )
        log.info("%s%s", pace, f". The others took: {listed}" if (listed := ", ".join(others)) else "")


def _paces(plan: Plan, board: Board) -> Iterator[Pace]:
    """Lanes take turns, so all wait for the slowest."""
    for device in plan.topology.devices:
        if rows := [board[name] for name in plan.ids(device.name) if board[name].ends]:
            most = max(_milliseconds(row, row.busy_seconds) for row in rows) / len(rows)
            least = max(_milliseconds(row, row.busy_seconds - row.starved_seconds) for row in rows) / len(rows)
            span = sum(row.last_end - row.first_end for row in rows)
            share = sum(row.busy_seconds for row in rows) / span if span else 1.0
            yield Pace(device.name, len(rows), sum(row.ends for row in rows), most, least, share)


def _milliseconds(row: Row, seconds: float) -> float:
    """The first timeframe, which also takes in conditions and fresh memory, counts only if it is the only one."""
    return float(1e3 * (seconds / (row.ends - 1) if row.ends > 1 else row.first_busy_seconds))
