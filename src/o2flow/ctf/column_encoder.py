"""Encodes one column in O2's format. The kernels run without the interpreter's lock."""

import math
import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import Argument
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import constant, dtype_of, record
from o2flow.compute.host_memory import TakeMemory, mapped_bytes, take_arrays
from o2flow.ctf.blocks import EMPTY_BLOCK, WORD, Block, Coder, Metadata, Storage, Words
from o2flow.ctf.tables import Counts

_LEAST_BITS, _MOST_BITS = 8, Coder.ANS_1_0.most_bits
# A stream costs 6 bytes, and a short column is soon decoded with few.
_STREAMS, _FEW_STREAMS, _LEAST_FOR_ALL_STREAMS = constant("ctf::kVectorStreams"), 4, 4096
# Packing decodes several times faster, so coding must save this share, these words, and a bit for each literal.
_LEAST_GAIN, _LEAST_SAVED_WORDS = 1 / 512, 16
_SLACK_WORDS: int = constant("ctf::kSlackWords")
_STATE_BYTES = 8  # O2's `coderType`
_CODE, _PLAN = dtype_of("ctf::Code"), dtype_of("ctf::ColumnPlan")

Values = NDArray[Any]


class Source(NamedTuple):
    """A column. The values of a joint one are put together as they are read, and the second's must fit its bits."""

    first: Values
    second: Values = np.zeros(0, np.uint8)
    second_bits: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{2 * self.first.itemsize}") if self.second_bits else self.first.dtype

    def values(self) -> Values:
        return self.first.astype(self.dtype) << self.second_bits | self.second if self.second_bits else self.first


