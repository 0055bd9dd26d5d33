"""Spares the host its work on a long series of launches that is the same from one timeframe to the next."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Lease, Result


class _Recording(NamedTuple, Generic[Result]):
    play: Callable[[], None]
    result: Result
    lease: Lease


class Routine(Generic[Result]):
    """The device does all the work each time. Only the asking for it is recorded, once it has repeated itself."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._situation: Hashable = None
        self._recording: _Recording[Result] | None = None

    @contextmanager
    def run(self, work: Callable[[], Result], key: Hashable) -> Iterator[Result]:
        """Calls `work` in a level of the pool, or repeats what it has asked for under this key, and gives its result.

        Unless the key is None, it must settle every launch's arguments, and the work must neither copy nor wait.
        """
        backend, pool = self._backend, self._backend.pool
        earlier, self._situation = self._situation, (key, pool.position)
        repeats = backend.can_record and key is not None and self._situation == earlier
        if not repeats:
            self._recording = None
        with pool.level(self._recording.lease if self._recording else None) as lease:
            if not repeats:
                yield work()
                return
            self._recording = self._recording or _Recording(*backend.record(work), lease)
            self._recording.play()
            yield self._recording.result
