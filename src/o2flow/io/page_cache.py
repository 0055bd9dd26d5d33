"""Keeps a long output from filling the page cache.

In a virtual machine, writing into pages that were never used takes four times as long as into recycled ones.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, Self

_KEPT_BYTES = 64 << 20  # at the start, where the header is rewritten; so small files stay in the cache
_LEAST_STEP, _MOST_STEP = 32 << 20, 128 << 20  # a slow disk delays the end by one step


class PageRecycler:
    def __init__(self, stream: BinaryIO) -> None:
        self._descriptor = stream.fileno()
        self._thread = ThreadPoolExecutor(1, "recycler")
        self._advice: Future[None] | None = None
        self._advised_below = _KEPT_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def advance(self) -> None:
        """Call it as the file grows. It never waits: what a slow disk has not taken stays in the cache."""
        step = min(os.fstat(self._descriptor).st_size - _LEAST_STEP - self._advised_below, _MOST_STEP)
        if step < _LEAST_STEP or (self._advice and not self._advice.done()):
            return
        # The first advice sends a page to the disk, and a later one frees it.
        start = max(_KEPT_BYTES, self._advised_below - 2 * _MOST_STEP)
        self._advised_below += step
        self._advice = self._thread.submit(
            os.posix_fadvise, self._descriptor, start, self._advised_below - start, os.POSIX_FADV_DONTNEED
        )
