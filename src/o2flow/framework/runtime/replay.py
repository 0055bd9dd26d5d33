"""What all file readers share: the order and pace of entries that --max-tf, --loop and --delay ask for."""

import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Drop, Source, Timeframes
from o2flow.messages.headers import Timing
from o2flow.threads import thread_count, workers

BYTES_READ = "bytes read"
_READ_AHEAD_BYTES = 512 << 20

Item = TypeVar("Item")


def paced(context: Context, items: Iterable[Item]) -> Iterator[Item]:
    """With --delay between them."""
    for number, item in enumerate(items):
        if number and context.options["delay"]:
            context.pause(context.options["delay"])
        yield item


class FileSource(Source):
    def __init__(self, context: Context, path: Path, entries: int, *beside: Path) -> None:
        """`beside` are the other files that it reads."""
        self._context, self._entries = context, entries
        context.note_input(path, *beside)
        if entries and context.options["max-tf"] == 0:
            raise UserError(f"--max-tf 0 would skip all of {path}. For all timeframes, give -1")

    @abstractmethod
    def read(self, count: int, entry: int) -> tuple[Timing, Arrays | Drop]:
        """`count` timeframes have come before this one, in all passes."""

    def timeframes(self) -> Timeframes:
        return self.timeframes_from(0)

    def timeframes_from(self, first: int) -> Timeframes:
        end = self._end()
        for count in paced(self._context, self._counts(first)):
            self._context.note_progress((count + 1) / end if end else 0)
            timing, outputs = self.read(count, count % self._entries)
            arrays = outputs.stand_in if isinstance(outputs, Drop) else outputs
            self._context.note_counts({BYTES_READ: sum(array.nbytes for array in arrays.values())})
            yield timing, outputs

    def _counts(self, first: int) -> Iterator[int]:
        return itertools.count(first) if (end := self._end()) is None else iter(range(first, end))

    def _end(self) -> int | None:
        options = self._context.options
        ends = [options["max-tf"]] if options["max-tf"] >= 0 else []
        if options["loop"] >= 0 or not self._entries:
            ends.append(self._entries * (options["loop"] + 1))
        return min(ends, default=None)


class ReadAheadSource(FileSource):
    """Threads load the next entries. What goes wrong with one is raised when its turn comes."""

    @abstractmethod
    def load(self, entry: int) -> Arrays:
        """Runs beside other calls, and may be in vain, so it neither logs nor uses the context's methods."""

    @abstractmethod
    def announce(self, count: int, entry: int, outputs: Arrays) -> Timing:
        """Called in order, for each entry that is sent."""

    def timeframes_from(self, first: int) -> Timeframes:
        self._upcoming = self._counts(first)
        self._loads: deque[Future[Arrays]] = deque()
        self._load_ahead(1)
        return super().timeframes_from(first)

    def read(self, count: int, entry: int) -> tuple[Timing, Arrays]:
        outputs = self._loads.popleft().result()
        fitting = _READ_AHEAD_BYTES // (1 + sum(array.nbytes for array in outputs.values()))
        # Each has a thread at once, so a run that ends early has no queue to work off.
        self._load_ahead(max(1, min(fitting, thread_count())))
        return self.announce(count, entry, outputs), outputs

    def _load_ahead(self, entries: int) -> None:
        for count in itertools.islice(self._upcoming, max(0, entries - len(self._loads))):
            self._loads.append(workers().submit(self.load, count % self._entries))
