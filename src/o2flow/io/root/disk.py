"""A new sealed file that grows at its end. A thread writes it, while the caller goes on."""

import os
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from o2flow.io.root.seal import Checked, Sealer, checksum_of

_MOST_BUFFERS = os.sysconf("SC_IOV_MAX")
_SHORT_BYTES = 32 << 10  # Shorter parts share a stretch of the seal.


class Disk:
    """A failed write is raised by every later wait."""

    def __init__(self, path: Path) -> None:
        self._stream, self._writing = path.open("w+b", buffering=0), ThreadPoolExecutor(1, "disk")
        self._sealer, self._short = Sealer(), bytearray()
        self._unsent: list[Any] = []
        self._sent: deque[Future[None]] = deque()
        self._sent_bytes = self.end = 0

    def append(self, part: bytes | Checked) -> None:
        """What is checked must stay as it is until it has been sent and waited for."""
        content = part.content if isinstance(part, Checked) else part
        self.end += len(content)
        if isinstance(part, Checked) and len(content) >= _SHORT_BYTES:
            self._end_short()
            self._add(part)
        else:
            self._short += memoryview(content)
            if len(self._short) >= _SHORT_BYTES:
                self._end_short()

    def send(self) -> None:
        self._end_short()
        self._sent.append(self._writing.submit(self._write, self._unsent, self._sent_bytes))
        self._unsent, self._sent_bytes = [], self.end

    def wait(self, most_left: int = 0) -> None:
        """Until so many sendings are left."""
        while len(self._sent) > most_left or (self._sent and self._sent[0].done()):
            self._sent[0].result()
            self._sent.popleft()

    def finish(self, rewritten: Mapping[int, bytes]) -> None:
        self.send()
        self.wait()
        for place, content in rewritten.items():
            self._write([content], place)
        self._write([self._sealer.seal(self._stream.fileno(), rewritten)], self.end)

    def close(self) -> None:
        self._writing.shutdown()
        self._stream.close()

    def _end_short(self) -> None:
        if short := self._short:
            self._add(Checked(short, checksum_of(short)))
            self._short = bytearray()

    def _add(self, stretch: Checked) -> None:
        self._sealer.add(stretch)
        self._unsent.append(stretch.content)

    def _write(self, buffers: list[Any], place: int) -> None:
        left = deque(memoryview(each) for each in buffers)
        while left:
            batch = [left.popleft() for _ in range(min(len(left), _MOST_BUFFERS))]
            written = os.pwritev(self._stream.fileno(), batch, place)
            place += written
            missing = sum(map(len, batch)) - written
            while missing > 0:
                last = batch.pop()
                left.appendleft(last[-missing:])
                missing -= len(last)
