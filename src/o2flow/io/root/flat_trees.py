"""Trees that a file has again and again, each time whole and in a directory of their own, as AO2D has its tables.

Streaming a tree takes milliseconds. So it is done once, and only the sizes and places are filled in afterwards.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.branches import Branch, counter_branch, plain_branch
from o2flow.io.root.compression import Compression, lz4_frame, repeated, zstd_frames
from o2flow.io.root.disk import Record
from o2flow.io.root.layouts import Layout, Member
from o2flow.io.root.pieces import piece_of, size_of
from o2flow.io.root.records import Packed, RecordFile, key_length, key_names
from o2flow.io.root.root_classes import ROOT_CLASSES
from o2flow.io.root.streaming import Stream
from o2flow.io.root.tree import BASKET_KEY_BYTES, MOST_BASKET_BYTES, Tree, basket_key

COUNTER_SUFFIX = "_size"

_ONE_BASKET = {"fWriteBasket": 1, "fMaxBaskets": 2} | {f"fBasket{each}": (0, 0) for each in ("Seek", "Bytes", "Entry")}


class FlatColumn(NamedTuple):
    name: str
    stored: np.dtype[Any]  # Big-endian.
    shape: tuple[int, ...] = ()
    is_list: bool = False  # It follows its counter, whose name is its own with COUNTER_SUFFIX.
    constant: bytes | None = None  # Every entry's value, as it is stored. Such a column is not given.


class Filled(NamedTuple):
    """A column is an array, or a list of several that follow each other. A list has all its entries' values in one."""

    tree: "FlatTree"
    entries: int
    columns: Mapping[str, Any]


class _MarkingStream(Stream):
    """It notes where the members begin."""

    def __init__(self, key_bytes: int) -> None:
        super().__init__(ROOT_CLASSES, key_bytes)
        self._key_bytes = key_bytes
        self.marks: dict[str, list[int]] = defaultdict(list)

    def member(self, member: Member, owner: Mapping[str, Any]) -> None:
        self.marks[member.name].append(self.position - self._key_bytes + bool(member.counter))
        super().member(member, owner)

    def content(self) -> bytes:
        return b"".join(piece.to_bytes() for piece in self.pieces())


class FlatTree:
    """Each branch has one basket."""

    def __init__(self, name: str, columns: Sequence[FlatColumn]) -> None:
        self.name, self.columns, self._names = name, columns, key_names("TTree", name, name)
        self.basket_names = [key_names("TBasket", column.name, name) for column in columns]
        self._counters = [place - 1 for place, column in enumerate(columns) if column.is_list]
        self.classes: list[Layout] = []  # Those that a file must describe, once it has been streamed.

    @cached_property
    def empty(self) -> Packed:
        content = self._streamed({}).content()
        return Packed(self._names, len(content), zstd_frames(content))

    def packed(self, filled: Filled, ranges: list[tuple[int, int]], unpacked: list[int]) -> Packed:
        """With where its baskets begin and end, and their bytes before compression."""
        places, sizes = [place for place, _ in ranges], [end - place for place, end in ranges]
        record, wide, narrow = self._blank
        entries = [filled.entries] * (3 * len(places) + 1)
        record[wide] = np.array([*entries, sum(unpacked), *unpacked, sum(sizes), *sizes, *places], ">i8").view(np.uint8)
        longest = [filled.columns[self.columns[place].name].max() for place in self._counters]
        record[narrow] = np.array([*sizes, *longest], ">i4").view(np.uint8)
        return Packed(self._names, len(record), lz4_frame(record.tobytes()))

    @cached_property
    def _blank(self) -> tuple[NDArray[np.uint8], NDArray[np.intp], NDArray[np.intp]]:
        """The record, and the bytes of its numbers of 64 and of 32 bits, in the order of `packed`."""
        stream = self._streamed(_ONE_BASKET)
        marks = stream.marks
        wide = [*marks["fEntries"], *marks["fEntryNumber"], *(start + 8 for start in marks["fBasketEntry"])]
        wide += [*marks["fTotBytes"], *marks["fZipBytes"], *marks["fBasketSeek"]]
        narrow = [*marks["fBasketBytes"], *(marks["fMaximum"][place] for place in self._counters)]
        record = np.frombuffer(stream.content(), np.uint8).copy()
        return record, np.add.outer(wide, range(8)).ravel(), np.add.outer(narrow, range(4)).ravel()

    def _streamed(self, baskets: Mapping[str, Any]) -> _MarkingStream:
        branches: list[Branch] = []
        for place, (name, stored, shape, is_list, _) in enumerate(self.columns):
            if place in self._counters:
                branches.append(counter_branch(name, None))
            else:
                branches.append(plain_branch(name, stored, shape, None, branches[-1] if is_list else None))
        stream = _MarkingStream(key_length(self._names))
        stream.object("TTree", Tree(self.name, self.name, branches, 0).record(Compression.LZ4, baskets))
        self.classes = list(stream.used.values())
        return stream


def write_directory(file: RecordFile, name: str, trees: Sequence[Filled], compression: Compression) -> None:
    """Its baskets come first, so that its record knows all places. They name the top directory as theirs."""
    top, end = file.directory("").place, file.disk.end
    given: list[Record] = []
    sizes = [_list_baskets(file, top, filled, given) if filled.entries else [] for filled in trees]
    ends = file.add_all(given, compression) if given else []
    ranges, objects = itertools.pairwise([end, *ends]), []
    for filled, unpacked in zip(trees, sizes, strict=True):
        tree, entries, _ = filled
        own = [
            next(ranges) if column.constant is None else _add_constant(file, top, names, column.constant, entries)
            for column, names in zip(tree.columns if entries else (), tree.basket_names, strict=False)
        ]
        objects.append(tree.packed(filled, own, unpacked) if entries else tree.empty)
    file.add_directory(name, objects)


def _list_baskets(file: RecordFile, top: int, filled: Filled, given: list[Record]) -> list[int]:
    """Those of the given columns. Returns for every column its basket's bytes before compression."""
    (tree, entries, columns), unpacked = filled, []
    for (name, stored, shape, is_list, constant), names in zip(tree.columns, tree.basket_names, strict=True):
        sizes, size = None, entries * stored.itemsize * (shape[0] if shape else 1)
        if is_list:
            sizes = columns[name + COUNTER_SUFFIX].astype(np.int64) * stored.itemsize
            size = int(sizes.sum())
        if size + 4 * entries * is_list > MOST_BASKET_BYTES:
            raise FormatError(f"{tree.name}.{name} exceeds the 2 GiB that ROOT allows a basket")
        table = b""
        if constant is None:
            values = columns[name]
            pieces = [piece_of(each, stored) for each in values] if type(values) is list else [piece_of(values, stored)]
            if size_of(pieces) != size:
                raise FormatError(f"{tree.name}.{name} does not have the {entries} rows of its table")
            key, table = basket_key(file, names, top, size, sizes, entries)
            given.append((key, pieces, table))
        unpacked.append(BASKET_KEY_BYTES + len(names) + size + len(table))
    return unpacked


def _add_constant(file: RecordFile, top: int, names: bytes, value: bytes, entries: int) -> tuple[int, int]:
    """Returns where its basket begins and ends."""
    key, _ = basket_key(file, names, top, entries * len(value), None, entries)
    return file.disk.end, file.disk.append_later(key, repeated(value, entries))
