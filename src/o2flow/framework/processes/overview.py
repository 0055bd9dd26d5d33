"""A run as a device may show it: the graph, and where the time has gone."""

from collections import defaultdict
from dataclasses import dataclass

from o2flow.framework.declaring.graphs import edges
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.board import Board


@dataclass(frozen=True)
class DeviceTimes:
    """Means per timeframe, in ms."""

    name: str
    lanes: int
    timeframes: int
    milliseconds: float  # in the device's own code, on its main thread
    stages: dict[str, float]


@dataclass(frozen=True)
class Link:
    producer: str
    consumer: str
    data: tuple[str, ...]


@dataclass(frozen=True)
class Overview:
    devices: tuple[DeviceTimes, ...]  # producers ahead of their consumers
    links: tuple[Link, ...]


def make_overview(plan: Plan, board: Board) -> Overview:
    devices = []
    for name in dict.fromkeys(seat.device for seat in plan.seats.values()):
        rows = [board[process] for process in plan.ids(name)]
        timeframes = sum(row.tally.handled for row in rows)
        share = 1 / timeframes if timeframes else 0.0
        stages: defaultdict[str, float] = defaultdict(float)
        for row in rows:
            for stage, milliseconds in row.stage_milliseconds().items():
                stages[stage] += milliseconds * share
        work = 1e3 * sum(row.work_seconds for row in rows) * share
        devices.append(DeviceTimes(name, len(rows), timeframes, work, dict(stages)))
    return Overview(tuple(devices), tuple(Link(start, end, tuple(data)) for start, end, data in edges(plan)))
