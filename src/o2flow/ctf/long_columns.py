"""Decodes a timeframe's long columns on a GPU, from their coded words.

The 16 states of a column share one stack, so a single warp must follow them from the first value to the last. That
takes long but needs little of the GPU, so the streams of several timeframes are followed at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.launches import LaunchShape
from o2flow.compute.memory import ALIGNMENT, Array
from o2flow.compute.primitives import exclusive_scan
from o2flow.ctf.blocks import Words, naming_column
from o2flow.ctf.codec import CheckedColumn
from o2flow.ctf.column_decoder import check_findings

_STATES, _TILE = constant("ctf::kStates"), constant("ctf::kTile")
_BYTES_PER_LINE, _SLOTS_PER_LINE = constant("ctf::kBytesPerLine"), constant("ctf::kSlotsPerLine")
_SLOT = np.dtype(np.uint32)
ENTRY = np.dtype(np.uint64)  # stands for a Symbol or a Bucket, which NumPy would copy member by member


class LongColumn(NamedTuple):
    """Plain values, for a message. A range is a first element and an end."""

    name: str
    second: str  # of a joint column
    second_bits: int
    value_bytes: int
    length: int
    packed: tuple[int, int]  # The words of its values or, if it has a stream, of its literals.
    width: int
    offset: int
    stack: tuple[int, int] = (0, 0)
    symbols: tuple[int, int] = (0, 0)
    buckets: tuple[int, int] = (0, 0)
    bits: int = 0
    literals: int = 0
    first_escape: int = 0  # slot

    @property
    def has_stream(self) -> bool:
        return self.stack[1] > 0


def suits_a_gpu(column: CheckedColumn) -> bool:
    """The older coder has only two states, and would take eight times as long."""
    return column.decoder.streams in (0, _STATES)


class LongColumns(NamedTuple):
    columns: Sequence[LongColumn]
    words: Words
    symbols: NDArray[Any]  # of all their tables
    buckets: NDArray[Any]

    @classmethod
    def of(cls, checked: Sequence[CheckedColumn], words: Words) -> "LongColumns":
        """`words` holds those of all the columns."""

        def range_of(part: Words) -> tuple[int, int]:
            first = (part.ctypes.data - words.ctypes.data) // words.itemsize if len(part) else 0
            return first, first + len(part)

        def appended(parts: list[NDArray[Any]], part: NDArray[Any]) -> tuple[int, int]:
            first = sum(map(len, parts))
            parts.append(part.view(ENTRY))
            return first, first + len(part)

        columns, symbols, buckets = [], [np.zeros(0, ENTRY)], [np.zeros(0, ENTRY)]
        for name, decoder, joint in checked:
            (packed, width, offset), metadata = decoder.packed, decoder.metadata
            second = (joint.second, joint.second_bits) if joint else ("", 0)
            column = LongColumn(name, *second, metadata.value_bytes, metadata.length, range_of(packed), width, offset)
            if decoder.streams:
                table = decoder.table
                column = column._replace(
                    stack=range_of(decoder.stack),
                    symbols=appended(symbols, table.symbols),
                    buckets=appended(buckets, table.buckets),
                    bits=table.bits,
                    literals=metadata.literals,
                    first_escape=table.first_escape,
                )
            columns.append(column)
        return cls(columns, words, np.concatenate(symbols), np.concatenate(buckets))

    @property
    def device_bytes(self) -> int:
        """That `FollowedStreams` takes."""
        slots = sum(column.length for column in self.columns if column.has_stream)
        return self.words.nbytes + self.symbols.nbytes + self.buckets.nbytes + _SLOT.itemsize * slots + 32 * ALIGNMENT


class FollowedStreams:
    """It asks for the upload and for the streams' slots, in the pool's present level, and does not wait."""

    def __init__(self, backend: Backend, long: LongColumns) -> None:
        self._backend, self.columns = backend, long.columns
        self._streams = streams = [column for column in long.columns if column.has_stream]
        self._words, symbols, buckets = map(backend.lend, (long.words, long.symbols, long.buckets))
        self._symbols, self._buckets = symbols.view(dtype_of("ctf::Symbol")), buckets.view(dtype_of("ctf::Bucket"))
        firsts = np.cumsum([0, *(column.length for column in streams)]).tolist()
        slots, self._faults = backend.empty(firsts[-1], _SLOT), backend.empty(len(streams), np.int32)
        self._slots = {each.name: slots[first:][: each.length] for each, first in zip(streams, firsts, strict=False)}
        seats = _seated(streams, firsts, min(backend.most_team_bytes, constant("ctf::kMostTeamBytes")))
        arrays = backend.upload(seats.ravel()), self._words, self._symbols, self._buckets
        with backend.launching(LaunchShape(is_exclusive=True)):
            backend.kernels("ctf").follow_streams(len(seats), *arrays, slots, self._faults)

    def wait(self) -> None:
        """Raises FormatError for a damaged stream."""
        self._backend.wait()  # A copy that queued behind the kernel would hold up those of other timeframes.
        for column, fault in zip(self._streams, self._backend.download(self._faults), strict=True):
            with naming_column(column.name):
                check_findings(fault)

    def store(self, backend: Backend, arrays: Mapping[str, Array]) -> Array:
        """After the wait, a twin of the back end may fill the columns' arrays. Returns the findings of each."""
        kernels, findings = backend.kernels("ctf"), backend.zeros(len(self.columns), dtype_of("ctf::LongFindings"))
        for number, column in enumerate(self.columns):
            first, second = arrays[column.name], arrays.get(column.second) or arrays[column.name][:0]
            target = {"first": first.view(np.uint8), "second": second.view(np.uint8), "second_bits": column.second_bits}
            target |= {"first_bytes": first.dtype.itemsize, "second_bytes": second.dtype.itemsize}
            outputs = target | {"value_bytes": column.value_bytes}, findings[number : number + 1]
            packed = {"words": self._words[slice(*column.packed)], "width": column.width, "offset": column.offset}
            tiles = -(-column.length // _TILE)
            if not column.has_stream:
                kernels.store_packed(tiles, packed, column.length, *outputs)
                continue
            slots, escapes = self._slots[column.name], backend.empty(tiles + 1, np.int32)
            kernels.count_escapes(tiles, slots, column.first_escape, escapes)
            exclusive_scan(backend, escapes, tiles)
            symbols, buckets = self._symbols[slice(*column.symbols)], self._buckets[slice(*column.buckets)]
            noted = {"slots": slots, "symbols": symbols, "buckets": buckets, "bits": column.bits, "literals": packed}
            noted |= {"literal_count": column.literals, "first_escape": column.first_escape}
            kernels.store_symbols(tiles, noted, escapes, *outputs)
        return findings


def _seated(streams: Sequence[LongColumn], first_slots: Sequence[int], room: int) -> NDArray[Any]:
    """A row of streams for each team. The largest tables choose first."""
    seats = np.zeros((len(streams), constant("ctf::kStreamsPerTeam")), dtype_of("ctf::LongStream"))
    seated, used = [0] * len(streams), [0] * len(streams)
    for number, own in sorted(enumerate(streams), key=lambda each: -each[1].bits):
        size = _BYTES_PER_LINE * max(2**own.bits // _SLOTS_PER_LINE, 8)  # 8 lines keep the next one aligned
        size *= size <= room
        team = next(team for team, taken in enumerate(used) if taken + size <= room and seated[team] < seats.shape[1])
        places = own.stack[0], own.symbols[0], own.buckets[0], first_slots[number]
        sizes = own.stack[1] - own.stack[0], own.length, own.bits
        seats[team, seated[team]] = (*places, *sizes, number, used[team] if size else -1)
        seated[team], used[team] = seated[team] + 1, used[team] + size
    return seats[: np.count_nonzero(seated)]
