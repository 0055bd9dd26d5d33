"""The figures of a running process, for the progress display and for the metrics."""

from typing import NamedTuple

from o2flow.framework.driver.activity import activity
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.processes.board import NONE


class Sample(NamedTuple):
    timeframes: int
    queue: int  # sent to it, and not yet taken in hand
    memory_mb: float  # resident, with the shared memory that it has touched
    cpu_seconds: float
    activity: str


def sample_processes(fleet: Fleet) -> dict[str, Sample]:
    import psutil  # a short run never needs it

    samples = {}
    for process in fleet.living:
        row = fleet.board[process.id]
        try:
            status = psutil.Process(row.pid or process.pid)
            memory, times = status.memory_info().rss, status.cpu_times()
        except psutil.Error:
            continue
        samples[process.id] = Sample(
            row.tally.handled + row.tally.dropped,
            _queue(fleet, process.id),
            round(memory / 1e6, 1),
            round(times.user + times.system, 2),
            activity(fleet.board, process.id),
        )
    return samples


def _queue(fleet: Fleet, process_id: str) -> int:
    plan, board = fleet.plan, fleet.board
    seat, row = plan.seats[process_id], board[process_id]
    producers = plan.topology.producers(seat.device)
    sent = min((max(board[name].sent_below for name in plan.ids(producer)) for producer in producers), default=0)
    taken = max(row.sent_below, 0 if row.timeslice == NONE else row.timeslice + 1)
    return len(range(seat.first_timeslice_from(taken), sent, seat.lanes))
