"""The entries of a branch as bytes. A large one goes from the file straight into its message."""

import bisect
import os
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from o2flow.errors import FormatError
from o2flow.io.root.stored_tree import Basket, Branch

_MARKER_BYTES = 1

# Fills this memory with a payload's bytes from that position on. Threads may call it side by side.
Filler = Callable[[memoryview, int], None]


class _Opened(NamedTuple):
    number: int
    basket: Basket
    borders: list[int]  # of its entries


class BranchEntries:
    """For one thread at a time. `descriptor` is that of the file, if it is local."""

    def __init__(self, branch: Branch, descriptor: int | None) -> None:
        self._branch, self._descriptor = branch, descriptor
        self._latest: _Opened | None = None  # if it holds further entries

    @property
    def is_quick(self) -> bool:
        """Whether locating a payload neither waits for a server nor unpacks it."""
        return self._descriptor is not None and not self._branch.is_compressed

    def read(self, entry: int) -> bytes:
        basket, start, end = self._locate(entry)
        return self._part(basket, start, end - start)

    def locate_payload(self, entry: int, nbytes: int) -> Filler:
        """Makes sure that the entry is a marker and so many bytes."""
        basket, start, end = self._locate(entry)
        _check_size(end - start, nbytes)
        return partial(self._fill, basket, start + _MARKER_BYTES)

    def payload_pieces(self, entry: int, nbytes: int) -> Iterator[memoryview]:
        """Of a payload that may be too large to hold at once."""
        basket = self._branch.basket(self._basket_of(entry))
        is_alone = basket.entries == 1 and basket.content is None
        pieces = self._branch.file.pieces(basket.key) if is_alone else [stored := self.read(entry)]
        _check_size(basket.data_bytes if is_alone else len(stored), nbytes)
        position = -_MARKER_BYTES
        for piece in pieces:
            yield memoryview(piece)[max(0, -position) : max(0, nbytes - position)]
            position += len(piece)

    def _basket_of(self, entry: int) -> int:
        if entry >= (branch := self._branch).entries:
            raise FormatError(f"branch {branch.name} has {branch.entries} entries, and lacks number {entry}")
        return bisect.bisect_right(branch.starts, entry) - 1

    def _locate(self, entry: int) -> tuple[Basket, int, int]:
        number = self._basket_of(entry)
        opened = self._latest if self._latest and self._latest.number == number else self._open(number)
        index = entry - self._branch.starts[number]
        self._latest = opened if index + 1 < opened.basket.entries else None
        return opened.basket, opened.borders[index], opened.borders[index + 1]

    def _open(self, number: int) -> _Opened:
        basket = self._branch.basket(number)
        if basket.key.is_compressed:
            basket = basket._replace(content=self._branch.content(basket))
        borders, size = (
            [0, basket.data_bytes],
            basket.key.content_bytes if basket.content is None else len(basket.content),
        )
        if basket.entries > 1 and basket.data_bytes + (listed := 4 + 4 * basket.entries) <= size:
            starts = struct.unpack(f">4x{basket.entries}i", self._part(basket, basket.data_bytes, listed))
            borders[:1] = (start - basket.key.key_bytes for start in starts)
        if len(borders) != basket.entries + 1 or borders[0] or borders != sorted(borders):
            raise FormatError(f"a basket of {self._branch.name} does not list its {basket.entries} entries")
        return _Opened(number, basket, borders)

    def _part(self, basket: Basket, start: int, size: int) -> bytes:
        if basket.content is None:
            return self._branch.file.read(basket.key.place + basket.key.key_bytes + start, size)
        return basket.content[start : start + size]

    def _fill(self, basket: Basket, start: int, target: memoryview, position: int) -> None:
        start += position
        if basket.content is not None:
            target[:] = memoryview(basket.content)[start : start + len(target)]
        elif self._descriptor is None:
            target[:] = self._part(basket, start, len(target))
        else:
            place = basket.key.place + basket.key.key_bytes + start
            while target:
                if not (count := os.preadv(self._descriptor, [target], place)):
                    raise FormatError("the file was cut short while it was read")
                place, target = place + count, target[count:]


def _check_size(entry_bytes: int, nbytes: int) -> None:
    if (stored := max(entry_bytes - _MARKER_BYTES, 0)) != nbytes:
        raise FormatError(f"its payload has {stored} bytes, but its metadata announces {nbytes}")
