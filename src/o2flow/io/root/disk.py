"""A new sealed file that grows at its end. One thread writes and another takes checksums, while the caller goes on."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from o2flow.io.page_cache import PageRecycler
from o2flow.io.root.seal import Sealer

_MOST_BUFFERS = os.sysconf("SC_IOV_MAX")


class Disk:
    """A failed write is raised by every later wait."""

    def __init__(self, path: Path) -> None:
        self._resources = resources = ExitStack()
        self._stream = resources.enter_context(path.open("w+b", buffering=0))
        self._recycler = resources.enter_context(PageRecycler(self._stream))
        self._writing = resources.enter_context(ThreadPoolExecutor(1, "disk"))
        self._sealing = resources.enter_context(ThreadPoolExecutor(1, "seal"))
        self._sealer = Sealer()
        self._unsent: list[Any] = []
        self._sent: deque[tuple[Future[None], ...]] = deque()
        self._sent_bytes = self.end = 0

    def append(self, buffers: Sequence[Any]) -> None:
        """They must stay as they are until they have been sent and waited for."""
        self._unsent += buffers
        self.end += sum(map(len, buffers))

    def send(self) -> None:
        buffers, place, self._unsent, self._sent_bytes = self._unsent, self._sent_bytes, [], self.end
        self._sent.append(
            (self._writing.submit(self._write, buffers, place), self._sealing.submit(self._sealer.add, buffers))
        )
        self._recycler.advance()

    def wait(self, most_left: int = 0) -> None:
        """Until so many sendings are left."""
        while len(self._sent) > most_left or (self._sent and all(each.done() for each in self._sent[0])):
            for each in self._sent[0]:
                each.result()
            self._sent.popleft()

    def finish(self, rewritten: Mapping[int, bytes]) -> None:
        self.send()
        self.wait()
        for place, content in rewritten.items():
            self._write([content], place)
        changed = [range(place, place + len(content)) for place, content in rewritten.items()]
        self._write([self._sealer.seal(self._stream.fileno(), changed)], self.end)

    def close(self) -> None:
        self._resources.close()

    def _write(self, buffers: list[Any], place: int) -> None:
        left = deque(memoryview(each) for each in buffers if len(each))
        while left:
            batch = [left.popleft() for _ in range(min(len(left), _MOST_BUFFERS))]
            written = os.pwritev(self._stream.fileno(), batch, place)
            place += written
            missing = sum(map(len, batch)) - written
            while missing > 0:
                last = batch.pop()
                left.appendleft(last[-missing:])
                missing -= len(last)
