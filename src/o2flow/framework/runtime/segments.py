"""Pooled shared memory.

The driver makes a few empty memfds for each producer, and its consumers inherit them. They have no name, so they
end with the last process. A segment keeps its pages and its address from one timeframe to the next: touching
fresh pages costs several times more than copying into them.
"""

import mmap
import os
from collections.abc import Sequence

from o2flow.errors import UserError
from o2flow.framework.processes.memory_files import create_memory_file
from o2flow.messages.headers import Segment

_HEADROOM = 1.25  # so that timeframes of similar size share a segment


def create_segment_files(label: str, count: int) -> tuple[int, ...]:
    return tuple(create_memory_file(label) for _ in range(count))


class SegmentPool:
    """The producer's side. The capacities of its segments never add up to more than the limit."""

    def __init__(self, files: Sequence[int], limit: int, restarts: int = 0) -> None:
        self._files = files
        self.limit = limit
        # A restarted producer finds its files grown, and must repeat no generation that a consumer has mapped.
        self._segments = [Segment(slot, restarts << 32, os.fstat(file).st_size) for slot, file in enumerate(files)]
        self._busy: set[int] = set()
        self._filled = [segment.capacity for segment in self._segments]  # only these bytes have pages

    @property
    def filled_bytes(self) -> int:
        return sum(self._filled)

    def has_idle(self, size: int) -> bool:
        """Whether so many bytes need no further segment."""
        return any(size <= segment.capacity and segment.slot not in self._busy for segment in self._segments)

    def has_room(self, size: int) -> bool:
        return len(self._busy) < len(self._segments) and size <= self._room()

    def acquire(self, size: int) -> Segment:
        """Only valid if `has_room(size)`."""
        idle = sorted((s for s in self._segments if s.slot not in self._busy), key=lambda s: s.capacity)
        segment = next((s for s in idle if s.capacity >= size), None) or self._grow_largest(idle, size)
        self._busy.add(segment.slot)
        self._filled[segment.slot] = max(self._filled[segment.slot], size)
        return segment

    def release(self, segment: Segment) -> None:
        self._busy.remove(segment.slot)

    def _room(self) -> int:
        return self.limit - sum(self._segments[slot].capacity for slot in self._busy)

    def _grow_largest(self, idle: list[Segment], size: int) -> Segment:
        *others, largest = idle
        capacity = min(int(size * _HEADROOM), self._room())
        while capacity + sum(other.capacity for other in others) > self._room():
            self._resize(others.pop(), 0)
        return self._resize(largest, capacity)

    def _resize(self, segment: Segment, capacity: int) -> Segment:
        try:
            os.ftruncate(self._files[segment.slot], capacity)
        except OSError as error:
            raise UserError(f"Cannot get {capacity} bytes of shared memory: {error.strerror} (see ulimit -f)") from None
        self._filled[segment.slot] = min(self._filled[segment.slot], capacity)
        self._segments[segment.slot] = Segment(segment.slot, segment.generation + 1, capacity)
        return self._segments[segment.slot]


class SegmentMaps:
    """This process's view of one producer's pool. A segment is mapped once for each generation."""

    def __init__(self, files: Sequence[int]) -> None:
        self._files = files
        self._maps: dict[int, tuple[Segment, mmap.mmap]] = {}

    def memory(self, segment: Segment) -> mmap.mmap:
        if segment.slot not in self._maps or self._maps[segment.slot][0] != segment:
            self._maps[segment.slot] = segment, mmap.mmap(self._files[segment.slot], segment.capacity)
        return self._maps[segment.slot][1]
