"""Runs a merged workflow, from the start of its processes to the published output files."""

import signal
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import COMPLETION_POLICY, MIN_FAILURE_LEVEL, RESUME, SEVERITY
from o2flow.framework.driver.accounts import count_timeframes
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.events import Events
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.metrics import Metrics
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.pace import log_pace
from o2flow.framework.driver.report import write_report
from o2flow.framework.driver.run_files import RunFiles
from o2flow.framework.driver.summary import log_accounts, log_causes, log_summary, log_verdict
from o2flow.framework.driver.watch import Watch
from o2flow.framework.log import FAILURE_LEVELS, log, start_driver_log
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.processes.board import Phase
from o2flow.framework.processes.janitor import running_janitor
from o2flow.io.sidecars import is_sidecar

if TYPE_CHECKING:
    from o2flow.framework.processes.checkpoint import Checkpoint

_TIMEOUT_EXIT_CODE = 124  # as timeout(1) has it


def run_workflow(plan: Plan, console: Console | None = None) -> int:
    """Return the exit code."""
    console, events = console or Console(), Events()
    start_driver_log(plan.configuration[SEVERITY], console.write)
    if accepted := plan.configuration.accepted:
        log.info("These options and keys are accepted, and have no effect here: %s", ", ".join(accepted))
    plan = plan.as_run()
    with running_janitor() as janitor_pipe, ExitStack() as cleanup:
        outcome = _Run(Fleet(plan, console, cleanup), console, events).to_its_end(janitor_pipe)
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
        self._files = RunFiles(fleet)
        self._has_started_report = False

    def to_its_end(self, janitor_pipe: int) -> Outcome:
        try:
            self._files.reserve_own()
            self._start_report()
            self._fleet.start(janitor_pipe, self._open_checkpoint())
            watch = Watch(self._fleet, self._events, self._console, self._outcome, self._files)
            self._watch(watch)
            self._judge()
            self._publish()
            self._fleet.board.phase = Phase.ABORTING if self._outcome.fatal_failures else Phase.PUBLISHED
            watch.until_all_have_ended([])
        except (UserError, OSError) as error:
            self._outcome.fail(str(error))
            for process in self._fleet.living:
                process.send_signal(signal.SIGKILL)
                process.kill()
        self._conclude()
        return self._outcome

    def _start_report(self) -> None:
        """A killed driver must leave no older report behind. A new one waits, since a device may want its name."""
        path = self._files.report
        if path and not self._has_started_report and (path.exists() or self._fleet.board.heading.may_start):
            self._has_started_report = True
            self._write_report()

    def _open_checkpoint(self) -> dict[str, int]:
        if not self._configuration[RESUME]:
            return {}
        from o2flow.framework.processes.checkpoint import Checkpoint  # needs numpy

        checkpoint = Checkpoint(self._fleet.plan)
        done = checkpoint.open()
        self._checkpoint = checkpoint
        if not any(done.values()):
            log.info("There is nothing to resume. This run keeps its checkpoint in %s", checkpoint.directory)
            return done
        for source in self._fleet.plan.topology.sources:
            log.info("Resuming from %s: %s skips %d finished timeframes", checkpoint.directory, source, done[source])
        return done

    def _watch(self, watch: Watch) -> None:
        metrics = Metrics(self._fleet)
        with self._console.showing(self._fleet) as show_progress:
            watch.until_all_have_ended([self._fleet.timeline.tick, show_progress, metrics.tick, self._start_report])
        metrics.write()

    def _judge(self) -> None:
        """Finds the failures that have killed no process."""
        fleet, outcome = self._fleet, self._outcome
        outcome.accounts = count_timeframes(fleet.plan, fleet.board)
        outcome.why_cut = fleet.board.why_cut(fleet.plan.seats)
        if outcome.why_cut and outcome.ending == "running":
            outcome.ending = "cut"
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
        for account in outcome.accounts.ends if not outcome.why_cut else []:
            if account.dropped and not account.written:
                outcome.fail(f"All {account.dropped} timeframes were dropped, and {account.device} has got none")

    def _publish(self) -> None:
        """An early interruption leaves no empty files."""
        outcome = self._outcome
        is_empty = outcome.why_cut and not outcome.accounts.total.written
        if not (outcome.fatal_failures or outcome.ending == "forced" or is_empty):
            self._files.outputs.publish(replace(provenance_of(self._fleet.plan), cut=outcome.why_cut))

    def _conclude(self) -> None:
        fleet, outcome, processes = self._fleet, self._outcome, list(self._fleet.current.values())
        drops = (drop for process in fleet.all for drop in process.dropped)
        outcome.accounts = count_timeframes(fleet.plan, fleet.board, drops, is_final=True)
        published = list(map(str, self._files.outputs.published))
        closed = [name for process in processes for name in process.closed]
        outcome.outputs = closed + published
        log_summary(processes)
        if not outcome.fatal_failures:
            log_pace(fleet.plan, fleet.board)
        outcome.exit_code = self._verdict()
        log_causes(outcome, processes)
        if closed and outcome.exit_code:
            log.error("Closed files are whole, and stay: %d, of which the last is %s", len(closed), closed[-1])
        if fleet.staged and not published:
            log.error(
                "No %soutput file is kept, and older files of their names are untouched.", "other " * bool(closed)
            )
        elif outcome.why_cut and published:
            names = ", ".join(name for name in published if not is_sidecar(name))
            log.error("The run was cut short, and has replaced no file. The timeframes that were read are in %s", names)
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
        self._console.conclude(outcome, fleet, time.monotonic() - self._start)

    def _verdict(self) -> int:
        outcome = self._outcome
        if failures := outcome.fatal_failures:
            outcome.ending = "failed"
            culprit = self._fleet.current.get(failures[0].device or "")
            return log_verdict(culprit, FAILURE_LEVELS[self._configuration[MIN_FAILURE_LEVEL]])
        if outcome.ending == "running":
            outcome.ending = "finished"
            return 0
        if outcome.ending in ("timeout", "cut") or not outcome.interruption:
            return _TIMEOUT_EXIT_CODE
        log.error("Interrupted by %s.", outcome.interruption.name)
        return 128 + outcome.interruption

    def _write_report(self) -> None:
        if path := self._files.report:
            write_report(path, self._outcome, self._fleet, time.monotonic() - self._start)
