"""Encodes one column in O2's format, with tables of the precision that O2 would choose. For tests and benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of
from o2flow.ctf.blocks import EMPTY_BLOCK, WORD, Block, Coder, Metadata, Storage, Words
from o2flow.ctf.tables import Counts

_LEAST_BITS, _MOST_BITS = 10, 20
_COVERED_SHARE = 0.999  # of the values have a symbol that gets two slots or more
_CODE = dtype_of("ctf::Code")

Values = NDArray[Any]


def encode_column(
    backend: CpuBackend, values: Values, coder: Coder = Coder.ANS_1_0, external: Counts | None = None
) -> Block:
    """Version 1.0 without a dictionary's counts takes the way that needs fewer words."""
    if not len(values):
        return EMPTY_BLOCK
    if external or coder != Coder.ANS_1_0:
        return encode_counted(backend, values, coder, external)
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
    is_kept = counts << bits >= len(values)
    symbols, frequencies = symbols[is_kept], _frequencies(np.append(counts[is_kept], counts[~is_kept].sum()), bits)
    least, most = map(_signed, symbols[[0, -1]]) if len(symbols) else (0, 0)
    metadata = Metadata(streams, bits=bits, min=least, max=most)
    return _coded(backend, values, Coder.ANS_1_0, metadata, symbols, frequencies, _table(symbols, frequencies))


def encode_counted(
    backend: CpuBackend, values: Values, coder: Coder, external: Counts | None = None, bits: int | None = None
) -> Block:
    """With a dictionary's counts, or in version 0.1 with the column's own, which the block then holds."""
    counts = external or counts_of(values)
    bits = bits or int(np.clip((len(counts.symbols).bit_length() - 1) * 3 // 2, _LEAST_BITS, _MOST_BITS))
    least, table = (0, EMPTY_BLOCK.words) if external else dense_counts(counts)
    metadata = Metadata(2, bits=bits, min=least, max=_signed(least + len(table) - 1))
    return _coded(backend, values, coder, metadata, counts.symbols, counts.frequencies(coder, bits), table)


def counts_of(values: Values) -> Counts:
    return Counts(*(array.astype(np.uint32) for array in np.unique(values, return_counts=True)))


def dense_counts(counts: Counts) -> tuple[int, Words]:
    """The first symbol, and a word for it and each later one."""
    places = counts.symbols - counts.symbols[:1]
    words = np.zeros(int(places[-1]) + 1 if len(places) else 0, WORD)
    words[places] = counts.counts
    return _signed(counts.symbols[:1].sum()), words


def _coded(
    backend: CpuBackend,
    values: Values,
    coder: Coder,
    begun: Metadata,
    symbols: Values,
    frequencies: Values,
    table: Words,
) -> Block:
    """The frequencies end with the escape's."""
    codes = np.zeros(len(frequencies), _CODE)
    codes["value"][:-1] = symbols.astype(values.dtype).astype(np.uint32)
    codes["frequency"], codes["start"] = frequencies, np.cumsum(frequencies) - frequencies
    codes = codes[np.append(frequencies[:-1] > 0, True)]

    lend, places = backend.lend, np.zeros(4 << len(codes).bit_length(), _CODE)
    stack, escaped = np.empty(len(values) + 2 * begun.streams, WORD), np.empty(len(values), np.uint32)
    inputs, used = map(lend, (values.astype(np.uint32), codes, places)), np.zeros(2, np.int64)
    outputs = map(lend, (stack, escaped, used))
    backend.kernels("ctf").encode_rans(1, *inputs, begun.bits, coder.state_bits, begun.streams, *outputs)

    data = np.concatenate([np.zeros(int(coder == Coder.OLD_ANS_0_1), WORD), stack[: used[0]]])
    if coder == Coder.ANS_1_0:
        offset, width = _range_of(values)
        literals = _pack(backend, escaped[: used[1]], offset, width)
        begun = begun._replace(state_bits=coder.state_bits, literal_offset=offset, literal_bits=width)
    else:
        literals = _pack(backend, escaped[: used[1]].astype(f"u{values.itemsize}"), 0, 8 * values.itemsize)
        begun = begun._replace(state_bits=WORD.itemsize, streams=0 if coder == Coder.OLD_ANS_0_1 else 2)
    sizes = {"table_words": len(table), "data_words": len(data), "literal_words": len(literals)}
    metadata = begun._replace(
        length=len(values), literals=int(used[1]), value_bytes=values.itemsize, coder=8, opt=Storage.RANS, **sizes
    )
    return Block(metadata, np.concatenate([table, data, literals], dtype=WORD))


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
    return int(np.clip(np.ceil(-np.log2(rarest)) + 1, _LEAST_BITS, _MOST_BITS))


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
