"""A pipe whose complete lines go to a function."""

import os
from collections.abc import Callable

_READ_BYTES = 1 << 20  # more than a pipe holds, so one read takes all that a dead device has left
_LONGEST_LINE = 1 << 24  # of a device that never ends its line


class LinePipe:
    def __init__(self, on_lines: Callable[[list[str]], None]) -> None:
        self.read_end, self.write_end = os.pipe()
        os.set_blocking(self.read_end, False)
        self._on_lines = on_lines
        self._unfinished = bytearray()

    def read(self) -> bool:
        """Returns False at the end of the pipe."""
        try:
            chunk = os.read(self.read_end, _READ_BYTES)
        except BlockingIOError:
            return True
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            self._unfinished += whole
            self._on_lines(self._take_text().split("\n"))
        self._unfinished += rest
        if len(self._unfinished) > _LONGEST_LINE:
            self.finish_line()
        return bool(chunk)

    def finish_line(self) -> None:
        if self._unfinished:
            self._on_lines([self._take_text()])

    def _take_text(self) -> str:
        content, self._unfinished = self._unfinished, bytearray()
        return content.decode(errors="replace")
