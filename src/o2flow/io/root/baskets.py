"""The contents of a tree's baskets: columns, which threads gather from records into ROOT's byte order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from o2flow.threads import thread_count, workers

Columns = Mapping[str, NDArray[Any]]

_BLOCK_VALUES = 1 << 16  # so that a block's records stay in the cache until all their columns are taken
_ALIGNMENT = 64


@dataclass(frozen=True)
class Basket:
    """The lists of one branch."""

    content: NDArray[np.uint8]  # the values, then room for ROOT's table of entries
    offsets: NDArray[np.int64]  # in bytes: where each entry starts, and the last one ends


class BasketMemory:
    """It is kept from one set of baskets to the next, because fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def fill(self, collections: list[tuple[NDArray[np.int64], Columns]]) -> dict[str, Basket]:
        """By branch, from the offsets and columns of each collection. They last until the next call."""
        runs = [(offsets, *run) for offsets, columns in collections for run in _runs(columns)]
        sizes = [source[0].nbytes + 4 * (len(offsets) + 1) for offsets, _, source in runs]
        pitches = [size + -size % _ALIGNMENT for size in sizes]
        needed = sum(pitch * len(names) for pitch, (_, names, _) in zip(pitches, runs, strict=True))
        if needed > len(self._memory):
            self._memory = np.empty(needed + needed // 4, np.uint8)
        baskets: dict[str, Basket] = {}
        blocks, free = [], self._memory
        for (offsets, names, source), size, pitch in zip(runs, sizes, pitches, strict=True):
            contents, free = free[: pitch * len(names)].reshape(len(names), pitch), free[pitch * len(names) :]
            byte_offsets = offsets * source.itemsize
            baskets |= {name: Basket(row[:size], byte_offsets) for name, row in zip(names, contents, strict=True)}
            target = contents[:, : source[0].nbytes].view(source.dtype.newbyteorder(">"))
            step = _BLOCK_VALUES // len(names)
            blocks += [(target[:, at : at + step], source[:, at : at + step]) for at in range(0, source.shape[1], step)]
        threads = thread_count()
        list(workers().map(_copy, [blocks[thread::threads] for thread in range(threads)]))
        return baskets


def _copy(blocks: list[tuple[NDArray[Any], NDArray[Any]]]) -> None:
    for target, source in blocks:
        target[...] = source


def _runs(columns: Columns) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """Columns that lie side by side in the same records, as one [column, row] view, which one call can transpose."""
    runs: list[list[str]] = []
    awaited = None
    for name, column in columns.items():
        address, layout = column.ctypes.data, (column.dtype, column.strides)
        if (address, layout) != awaited:
            runs.append([])
        runs[-1].append(name)
        awaited = address + column.itemsize, layout
    for names in runs:
        first = columns[names[0]]
        yield names, as_strided(first, (len(names), len(first)), (first.itemsize, *first.strides), writeable=False)
