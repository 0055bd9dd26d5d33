"""--max-restarts: which deaths a run outlives."""

from collections import Counter

from o2flow.framework.declaring.common_options import MAX_RESTARTS
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.process import DeviceProcess
from o2flow.framework.log import log
from o2flow.framework.processes.board import Phase, State

_DEATHS_TO_SET_ASIDE = 2


class Restarts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._limit = fleet, fleet.plan.configuration[MAX_RESTARTS]
        self._deaths: Counter[tuple[str, int]] = Counter()

    def recover(self, dead: DeviceProcess, failure: Failure) -> bool:
        phase, row = self._fleet.board.phase, self._fleet.board[dead.id]
        if not self._limit or phase == Phase.ABORTING:
            return False
        was_processing = row.state == State.PROCESSING
        if refusal := self._refusal(dead, failure, was_processing):
            log.error("%s is not restarted: %s.", dead.id, refusal)
            return False
        if phase == Phase.QUITTING:
            log.warning("%s had done all its work, so the run goes on.", dead.id)
            return True
        set_aside = dead.launch.set_aside
        if was_processing:
            self._deaths[dead.id, row.timeslice] += 1
            if self._deaths[dead.id, row.timeslice] == _DEATHS_TO_SET_ASIDE:
                log.warning("Timeslice %d has killed %s twice, and will be set aside.", row.timeslice, dead.id)
                set_aside += (row.timeslice,)
        log.warning("Restarting %s (%d of --max-restarts %d).", dead.id, dead.launch.restarts + 1, self._limit)
        self._fleet.restart(dead, set_aside)
        return True

    def _refusal(self, dead: DeviceProcess, failure: Failure, was_processing: bool) -> str | None:
        if not self._fleet.plan.may_restart(dead.device):
            return "readers, writers and devices that keep state need --resume instead"
        if failure.kind == "bad-input" and not was_processing:
            return "its error lies in no timeframe, and would come again"
        if dead.launch.restarts >= self._limit:
            return f"it has used up --max-restarts {self._limit}"
        return None
