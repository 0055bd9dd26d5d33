"""Encodes one column in O2's format, with tables of the precision that O2 would choose. For tests and benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of
from o2flow.ctf.blocks import EMPTY_BLOCK, STATE_BITS, WORD, Block, Metadata, Storage, Words

_LEAST_BITS = 10
_COVERED_SHARE = 0.999  # of the values have a symbol that gets two slots or more
_CODE = dtype_of("ctf::Code")

Values = NDArray[Any]


def encode_column(backend: CpuBackend, values: Values) -> Block:
    """In the way that takes fewer words."""
    if not len(values):
        return EMPTY_BLOCK
    coded = encode_rans(backend, values)
    return coded if 32 * len(coded.words) < len(values) * _range_of(values)[1] else encode_packed(backend, values)


def encode_packed(backend: CpuBackend, values: Values) -> Block:
    offset, bits = _range_of(values)
    words = _pack(backend, values, offset, bits)
    metadata = Metadata(1, len(values), 0, values.itemsize, bits=bits, opt=Storage.PACKED, min=offset)
    return Block(metadata._replace(data_words=len(words)), words)


def encode_rans(backend: CpuBackend, values: Values, streams: int = 16, bits: int | None = None) -> Block:
    """A value that is too rare for one of the 2**bits slots is escaped."""
    symbols, counts = np.unique(values, return_counts=True)
    bits = _precision(counts) if bits is None else bits
    literal_offset, literal_bits = _range_of(symbols)
    is_kept = counts << bits >= len(values)
    symbols = symbols[is_kept]
    codes = np.zeros(len(symbols) + 1, _CODE)
    codes["value"][:-1] = symbols.astype(np.uint32)
    codes["frequency"] = frequencies = _frequencies(np.append(counts[is_kept], counts[~is_kept].sum()), bits)
    codes["start"] = np.cumsum(frequencies) - frequencies

    lend, places = backend.lend, np.zeros(4 << len(codes).bit_length(), _CODE)
    stack, escaped = np.empty(len(values) + 2 * streams, WORD), np.empty(counts[~is_kept].sum(), np.uint32)
    used = np.zeros(2, np.int64)
    inputs = map(lend, (values.astype(np.uint32), codes, places))
    backend.kernels("ctf").encode_rans(1, *inputs, bits, streams, lend(stack), lend(escaped), lend(used))

    parts = _table(symbols, frequencies), stack[: used[0]], _pack(backend, escaped, literal_offset, literal_bits)
    ends = map(_signed, symbols[[0, -1]]) if len(symbols) else (0, 0)
    metadata = Metadata(
        *(streams, len(values), len(escaped), values.itemsize, 8, STATE_BITS, bits, Storage.RANS),
        *(*ends, literal_offset, literal_bits, *map(len, parts)),
    )
    return Block(metadata, np.concatenate(parts, dtype=WORD))


def _signed(value: Any) -> int:
    return int(np.asarray(value).astype(np.int32))


def _range_of(values: Values) -> tuple[int, int]:
    """The offset and the width for packing."""
    return _signed(values.min()), (int(values.max()) - int(values.min())).bit_length()


def _pack(backend: CpuBackend, values: Values, offset: int, bits: int) -> Words:
    words = np.zeros(-(-len(values) * bits // 32), WORD)
    backend.kernels("ctf").pack(1, backend.lend(values.astype(np.uint32)), bits, offset, backend.lend(words))
    return words


def _precision(counts: Values) -> int:
    shares = np.sort(counts)[::-1] / counts.sum()
    rarest = shares[np.searchsorted(np.cumsum(shares), _COVERED_SHARE)]
    return int(np.clip(np.ceil(-np.log2(rarest)) + 1, _LEAST_BITS, STATE_BITS))


def _frequencies(counts: Values, bits: int) -> Values:
    """In proportion, and at least 1 for any count. What rounding down leaves goes to the largest remainders."""
    frequencies, remainders = np.divmod(counts << bits, counts.sum())
    remainders[(frequencies == 0) & (counts > 0)] = counts.sum()
    frequencies[np.argsort(-remainders, kind="stable")[: 2**bits - frequencies.sum()]] += 1
    return np.asarray(frequencies)


def _table(symbols: Values, frequencies: Values) -> Words:
    falling = symbols[::-1].astype(np.int64)
    pairs = np.column_stack([-np.diff(falling, prepend=0), frequencies[-2::-1]])
    numbers = [1, int(frequencies[-1]) + 1, *pairs.ravel()[1:].tolist()]
    table = int("".join(map(_delta_code, numbers)), 2)
    return np.frombuffer(table.to_bytes(-(-table.bit_length() // 32) * 4, "little"), "<u4").astype(WORD)


def _delta_code(number: int) -> str:
    length = f"{number.bit_length():b}"
    return "0" * (len(length) - 1) + length + f"{number:b}"[1:]
