"""Decodes and encodes the columns of a timeframe side by side."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.ctf.blocks import Block, naming_column
from o2flow.ctf.column_decoder import ColumnDecoder
from o2flow.ctf.column_encoder import encode_column
from o2flow.ctf.encoded import Column, Encoded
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

    def decode_into(self, arrays: Arrays) -> None:
        second = (arrays[self.joint.second], self.joint.second_bits) if self.joint else ()
        with naming_column(self.name):
            self.decoder.decode_into(arrays[self.name], *second)


class Codec:
    def __init__(self, threads: int = 1) -> None:
        self.backend, self.threads = CpuBackend(), threads
        self._pool = ThreadPoolExecutor(threads, "column")

    def check(self, encoded: Encoded, joints: Mapping[str, Joint]) -> dict[str, CheckedColumn]:
        """By name, without the second of a joint."""
        seconds, checked = {joint.second for joint in joints.values()}, {}
        for (name, dtype, counter), block in zip(encoded.layout.columns, encoded.blocks(), strict=True):
            joint, length = joints.get(name), 0 if name in seconds else encoded.fields[counter]
            with naming_column(name):
                decoder = ColumnDecoder(self.backend, block, joint.dtype if joint else dtype, length)
            if name not in seconds:
                checked[name] = CheckedColumn(name, decoder, joint)
        return checked

    def decode(self, columns: Iterable[CheckedColumn], arrays: Arrays) -> None:
        """Of several damaged columns, the longest is named, with any number of threads."""
        ordered = sorted(columns, key=lambda column: -column.decoder.cost)
        shared = [column for column in ordered if self.threads > 1 and column.decoder.cost >= _COST_OF_A_THREAD]
        tasks = [self._pool.submit(column.decode_into, arrays) for column in shared]
        try:
            for column in ordered[len(shared) :]:
                column.decode_into(arrays)
        finally:
            wait(tasks)  # also after an error, since the memory is then used again
            for task in tasks:
                task.result()

    def encode(self, columns: Sequence[NDArray[Any]]) -> list[Block]:
        return list(self._pool.map(lambda values: encode_column(self.backend, values), columns))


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
