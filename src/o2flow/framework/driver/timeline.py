"""When the timeframes of a run were finished, by all its last devices."""

import time
from typing import NamedTuple

from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import Board

_MOST_POINTS = 2000


class Point(NamedTuple):
    seconds: float  # from the driver's start to the end of a timeframe
    timeframes: int  # with that one


class Timeline:
    def __init__(self, plan: Plan, board: Board) -> None:
        ends = (device.name for device in plan.topology.devices if not plan.topology.consumers(device.name))
        self._lanes = [[board[name] for name in plan.ids(device)] for device in ends]
        self._start = time.monotonic()
        self._points: list[Point] = []
        self.closed_seconds: float | None = None  # when all devices had finished, and closed their files

    def note_closed(self) -> None:
        self.closed_seconds = time.monotonic() - self._start

    def tick(self) -> None:
        """The devices note the times, so those do not depend on when this is called."""
        if not all(any(row.last_end for row in rows) for rows in self._lanes):
            return
        points = self._points
        if not points:
            first_end = max(min(row.first_end for row in rows if row.first_end) for rows in self._lanes)
            points.append(Point(first_end - self._start, 1))
        finished = [sum(row.tally.handled + row.tally.dropped for row in rows) for rows in self._lanes]
        if (least := min(finished)) > points[-1].timeframes:
            slowest = (rows for rows, count in zip(self._lanes, finished, strict=True) if count == least)
            points.append(Point(max(row.last_end for rows in slowest for row in rows) - self._start, least))
        if len(points) > _MOST_POINTS:
            del points[1:-1:2]

    def points(self) -> list[Point]:
        """Up to now."""
        self.tick()
        return self._points
