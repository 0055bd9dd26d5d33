"""Decodes and encodes the columns of a timeframe side by side."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.ctf.blocks import Block, Coder, Refusal, naming_column
from o2flow.ctf.column_decoder import MOST_IN_STEP, ColumnDecoder, Target
from o2flow.ctf.column_encoder import encode_column
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Column, Encoded, Fields, Layout
from o2flow.errors import FormatError

_COST_OF_A_THREAD = 1_000_000  # A column below it is done before another thread would have woken.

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
        shared = [group for group in groups if self.threads > 1 and group[0].decoder.cost >= _COST_OF_A_THREAD]
        tasks = [self._pool.submit(_decode_group, group, arrays) for group in shared]
        try:
            for group in groups[len(shared) :]:
                _decode_group(group, arrays)
        finally:
            wait(tasks)  # also after an error, since the memory is then used again
            for task in tasks:
                task.result()

    def encode(
        self,
        layout: Layout,
        fields: Fields,
        columns: Arrays,
        coder: Coder = Coder.ANS_1_0,
        dictionary: Dictionary | None = None,
    ) -> Encoded:
        """Columns beyond the dictionary's last slot get tables of their own."""

        def encode_slot(slot: int, values: NDArray[Any]) -> Block:
            is_external = dictionary and slot < len(dictionary.counts)
            counts = dictionary.counts_for(slot, coder, values.dtype) if dictionary and is_external else None
            return encode_column(self.backend, values, coder, counts)

        blocks = list(self._pool.map(encode_slot, range(len(columns)), columns.values()))
        encoded = replace(Encoded.of_blocks(layout, fields, blocks), coder=coder)
        return replace(encoded, stamp=dictionary.stamp) if dictionary else encoded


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
