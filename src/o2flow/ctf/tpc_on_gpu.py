"""A TPC timeframe whose short columns the host has decoded, on its way through the GPU's entropy decoder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.compute.memory import ALIGNMENT, HEADROOM, Array
from o2flow.ctf.blocks import Words, naming, naming_column
from o2flow.ctf.column_decoder import check_findings
from o2flow.ctf.long_columns import ENTRY, FollowedStreams, LongColumn, LongColumns
from o2flow.errors import FormatError
from o2flow.tpc.codec.compressed import RESIDUAL_LIMITS, Bytes, CompressedArrays, check_below
from o2flow.tpc.codec.header import ARRAYS, Header

Result = TypeVar("Result")


class DamagedColumn(Exception):
    """A fault of the CTF, and so no UserError yet: whoever knows the file makes one of it."""


class HalfDecoded(NamedTuple):
    header: Header
    arrays: dict[str, NDArray[Any]]  # of the other columns
    long: LongColumns
    memory: Bytes  # It holds those arrays and the tables.

    @classmethod
    def unfilled(cls, header: Header, long: LongColumns, take_memory: TakeMemory) -> Self:
        """With a copy of the tables."""
        half = cls._laid_out(header, long.columns, long.words, take_memory)
        half.long.symbols[:], half.long.buckets[:] = long.symbols, long.buckets
        return half

    def description(self) -> tuple[Any, ...]:
        """All but the memory and the words, in plain values."""
        return {name: value.item() for name, value in self.header.fields().items()}, self.long.columns

    @classmethod
    def described(cls, description: tuple[Any, ...], memory: Bytes, words: Words) -> Self:
        fields, columns = description
        return cls._laid_out(Header.from_fields(fields), list(map(LongColumn._make, columns)), words, lambda _: memory)

    @classmethod
    def _laid_out(cls, header: Header, columns: Sequence[LongColumn], words: Words, take_memory: TakeMemory) -> Self:
        long_names = {name for column in columns for name in (column.name, column.second)}
        shapes: dict[str, tuple[int, DTypeLike]] = {
            name: (length, ARRAYS[name][0]) for name, length in header.lengths().items() if name not in long_names
        }
        shapes["symbols"] = max(column.symbols[1] for column in columns), ENTRY
        shapes["buckets"] = max(column.buckets[1] for column in columns), ENTRY
        memory = take_memory(sum(length * np.dtype(dtype).itemsize + ALIGNMENT for length, dtype in shapes.values()))
        arrays = take_arrays(lambda _: memory, shapes)
        return cls(header, arrays, LongColumns(columns, words, arrays.pop("symbols"), arrays.pop("buckets")), memory)


class _Completed(CompressedArrays):
    """Its long arrays exist only on the GPU."""

    def __init__(self, half: HalfDecoded, streams: FollowedStreams) -> None:
        super().__init__(half.header, half.arrays)
        self._streams = streams

    def on_device(self, backend: Backend) -> Mapping[str, Array]:
        lengths = self.header.lengths()
        self._backend = backend
        self._long = {name: backend.empty(lengths[name], ARRAYS[name][0]) for name in ARRAYS if name not in self.arrays}
        self._findings = backend.fetch(self._streams.store(backend, self._long))
        return {**super().on_device(backend), **self._long}

    def check_residuals(self) -> None:
        """Only after a wait."""
        try:
            for column, (fault, *most) in zip(self._streams.columns, self._findings.tolist(), strict=True):
                with naming_column(column.name):
                    check_findings(fault, most[0], self._long[column.name].dtype)
                for name, value in zip((column.name, column.second), most, strict=True):
                    if value >= RESIDUAL_LIMITS.get(name, 2**32):
                        with naming("column", " "):
                            check_below(name, self._backend.download(self._long[name]), RESIDUAL_LIMITS[name])
        except FormatError as error:
            raise DamagedColumn(str(error)) from None


class GpuEntropyDecoder:
    """Each timeframe in flight has a twin of the back end. Together they take at most half of its free memory."""

    def __init__(self, backend: Backend, depth: int) -> None:
        self._backend, self._budget, self.depth = backend, backend.free_memory() // 2, depth
        self._idle: list[Backend] = []
        self._in_flight = 0

    def has_room(self) -> bool:
        return self._in_flight < self.depth

    def start(self, half: HalfDecoded, use: Callable[[CompressedArrays], Result]) -> Callable[[], Result]:
        """The function returned waits for the streams, and then calls `use`, which works on the back end itself."""
        needed = half.long.device_bytes
        self.depth = max(min(self.depth, int(self._budget / (HEADROOM * needed))), 1)
        twin = self._idle.pop() if self._idle else self._backend.twin()
        twin.pool.reserve(needed, HEADROOM)
        with ExitStack() as held:
            held.callback(self._release, twin)
            self._in_flight += 1
            held.enter_context(twin.pool.level())
            streams = FollowedStreams(twin, half.long)
            return partial(self._finish, half, streams, use, held.pop_all())

    def _finish(
        self, half: HalfDecoded, streams: FollowedStreams, use: Callable[[CompressedArrays], Result], held: ExitStack
    ) -> Result:
        with held:
            try:
                streams.wait()
            except FormatError as error:
                raise DamagedColumn(str(error)) from None
            return use(_Completed(half, streams))

    def _release(self, twin: Backend) -> None:
        self._in_flight -= 1
        if len(self._idle) + self._in_flight < self.depth:
            self._idle.append(twin)
