"""The content of ROOT's records: raw, or a row of frames that are compressed each by itself, by several threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import cramjam
import numpy as np
import xxhash

from o2flow.io.root.pieces import Bytes, Piece, gather, size_of
from o2flow.io.root.seal import Checked, checksum_of
from o2flow.threads import thread_count, workers

FRAME_HEADER_BYTES = 9  # the method, then the sizes after and before compression, in three bytes each

_FRAME_BYTES = 2 << 20  # Threads share shorter frames better, but wait for the interpreter's lock more often.
_SHARED_BYTES = 128 << 10  # A shorter frame is done sooner than the interpreter's lock is handed over.
_LEAST_BYTES = 256  # as in ROOT, which leaves shorter records raw
_SAMPLE_BYTES, _WORTHWHILE_SHARE = 4 << 10, 0.6
_LZ4_CHECKSUM_BYTES = 8
_ALIGNMENT = 64
_scratch = threading.local()


class Compression(IntEnum):
    """The values are ROOT's settings: 100 times the method, plus the level."""

    NONE = 100
    LZ4 = 401
    ZSTD = 501


_METHODS = {Compression.LZ4: b"L4\x01", Compression.ZSTD: b"ZS\x01"}


@dataclass(slots=True)
class _Frame:
    pieces: list[Piece]
    size: int
    room: Bytes
    compression: Compression = Compression.NONE
    stored: Checked = field(init=False)

    def copy(self) -> None:
        self._keep(gather(self.pieces, self.room))

    def fill(self) -> None:
        if (compression := self.compression) == Compression.NONE:
            self.copy()
            return
        if len(getattr(_scratch, "memory", ())) < self.size:
            _scratch.memory = np.empty(max(self.size, _FRAME_BYTES), np.uint8)
        size = _compress(gather(self.pieces, _scratch.memory), self.room[FRAME_HEADER_BYTES:], compression)
        header = _METHODS[compression] + size.to_bytes(3, "little") + self.size.to_bytes(3, "little")
        self.room.data[:FRAME_HEADER_BYTES] = header
        self._keep(self.room[: FRAME_HEADER_BYTES + size])

    def _keep(self, content: Bytes) -> None:
        self.stored = Checked(content, checksum_of(content.data))


def _compress(content: Bytes, target: Bytes, compression: Compression) -> int:
    if compression == Compression.ZSTD:
        return int(cramjam.zstd.compress_into(content.data, target.data, level=1))
    size = cramjam.lz4.compress_block_into(content.data, target[_LZ4_CHECKSUM_BYTES:].data, store_size=False)
    hasher = xxhash.xxh64()
    hasher.update(target[_LZ4_CHECKSUM_BYTES : _LZ4_CHECKSUM_BYTES + size].data)
    target.data[:_LZ4_CHECKSUM_BYTES] = hasher.digest()
    return int(_LZ4_CHECKSUM_BYTES + size)


def _is_worth_trying(pieces: list[Piece], compression: Compression) -> bool:
    """LZ4 stands for speed. It is slower than a disk on values that it shrinks only a little, so a sample decides."""
    if compression == Compression.NONE or size_of(pieces) <= _LEAST_BYTES:
        return False
    longest = max(pieces, key=lambda piece: piece.nbytes)
    if compression != Compression.LZ4 or longest.nbytes < _SAMPLE_BYTES:
        return True
    sample = longest.part(longest.rows // 2, max(_SAMPLE_BYTES // longest.row_bytes, 1)).to_bytes()
    return len(cramjam.lz4.compress_block(sample)) <= _WORTHWHILE_SHARE * len(sample)


class Packer:
    """It keeps its memory from call to call, because fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def pack(self, records: Sequence[list[Piece]], compression: Compression) -> list[list[Checked]]:
        """What to write for each record. That lasts until the next call. One that does not shrink stays raw."""
        frames = self._frames(records)
        tried = [own for own, pieces in zip(frames, records, strict=True) if _is_worth_trying(pieces, compression)]
        for own in tried:
            for frame in own:
                frame.compression = compression
        _share(_Frame.fill, frames)
        _share(_Frame.copy, [own for own in tried if sum(len(each.stored.content) - each.size for each in own) >= 0])
        return [[frame.stored for frame in own] for own in frames]

    def _frames(self, records: Sequence[list[Piece]]) -> list[list[_Frame]]:
        groups = [list(_grouped(pieces)) for pieces in records]
        needed = sum(_room(size) for own in groups for _, size in own)
        if needed > len(self._memory):
            self._memory = np.empty(needed + needed // 4, np.uint8)
        frames: list[list[_Frame]] = []
        end = 0
        for own in groups:
            frames.append([])
            for pieces, size in own:
                room = self._memory[end : (end := end + _room(size))]
                frames[-1].append(_Frame(pieces, size, room))
        return frames


def _room(size: int) -> int:
    """More than any of the methods can make of it."""
    return (size + size // 128 + 1024) // _ALIGNMENT * _ALIGNMENT


def _grouped(pieces: list[Piece]) -> Iterator[tuple[list[Piece], int]]:
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        step = max(_FRAME_BYTES // max(piece.row_bytes, 1), 1)
        for part in [piece] if piece.rows <= step else (piece.part(at, step) for at in range(0, piece.rows, step)):
            if size >= _FRAME_BYTES // 2 and part.nbytes >= _LEAST_BYTES:
                yield group, size
                group, size = [], 0
            group.append(part)
            size += part.nbytes
            if size >= 2 * _FRAME_BYTES:  # of many short pieces
                yield group, size
                group, size = [], 0
    if size:
        yield group, size


def _share(work: Callable[[_Frame], None], records: list[list[_Frame]]) -> None:
    frames = [frame for own in records for frame in own]
    waiting = iter(frames)

    def take_turns(_: int) -> None:
        for frame in waiting:
            work(frame)

    threads = min(thread_count(), sum(frame.size for frame in frames if frame.size >= _SHARED_BYTES) // _FRAME_BYTES)
    list(workers().map(take_turns, range(threads)) if threads > 1 else map(take_turns, [0]))
