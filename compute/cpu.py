"""The OpenMP back end."""

import ctypes
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import Signature
from o2flow.compute.backend import Backend, Launcher
from o2flow.compute.memory import ALIGNMENT, Array, Block, Lease


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def _in_place(values: NDArray[Any]) -> Array:
    return Array(values.ctypes.data, values.size, values.dtype, Lease([Block(values.ctypes.data, values)]))


class CpuBackend(Backend):
    kind = "CPU"

    def __init__(self, threads: int = 1, memory_limit: int | None = None) -> None:
        super().__init__(memory_limit)
        self.threads = threads
        self.description = f"CPU ({processor_name()}), {threads} thread(s)"

    def lend(self, values: NDArray[Any]) -> Array:
        return _in_place(np.require(values, requirements=["C_CONTIGUOUS", "ALIGNED"]))

    def stand_in(self, target: NDArray[Any]) -> Array:
        return _in_place(target)

    def download_into(self, array: Array, target: NDArray[Any]) -> None:
        if array.checked_address() != target.ctypes.data:
            ctypes.memmove(target.ctypes.data, array.address, array.nbytes)

    def mark_time(self) -> float:
        return time.perf_counter()

    def milliseconds_between(self, earlier: float, later: float) -> float:
        return 1000 * (later - earlier)

    def _allocate(self, nbytes: int) -> Block:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Block(memory.ctypes.data + -memory.ctypes.data % ALIGNMENT, memory)

    def _clear(self, array: Array) -> None:
        ctypes.memset(array.address, 0, array.nbytes)

    def _copy_in(self, array: Array, values: NDArray[Any]) -> None:
        ctypes.memmove(array.address, values.ctypes.data, array.nbytes)

    def _load(self, folder: str, library: ctypes.CDLL) -> Callable[[Signature], Launcher]:
        def find(signature: Signature) -> Launcher:
            function = library[signature.name]
            return lambda _, packed: function(packed, self.threads)

        return find
