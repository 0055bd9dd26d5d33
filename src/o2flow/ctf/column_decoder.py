"""Decodes one column. Its metadata is checked first, so that no memory is taken for a length that cannot be true."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.arguments import Argument
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of, enumerators, record
from o2flow.ctf.blocks import STATE_BITS, Block, Storage, Words
from o2flow.errors import FormatError

# By the enums TableFault and StreamFault.
_TABLE_FAULTS = {
    "bad code": "its frequency table has a broken code",
    "no marker": "its frequency table does not begin with its marker",
    "too frequent": "its frequencies add up to more than 2^probabilityBits",
}
_STREAM_FAULTS = {
    "bad states": "its stream begins with a state that no encoder leaves",
    "ends early": "its stream ends early",
    "unclean end": "its stream does not end cleanly",
    "too few literals": "its stream needs more literals than it has",
    "too many literals": "its stream leaves literals unused",
}
_NO_ARRAY = np.zeros(0, np.uint8)


class ColumnDecoder:
    def __init__(self, backend: CpuBackend, block: Block, dtype: DTypeLike, length: int) -> None:
        self._backend, self._kernels, self._block = backend, backend.kernels("ctf"), block
        self._value_bytes, self._storage = np.dtype(dtype).itemsize, block.metadata.storage
        metadata = block.metadata
        if metadata.length != length:
            raise FormatError(f"it has {metadata.length} values, but the header gives it {length}")
        if not length:
            return
        if self._storage == Storage.EMPTY:
            raise FormatError(f"it is stored as empty, but the header gives it {length} values")
        if metadata.value_bytes != self._value_bytes:
            raise FormatError(f"its values have {metadata.value_bytes} bytes each, and must have {self._value_bytes}")
        table, self._data, literals = block.parts()
        if self._storage == Storage.RANS:
            self._read_table(table)
            self._check_stream()
            if metadata.literals > length:
                raise FormatError(f"it has {metadata.literals} literals for {length} values")
            count, bits = metadata.literals, metadata.literal_bits
            self._packed = self._packed_values("literals", literals, count, bits, metadata.literal_offset)
        elif self._storage == Storage.PACKED:
            self._packed = self._packed_values("values", self._data, length, metadata.bits, metadata.min)
        else:
            self._packed = self._packed_values("values", self._data, length, 8 * self._value_bytes, 0)

    @property
    def cost(self) -> int:
        """In proportion to the time that decoding takes."""
        return self._block.metadata.length * (8 if self._storage == Storage.RANS else 1)

    def decode_into(self, first: NDArray[Any], second: NDArray[Any] = _NO_ARRAY, second_bits: int = 0) -> None:
        """The low bits of a joint column go into the second array. It runs without the interpreter's lock."""
        metadata, lend, stand_in = self._block.metadata, self._backend.lend, self._backend.stand_in
        assert len(first) == metadata.length and len(second) == (len(first) if second_bits else 0)
        if not metadata.length:
            return
        widths = {"value_bytes": self._value_bytes, "first_bytes": first.itemsize, "second_bytes": second.itemsize}
        arrays = {"first": stand_in(first.view(np.uint8)), "second": stand_in(second.view(np.uint8))}
        target = {**arrays, **widths, "second_bits": second_bits}
        findings = np.zeros(1, dtype_of("ctf::ColumnFindings"))
        if self._storage == Storage.RANS:
            buckets = np.empty(-(-(2**metadata.bits) // 32), dtype_of("ctf::Bucket"))
            coding = record("ctf::Coding", metadata._asdict() | {"escape": self._escape % 2**32})
            stream = map(lend, (self._data, self._symbols, buckets))
            self._kernels.decode_rans(1, *stream, coding, self._packed, target, lend(findings))
        else:
            self._kernels.decode_packed(1, self._packed, target, lend(findings))
        if fault := findings["fault"][0]:
            raise FormatError(_STREAM_FAULTS[enumerators("ctf::StreamFault")[fault]])
        if int(findings["bits_seen"][0]) >> 8 * first.itemsize:
            raise FormatError(f"the upper part of a joint value does not fit {8 * first.itemsize} bits")

    def _read_table(self, words: Words) -> None:
        metadata, lend = self._block.metadata, self._backend.lend
        if not len(words):
            raise FormatError("it needs an external dictionary, and o2flow reads only tables inside the blocks")
        if metadata.bits > STATE_BITS:
            raise FormatError(f"its probabilityBits is {metadata.bits}, and the limit is {STATE_BITS}")
        most_symbols = min(2**metadata.bits, 16 * len(words))  # A symbol takes 2 bits or more.
        symbols = np.empty(most_symbols + 2, dtype_of("ctf::Symbol"))
        findings = np.zeros(1, dtype_of("ctf::TableFindings"))
        self._kernels.read_table(1, lend(words), metadata.bits, metadata.max, lend(symbols), lend(findings))
        fault, first, total, span = (int(findings[name][0]) for name in ("fault", "first", "total", "span"))
        self._most_frequent, self._escape = int(findings["most_frequent"][0]), int(findings["escape"][0])
        self._symbols = symbols[first:]
        if fault:
            raise FormatError(_TABLE_FAULTS[enumerators("ctf::TableFault")[fault]])
        if total != 2**metadata.bits:
            raise FormatError(f"its frequencies add up to {total}, not to 2^{metadata.bits}")
        escapes_all = len(self._symbols) == 2 and self._symbols[0]["value"] == self._escape
        if not escapes_all and span != (metadata.max - metadata.min) % 256**self._value_bytes:
            raise FormatError(f"its table's symbols span {span}, but min is {metadata.min} and max {metadata.max}")

    def _check_stream(self) -> None:
        metadata = self._block.metadata
        if metadata.streams < 2 or metadata.streams.bit_count() != 1:
            raise FormatError(f"it has {metadata.streams} streams, and must have 2 or a higher power of 2")
        if metadata.state_bits != STATE_BITS:
            raise FormatError(f"its streamSize is {metadata.state_bits}, and o2flow reads only {STATE_BITS}")
        # A value of probability p leaves at most 2p / (1 + p) of a state, and a word multiplies it by less than 2^33.
        least_bits = metadata.length * math.log2((2**metadata.bits + self._most_frequent) / (2 * self._most_frequent))
        if metadata.data_words < max(2 * metadata.streams, least_bits / 33):
            raise FormatError(f"its stream ends early: {metadata.data_words} words for {metadata.length} values")

    def _packed_values(self, what: str, words: Words, count: int, bits: int, offset: int) -> Argument:
        if bits > 32:
            raise FormatError(f"its {what} are packed in {bits} bits each, and the limit is 32")
        needed = -(-count * bits // 32)
        if not needed <= len(words) <= needed + 1:
            raise FormatError(f"its {count} {what} of {bits} bits take {needed} words, but it has {len(words)}")
        return {"words": self._backend.lend(words), "width": bits, "offset": offset % 2**32}
