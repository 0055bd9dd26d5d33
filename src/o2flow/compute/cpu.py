"""The OpenMP back end."""

import ctypes
import functools
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import Signature
from o2flow.compute.backend import Backend, Launcher, Values
from o2flow.compute.memory import ALIGNMENT, Array, Block, Lease, Result
from o2flow.errors import UserError
from o2flow.messages.arrays import on_host

INSTRUCTIONS_VARIABLE = "O2FLOW_CPU_INSTRUCTIONS"
# The builds of CMakeLists.txt, fastest first, and the flags that each needs.
_AVX2 = {"avx2", "bmi1", "bmi2", "popcnt"}
_BUILDS = {"avx512": _AVX2 | {"avx512f", "avx512dq", "avx512bw", "avx512vl"}, "avx2": _AVX2, "baseline": set()}
_TILE_BYTES = 2**18


@functools.cache
def _processor_fact(name: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def processor_name() -> str:
    return _processor_fact("model name") or platform.machine()


def usable_instructions() -> list[str]:
    """Fastest first. All give the same bits."""
    flags = set(_processor_fact("flags").split())
    return [name for name, needed in _BUILDS.items() if needed <= flags]


def _chosen_instructions() -> str:
    usable = usable_instructions()
    if (name := os.environ.get(INSTRUCTIONS_VARIABLE, "").lower() or usable[0]) not in usable:
        raise UserError(f"{INSTRUCTIONS_VARIABLE} is '{name}', but this processor runs only {', '.join(usable)}")
    return name


def _in_place(values: NDArray[Any]) -> Array:
    return Array(values.ctypes.data, values.size, values.dtype, Lease([Block(values.ctypes.data, values)]))


class CpuBackend(Backend):
    kind, can_record = "CPU", True
    _recorded: list[Callable[[], object]] | None = None

    def __init__(self, threads: int = 1, memory_limit: int | None = None) -> None:
        super().__init__(memory_limit)
        self.threads, self.instructions = threads, _chosen_instructions()
        self.description = f"CPU ({processor_name()}, {self.instructions}), {threads} thread(s)"

    def lend(self, values: Values) -> Array:
        return self.in_place(values) or _in_place(np.require(on_host(values), requirements=["C_CONTIGUOUS", "ALIGNED"]))

    def stand_in(self, target: NDArray[Any]) -> Array:
        return _in_place(target)

    def fetch_into(self, array: Array, target: NDArray[Any]) -> None:
        if array.checked_address() != target.ctypes.data:
            self._copy_within(array, _in_place(target))

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        self._recorded = steps = list[Callable[[], object]]()
        try:
            result = work()
        finally:
            self._recorded = None

        def play() -> None:
            for step in steps:
                step()

        return play, result

    def mark_time(self) -> list[float]:
        mark = [0.0]
        self._do(lambda: mark.__setitem__(0, time.perf_counter()))
        return mark

    def milliseconds_between(self, earlier: list[float], later: list[float]) -> float:
        return 1000 * (later[0] - earlier[0])

    def _do(self, step: Callable[[], object]) -> None:
        if self._recorded is None:
            step()
        else:
            self._recorded.append(step)

    def _allocate(self, nbytes: int) -> Block:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Block(memory.ctypes.data + -memory.ctypes.data % ALIGNMENT, memory)

    def clear(self, array: Array) -> None:
        self.kernels("compute").clear_bytes(-(-array.nbytes // _TILE_BYTES), _TILE_BYTES, array.view(np.uint8))

    def _copy_in(self, array: Array, values: NDArray[Any]) -> None:
        self._copy_within(_in_place(values), array)

    def _fetch_columns(self, source: Array, target: NDArray[Any], columns: int, pitches: tuple[int, int]) -> None:
        self._copy_within(source, _in_place(target), columns, pitches)

    def _copy_within(self, source: Array, target: Array, columns: int = 1, pitches: tuple[int, int] = (0, 0)) -> None:
        tiles, sides = -(-source.nbytes // _TILE_BYTES), (source.view("u1"), pitches[0], target.view("u1"), pitches[1])
        self.kernels("compute").copy_bytes(columns * tiles, _TILE_BYTES, tiles, *sides)

    def _load(self, folder: str, library: ctypes.CDLL) -> Callable[[Signature], Launcher]:
        def find(signature: Signature) -> Launcher:
            function = library[signature.name]
            return lambda _, packed: self._do(functools.partial(function, packed, self.threads))

        return find


@functools.cache
def host_backend() -> CpuBackend:
    """For a kernel that runs on the host's own arrays, whatever back end does the rest."""
    return CpuBackend()
