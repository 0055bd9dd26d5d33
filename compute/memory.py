"""Arrays in a back end's memory, and the stack that they are taken from."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from o2flow.errors import UserError

ALIGNMENT = 256
HEADROOM = 1.25  # Timeframes differ in size, and the arena should not grow with each slightly larger one.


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
        self._limit = limit
        # Memory checkers see an overrun only between separate allocations.
        self._use_arena = os.environ.get("O2FLOW_SEPARATE_ALLOCATIONS") != "1"
        self._arena: Block | None = None
        self._levels: list[Lease] = []
        self._top = 0
        self.capacity = 0
        self.peak = 0
        self.driver_allocations = 0

    @contextmanager
    def level(self) -> Iterator[None]:
        """Push a level. Popping it frees, and makes invalid, every array taken since."""
        if not self._levels and self._use_arena and self.peak > self.capacity:
            self._grow_arena()
        bottom, lease = self._top, Lease()
        self._levels.append(lease)
        try:
            yield
        finally:
            self._levels.pop()
            self._top = bottom
            lease.valid = False
            lease.blocks.clear()

    def take(self, size: int, dtype: np.dtype[Any]) -> Array:
        if not self._levels:
            raise RuntimeError("memory can only be taken inside a level of the stack")
        nbytes = max(size * dtype.itemsize, 1)
        start, end = self._top, self._top + nbytes + -nbytes % ALIGNMENT
        if self._limit is not None and end > self._limit:
            raise UserError(f"Too much memory used: the timeframe needs more than the limit of {self._limit} bytes")
        lease = self._levels[-1]
        if self._arena is not None and end <= self.capacity:
            address = self._arena.address + start
        else:
            lease.blocks.append(self._new_block(nbytes))
            address = lease.blocks[-1].address
        self._top, self.peak = end, max(self.peak, end)
        return Array(address, size, dtype, lease)

    def _grow_arena(self) -> None:
        wanted = int(self.peak * HEADROOM)
        wanted = wanted if self._limit is None else min(wanted, self._limit)
        self._arena, self.capacity = None, 0  # Free the old one first.
        self._arena, self.capacity = self._new_block(wanted), wanted

    def _new_block(self, nbytes: int) -> Block:
        self.driver_allocations += 1
        return self._allocate(nbytes)
