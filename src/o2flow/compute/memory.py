"""Arrays in a back end's memory, and the stack that they are taken from."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from o2flow.errors import UserError

Result = TypeVar("Result")

ALIGNMENT = 256
HEADROOM = 1.25  # Timeframes differ in size, and the arena should not grow with each slightly larger one.


class OutOfMemoryError(UserError):
    """A smaller piece of work may still fit."""


class _ArenaInTheWayError(Exception):
    """The stack fits the limit, but the arena and a block beside it together would not."""


@dataclass(frozen=True)
class Block:
    """Memory that lives as long as its owner is referenced."""

    address: int
    owner: object


@dataclass
class Lease:
    """What keeps the arrays of one stack level valid."""

    blocks: list[Block] = field(default_factory=list)
    valid: bool = True
    bottom: int = 0  # Where the level begins, and where it had got to when it was popped.
    top: int = 0
    bytes_in_blocks: int = 0


@dataclass(slots=True)
class Array:
    """A flat array that kernels can read. Only the back end can reach its elements."""

    address: int
    size: int
    dtype: np.dtype[Any]
    lease: Lease

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def checked_address(self) -> int:
        if not self.lease.valid:
            raise RuntimeError("an array was used after its level of the memory stack was popped")
        return self.address

    def __getitem__(self, span: slice) -> "Array":
        first, end, _ = span.indices(self.size)
        return Array(self.address + first * self.dtype.itemsize, max(end - first, 0), self.dtype, self.lease)

    def view(self, dtype: DTypeLike) -> "Array":
        """The same bytes, as elements of another type."""
        return Array(self.address, self.nbytes // np.dtype(dtype).itemsize, np.dtype(dtype), self.lease)


@dataclass(slots=True)
class Count:
    """A number of items that a kernel has left in device memory, and the most that it can be."""

    value: Array
    limit: int


class Pool:
    """A stack of arrays in one arena.

    What does not fit gets a block of its own, and the arena grows to the peak once the stack is empty. A steady run
    therefore asks the driver for nothing.
    """

    def __init__(self, allocate: Callable[[int], Block], limit: int | None = None) -> None:
        self._allocate = allocate
        self.limit = limit
        # Memory checkers see an overrun only between separate allocations.
        self._use_arena = os.environ.get("O2FLOW_SEPARATE_ALLOCATIONS") != "1"
        self._arena: Block | None = None
        self._levels: list[Lease] = []
        self._top = 0
        self._can_repeat = False
        self.capacity = 0
        self.peak = 0
        self.driver_allocations = 0

    @property
    def position(self) -> tuple[int, int]:
        """While this stays the same, so do the addresses that the same series of requests gets."""
        return self.driver_allocations, self._top

    @property
    def is_in_use(self) -> bool:
        return bool(self._levels)

    @contextmanager
    def level(self, again: Lease | None = None) -> Iterator[Lease]:
        """Its end frees, and makes invalid, every array taken inside it.

        A level that was last opened at this position may be opened again, with its arrays.
        """
        if not self._levels:
            self.reserve(self.peak, HEADROOM)
        lease = again or Lease(bottom=self._top, top=self._top)
        self._levels.append(lease)
        self._top, lease.valid = lease.top, True
        try:
            yield lease
        finally:
            if lease is not self._levels[-1]:
                raise RuntimeError(
                    "a level of the memory stack was popped out of order: one pushed after it is still open"
                )
            self._levels.pop()
            self._top, lease.top = lease.bottom, self._top
            lease.valid = False
            lease.blocks.clear()

    def reserve(self, nbytes: int, headroom: float = 1) -> None:
        """Grows the arena ahead of work of this size, which then needs no block beside it."""
        self._check_no_scratch("the arena cannot grow")
        most = self.limit or sys.maxsize
        if self._use_arena and min(nbytes, most) > self.capacity:
            wanted = min(int(nbytes * headroom), most)
            self._arena, self.capacity = None, 0  # Free the old one first.
            self._arena, self.capacity = self._new_block(wanted), wanted

    def run(self, work: Callable[[], Result], expected_bytes: int) -> Result:
        """Holds all real allocations to the limit, and not only the stack.

        Work that outgrows its arena by too much is done again in one of the limit's size, and so must leave no trace.
        """
        earlier, self._can_repeat = self._can_repeat, True
        try:
            self.reserve(expected_bytes, HEADROOM)
            with suppress(_ArenaInTheWayError):
                return work()
            self.reserve(self.limit or 0)
            return work()
        finally:
            self._can_repeat = earlier

    def take_lasting(self, size: int, dtype: np.dtype[Any]) -> Array:
        """An array beside the stack, which lasts as long as it is referenced."""
        self._check_no_scratch("a lasting array cannot be allocated")
        block = self._allocate(max(size * dtype.itemsize, 1))
        return Array(block.address, size, dtype, Lease([block]))

    def take(self, size: int, dtype: np.dtype[Any]) -> Array:
        if not self._levels:
            raise RuntimeError("memory can only be taken inside a level of the stack")
        nbytes = max(size * dtype.itemsize, 1)
        start, end = self._top, self._top + nbytes + -nbytes % ALIGNMENT
        if self.limit is not None and end > self.limit:
            raise OutOfMemoryError(
                f"Too much memory used: the timeframe needs more than the limit of {self.limit} bytes"
            )
        lease = self._levels[-1]
        if self._arena is not None and end <= self.capacity:
            address = self._arena.address + start
        else:
            held = self.capacity + sum(level.bytes_in_blocks for level in self._levels)
            if self._can_repeat and self.limit is not None and held + nbytes > self.limit:
                raise _ArenaInTheWayError
            lease.blocks.append(self._new_block(nbytes))
            lease.bytes_in_blocks += nbytes
            address = lease.blocks[-1].address
        self._top, self.peak = end, max(self.peak, end)
        return Array(address, size, dtype, lease)

    def _check_no_scratch(self, refusal: str) -> None:
        if self._levels:
            raise RuntimeError(f"{refusal} while scratch memory is out: pop the memory stack's open levels first")

    def _new_block(self, nbytes: int) -> Block:
        self.driver_allocations += 1
        return self._allocate(nbytes)
