"""A new sealed file that grows at its end. The threads of native/library.cpp write it."""

import ctypes
import os
import struct
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from o2flow.io.root.pieces import Piece
from o2flow.io.root.seal import seal_for
from o2flow.threads import thread_count

# A key, and a content that consists of pieces and a tail. The key's length and place are filled in, unless it is empty.
Record = tuple[bytes, Sequence[Piece], bytes]

_RECORD = struct.Struct("3q")


@cache
def _library() -> ctypes.CDLL:
    found = find_spec("o2flow.io._records")
    assert found, "install o2flow with pip, which compiles this"
    return ctypes.CDLL(found.origin)


class Disk:
    """A failed write may be raised only by a later call. That closes the file, and every further call raises it too."""

    def __init__(self, path: Path) -> None:
        # Once a file has been truncated, even an empty one, ext4 makes closing it wait for the disk.
        self._stream = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
        self._appender, self.end = c_void_p(), 0
        self._waiting: list[Record] = []
        self._error = _library().o2flow_open_records(self._stream.fileno(), thread_count(), byref(self._appender))
        self._end_appending = weakref.finalize(self, _library().o2flow_close_records, self._appender)
        self._end_appending.atexit = False  # a forked child has none of the threads
        self._check()
        self._cut_off()

    def append(self, records: Sequence[Record], uses_lz4: bool = False) -> list[int]:
        """Returns where each of them ends."""
        self._check()
        waiting, records, self._waiting = len(self._waiting), [*self._waiting, *records], []
        sizes, layouts, own_bytes = [], [], bytearray()
        copies: list[Any] = []
        for key, pieces, tail in records:
            sizes.append(_RECORD.pack(len(key), len(pieces), len(tail)))
            for piece in pieces:
                layouts.append(piece.layout(copies))
            own_bytes += key + tail
        ends = (c_int64 * len(records))()
        self._error = _library().o2flow_append_records(
            self._appender,
            b"".join(sizes),
            len(records),
            b"".join(layouts),
            byref(ctypes.c_char.from_buffer(own_bytes)) if own_bytes else None,
            waiting if uses_lz4 else len(records),
            ends,
        )
        self._check()
        self.end = ends[-1]
        return ends[waiting:]

    def append_later(self, key: bytes, content: bytes) -> int:
        """With the next `append`, since each call wakes the threads. The content stays as it is. Returns its end."""
        self._waiting.append((key, (), content))
        self.end += len(key) + len(content)
        return self.end

    def finish(self, rewritten: Mapping[int, bytes]) -> None:
        self._check()
        address, size = c_void_p(), c_int64()
        self._error = _library().o2flow_finish_records(self._appender, byref(address), byref(size))
        self._check()
        stretches = ctypes.string_at(address, size.value)
        self._end_appending()
        for place, content in rewritten.items():
            self._write(place, content)
        self._write(self.end, seal_for(self._stream.fileno(), stretches, rewritten))
        self._cut_off()

    def close(self) -> None:
        self._end_appending()
        self._stream.close()

    def _check(self) -> None:
        if self._error:
            self.close()
            raise OSError(self._error, os.strerror(self._error))
        if not self._end_appending.alive:
            raise ValueError("the file is closed")

    def _write(self, place: int, content: bytes) -> None:
        self._stream.seek(place)
        self._stream.write(content)
        self._stream.flush()

    def _cut_off(self) -> None:
        if os.fstat(self._stream.fileno()).st_size > self._stream.tell():
            self._stream.truncate()
