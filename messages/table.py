"""Column tables: rows of one structured dtype, held column by column in one piece of memory, on the host or a GPU.

A table has room for `pitch` rows. The number at byte k of a row has its column at byte k * pitch of the memory, so
the dtype and the pitch say where everything is. compute/kernels/table.h is the kernels' side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.threads import thread_count, workers

_PITCH_STEP = 16  # rows, so that a column of floats begins on a cache line
_BYTES_IN_CACHE = 2**19
_LEAST_BYTES_FOR_THREADS = 2**23
_host_bytes = partial(np.empty, dtype=np.uint8)


class Run(NamedTuple):
    """Numbers of one size that follow each other in a row, and so columns that one copy can move."""

    offset: int
    size: int
    columns: int


@cache
def runs_of(dtype: np.dtype[Any]) -> tuple[Run, ...]:
    if not dtype.names or not dtype.fields:
        raise TypeError(f"a table needs named columns, not {dtype}")
    runs: list[Run] = []
    for field, start, *_ in (dtype.fields[name] for name in dtype.names):
        inner = runs_of(field) if field.names else [(0, field.base.itemsize, field.itemsize // field.base.itemsize)]
        for offset, size, columns in inner:
            if runs and runs[-1].size == size and runs[-1].offset + runs[-1].columns * size == start + offset:
                runs[-1] = runs[-1]._replace(columns=runs[-1].columns + columns)
            else:
                runs.append(Run(start + offset, size, columns))
    return tuple(runs)


def pitch_for(rows: int) -> int:
    return rows + -rows % _PITCH_STEP


@dataclass(slots=True, eq=False)
class Table:
    """It is indexed like a structured array: a name gives a column or a group of them, and a slice gives rows.

    Both are views. On the host, masks and lists of rows select a copy, and `numpy.asarray` gives the records.
    """

    memory: Any  # Bytes: a NumPy or CuPy array, or a back end's Array.
    dtype: np.dtype[Any]
    pitch: int
    size: int
    first: int = 0

    ndim = 1

    @classmethod
    def empty(cls, rows: int, dtype: DTypeLike, take_bytes: Callable[[int], Any] = _host_bytes) -> Self:
        dtype, pitch = np.dtype(dtype), pitch_for(rows)
        return cls(take_bytes(pitch * dtype.itemsize), dtype, pitch, rows)

    @classmethod
    def of(cls, rows: "NDArray[Any] | Table") -> "Table":
        """A table as it is, or a copy of records."""
        if isinstance(rows, Table):
            return rows
        table = cls.empty(len(rows), rows.dtype)
        table._transpose(np.ascontiguousarray(rows), np.copyto)
        return table

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> Self:
        table, end = cls.empty(sum(map(len, parts)), parts[0].dtype), 0
        for part in parts:
            table[end : (end := end + len(part))].fill(part)
        return table

    def __len__(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, key: str | slice | NDArray[Any]) -> Any:
        if isinstance(key, str):
            return self._field(key)
        if isinstance(key, slice) and key.step is None:
            first, end, _ = key.indices(self.size)
            return Table(self.memory, self.dtype, self.pitch, max(end - first, 0), self.first + first)
        rows = np.arange(self.size)[key]
        chosen = Table.empty(len(rows), self.dtype)
        for target, source in zip(chosen.blocks(), self.blocks(), strict=True):
            target[...] = source[:, rows]
        return chosen

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == np.asarray(other)

    def __setitem__(self, name: str, values: Any) -> None:
        self._field(name)[...] = values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.to_records(np.zeros(self.size, self.dtype))

    def to_records(self, room: NDArray[Any]) -> NDArray[Any]:
        """In the first of these records. Reusing them spares touching fresh pages."""
        self._transpose(room[: self.size], lambda columns, numbers: np.copyto(numbers, columns))
        return room[: self.size]

    def moved(self, move: Callable[[Any], Any]) -> "Table":
        """The same rows in the memory that `move`, such as a back end's `lend`, gives for this one's."""
        return Table(move(self.memory), self.dtype, self.pitch, self.size, self.first)

    def rebased(self) -> "Table":
        """As kernels and messages need it: a slice from the middle of a table on the host is copied."""
        return self.joined([self]) if self.first else self

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()

    def fill(self, source: "Table") -> None:
        """From one of the same length and dtype, on the host."""
        for target, block in zip(self.blocks(), source.blocks(), strict=True):
            target[...] = block

    def blocks(self) -> Iterator[NDArray[Any]]:
        """On the host: each run as a [column, row] view."""
        for run in runs_of(self.dtype):
            yield self._columns(run.offset, np.dtype(f"u{run.size}"), run.columns)

    def _columns(self, offset: int, dtype: np.dtype[Any], count: int) -> Any:
        columns = self.memory[offset * self.pitch : (offset + count * dtype.itemsize) * self.pitch].view(dtype)
        return columns.reshape(count, self.pitch)[:, self.first : self.first + self.size]

    def _field(self, name: str) -> Any:
        assert self.dtype.fields
        dtype, offset = self.dtype.fields[name][:2]
        start = offset * self.pitch
        if dtype.names:
            return Table(
                self.memory[start : start + dtype.itemsize * self.pitch], dtype, self.pitch, self.size, self.first
            )
        if dtype.shape:
            return self._columns(offset, dtype.base, *dtype.shape).T
        start += self.first * dtype.itemsize
        return self.memory[start : start + self.size * dtype.itemsize].view(dtype)

    def _transpose(self, records: NDArray[Any], copy: Callable[[NDArray[Any], NDArray[Any]], None]) -> None:
        """`copy` gets its columns and the same numbers of the records, in pieces that stay in the cache.

        It waits for the process's workers, so none of their tasks may call it.
        """
        rows = records.view(np.uint8).reshape(self.size, self.dtype.itemsize)
        pairs = [
            (block, rows[:, run.offset : run.offset + run.size * run.columns].view(block.dtype).T)
            for run, block in zip(runs_of(self.dtype), self.blocks(), strict=True)
        ]
        if self.size <= (step := _BYTES_IN_CACHE // self.dtype.itemsize):
            for columns, numbers in pairs:
                copy(columns, numbers)
            return

        def copy_pieces(firsts: range) -> None:
            for first in firsts:
                for columns, numbers in pairs:
                    copy(columns[:, first : first + step], numbers[:, first : first + step])

        firsts = range(0, self.size, step)
        if self.nbytes < _LEAST_BYTES_FOR_THREADS:
            copy_pieces(firsts)
        else:
            threads = thread_count()
            list(workers().map(copy_pieces, (firsts[thread::threads] for thread in range(threads))))


Rows = Table | NDArray[Any]  # for code that only takes columns by name
