"""What all file readers share: the order and pace of entries that --max-tf, --loop and --delay ask for."""

import itertools
from abc import abstractmethod
from pathlib import Path

from o2flow.framework.device import Arrays, Context, Source, Timeframes
from o2flow.messages.headers import Timing


class FileSource(Source):
    def __init__(self, context: Context, path: Path, entries: int) -> None:
        self._context, self._entries = context, entries
        context.note_input(path)

    @abstractmethod
    def read(self, count: int, entry: int) -> tuple[Timing, Arrays]:
        """`count` timeframes have come before this one, in all passes."""

    def timeframes(self) -> Timeframes:
        return self.timeframes_from(0)

    def timeframes_from(self, first: int) -> Timeframes:
        options = self._context.options
        ends = [options["max-tf"]] if options["max-tf"] >= 0 else []
        if options["loop"] >= 0 or not self._entries:
            ends.append(self._entries * (options["loop"] + 1))
        for count in range(first, min(ends)) if ends else itertools.count(first):
            if count > first and options["delay"]:
                self._context.pause(options["delay"])
            yield self.read(count, count % self._entries)
