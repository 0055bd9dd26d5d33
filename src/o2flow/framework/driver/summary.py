"""The end of the log. O2's lines come first, in the wording that scripts grep for, and the true cause below them."""

import logging
import signal
from collections.abc import Sequence

from o2flow.framework.driver.accounts import Account
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.process import DeviceProcess
from o2flow.framework.log import log

_SHOWN_FRAMES = 6
_SHOWN_DROPS = 20  # after a failure, whose cause must stay in view


def log_crash(process: DeviceProcess, failure: Failure) -> None:
    if process.status is not None and process.status < 0:
        cause = signal.strsignal(-process.status)
        how = f"was killed abnormally with {cause} and exited code was set to {process.exit_code}"
    else:
        how = f"did not exit correctly however it's not clear why. Exit code forced to {process.exit_code}"
    log.error("Workflow crashed - PID %d (%s) %s.", process.pid, process.id, how)
    log.error("  %s", failure)


def log_summary(processes: Sequence[DeviceProcess]) -> None:
    log.info("## Processes completed. Run summary:")
    log.info("### Devices started: %d", len(processes))
    for process in processes:
        line = f" - Device {process.device}: pid {process.pid} (exit {process.exit_code})"
        if process.has_crashed:
            log.error("%s", line)
            for which, error_line in zip(("First", "Last"), process.log.error_lines, strict=False):
                log.info("   - %s error: %s", which, error_line)
        else:
            log.info("%s%s", line, ", stopped by the driver" if process.was_stopped else "")


def log_verdict(culprit: DeviceProcess | None, failure_level: int) -> int:
    """O2's SEVERE line, which sets the exit code."""
    if culprit is None:
        log.error("SEVERE: DPL driver encountered an error while running.")
        return 1
    subject = f"SEVERE: Device {culprit.device} ({culprit.pid})"
    if culprit.log.first_severe is not None:
        log.error("%s had at least one message above severity %d: %s", subject, failure_level, culprit.log.first_severe)
        return 1
    log.error("%s returned with %d", subject, culprit.exit_code)
    return culprit.exit_code


def log_causes(outcome: Outcome, processes: Sequence[DeviceProcess]) -> None:
    for failure in outcome.failures:
        if failure.recovered:
            log.warning("Recovered from: %s", failure)
    if not outcome.fatal_failures:
        return
    first, *later = outcome.fatal_failures
    log.error("First failure: %s", first)
    if first.activity:
        log.error("  It was %s.", first.activity)
    for title, stack in (("Python stack", first.python_stack), ("Native stack", first.native_stack)):
        if stack:
            log.error("  %s, innermost first:\n%s", title, "\n".join(f"    {frame}" for frame in stack[:_SHOWN_FRAMES]))
    for failure in later:
        log.error("Later, and perhaps because of it: %s", failure)
    if stopped := [process.id for process in processes if process.was_stopped]:
        log.error("Stopped by the driver because of it: %s", ", ".join(stopped))


def log_accounts(outcome: Outcome) -> None:
    accounts = outcome.accounts
    for drop in accounts.drops[: _SHOWN_DROPS if outcome.fatal_failures else None]:
        log.error("Timeslice %d (tfCounter %d) is dropped: %s", drop.timeslice, drop.tf_counter, drop.reason)
    level = logging.ERROR if accounts.drops or outcome.exit_code else logging.INFO
    for account in accounts.ends if len(accounts.ends) > 1 else []:
        log.log(level, "At %s: %s", account.device, _counts(account))
    log.log(level, "Timeframes: %s", _counts(accounts.total))


def _counts(account: Account) -> str:
    lost = f", {account.lost} lost" if account.lost else ""
    return f"{account.read} read, {account.written} written, {account.dropped} dropped{lost}"
