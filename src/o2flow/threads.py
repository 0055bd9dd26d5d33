"""Threads for work that releases the interpreter's lock: codecs, and numpy on large arrays."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from o2flow.machine import all_cores

_MOST_THREADS = 8  # more would only queue for the lock and for memory
_COPY_BYTES, _COPIES_PER_TASK = 1 << 20, 2


@cache
def thread_count() -> int:
    """Half the cores that this process may use, since the other devices of a workflow run beside it."""
    return min((all_cores() + 1) // 2, _MOST_THREADS)


@cache
def workers() -> ThreadPoolExecutor:
    """One pool for the process. Its tasks must not wait for each other."""
    return ThreadPoolExecutor(thread_count(), "worker")


def copy_in_parts(*pairs: tuple[Any, Any]) -> None:
    """Pairs of a target and a source: arrays, all of one length. Columns of the same records pass the cache once."""
    length, step = len(pairs[0][0]), _COPY_BYTES // sum(target.itemsize for target, _ in pairs)

    def copy(first: int) -> None:
        for start in range(first, min(first + _COPIES_PER_TASK * step, length), step):
            for target, source in pairs:
                target[start : start + step] = source[start : start + step]

    list(workers().map(copy, range(0, length, _COPIES_PER_TASK * step)))


os.register_at_fork(after_in_child=workers.cache_clear)  # a child has none of the threads
