"""Checksums of every byte of a ROOT file. They lie behind the file's end, where ROOT and uproot never look.

The file is cut into stretches, each with its own checksum: a part of a long record, or some short ones.
"""

import bisect
import os
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
import xxhash

from o2flow.errors import FormatError

_MAGIC, _VERSION = b"O2FLOWSEAL", 2
_STRETCH = np.dtype([("end", ">u8"), ("checksum", ">u8")])
# The bytes that are sealed, the number of stretches, the checksum of their list, the version, the magic.
_FOOTER = struct.Struct(f">QQQH{len(_MAGIC)}s")


def checksum_of(content: Any) -> int:
    hasher = xxhash.xxh3_64()
    hasher.update(content)  # this call, unlike the shorter ones, lets other threads run
    return hasher.intdigest()


def seal_for(descriptor: int, stretches: bytes, rewritten: Mapping[int, bytes]) -> bytes:
    """`stretches` are in the host's byte order. Those that lack a checksum, or have changed since, are read again."""
    table = np.frombuffer(stretches, _STRETCH.newbyteorder("=")).astype(_STRETCH)
    borders = [0, *table["end"].tolist()]
    changed = {each for at, part in rewritten.items() for each in _touched(borders, at, at + len(part))}
    for number in changed.union(np.flatnonzero(table["checksum"] == 0).tolist()):
        start, end = borders[number : number + 2]
        table["checksum"][number] = checksum_of(os.pread(descriptor, end - start, start))
    return table.tobytes() + _FOOTER.pack(borders[-1], len(table), checksum_of(table.tobytes()), _VERSION, _MAGIC)


def _touched(borders: list[int], start: int, stop: int) -> range:
    return range(bisect.bisect_right(borders, start) - 1, bisect.bisect_left(borders, stop))


def checked(stream: BinaryIO, root_end: int) -> "BoundedStream":
    """A stream that gives no changed byte, if the file is sealed. `root_end` is from its header."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(size - _FOOTER.size, 0))
    if not (footer := stream.read()).endswith(_MAGIC) or len(footer) < _FOOTER.size:
        return BoundedStream(stream, size)
    sealed_bytes, stretches, checksum, version, _ = _FOOTER.unpack(footer)
    if version != _VERSION:
        raise FormatError(f"its checksums have version {version}, and this o2flow reads version {_VERSION}")
    if size == sealed_bytes + _STRETCH.itemsize * stretches + _FOOTER.size:
        stream.seek(sealed_bytes)
        if checksum_of(table := stream.read()[: -_FOOTER.size]) == checksum:
            return CheckedStream(stream, sealed_bytes, np.frombuffer(table, _STRETCH))
        if root_end > sealed_bytes:  # ROOT has added to the file, over the start of the seal
            return BoundedStream(stream, size)
    raise FormatError("it is damaged (its checksums do not match their own)")


class BoundedStream:
    """A file's `read` takes as much memory as it is asked for, which a damaged size can make gigabytes."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size, self.seek = stream, size, stream.seek

    def read(self, count: int) -> bytes:
        return self._stream.read(max(min(count, self._size - self._stream.tell()), 0))

    def check_inside(self, place: int, size: int) -> None:
        if not 0 <= place <= place + size <= self._size:
            raise FormatError(f"it is damaged (it has no {size} bytes from byte {place} on)")

    def read_into(self, place: int, target: memoryview) -> None:
        """From a file on disk, and from any number of threads."""
        if os.preadv(self._stream.fileno(), [target], place) != len(target):
            raise FormatError("the file was cut short while it was read")


class CheckedStream(BoundedStream):
    """Only the stretches that a read touches are checked, each once."""

    def __init__(self, stream: BinaryIO, size: int, table: Any) -> None:
        super().__init__(stream, size)
        self._borders, self._checksums = [0, *table["end"].tolist()], table["checksum"]
        self._is_good = np.zeros(len(table), bool)

    def read(self, count: int) -> bytes:
        def read_again(place: int, size: int) -> bytes:
            self._stream.seek(place)
            return self._stream.read(size)

        start, data = self._stream.tell(), super().read(count)
        self._check(start, memoryview(data), read_again)
        self._stream.seek(start + len(data))
        return data

    def read_into(self, place: int, target: memoryview) -> None:
        super().read_into(place, target)
        self._check(place, target, lambda first, size: os.pread(self._stream.fileno(), size, first))

    def _check(self, start: int, data: memoryview, read: Callable[[int, int], bytes]) -> None:
        for number in _touched(self._borders, start, start + len(data)) if data else ():
            if not self._is_good[number]:
                first, end = self._borders[number : number + 2]
                is_inside = start <= first and end <= start + len(data)
                content = data[first - start : end - start] if is_inside else read(first, end - first)
                if checksum_of(content) != self._checksums[number]:
                    raise FormatError(
                        f"it is damaged (its bytes {first} to {end} do not match their checksum), "
                        "or another program has changed it in place"
                    )
                self._is_good[number] = True
