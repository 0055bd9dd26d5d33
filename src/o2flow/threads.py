"""Threads for work that releases the interpreter's lock: codecs, and numpy on large arrays."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from o2flow.machine import all_cores

_MOST_THREADS = 8  # more would only queue for the lock and for memory


@cache
def thread_count() -> int:
    """Half the cores that this process may use, since the other devices of a workflow run beside it."""
    return min((all_cores() + 1) // 2, _MOST_THREADS)


@cache
def workers() -> ThreadPoolExecutor:
    """One pool for the process. Its tasks must not wait for each other."""
    return ThreadPoolExecutor(thread_count(), "worker")


os.register_at_fork(after_in_child=workers.cache_clear)  # a child has none of the threads