class _Workspace(threading.local):
    """Of 80 MB, a column touches what its distinct values need."""

    @cached_property
    def arrays(self) -> dict[str, Values]:
        pages, places, codes = constant("ctf::kPages"), constant("ctf::kPlaces"), 2**_MOST_BITS + 1
        counters = {"pages": (pages + 1, "u4"), "opened": (pages // 64, "u8"), "places": (places, "u8")}
        return take_arrays(mapped_bytes, {**counters, "codes": (codes, _CODE), "table": (3 * codes, WORD)})


_WORKSPACE = _Workspace()


class _Plan(NamedTuple):
    """Its arrays last until the thread makes the next."""

    packed: Metadata
    coded: Metadata  # with the most words that the stream can take
    codes: Values
    table: Words
    coded_words: float  # as expected


class _Column:
    def __init__(self, backend: CpuBackend, column: Values | Source, take_memory: TakeMemory = mapped_bytes) -> None:
        self._backend, self._kernels, self._take_memory = backend, backend.kernels("ctf"), take_memory
        source = column if isinstance(column, Source) else Source(column)
        first, second, second_bits = source
        assert len(second) == (len(first) if second_bits else 0)
        self.length, self.limits, self._value_bytes = len(first), np.iinfo(source.dtype), source.dtype.itemsize
        self._source: Argument = {
            "first": backend.lend(np.require(first, requirements=["C", "ALIGNED"]).view(np.uint8)),
            "second": backend.lend(np.require(second, requirements=["C", "ALIGNED"]).view(np.uint8)),
            **{"value_bytes": self._value_bytes, "first_bytes": first.itemsize, "second_bytes": second.itemsize},
            **{"second_bits": second_bits, "offset": self.limits.min % 2**32},
        }
        self._space = {name: backend.stand_in(_WORKSPACE.arrays[name]) for name in ("pages", "opened", "places")}

    def plan(self, streams: int, least_bits: int = _LEAST_BITS, most_bits: int = _MOST_BITS) -> _Plan:
        plans, length = np.zeros(1, _PLAN), self.length
        codes, table = _WORKSPACE.arrays["codes"], _WORKSPACE.arrays["table"]
        outputs = map(self._backend.stand_in, (codes, table, plans))
        self._kernels.plan_column(1, self._source, self._space, least_bits, most_bits, *outputs)
        least, width, bits, symbols, table_words, literals, literal_offset, literal_bits, data_bits = plans.item()
        codes = codes[: symbols + 1]
        lowest, highest = codes["value"][[0, -2]].astype(np.int32).tolist() if symbols else (0, 0)
        # A value of probability p multiplies a state by less than (1 + 2^(bits - 20)) / p. The logarithms are rounded.
        most_data_bits = data_bits + length * (math.log2(1 + 2 ** (bits - Coder.ANS_1_0.state_bits)) + 1e-3)
        sizes = table_words, math.ceil(most_data_bits / 32) + 2 * streams, _words_for(literals, literal_bits)
        stream = Coder.ANS_1_0.state_bits, bits, Storage.RANS, lowest, highest, literal_offset, literal_bits
        packed = Metadata(1, length, 0, self._value_bytes, bits=width, opt=Storage.PACKED, min=least)
        coded = Metadata(streams, length, literals, self._value_bytes, _STATE_BYTES, *stream, *sizes)
        expected = table_words + data_bits / 32 + 1.5 * streams + coded.literal_words
        packed = packed._replace(data_words=_words_for(length, width))
        return _Plan(packed, coded, codes, table[:table_words], expected)

    def pack(self, metadata: Metadata) -> Block:
        words = self._take_words(metadata.data_words + _SLACK_WORDS)
        self._kernels.pack_column(1, self._source, metadata.bits, metadata.min, self._backend.stand_in(words))
        return Block(metadata, words[: metadata.data_words])

    def code(self, room: Metadata, codes: Values, table: Words, coder: Coder = Coder.ANS_1_0) -> Block:
        """`room` has the most words that the data and the literals can take."""
        words: Values = self._take_words(room.words + 1 + 2 * _SLACK_WORDS)
        counts: Values = np.zeros(2, np.int64)
        start = len(table) + (coder == Coder.OLD_ANS_0_1)  # It left a word unused.
        words[len(table)], words[: len(table)] = 0, table
        stack, literals = words[start:], words[start + room.data_words + _SLACK_WORDS :]
        encoding = record("ctf::Encoding", room._asdict() | {"state_bits": coder.state_bits})
        outputs = map(self._backend.stand_in, (stack, literals, counts))
        self._kernels.encode_column(1, self._source, self._space, self._backend.lend(codes), encoding, *outputs)
        stacked, escaped = counts.tolist()
        literal_words = _words_for(escaped, room.literal_bits)
        assert stacked <= room.data_words and literal_words <= room.literal_words
        stack[stacked : stacked + literal_words] = literals[:literal_words]
        metadata = room._replace(literals=escaped, data_words=start - len(table) + stacked, literal_words=literal_words)
        return Block(metadata, words[: metadata.words])

    def _take_words(self, count: int) -> Words:
        return self._take_memory(count * WORD.itemsize).view(WORD)


def encode_column(backend: CpuBackend, values: Values | Source, take_memory: TakeMemory = mapped_bytes) -> Block:
    """In version 1.0, with a table of its own if that pays, and else packed."""
    column = _Column(backend, values, take_memory)
    if not column.length:
        return EMPTY_BLOCK
    plan = column.plan(_STREAMS if column.length >= _LEAST_FOR_ALL_STREAMS else _FEW_STREAMS)
    # O2 checks any table as if it had a word for each value from `min` on, and throws if those leave the type.
    o2_takes_table = column.limits.min <= plan.coded.min <= column.limits.max + 1 - len(plan.table)
    least_saved = _LEAST_GAIN * plan.packed.data_words + _LEAST_SAVED_WORDS + plan.coded.literals / 32
    if o2_takes_table and plan.packed.data_words - plan.coded_words > least_saved:
        return column.code(plan.coded, plan.codes, plan.table)
    return column.pack(plan.packed)


def encode_packed(backend: CpuBackend, values: Values) -> Block:
    column = _Column(backend, values)
    return column.pack(column.plan(_STREAMS).packed)


def encode_rans(backend: CpuBackend, values: Values, streams: int = _STREAMS, bits: int | None = None) -> Block:
    column = _Column(backend, values)
    plan = column.plan(streams) if bits is None else column.plan(streams, bits, bits)
    return column.code(plan.coded, plan.codes, plan.table)


def encode_counted(
    backend: CpuBackend, values: Values, coder: Coder, external: Counts | None = None, bits: int | None = None
) -> Block:
    """As in older data, for tests and benchmarks: with a dictionary's counts, or in version 0.1 with its own."""
    if not len(values):
        return EMPTY_BLOCK
    counts = external or counts_of(values)
    bits = bits or int(np.clip((len(counts.symbols).bit_length() - 1) * 3 // 2, 10, _MOST_BITS))
    least, table = (0, EMPTY_BLOCK.words) if external else dense_counts(counts)
    frequencies = counts.frequencies(coder, bits)
    codes = np.zeros(len(frequencies), _CODE)
    codes["value"][:-1] = counts.symbols
    codes["frequency"], codes["start"] = frequencies, np.cumsum(frequencies) - frequencies
    stream = coder.state_bits, bits, Storage.RANS, least, _signed(least + len(table) - 1), 0, 8 * values.itemsize
    sizes = len(table), len(values) + 4, len(values)
    room = Metadata(2, len(values), 0, values.itemsize, _STATE_BYTES, *stream, *sizes)
    metadata, words = _Column(backend, values).code(room, codes[np.append(frequencies[:-1] > 0, True)], table, coder)
    if coder != Coder.ANS_1_0:
        metadata = metadata._replace(state_bits=WORD.itemsize, streams=2 * (coder == Coder.ANS_0_1), literal_bits=0)
    return Block(metadata, words)


def counts_of(values: Values) -> Counts:
    return Counts(*(array.astype(np.uint32) for array in np.unique(values, return_counts=True)))


def dense_counts(counts: Counts) -> tuple[int, Words]:
    """The first symbol, and a word for it and each later one."""
    places = counts.symbols - counts.symbols[:1]
    words = np.zeros(int(places[-1]) + 1 if len(places) else 0, WORD)
    words[places] = counts.counts
    return _signed(counts.symbols[:1].sum()), words


def _signed(value: Any) -> int:
    return int(np.asarray(value).astype(np.int32))


def _words_for(count: int, bits: int) -> int:
    return -(-count * bits // 32)
