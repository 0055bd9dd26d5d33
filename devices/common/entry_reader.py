"""What the readers of tracks and vertices share: each entry of their files has its timeframe's numbers."""

from abc import abstractmethod
from typing import Protocol

from o2flow.framework.device import Arrays, Drop
from o2flow.framework.runtime.replay import FileSource
from o2flow.messages.headers import NO_TIME, Timing


class Entry(Protocol):
    @property
    def tf_counter(self) -> int: ...
    @property
    def first_orbit(self) -> int: ...
    @property
    def run_number(self) -> int: ...


class EntryReader(FileSource):
    @abstractmethod
    def load(self, number: int) -> tuple[Entry, Arrays | Drop]: ...

    def read(self, count: int, entry: int) -> tuple[Timing, Arrays | Drop]:
        """Later passes of --loop count on."""
        (stored, outputs), clock = self.load(entry), self._context.clock
        tf_counter, run_number = stored.tf_counter + count - entry, stored.run_number or clock.run_number
        return clock.with_time(Timing(tf_counter, stored.first_orbit, run_number, NO_TIME)), outputs
