"""An external dictionary: one detector's counts of symbols, from which the blocks of many CTFs take their tables."""

from dataclasses import dataclass, field

from numpy.typing import DTypeLike

from o2flow.compute.cpu import CpuBackend
from o2flow.ctf.blocks import Coder, Refusal
from o2flow.ctf.encoded import DictionaryStamp, Encoded
from o2flow.ctf.tables import Counts, Table


@dataclass
class Dictionary:
    stamp: DictionaryStamp
    flags: int  # the TPC's, which say whether columns are joined
    counts: list[Counts]  # by slot
    origin: str = "the dictionary"
    _tables: dict[int, tuple[object, Table]] = field(default_factory=dict, repr=False)  # each slot's latest

    def check_fits(self, encoded: Encoded) -> None:
        if encoded.stamp != self.stamp:
            raise Refusal(f"it needs the dictionary of {encoded.stamp}, but {self.origin} has {self.stamp}")
        if (encoded.fields.get("flags", 0) ^ self.flags) & 1:
            raise Refusal(f"it and {self.origin}, both of {self.stamp}, differ in whether columns are joined")

    def counts_for(self, slot: int, coder: Coder, dtype: DTypeLike) -> Counts:
        """Counts of an unsigned column may run past what is now a signed type. Only the old coder kept their order."""
        if slot >= len(self.counts):
            raise Refusal(f"it needs slot {slot} of {self.origin}, which has only {len(self.counts)}")
        return self.counts[slot] if coder == Coder.OLD_ANS_0_1 else self.counts[slot].sorted_as(dtype)

    def table(self, backend: CpuBackend, slot: int, coder: Coder, dtype: DTypeLike, bits: int) -> Table:
        if slot not in self._tables or self._tables[slot][0] != (coder, dtype, bits):
            table = Table.of_counts(backend, self.counts_for(slot, coder, dtype), coder, bits)
            self._tables[slot] = (coder, dtype, bits), table
        return self._tables[slot][1]
