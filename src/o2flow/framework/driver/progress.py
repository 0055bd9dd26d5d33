"""How far the run has got: a live table on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from o2flow.framework.driver.accounts import count_timeframes
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.sampling import Sample, sample_processes
from o2flow.framework.log import log

_LINE_SECONDS = 10.0
_RATE_SECONDS = 5.0


class _Rates:
    """Timeframes a second, over the last few seconds."""

    def __init__(self, fleet: Fleet) -> None:
        tallies = {name: fleet.board[name].tally.handled for name in fleet.current}
        self._history = deque([(time.monotonic(), tallies)])

    def update(self, samples: dict[str, Sample]) -> dict[str, float]:
        now, history = time.monotonic(), self._history
        while len(history) > 1 and now - history[1][0] >= _RATE_SECONDS:
            history.popleft()
        then, earlier = history[0]
        history.append((now, {name: sample.timeframes for name, sample in samples.items()}))
        return {name: (count - earlier.get(name, count)) / (now - then) for name, count in history[-1][1].items()}


@contextmanager
def showing_progress(fleet: Fleet, console: Console) -> Iterator[Callable[[], None]]:
    """Yields the function that the driver calls at each tick."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda: None
    elif sys.stdout.isatty():
        with _live_table(fleet, console) as refresh:
            yield refresh
    else:
        yield _ProgressLines(fleet).tick


def _totals(fleet: Fleet) -> str:
    total = count_timeframes(fleet.plan, fleet.board).total
    return f"{total.read} timeframes read, {total.written} written, {total.dropped} dropped"


class _ProgressLines:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._rates, self._last_time = fleet, _Rates(fleet), time.monotonic()

    def tick(self) -> None:
        if time.monotonic() - self._last_time < _LINE_SECONDS:
            return
        self._last_time, samples = time.monotonic(), sample_processes(self._fleet)
        devices = (
            f"{name} {rate:.1f}/s, queue {samples[name].queue}, {samples[name].memory_mb:.0f} MB"
            for name, rate in self._rates.update(samples).items()
        )
        log.info("Progress: %s | %s", _totals(self._fleet), " | ".join(devices))


@contextmanager
def _live_table(fleet: Fleet, console: Console) -> Iterator[Callable[[], None]]:
    from rich.live import Live
    from rich.table import Column, Table

    rates, pending = _Rates(fleet), list[str]()
    live = Live(auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)

    def flush() -> None:
        # The table is drawn again under each print, so the log's lines go out together.
        text, pending[:] = "".join(pending), []
        if text:
            live.console.out(text, end="", highlight=False)

    def refresh() -> None:
        samples = sample_processes(fleet)
        numbers = (Column(title, justify="right") for title in ("timeframes", "per second", "queue", "memory"))
        doing = Column("doing", no_wrap=True, ratio=1)
        table = Table("device", *numbers, doing, box=None, expand=True, caption=_totals(fleet), caption_justify="left")
        for name, rate in rates.update(samples).items():
            each = samples[name]
            table.add_row(
                name, str(each.timeframes), f"{rate:.1f}", str(each.queue), f"{each.memory_mb:.0f} MB", each.activity
            )
        flush()
        live.update(table, refresh=True)

    plain_sink, console.sink = console.sink, pending.append
    live.start()
    live.console.show_cursor()  # a killed driver could not bring it back
    try:
        yield lambda: console.attempt(refresh)
    finally:
        console.sink = plain_sink
        console.attempt(flush)
        console.attempt(live.stop)
