"""A run of `o2flow reco` on this machine: its log goes to a file, and the screen gets a bar and a summary."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from o2flow.framework.declaring.common_options import CHECKPOINT_DIR, RESUME
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.pace import pace_of
from o2flow.framework.driver.report import counts_of
from o2flow.framework.driver.timeline import Point
from o2flow.framework.driver.warning_lines import FoldedWarning, wording
from o2flow.framework.processes.board import Phase, Row, State
from o2flow.io.sidecars import is_sidecar
from o2flow.ops.reco.log_file import LogFile
from o2flow.ops.reco.screen import Bar, amount, clock_time
from o2flow.ops.reco.summary import Summary

_BEAM_TYPE = re.compile(r"the beam type is (\w+, from [^;\n]*)")
# Drops and the verdict have their own rows, and a device that holds others up is named as the pace.
_TOLD_OTHERWISE = re.compile(
    r"(ITS|TPC) QC verdict: |Downstream backpressure|data got dropped|\.\.\.Dropping Timeframe\.\.\."
)
_RATE_SECONDS, _SILENT_SECONDS = 30.0, 10.0
_FEWEST_FOR_A_STEADY_RATE = 32  # Fewer may leave the queues in one burst.
_NO_GPU = " GPU was asked for, but"


class QuietConsole(Console):
    def __init__(self, log: LogFile, warnings: Sequence[str], has_chosen_gpu: bool) -> None:
        super().__init__()
        self.name, self._log, self._has_chosen_gpu = str(log.path), log, has_chosen_gpu
        self._summary = Summary(log.path, warnings=list(warnings))
        self._resumed, self._latest_step = 0, (0, time.monotonic())

    def write(self, text: str) -> None:
        if not self._summary.beams and (found := _BEAM_TYPE.search(text)):
            self._summary.beams = found[1]
        try:
            self._log.write(text)
        except OSError as error:
            self.error = error

    @contextmanager
    def showing(self, fleet: Fleet) -> Iterator[Callable[[], None]]:
        self._resumed = max(fleet.board[name].tally.handled for name in fleet.plan.topology.sources)
        bar = Bar()
        try:
            yield partial(self._draw, bar, fleet)
        finally:
            bar.clear()

    def conclude(self, outcome: Outcome, fleet: Fleet, seconds: float) -> None:
        # The detectors' files may be read by separate chains, whose timeframes are the same ones.
        summary, accounts, drops = self._summary, outcome.accounts, outcome.accounts.drops
        total = max(accounts.ends, key=lambda each: (abs(each.lost), each.dropped, each.read), default=accounts.total)
        summary.seconds, summary.counts = seconds, counts_of(fleet)
        summary.read, summary.written, summary.dropped = total.read, total.written, total.dropped
        summary.resumed, summary.verdict = self._resumed, self._log.verdict
        summary.files = [name for name in outcome.outputs if not is_sidecar(name)]
        if total.written - self._resumed >= _FEWEST_FOR_A_STEADY_RATE:
            summary.steady_rate = _rate([each for each in fleet.timeline.points() if each.timeframes > self._resumed])
        summary.pace = str(pace_of(fleet.plan, fleet.board) or "")
        summary.drops = [f"tfCounter {drop.tf_counter}: {drop.reason}" for drop in drops]
        summary.warnings += _news(fleet.warnings.folded())
        summary.warnings += [f"Recovered from: {each}" for each in outcome.failures if each.recovered]
        if idle := fleet.plan.configuration.accepted:
            summary.warnings.append(f"These options and keys have no effect here: {', '.join(idle)}")
        if failures := outcome.fatal_failures:
            summary.error = self._cause(failures[0])
        elif outcome.ending != "finished":
            summary.why_cut = "A second signal has ended it" if outcome.ending == "forced" else outcome.why_cut
        elif outcome.exit_code:
            summary.error = "the report could not be written, and the log says why"
        elif self.error:
            summary.warnings.append(f"The log lacks its end: {self.error.strerror}")
        if outcome.exit_code and fleet.plan.configuration[RESUME]:
            summary.may_resume = Path(fleet.plan.configuration[CHECKPOINT_DIR]).exists()
        summary.show()

    def _draw(self, bar: Bar, fleet: Fleet) -> None:
        board, points = fleet.board, fleet.timeline.points()
        done = points[-1].timeframes if points else 0
        sources = [board[name] for name in fleet.plan.topology.sources]
        total = max((_timeframes_read(row) / row.share_read for row in sources if row.share_read), default=0)
        if all(row.has_stopped_reading for row in sources):
            total = max(row.tally.handled for row in sources)
        if board.phase == Phase.ABORTING:
            bar.draw(None, "Stopping")
        elif board.phase == Phase.DRAINING:
            bar.draw(None, "Finishing the timeframes that were read. A second Ctrl-C stops at once.")
        elif not done:
            bar.draw(0, "starting" + self._silence(0))
        else:
            rate = _rate(_latest([point for point in points if point.timeframes > self._resumed]))
            parts = [f"{done:,} of {max(round(total), done):,} timeframes" if total else amount(done, "timeframe")]
            parts += [f"{rate:,.1f}/s"] if rate else []
            parts += [f"{clock_time(max(total - done, 0) / rate)} left"] if rate and total else []
            bar.draw(min(done / total, 1) if total else None, ", ".join(parts) + self._silence(done))

    def _silence(self, done: int) -> str:
        """A stuck run must not look like a slow one."""
        if done != self._latest_step[0]:
            self._latest_step = done, time.monotonic()
        seconds = time.monotonic() - self._latest_step[1]
        return f", no timeframe for {clock_time(seconds)}" * (seconds > _SILENT_SECONDS)

    def _cause(self, failure: Failure) -> str:
        """Bad input explains itself, and anything else is told with its device."""
        if failure.kind != "bad-input":
            return f"{failure}{f' It was {failure.activity}.' if failure.activity and failure.signal else ''}"
        cause = failure.cause.removeprefix("gave up: ")
        if self._has_chosen_gpu and _NO_GPU in cause:
            return f"{cause.replace(_NO_GPU, ' GPU was found, but')}. To use the CPU instead, give --gpu-device cpu"
        return cause


def _timeframes_read(source: Row) -> int:
    """With the one in hand, as its share of the input has it."""
    return int(
        source.tally.handled if source.state == State.PAUSING else max(source.tally.handled, source.timeslice + 1)
    )


def _news(warnings: Sequence[FoldedWarning]) -> list[str]:
    """Without those that a device has summed up at its end."""
    wordings = {wording(each.text) for each in warnings}
    return [
        each.text + f" ({each.count} times)" * (each.count > 1)
        for each in warnings
        if not _TOLD_OTHERWISE.search(each.text) and f"In all, {wording(each.text)}" not in wordings
    ]


def _latest(points: Sequence[Point]) -> list[Point]:
    return [point for point in points[:-2] if point.seconds > points[-1].seconds - _RATE_SECONDS] + list(points[-2:])


def _rate(points: Sequence[Point]) -> float | None:
    """Timeframes a second, from the end of one to the end of another, and so without the start-up."""
    if len(points) < 2 or points[-1].seconds <= points[0].seconds:
        return None
    return (points[-1].timeframes - points[0].timeframes) / (points[-1].seconds - points[0].seconds)
