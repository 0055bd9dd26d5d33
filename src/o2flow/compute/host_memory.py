"""Host memory that a GPU can reach at the speed of the bus.

That takes page-locking, which costs more than one copy gains. So only memory maps are locked: they hold the messages
between devices, and serve timeframe after timeframe.
"""

import mmap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.memory import HEADROOM

_CACHE_LINE_BYTES = 64
_VIEWS = (np.ndarray, memoryview)

TakeMemory = Callable[[int], NDArray[np.uint8]]


def mapped_bytes(nbytes: int) -> NDArray[np.uint8]:
    """Zeros, in a memory map of their own."""
    memory = mmap.mmap(-1, max(nbytes, 1), mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.uint8, nbytes)


def in_a_map(values: NDArray[Any]) -> NDArray[Any]:
    """Flat values as a device gets them in a message. They are copied, unless they lie in a memory map."""
    if map_of(values) is not None:
        return values
    copy = mapped_bytes(values.nbytes).view(values.dtype)
    copy[:] = values
    return copy


def map_of(values: NDArray[Any]) -> mmap.mmap | None:
    """The memory map that the values lie in."""
    owner: object = values
    while isinstance(owner, _VIEWS):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def aligned_places(sizes: Mapping[str, int], alignment: int, end: int = 0) -> tuple[dict[str, slice], int]:
    """Lays out so many bytes each, one after the other from `end` on. Also returns where the last ends."""
    places = {}
    for name, size in sizes.items():
        start = end + -end % alignment
        end = start + size
        places[name] = slice(start, end)
    return places, end


def take_arrays(take_memory: TakeMemory, shapes: Mapping[str, tuple[int, DTypeLike]]) -> dict[str, NDArray[Any]]:
    """Arrays of these lengths and types, in one piece of memory."""
    sizes = {name: length * np.dtype(dtype).itemsize for name, (length, dtype) in shapes.items()}
    places, size = aligned_places(sizes, _CACHE_LINE_BYTES)
    memory = take_memory(size)
    return {name: memory[places[name]].view(dtype) for name, (_, dtype) in shapes.items()}


class HostBuffer:
    """Room for one result at a time: each overwrites the one before."""

    def __init__(self) -> None:
        self._memory = mapped_bytes(0)

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        if nbytes > len(self._memory):
            self._memory = mapped_bytes(int(nbytes * HEADROOM))
        return self._memory[:nbytes]
