"""The driver's loop: notices deaths, stalls and signals, and steers the run through its phases."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import ERROR_POLICY, STALL_TIMEOUT, TIMEOUT
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.events import Events
from o2flow.framework.driver.failures import explain_death, out_of_memory_kills
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.process import DeviceProcess
from o2flow.framework.driver.restarts import Restarts
from o2flow.framework.driver.run_files import RunFiles
from o2flow.framework.driver.stalls import Stall, StallDetector
from o2flow.framework.driver.summary import log_crash
from o2flow.framework.log import log
from o2flow.framework.processes.board import Phase
from o2flow.framework.runtime.signals import SHOW_STACK

_TICK_SECONDS = 0.1
_SECONDS_UNTIL_SIGKILL = 1.0
_SECONDS_FOR_A_STACK = 0.2
_MEMORY_KILL_SECONDS = 5.0  # a kill for memory counts as ours if the kernel made it at most twice this long ago


class Watch:
    def __init__(self, fleet: Fleet, events: Events, console: Console, outcome: Outcome, files: RunFiles) -> None:
        self._fleet, self._board, self._files = fleet, fleet.board, files
        self._events, self._console, self._outcome = events, console, outcome
        self._configuration = fleet.plan.configuration
        self._stalls = StallDetector(fleet, self._configuration[STALL_TIMEOUT])
        self._restarts = Restarts(fleet)
        self._start = self._last_tick = self._last_count = time.monotonic()
        self._memory_kills = [out_of_memory_kills()] * 2
        self._kill_time = 0.0
        self._with_files = fleet.plan.ids(*(each.name for each in fleet.plan.topology.devices if not each.is_stateless))

    def until_all_have_ended(self, observers: Sequence[Callable[[], None]]) -> None:
        """Or all but those that wait for the publishing. The observers are called ten times a second."""
        while (living := self._fleet.living) and not self._awaits_publishing(living):
            self._events.listen_to(pipe for process in living for pipe in (process.output, process.reports))
            self._events.handle(_TICK_SECONDS)
            self._obey_signals()
            for process in living:
                if process.notice_end() and process.has_crashed:
                    self._on_crash(process)
            if (elapsed := time.monotonic() - self._last_tick) >= _TICK_SECONDS:
                self._last_tick += elapsed
                self._tick(elapsed)
                for observe in observers:
                    observe()
            self._check_files()
            self._steer()

    def _awaits_publishing(self, living: Sequence[DeviceProcess]) -> bool:
        return self._board.phase == Phase.QUITTING and all(process.outlasts_publishing for process in living)

    def _obey_signals(self) -> None:
        signals, outcome = self._events.quit_signals, self._outcome
        if signals and not outcome.interruption:
            outcome.interruption = signals[0]
            if self._board.phase == Phase.RUNNING and not outcome.fatal_failures:
                outcome.ending = "interrupted"
                name = signals[0].name
                self._drain(f"Interrupted by {name}: draining. A second signal stops at once.", f"{name} has ended it")
        if len(signals) > 1 and outcome.ending != "forced":
            log.warning("Forceful exit requested.")
            outcome.ending, self._board.phase, self._kill_time = "forced", Phase.ABORTING, 0.0

    def _on_crash(self, process: DeviceProcess) -> None:
        failure = explain_death(process, self._board, self._memory_kills[0])
        self._outcome.failures.append(failure)
        log_crash(process, failure)
        failure.recovered = self._restarts.recover(process, failure)

    def _tick(self, elapsed: float) -> None:
        if self._last_tick - self._last_count > _MEMORY_KILL_SECONDS:
            self._last_count, self._memory_kills = self._last_tick, [self._memory_kills[1], out_of_memory_kills()]
        timeout = self._configuration[TIMEOUT]
        if timeout and self._last_tick - self._start > timeout and self._is_reading():
            self._outcome.ending = "timeout"
            self._drain("Timout ellapsed. Requesting to quit.", "--timeout has ended it")
        if self._board.phase != Phase.ABORTING and (stall := self._stalls.check(elapsed)):
            self._end_stall(stall)

    def _is_reading(self) -> bool:
        sources = self._fleet.plan.topology.sources
        return self._board.phase == Phase.RUNNING and not all(self._board[name].has_stopped_reading for name in sources)

    def _end_stall(self, stall: Stall) -> None:
        self._outcome.stalled = self._stalls.activities()
        if not stall.culprit:
            if not self._outcome.fatal_failures:
                self._outcome.fail(f"All devices have waited for each other for {stall.seconds:.0f} s")
            self._abort()
            return
        culprit = self._fleet.current[stall.culprit]
        culprit.stall = self._stalls.describe(stall)
        if stall.is_silent and (pid := self._board[culprit.id].pid):  # it has its handlers once it has given its pid
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == culprit.pid:
                    os.kill(pid, SHOW_STACK)
            self._events.handle_for(_SECONDS_FOR_A_STACK)
        culprit.kill()
        if culprit.has_crashed:
            self._on_crash(culprit)

    def _check_files(self) -> None:
        """Sources wait until those that read or write files have named them."""
        if self._board.phase == Phase.ABORTING or not all(
            self._fleet.current[name].is_ready for name in self._with_files
        ):
            return
        try:
            self._files.take_up_news()
        except UserError as error:
            self._outcome.fail(str(error))
            self._abort()
        else:
            self._board.heading.may_start = True

    def _steer(self) -> None:
        phase, outcome = self._board.phase, self._outcome
        if phase == Phase.ABORTING:
            if time.monotonic() >= self._kill_time:
                for process in self._fleet.living:
                    process.send_signal(signal.SIGKILL)
        elif outcome.fatal_failures:
            is_over = outcome.interruption or all(process.has_finished for process in self._fleet.living)
            if phase != Phase.QUITTING and (self._configuration[ERROR_POLICY] == "quit" or is_over):
                self._abort()
        elif self._console.error and phase == Phase.RUNNING:  # Ctrl-C also ends a `tee`, and must still drain
            outcome.fail(f"Cannot write the log to {self._console.name}: {self._console.error.strerror}")
            self._abort()
        elif phase in (Phase.RUNNING, Phase.DRAINING) and all(
            process.has_finished for process in self._fleet.current.values()
        ):
            log.info("Quitting")
            self._fleet.timeline.note_closed()
            self._board.phase = Phase.QUITTING

    def _drain(self, line: str, why_cut: str) -> None:
        self._board.heading.why_draining = why_cut.encode()
        self._board.phase = Phase.DRAINING
        log.info("%s\nQUIT_REQUESTED", line)

    def _abort(self) -> None:
        if self._board.phase == Phase.ABORTING:
            return
        log.info("QUIT_REQUESTED")
        self._board.phase, self._kill_time = Phase.ABORTING, time.monotonic() + _SECONDS_UNTIL_SIGKILL
        for process in self._fleet.living:
            process.send_signal(signal.SIGTERM)
