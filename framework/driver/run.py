"""Runs a merged workflow, from the start of its processes to the published output files."""

import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.files.access import writing
from o2flow.framework.common_options import COMPLETION_POLICY, MIN_FAILURE_LEVEL, REPORT, RESUME, SEVERITY
from o2flow.framework.driver.accounts import count_timeframes
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.events import Events
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.metrics import Metrics
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.progress import showing_progress
from o2flow.framework.driver.report import write_report
from o2flow.framework.driver.summary import log_accounts, log_causes, log_summary, log_verdict
from o2flow.framework.driver.watch import Watch
from o2flow.framework.janitor import running_janitor
from o2flow.framework.log import FAILURE_LEVELS, log, start_driver_log
from o2flow.framework.plan import Plan

if TYPE_CHECKING:
    from o2flow.framework.checkpoint import Checkpoint

_TIMEOUT_EXIT_CODE = 124  # as timeout(1) has it


def run_workflow(plan: Plan) -> int:
    """Return the exit code."""
    console, events = Console(), Events()
    start_driver_log(plan.configuration[SEVERITY], console.write)
    if ignored := plan.configuration.ignored_keys:
        log.info("These keys have no meaning in o2flow and are ignored: %s", ", ".join(ignored))
    if plan.configuration.clock.starts_in_seconds:
        log.warning("HBFUtils.startTime is in ms, and so lies in 1970. If it is meant in seconds, append 000.")
    with running_janitor() as janitor_pipe, ExitStack() as cleanup:
        outcome = _Run(Fleet(plan, console, cleanup), console, events).to_its_end(janitor_pipe)
    if console.error and outcome.fatal_failures:
        print(f"[ERROR] First failure: {outcome.fatal_failures[0]}", file=sys.stderr)
    if plan.configuration[COMPLETION_POLICY] == "wait" and outcome.ending == "finished":
        log.info("The data has ended. With --completion-policy wait, the driver stays until SIGINT or SIGTERM.")
        while not events.quit_signals:
            events.handle(1)
    assert outcome.exit_code is not None
    return outcome.exit_code


class _Run:
    def __init__(self, fleet: Fleet, console: Console, events: Events) -> None:
        self._fleet, self._console, self._events = fleet, console, events
        self._configuration = fleet.plan.configuration
        self._outcome, self._start = Outcome(), time.monotonic()
        self._checkpoint: Checkpoint | None = None

    def to_its_end(self, janitor_pipe: int) -> Outcome:
        try:
            self._write_report()  # fails early if it must, and leaves no older report behind a killed driver
            self._fleet.start(janitor_pipe, self._open_checkpoint())
            self._watch()
            self._judge()
            self._publish()
        except (UserError, OSError) as error:
            self._outcome.fail(str(error))
            for process in self._fleet.living:
                process.send_signal(signal.SIGKILL)
                process.kill()
        self._conclude()
        return self._outcome

    def _open_checkpoint(self) -> dict[str, int]:
        if not self._configuration[RESUME]:
            return {}
        from o2flow.framework.checkpoint import Checkpoint  # needs numpy

        checkpoint = Checkpoint(self._fleet.plan)
        done = checkpoint.open()
        self._checkpoint = checkpoint
        sources = [device.name for device in self._fleet.plan.topology.devices if not device.inputs]
        for source in sources if any(done.values()) else []:
            log.info("Resuming from %s: %s skips %d finished timeframes", checkpoint.directory, source, done[source])
        if not any(done.values()):
            log.info("There is nothing to resume. This run keeps its checkpoint in %s", checkpoint.directory)
        return done

    def _watch(self) -> None:
        metrics = Metrics(self._fleet)
        with showing_progress(self._fleet, self._console) as show_progress:
            watch = Watch(self._fleet, self._events, self._console, self._outcome)
            watch.until_all_have_ended([show_progress, metrics.tick])
        metrics.write()

    def _judge(self) -> None:
        """Finds the failures that have killed no process."""
        fleet, outcome = self._fleet, self._outcome
        drops = (drop for process in fleet.all for drop in process.dropped)
        outcome.accounts = count_timeframes(fleet.plan, fleet.board, drops)
        if outcome.fatal_failures or outcome.ending == "forced":
            return
        for process in fleet.current.values():
            if process.log.first_severe is not None and not process.has_crashed:
                cause = f"has logged at --min-failure-level: {process.log.first_severe}"
                outcome.failures.append(Failure("log-line", cause, process.id, process.pid))
        for account in outcome.accounts.unbalanced:
            outcome.fail(
                f"The timeframes do not add up: {account.read} were read, but {account.device} has written "
                f"{account.written} and knows of {account.dropped} dropped"
            )

    def _publish(self) -> None:
        """An early interruption must not replace an older file with an empty one."""
        outcome = self._outcome
        is_empty = outcome.ending != "running" and not outcome.accounts.total.read
        if outcome.fatal_failures or outcome.ending == "forced" or is_empty:
            return
        for output in self._fleet.staged:
            with writing(output.final):
                Path(output.temporary).replace(output.final)
            outcome.outputs.append(output.final)

    def _conclude(self) -> None:
        outcome, processes = self._outcome, list(self._fleet.current.values())
        log_summary(processes)
        outcome.exit_code = self._verdict()
        log_causes(outcome, processes)
        if len(outcome.outputs) < len(self._fleet.staged):
            log.error("No output file is kept, and older files of their names are untouched.")
        elif outcome.exit_code and outcome.outputs:
            log.error("The run was cut short. Its output files are whole, and have the timeframes that were read.")
        if checkpoint := self._checkpoint:
            if outcome.exit_code and checkpoint.has_timeframes():
                log.error("The same command goes on from the checkpoint in %s.", checkpoint.directory)
            else:
                checkpoint.remove()
        try:
            self._write_report()
        except UserError as error:
            log.error("%s", error)
            outcome.exit_code = outcome.exit_code or 1
        log_accounts(outcome)

    def _verdict(self) -> int:
        outcome = self._outcome
        if failures := outcome.fatal_failures:
            outcome.ending = "failed"
            culprit = self._fleet.current.get(failures[0].device or "")
            return log_verdict(culprit, FAILURE_LEVELS[self._configuration[MIN_FAILURE_LEVEL]])
        if outcome.ending == "running":
            outcome.ending = "finished"
            return 0
        if outcome.ending == "timeout" or not outcome.interruption:
            return _TIMEOUT_EXIT_CODE
        log.error("Interrupted by %s.", outcome.interruption.name)
        return 128 + outcome.interruption

    def _write_report(self) -> None:
        if path := self._configuration[REPORT]:
            write_report(path, self._outcome, self._fleet, time.monotonic() - self._start)
