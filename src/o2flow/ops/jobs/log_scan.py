"""Follows a growing log, and keeps the lines that show a crash."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from o2flow.ops.jobs.log_lines import LONGEST_LINE, Line, parse_line

_MOST_HITS = 100
_SECONDS_PER_ROUND = 0.2  # a task that floods its log must not keep the wrapper from its clock


class LogFollower:
    """The file may appear later, and may be replaced or cut."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode = self._offset = self._count = 0

    def skip_to_end(self) -> None:
        with suppress(OSError):
            status = self.path.stat()
            self._inode, self._offset = status.st_ino, status.st_size

    def new_lines(self, is_complete: bool) -> Iterator[Line]:
        """Unless the file is complete, a line without its end is given as it is, and again next time."""
        if not os.path.isfile(self.path):  # noqa: PTH113 (that raises where it may not look)
            return
        with suppress(OSError), self.path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._inode, self._offset, self._count = status.st_ino, 0, 0
            stream.seek(self._offset)
            while self._offset < status.st_size and (raw := stream.readline(LONGEST_LINE)):
                line = parse_line(self._count + 1, raw)
                if not (is_complete or raw.endswith(b"\n") or len(raw) == LONGEST_LINE):
                    yield line
                    return
                self._offset, self._count = self._offset + len(raw), line.number
                yield line


class LogScan:
    def __init__(self, path: Path) -> None:
        self.path, self._follower = path, LogFollower(path)
        self.is_behind = False
        self._hits: dict[int, Line] = {}

    @property
    def hits(self) -> list[Line]:
        """Without those of a device that the driver has restarted since."""
        return list(self._hits.values())

    def advance(self, is_complete: bool = False) -> None:
        deadline = time.monotonic() + _SECONDS_PER_ROUND
        for line in self._follower.new_lines(is_complete):
            if device := line.recovered_device:
                self._hits = {number: hit for number, hit in self._hits.items() if hit.subject != device}
            elif len(self._hits) < _MOST_HITS and line.shows_crash:
                self._hits[line.number] = line
            else:
                self._hits.pop(line.number, None)  # its beginning may have looked worse
            if not is_complete and time.monotonic() > deadline:
                self.is_behind = True
                return
        self.is_behind = False
