"""Decodes and encodes the columns of a timeframe side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import HostBuffer, TakeMemory, mapped_bytes
from o2flow.ctf.blocks import WORD, Block, Coder, Refusal, naming_column
from o2flow.ctf.column_decoder import MOST_IN_STEP, ColumnDecoder, Target
from o2flow.ctf.column_encoder import Source, counts_of, encode_column, encode_counted
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Column, DictionaryStamp, Encoded, Fields, Layout
from o2flow.errors import FormatError

_COST_OF_A_THREAD = 1_000_000  # A column below it is done before another thread would have woken.
_COST_OF_A_VALUE = 16  # to encode, by the measure of ColumnDecoder.cost

_Result = TypeVar("_Result")
Arrays = Mapping[str, NDArray[Any]]


class Joint(NamedTuple):
    """Two columns that are stored as one, in the slot of the first."""

    second: str
    dtype: str
    second_bits: int


class CheckedColumn(NamedTuple):
    name: str
    decoder: ColumnDecoder
    joint: Joint | None

    def target(self, arrays: Arrays) -> Target:
        joint = self.joint
        return (
            Target(arrays[self.name], arrays[joint.second], joint.second_bits) if joint else Target(arrays[self.name])
        )


def _decode_group(columns: list[CheckedColumn], arrays: Arrays) -> None:
    first, targets = columns[0], [column.target(arrays) for column in columns]
    if not first.decoder.has_two_streams:
        with naming_column(first.name):
            first.decoder.decode_into(*targets[0])
        return
    findings = ColumnDecoder.decode_in_step([column.decoder for column in columns], targets)
    for column, target, own in zip(columns, targets, findings, strict=True):
        with naming_column(column.name):
            target.check(own)


def _grouped(ordered: list[CheckedColumn], threads: int) -> list[list[CheckedColumn]]:
    """Neighbours of two streams go in step, unless that would leave threads idle."""
    long_columns = sum(column.decoder.cost >= _COST_OF_A_THREAD for column in ordered)
    most = MOST_IN_STEP if threads == 1 else min(long_columns // threads, MOST_IN_STEP)
    groups: list[list[CheckedColumn]] = []
    for column in ordered:
        last = groups[-1] if groups else []
        if 0 < len(last) < most and last[0].decoder.has_two_streams and column.decoder.has_two_streams:
            last.append(column)
        else:
            groups.append([column])
    return groups


class Codec:
    def __init__(self, threads: int = 1) -> None:
        self.backend, self.threads = CpuBackend(), threads
        self._pool = ThreadPoolExecutor(threads, "column")
        self._rooms: dict[int, HostBuffer] = defaultdict(HostBuffer)  # by slot: fresh memory takes long to touch

    def check(
        self, encoded: Encoded, joints: Mapping[str, Joint], dictionary: Dictionary | None
    ) -> dict[str, CheckedColumn]:
        """By name, without the second of a joint."""
        seconds, checked = {joint.second for joint in joints.values()}, {}
        blocks, dictionary = encoded.blocks(), _fitting(encoded, dictionary)
        for slot, ((name, dtype, counter), block) in enumerate(zip(encoded.layout.columns, blocks, strict=True)):
            joint, length = joints.get(name), 0 if name in seconds else encoded.fields[counter]
            stored = joint.dtype if joint else dtype
            external_table = (
                partial(dictionary.table, self.backend, slot, encoded.coder, stored) if dictionary else None
            )
            with naming_column(name):
                decoder = ColumnDecoder(self.backend, block, stored, length, encoded.coder, external_table)
            if name not in seconds:
                checked[name] = CheckedColumn(name, decoder, joint)
        return checked

    def decode(self, columns: Iterable[CheckedColumn], arrays: Arrays) -> None:
        """Of several damaged columns, the longest is named, with any number of threads."""
        groups = _grouped(sorted(columns, key=lambda column: -column.decoder.cost), self.threads)
        self._each(lambda number: _decode_group(groups[number], arrays), [group[0].decoder.cost for group in groups])

    def encode(
        self,
        layout: Layout,
        fields: Fields,
        columns: Mapping[str, NDArray[Any] | Source],
        coder: Coder = Coder.ANS_1_0,
        dictionary: Dictionary | None = None,
        take_memory: TakeMemory = mapped_bytes,
    ) -> Encoded:
        """Columns beyond the dictionary's last slot get tables of their own."""
        sources = [column if isinstance(column, Source) else Source(column) for column in columns.values()]
        costs = [_COST_OF_A_VALUE * len(source.first) for source in sources]

        def encode_slot(slot: int) -> Block:
            source, is_external = sources[slot], dictionary and slot < len(dictionary.counts)
            if not is_external and coder == Coder.ANS_1_0:
                return encode_column(self.backend, source, self._rooms[slot].take)
            counts = dictionary.counts_for(slot, coder, source.dtype) if dictionary and is_external else None
            return encode_counted(self.backend, source.values(), coder, counts)

        blocks = self._each(encode_slot, costs)
        ends = np.cumsum([len(block.words) for block in blocks])
        words = take_memory(int(ends[-1]) * WORD.itemsize).view(WORD)
        places = np.split(words, ends[:-1])
        self._each(lambda slot: np.copyto(places[slot], blocks[slot].words), [place.nbytes for place in places])
        metadata, stamp = [block.metadata for block in blocks], dictionary.stamp if dictionary else DictionaryStamp()
        return Encoded(layout, layout.typed(fields), metadata, words, coder=coder, stamp=stamp)

    def _each(self, work: Callable[[int], _Result], costs: Sequence[int]) -> list[_Result]:
        """By number. Threads take the costliest first, and the caller does the cheap ones meanwhile."""
        numbers = sorted(range(len(costs)), key=lambda number: -costs[number])
        shared = [number for number in numbers if self.threads > 1 and costs[number] >= _COST_OF_A_THREAD]
        tasks = {number: self._pool.submit(work, number) for number in shared}
        try:
            results = {number: work(number) for number in numbers[len(shared) :]}
        finally:
            wait(tasks.values())  # also after an error, since the memory is then used again
            from_threads = {number: task.result() for number, task in tasks.items()}
        return [result for _, result in sorted((results | from_threads).items())]


