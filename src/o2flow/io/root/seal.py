"""Checksums of every byte of a ROOT file. They lie behind the file's end, where ROOT and uproot never look."""

import os
import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

import xxhash

from o2flow.errors import FormatError

BLOCK_BYTES = 256 << 10

_MAGIC, _VERSION = b"O2FLOWSEAL", 1
_DIGEST_BYTES = 8
# The bytes that are sealed, the checksum of the blocks' checksums, the version, the magic.
_FOOTER = struct.Struct(f">Q{_DIGEST_BYTES}sH{len(_MAGIC)}s")


def _digest(content: Any) -> bytes:
    hasher = xxhash.xxh3_64()
    hasher.update(content)  # this call, unlike the shorter ones, lets other threads run
    return hasher.digest()


def _blocks(start: int, stop: int) -> range:
    return range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES))


class Sealer:
    """Takes a file's bytes in order."""

    def __init__(self) -> None:
        self._table, self._hasher, self._size = bytearray(), xxhash.xxh3_64(), 0

    def add(self, buffers: Iterable[Any]) -> None:
        for buffer in buffers:
            left = memoryview(buffer)
            while left:
                room = BLOCK_BYTES - self._size % BLOCK_BYTES
                part, left = left[:room], left[room:]
                self._hasher.update(part)
                self._size += len(part)
                if len(part) == room:
                    self._table += self._hasher.digest()
                    self._hasher.reset()

    def seal(self, descriptor: int, changed: Iterable[range]) -> bytes:
        """The bytes that have changed since are read from the file."""
        table = self._table + (self._hasher.digest() if self._size % BLOCK_BYTES else b"")
        for block in {block for each in changed for block in _blocks(each.start, each.stop)}:
            content = os.pread(descriptor, BLOCK_BYTES, block * BLOCK_BYTES)
            table[block * _DIGEST_BYTES : (block + 1) * _DIGEST_BYTES] = _digest(content)
        return bytes(table) + _FOOTER.pack(self._size, _digest(table), _VERSION, _MAGIC)


def checked(stream: BinaryIO, root_end: int) -> "BoundedStream":
    """A stream that gives no changed byte, if the file is sealed. `root_end` is from its header."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(size - _FOOTER.size, 0))
    if not (footer := stream.read()).endswith(_MAGIC) or len(footer) < _FOOTER.size:
        return BoundedStream(stream, size)
    sealed_bytes, digest, version, _ = _FOOTER.unpack(footer)
    if version != _VERSION:
        raise FormatError(f"its checksums have version {version}, and this o2flow reads version {_VERSION}")
    stream.seek(min(sealed_bytes, size))
    if size == sealed_bytes + _DIGEST_BYTES * -(-sealed_bytes // BLOCK_BYTES) + _FOOTER.size:
        if _digest(table := stream.read()[: -_FOOTER.size]) == digest:
            return CheckedStream(stream, sealed_bytes, table)
        if root_end > sealed_bytes:  # ROOT has added to the file, over the start of the seal
            return BoundedStream(stream, size)
    raise FormatError("it is damaged (its checksums do not match their own)")


class BoundedStream:
    """A file's `read` takes as much memory as it is asked for, which a damaged size can make gigabytes."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size, self.seek = stream, size, stream.seek

    def read(self, count: int) -> bytes:
        return self._stream.read(max(min(count, self._size - self._stream.tell()), 0))


class CheckedStream(BoundedStream):
    """Only the blocks that a read touches are checked, each once."""

    def __init__(self, stream: BinaryIO, size: int, table: bytes) -> None:
        super().__init__(stream, size)
        self._table, self._good_blocks = table, set[int]()

    def read(self, count: int) -> bytes:
        start, data = self._stream.tell(), super().read(count)
        for block in _blocks(start, start + len(data)):
            if block not in self._good_blocks:
                first, end = block * BLOCK_BYTES, min((block + 1) * BLOCK_BYTES, self._size)
                self._stream.seek(first)
                is_inside = start <= first and end <= start + len(data)
                content = memoryview(data)[first - start : end - start] if is_inside else self._stream.read(end - first)
                if _digest(content) != self._table[block * _DIGEST_BYTES : (block + 1) * _DIGEST_BYTES]:
                    raise FormatError(
                        f"it is damaged (its bytes {first} to {end} do not match their checksum), "
                        "or another program has changed it in place"
                    )
                self._good_blocks.add(block)
        self._stream.seek(start + len(data))
        return data
