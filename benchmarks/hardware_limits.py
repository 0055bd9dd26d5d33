"""The least time in which this machine can move a job's input and output. No program is faster."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from o2flow.compute.backends import open_backend
from o2flow.compute.host_memory import mapped_bytes

_REPEATS = 7


def _least_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return min(times)


def bus_ms(platform: str, bytes_in: int, bytes_out: int) -> float:
    """An upload and a download at once, from and to page-locked memory."""
    up, down = open_backend(platform), open_backend(platform)
    source, target = mapped_bytes(bytes_in), mapped_bytes(bytes_out)
    with up.pool.level(), down.pool.level():
        arrived, leaving = up.empty(bytes_in, np.uint8), down.zeros(bytes_out, np.uint8)

        def copy() -> None:
            up.upload_into(arrived, source)
            down.download_into(leaving, target)
            up.wait()

        return _least_ms(copy)


def memory_ms(threads: int, bytes_in: int, bytes_out: int) -> float:
    """Reading the input once and writing the output once."""
    sources, targets = (np.array_split(np.ones(size // 8, np.int64), threads) for size in (bytes_in, bytes_out))
    with ThreadPoolExecutor(threads) as pool:
        return _least_ms(lambda: list(pool.map(lambda read, write: write.fill(read.max()), sources, targets)))
