"""The entries of a branch as bytes. A large one goes from the file straight into its message."""

import bisect
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import uproot

from o2flow.errors import FormatError
from o2flow.io.root.compression import FRAME_HEADER_BYTES
from o2flow.io.root.pieces import Bytes

_DIRECT_BYTES = 1 << 16
_PIECE_BYTES = 8 << 20  # so that threads share a long column
_OFFSETS_OF_ONE_ENTRY = 12  # bytes, at the end of its basket
_MARKER_BYTES = 1

# Gives the tasks that together fill this memory, and may run side by side.
Filler = Callable[[Bytes], Iterator[Callable[[], object]]]


class BranchEntries:
    """For one thread at a time. `descriptor` is that of the file, if it is local."""

    def __init__(self, branch: Any, descriptor: int | None) -> None:
        self._branch, self._descriptor = branch, descriptor
        self._starts: list[int] = branch.entry_offsets
        self._latest: Any = None  # basket, which holds many small entries

    def read(self, entry: int) -> Bytes:
        number = self._basket_of(entry)
        basket = self._latest if self._latest and self._latest.basket_num == number else self._branch.basket(number)
        count, index = self._starts[number + 1] - self._starts[number], entry - self._starts[number]
        self._latest = basket if index + 1 < count else None
        if basket.byte_offsets is None or len(basket.byte_offsets) != count + 1:
            raise FormatError(f"a basket of {self._branch.name} does not list its {count} entries")
        return np.asarray(basket.data[basket.byte_offsets[index] : basket.byte_offsets[index + 1]])

    def locate_payload(self, entry: int, nbytes: int) -> Filler:
        """Makes sure that the entry is a marker and so many bytes."""
        if nbytes >= _DIRECT_BYTES and (place := self._place_in_file(entry, _MARKER_BYTES + nbytes)):
            return partial(self._reads, place + _MARKER_BYTES)
        stored = self._payload(entry, nbytes)
        return lambda target: iter([partial(np.copyto, target, stored)])

    def payload_pieces(self, entry: int, nbytes: int) -> Iterator[Bytes]:
        """Of a payload that may be too large to hold at once. ROOT compresses in pieces of up to 16 MB."""
        if not (found := self._lone_basket(entry, _MARKER_BYTES + nbytes)):
            yield self._payload(entry, nbytes)
            return
        position = -_MARKER_BYTES
        for piece in self._basket_pieces(*found):
            yield piece[max(0, -position) : max(0, nbytes - position)]
            position += len(piece)
        if position != nbytes + _OFFSETS_OF_ONE_ENTRY:
            raise FormatError(f"its basket unpacks to {position} bytes, but its metadata announces {nbytes}")

    def _basket_pieces(self, key: Any, place: int) -> Iterator[Bytes]:
        source, end = self._branch.file.source, place + key.data_compressed_bytes
        while place < end:
            if key.is_compressed:
                header = source.chunk(place, place + FRAME_HEADER_BYTES).raw_data.tobytes()
                size, unpacked = FRAME_HEADER_BYTES + int.from_bytes(header[3:6], "little"), header[6:]
                chunk, cursor = source.chunk(place, place + size), uproot.Cursor(place)
                chunk = uproot.compression.decompress(chunk, cursor, {}, size, int.from_bytes(unpacked, "little"))
            else:
                size = min(_PIECE_BYTES, end - place)
                chunk = source.chunk(place, place + size)
            place += size
            yield chunk.raw_data

    def _payload(self, entry: int, nbytes: int) -> Bytes:
        stored = self.read(entry)[_MARKER_BYTES:]
        if len(stored) != nbytes:
            raise FormatError(f"its payload has {len(stored)} bytes, but its metadata announces {nbytes}")
        return stored

    def _basket_of(self, entry: int) -> int:
        if entry >= self._starts[-1]:
            raise FormatError(f"branch {self._branch.name} has {self._starts[-1]} entries, and lacks number {entry}")
        return bisect.bisect_right(self._starts, entry) - 1

    def _lone_basket(self, entry: int, nbytes: int) -> tuple[Any, int] | None:
        """Its key and where its content begins, if the entry has this size and lies alone in it."""
        number = self._basket_of(entry)
        if self._starts[number + 1] - self._starts[number] > 1 or number >= self._branch.member("fWriteBasket"):
            return None
        key = self._branch.basket_key(number)
        place = int(self._branch.member("fBasketSeek")[number]) + int(key.fKeylen)
        return (key, place) if key.fObjlen == nbytes + _OFFSETS_OF_ONE_ENTRY else None

    def _place_in_file(self, entry: int, nbytes: int) -> int | None:
        """If the entry can be read from there as it is."""
        if self._descriptor is None or not (found := self._lone_basket(entry, nbytes)):
            return None
        key, place = found
        return place if place + nbytes <= os.fstat(self._descriptor).st_size and not key.is_compressed else None

    def _reads(self, place: int, target: Bytes) -> Iterator[Callable[[], None]]:
        for start in range(0, len(target), _PIECE_BYTES):
            yield partial(self._read_piece, place + start, target[start : start + _PIECE_BYTES])

    def _read_piece(self, place: int, target: Bytes) -> None:
        assert self._descriptor is not None
        while len(target):
            if not (count := os.preadv(self._descriptor, [target.data], place)):
                raise FormatError("the file was cut short while it was read")
            place, target = place + count, target[count:]