def make_dictionary(layout: Layout, fields: Fields, columns: Arrays, seconds: int) -> Dictionary:
    """From the columns of a timeframe, but for the TPC's triggers."""
    counts = list(map(counts_of, columns.values()))[: layout.older_slots or None]
    return Dictionary(DictionaryStamp(seconds), fields.get("flags", 0), counts)


def _fitting(encoded: Encoded, dictionary: Dictionary | None) -> Dictionary | None:
    if not encoded.needs_dictionary:
        return None
    if not dictionary:
        raise Refusal(f"it needs the external dictionary of {encoded.stamp}, and none is given")
    dictionary.check_fits(encoded)
    return dictionary


def shapes_of(encoded: Encoded, columns: Iterable[Column]) -> dict[str, tuple[int, DTypeLike]]:
    return {name: (encoded.fields[counter], dtype) for name, dtype, counter in columns}


def check_sum(encoded: Encoded, arrays: Arrays, name: str, counter: str) -> None:
    if (total := arrays[name].sum(dtype=np.int64)) != encoded.fields[counter]:
        raise FormatError(f"column {name}: it adds up to {total}, but {counter} is {encoded.fields[counter]}")


def running_sums(steps: NDArray[Any], restarts: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Each restart begins again from 0, and adds its own step."""
    sums = np.cumsum(steps, dtype=np.int64)
    latest_restart = np.maximum.accumulate(np.where(restarts, np.arange(len(steps)), 0))
    return np.asarray(sums - (sums - steps)[latest_restart])
