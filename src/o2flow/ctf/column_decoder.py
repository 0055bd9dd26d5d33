"""Decodes one column. Its metadata is checked first, so that no memory is taken for a length that cannot be true."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.arguments import Argument
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import constant, dtype_of, enumerators, record
from o2flow.ctf.blocks import Block, Coder, Storage, Words
from o2flow.ctf.tables import Counts, Table
from o2flow.errors import FormatError

MOST_IN_STEP: int = constant("ctf::kMostInStep")

# By the enum StreamFault.
_STREAM_FAULTS = {
    "bad states": "its stream begins with a state that no encoder leaves",
    "ends early": "its stream ends early",
    "unclean end": "its stream does not end cleanly",
    "too few literals": "its stream needs more literals than it has",
    "too many literals": "its stream leaves literals unused",
}
_NO_ARRAY = np.zeros(0, np.uint8)


class Target(NamedTuple):
    first: NDArray[Any]
    second: NDArray[Any] = _NO_ARRAY
    second_bits: int = 0

    def check(self, findings: np.void) -> None:
        check_findings(findings["fault"], int(findings["bits_seen"]), self.first.dtype)


class Packed(NamedTuple):
    words: Words
    width: int
    offset: int


def check_findings(fault: int, bits_seen: int = 0, first_dtype: DTypeLike = np.uint8) -> None:
    if fault:
        raise FormatError(_STREAM_FAULTS[enumerators("ctf::StreamFault")[fault]])
    if bits_seen >> (bits := 8 * np.dtype(first_dtype).itemsize):
        raise FormatError(f"the upper part of a joint value does not fit {bits} bits")


class ColumnDecoder:
    def __init__(
        self,
        backend: CpuBackend,
        block: Block,
        dtype: DTypeLike,
        length: int,
        coder: Coder = Coder.ANS_1_0,
        external_table: Callable[[int], Table] | None = None,
    ) -> None:
        """`external_table` gives the dictionary's table for so many bits."""
        self._backend, self._kernels, self.metadata = backend, backend.kernels("ctf"), block.metadata
        self._value_bytes, self._storage = np.dtype(dtype).itemsize, block.metadata.storage
        metadata, self.streams = block.metadata, 0  # unless it is coded
        if metadata.length != length:
            raise FormatError(f"it has {metadata.length} values, but the header gives it {length}")
        if not length:
            return
        if self._storage == Storage.EMPTY:
            raise FormatError(f"it is stored as empty, but the header gives it {length} values")
        if metadata.value_bytes != self._value_bytes:
            raise FormatError(f"its values have {metadata.value_bytes} bytes each, and must have {self._value_bytes}")
        table, data, literals = block.parts()
        if self._storage == Storage.RANS:
            self._coder, self.streams = coder, metadata.streams if coder == Coder.ANS_1_0 else 2
            self.stack = data[1:] if coder == Coder.OLD_ANS_0_1 else data  # It left a word unused.
            self.table = self._find_table(table, external_table)
            self._check_stream()
            if metadata.literals > length:
                raise FormatError(f"it has {metadata.literals} literals for {length} values")
            is_packed = coder == Coder.ANS_1_0
            bits, offset = (metadata.literal_bits, metadata.literal_offset) if is_packed else (8 * self._value_bytes, 0)
            self.packed = self._packed_values("literals", literals, metadata.literals, bits, offset)
        elif self._storage == Storage.PACKED:
            self.packed = self._packed_values("values", data, length, metadata.bits, metadata.min)
        else:
            self.packed = self._packed_values("values", data, length, 8 * self._value_bytes, 0)

    @property
    def cost(self) -> int:
        """In proportion to the time that decoding takes."""
        return self.metadata.length * (8 if self._storage == Storage.RANS else 1)

    @property
    def has_two_streams(self) -> bool:
        return self.streams == 2

    def decode_into(self, first: NDArray[Any], second: NDArray[Any] = _NO_ARRAY, second_bits: int = 0) -> None:
        """The low bits of a joint column go into the second array. It runs without the interpreter's lock."""
        if not self.metadata.length:
            return
        target, findings = Target(first, second, second_bits), np.zeros(1, dtype_of("ctf::ColumnFindings"))
        if self._storage == Storage.RANS:
            self._kernels.decode_rans(1, self._coded_column(target), self._backend.lend(findings))
        else:
            self._kernels.decode_packed(1, self._lent_packed(), self._argument(target), self._backend.lend(findings))
        target.check(findings[0])

    @staticmethod
    def decode_in_step(decoders: Sequence["ColumnDecoder"], targets: Sequence[Target]) -> NDArray[Any]:
        """Up to MOST_IN_STEP columns of two streams each, which is faster than in turn. Returns their findings."""
        assert all(decoder.has_two_streams for decoder in decoders)
        first, findings = decoders[0], np.zeros(len(decoders), dtype_of("ctf::ColumnFindings"))
        columns = [decoder._coded_column(target) for decoder, target in zip(decoders, targets, strict=True)]
        unused = columns[:1] * (MOST_IN_STEP - len(columns))
        first._kernels.decode_rans_in_step(1, *columns, *unused, first._backend.lend(findings))
        return findings

    def _argument(self, target: Target) -> Argument:
        (first, second, second_bits), stand_in = target, self._backend.stand_in
        assert len(first) == self.metadata.length and len(second) == (len(first) if second_bits else 0)
        widths = {"value_bytes": self._value_bytes, "first_bytes": first.itemsize, "second_bytes": second.itemsize}
        arrays = {"first": stand_in(first.view(np.uint8)), "second": stand_in(second.view(np.uint8))}
        return {**arrays, **widths, "second_bits": second_bits}

    def _lent_packed(self) -> Argument:
        return self.packed._asdict() | {"words": self._backend.lend(self.packed.words)}

    def _coded_column(self, target: Target) -> Argument:
        table, lend = self.table, self._backend.lend
        settled = {"escape": table.escape, "state_bits": self._coder.state_bits, "streams": self.streams}
        coding = record("ctf::Coding", self.metadata._asdict() | settled)
        arrays = {"stack": lend(self.stack), "symbols": lend(table.symbols), "buckets": lend(table.buckets)}
        return {**arrays, "coding": coding, "literals": self._lent_packed(), "target": self._argument(target)}

    def _find_table(self, words: Words, external_table: Callable[[int], Table] | None) -> Table:
        metadata, coder = self.metadata, self._coder
        if metadata.bits > coder.most_bits:
            raise FormatError(f"its probabilityBits is {metadata.bits}, and the limit is {coder.most_bits}")
        if not len(words):
            if not external_table:
                raise FormatError("it has no frequency table, and the header names no external dictionary")
            return external_table(metadata.bits)
        if coder == Coder.ANS_1_0:
            return Table.of_codes(self._backend, words, metadata)
        return Table.of_counts(self._backend, Counts.of_words(words, metadata.min), coder, metadata.bits)

    def _check_stream(self) -> None:
        metadata, most_frequent = self.metadata, self.table.most_frequent
        if self.streams < 2 or self.streams.bit_count() != 1:
            raise FormatError(f"it has {self.streams} streams, and must have 2 or a higher power of 2")
        if self._coder == Coder.ANS_1_0 and metadata.state_bits != self._coder.state_bits:
            raise FormatError(f"its streamSize is {metadata.state_bits}, and must be {self._coder.state_bits}")
        # A value of probability p leaves at most 2p / (1 + p) of a state, and a word multiplies it by less than 2^33.
        least_bits = metadata.length * math.log2((2**metadata.bits + most_frequent) / (2 * most_frequent))
        if len(self.stack) < max(2 * self.streams, least_bits / 33):
            raise FormatError(f"its stream ends early: {metadata.data_words} words for {metadata.length} values")

    def _packed_values(self, what: str, words: Words, count: int, bits: int, offset: int) -> Packed:
        if bits > 32:
            raise FormatError(f"its {what} are packed in {bits} bits each, and the limit is 32")
        needed = -(-count * bits // 32)
        if not needed <= len(words) <= needed + 1:
            raise FormatError(f"its {count} {what} of {bits} bits take {needed} words, but it has {len(words)}")
        return Packed(words, bits, offset % 2**32)
