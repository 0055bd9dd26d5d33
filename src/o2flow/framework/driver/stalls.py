"""Notices a process that has gone silent, and a workflow in which all only wait."""

from collections import defaultdict
from typing import NamedTuple

from o2flow.framework.driver.activity import activity_with_timeframe
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.log import log
from o2flow.framework.processes.board import State

_WARNING_FRACTION = 0.2
_LEAST_WARNING_SECONDS = 1.0
_LONGEST_STEP_SECONDS = 0.5  # of the driver's clock, so that a suspended job has no stall when it goes on


class Stall(NamedTuple):
    culprit: str | None
    seconds: float
    is_silent: bool  # else all processes are alive and waiting


class StallDetector:
    def __init__(self, fleet: Fleet, limit: float) -> None:
        self._fleet, self._limit = fleet, limit
        self._beats: dict[str, int] = {}
        self._silence: dict[str, float] = defaultdict(float)
        self._progress: list[int] = []
        self._standstill = 0.0
        self._has_warned = False

    def check(self, elapsed: float) -> Stall | None:
        """Warns of a stall in the making, and returns one that has reached the limit."""
        stall = self._longest(min(elapsed, _LONGEST_STEP_SECONDS))
        if not self._limit:
            return None
        if stall.seconds >= self._limit:
            self._has_warned = False
            log.error("The workflow has stalled for %.0f s (--stall-timeout):\n%s", stall.seconds, self._table())
            return stall
        is_long = stall.seconds >= max(self._limit * _WARNING_FRACTION, _LEAST_WARNING_SECONDS)
        if is_long and not self._has_warned:
            subject = f"{stall.culprit} has made" if stall.culprit else "There has been"
            ending = f"a stall of {self._limit:g} s ends the run (--stall-timeout)"
            log.warning("%s no progress for %.0f s, and %s:\n%s", subject, stall.seconds, ending, self._table())
        self._has_warned = is_long
        return None

    def describe(self, stall: Stall) -> str:
        assert stall.culprit
        if not stall.is_silent:
            return f"nothing has moved between it and the other workflow or server for {stall.seconds:.0f} s"
        reason = ", because a signal such as SIGSTOP has stopped it" if self._is_stopped(stall.culprit) else ""
        return f"it has made no progress for {stall.seconds:.0f} s{reason}"

    def activities(self) -> dict[str, str]:
        """Who waits for whom."""
        return {name: self._activity(name) for name in self._fleet.current}

    def _longest(self, step: float) -> Stall:
        board = self._fleet.board
        rows = {process.id: board[process.id] for process in self._fleet.living}
        for name, row in rows.items():
            self._silence[name] = self._silence[name] + step if self._beats.get(name) == row.beat else 0.0
            self._beats[name] = row.beat
        progress = [row.tally.next_timeslice for row in rows.values()]
        is_still = progress == self._progress and all(State(row.state).is_waiting for row in rows.values())
        self._progress, self._standstill = progress, self._standstill + step if is_still else 0.0
        quietest = max(rows, key=self._silence.__getitem__, default=None)
        if quietest and self._silence[quietest] >= min(self._standstill, _LEAST_WARNING_SECONDS):
            return Stall(quietest, self._silence[quietest], is_silent=True)
        outside = [name for name, row in rows.items() if row.state == State.WAITING_FOR_NETWORK]
        return Stall(outside[-1] if outside else None, self._standstill, is_silent=False)

    def _table(self) -> str:
        return "\n".join(f"  {name} is {doing}" for name, doing in self.activities().items())

    def _activity(self, name: str) -> str:
        if self._fleet.current[name].status is not None:
            return "gone"
        doing = activity_with_timeframe(self._fleet.board, name)
        return f"stopped by a signal, and was {doing}" if self._is_stopped(name) else doing

    def _is_stopped(self, name: str) -> bool:
        import psutil  # most runs never need it

        try:
            status = psutil.Process(self._fleet.board[name].pid or self._fleet.current[name].pid).status()
        except psutil.Error:
            return False
        return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
