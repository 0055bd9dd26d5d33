"""Frequency tables: from a block's codes, or from counts, which must be scaled exactly as the encoder did."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of, enumerators
from o2flow.ctf.blocks import Coder, Metadata, Words
from o2flow.errors import FormatError

MAX_SYMBOLS = 2**24  # that one column counts
_MAX_TOTAL = 2**36  # of its counts, so that scaling fits 64 bits

# By the enum TableFault.
_FAULTS = {
    "bad code": "its frequency table has a broken code",
    "no marker": "its frequency table does not begin with its marker",
    "too frequent": "its frequencies add up to more than 2^probabilityBits",
}

Integers = NDArray[Any]


class Counts(NamedTuple):
    """Of the symbols that occur, in their stored order."""

    symbols: NDArray[np.uint32]  # modulo 2^32
    counts: NDArray[np.uint32]

    @classmethod
    def of_words(cls, words: Words, first_symbol: int) -> Self:
        places = np.flatnonzero(words.view(np.uint32) != 0)
        return cls((places + first_symbol).astype(np.uint32), words[places].astype(np.uint32))

    def sorted_as(self, dtype: DTypeLike) -> "Counts":
        order = np.argsort(self.symbols.astype(dtype), kind="stable")
        return Counts(self.symbols[order], self.counts[order])

    def frequencies(self, coder: Coder, bits: int) -> Integers:
        """With the escape's last. They add up to 2^bits."""
        if len(self.counts) > MAX_SYMBOLS or self.counts.sum(dtype=np.int64) > _MAX_TOTAL:
            raise FormatError(f"its table counts more than {MAX_SYMBOLS:,} symbols or {_MAX_TOTAL:,} values")
        return (_rounded_shares if coder == Coder.ANS_1_0 else _cumulative_shares)(self.counts, 2**bits)


def _cumulative_shares(counts: Integers, slots: int) -> Integers:
    """Each symbol that is too rare for a slot is given one, and all symbols share the others."""
    counts = np.append(counts, 1).astype(np.int64)
    if len(counts) > slots:
        raise FormatError(f"its table has {len(counts)} symbols for {slots} slots")
    total = counts.sum()
    has_slot = np.sort(counts) * (slots - np.arange(len(counts))) >= total
    shared = slots - np.append(has_slot, True).argmax()
    return np.asarray(np.diff(np.cumsum(counts) * shared // total, prepend=0) + (counts * shared < total))


def _rounded_shares(counts: Integers, slots: int) -> Integers:
    """Symbols that are too rare for a slot are escaped. The rarest of the others make up for the rounding."""
    if not len(counts):
        return np.array([slots])
    shares = counts / counts.sum(dtype=np.int64)
    is_escaped = shares < 1 / slots
    escapes = max(1, int(np.cumsum(shares * is_escaped)[-1] * slots))  # `sum` would add in another order
    frequencies = np.where(is_escaped, 0, _rounded(shares * slots))
    total = int(frequencies.sum()) + escapes
    order = np.argsort(frequencies, kind="stable")[np.count_nonzero(frequencies <= 1) :]
    sign, movable = np.sign(slots - total), frequencies[order]
    steps = np.maximum(1, sign * (_rounded(movable * (slots / total)) - movable))
    moved = np.minimum(np.cumsum(np.minimum(steps, movable - 1) if sign < 0 else steps), abs(slots - total))
    frequencies[order] += sign * np.diff(moved, prepend=0)
    if frequencies.sum() + escapes != slots:
        raise FormatError(f"its dictionary's counts cannot be scaled to {slots} slots")
    return np.append(frequencies, escapes)


def _rounded(values: NDArray[np.float64]) -> Integers:
    """Up from the geometric mean of the two neighbours."""
    down = np.floor(values)
    return np.asarray(down + (values * values > down * (down + 1)), np.int64)


class Table:
    """The way from each of the 2^bits slots to its symbol."""

    def __init__(self, backend: CpuBackend, symbols: NDArray[Any], bits: int, escape: int, most_frequent: int) -> None:
        self._backend, self.symbols, self.bits, self.most_frequent = backend, symbols, bits, most_frequent
        self.escape = escape % 2**32  # a value that no symbol has

    @classmethod
    def of_counts(cls, backend: CpuBackend, counts: Counts, coder: Coder, bits: int) -> Self:
        frequencies = counts.frequencies(coder, bits)
        escape = _unused(counts.symbols)
        kept = np.flatnonzero(frequencies)
        symbols = np.zeros(len(kept) + 1, dtype_of("ctf::Symbol"))
        symbols["start"][1:] = np.cumsum(frequencies[kept])
        symbols["value"][:-1] = np.append(counts.symbols, np.uint32(escape))[kept]
        return cls(backend, symbols, bits, escape, int(frequencies.max()))

    @classmethod
    def of_codes(cls, backend: CpuBackend, words: Words, metadata: Metadata) -> Self:
        most_symbols = min(2**metadata.bits, 16 * len(words))  # A symbol takes 2 bits or more.
        symbols, lend = np.empty(most_symbols + 2, dtype_of("ctf::Symbol")), backend.lend
        findings = np.zeros(1, dtype_of("ctf::TableFindings"))
        backend.kernels("ctf").read_table(1, lend(words), metadata.bits, metadata.max, lend(symbols), lend(findings))
        fault, first, total, span, most_frequent, escape = findings.item()
        if fault:
            raise FormatError(_FAULTS[enumerators("ctf::TableFault")[fault]])
        if total != 2**metadata.bits:
            raise FormatError(f"its frequencies add up to {total}, not to 2^{metadata.bits}")
        table = cls(backend, symbols[first:], metadata.bits, escape, most_frequent)
        escapes_all = len(table.symbols) == 2 and table.symbols[0]["value"] == table.escape
        if not escapes_all and span != (metadata.max - metadata.min) % 256**metadata.value_bytes:
            raise FormatError(f"its table's symbols span {span}, but min is {metadata.min} and max {metadata.max}")
        return table

    @property
    def first_escape(self) -> int:
        """The escape has the last slots, if it has any."""
        start, value = self.symbols[-2].item()
        return int(start if value == self.escape else 2**self.bits)

    @cached_property
    def buckets(self) -> NDArray[Any]:
        """Filled by the thread that first decodes with them."""
        buckets, lend = np.empty(-(-(2**self.bits) // 32), dtype_of("ctf::Bucket")), self._backend.lend
        self._backend.kernels("ctf").fill_buckets(1, lend(self.symbols), lend(buckets))
        return buckets


def _unused(symbols: NDArray[np.uint32]) -> int:
    """They lie within 2^31 of each other, modulo 2^32, so the number opposite to any of them is free."""
    return int(symbols[:1].sum()) ^ 2**31
