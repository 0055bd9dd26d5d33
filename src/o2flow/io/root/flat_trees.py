"""Trees that a file has again and again, each time whole and in a directory of their own, as AO2D has its tables.

Streaming a tree takes milliseconds. So it is done once, and only the sizes and places are filled in afterwards.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.branches import Branch, counter_branch, plain_branch
from o2flow.io.root.compression import Compression, repeated, zstd_frames
from o2flow.io.root.disk import Record
from o2flow.io.root.layouts import Layout, Member
from o2flow.io.root.pieces import piece_of, size_of
from o2flow.io.root.records import Packed, RecordFile, key_length, key_names
from o2flow.io.root.root_classes import ROOT_CLASSES
from o2flow.io.root.streaming import Stream
from o2flow.io.root.tree import MOST_BASKET_BYTES, Tree, basket_key

COUNTER_SUFFIX = "_size"

_ONE_BASKET = {"fWriteBasket": 1, "fMaxBaskets": 2} | dict.fromkeys(
    ("fBasketSeek", "fBasketBytes", "fBasketEntry"), (0, 0)
)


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

    def packed(self, filled: Filled, places: list[int], sizes: list[int], unpacked: list[int]) -> Packed:
        """With the places of its baskets, and their bytes after and before compression."""
        record, wide, narrow = self._blank
        entries = [filled.entries] * (3 * len(places) + 1)
        record[wide] = np.array([*entries, sum(unpacked), *unpacked, sum(sizes), *sizes, *places], ">i8").view(np.uint8)
        longest = [filled.columns[self.columns[place].name].max() for place in self._counters]
        record[narrow] = np.array([*sizes, *longest], ">i4").view(np.uint8)
        return Packed(self._names, len(record), zstd_frames(record.tobytes()))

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
    top = file.directory("").place
    given: list[Record] = []
    constant: list[Record] = []
    baskets = [_baskets(file, top, filled, given, constant) if filled.entries else [] for filled in trees]
    borders = []
    for records, method in (given, compression), (constant, Compression.NONE):
        borders.append([file.disk.end, *(file.add_all(records, method) if records else ())])
    objects = []
    for filled, own in zip(trees, baskets, strict=True):
        places = [borders[group][number] for group, number, _ in own]
        sizes = [borders[group][number + 1] - borders[group][number] for group, number, _ in own]
        unpacked = [size for _, _, size in own]
        objects.append(filled.tree.packed(filled, places, sizes, unpacked) if own else filled.tree.empty)
    file.add_directory(name, objects)


def _baskets(
    file: RecordFile, top: int, filled: Filled, given: list[Record], constant: list[Record]
) -> list[tuple[int, int, int]]:
    """Adds their records. Returns for each which list it is in, where, and its bytes before compression."""
    (tree, entries, columns), found = filled, []
    for (name, stored, shape, is_list, value), names in zip(tree.columns, tree.basket_names, strict=True):
        if value is not None:
            size, sizes, rows = entries * len(value), None, entries
        else:
            values = columns[name]
            pieces = [piece_of(each, stored) for each in (values if isinstance(values, list) else [values])]
            sizes = columns[name + COUNTER_SUFFIX].astype(np.int64) * stored.itemsize if is_list else None
            size, rows = size_of(pieces), entries * (shape[0] if shape else 1)
            if size != (rows * stored.itemsize if sizes is None else sizes.sum()):
                raise FormatError(f"{tree.name}.{name} does not have the {entries} rows of its table")
        if size + 4 * entries * is_list > MOST_BASKET_BYTES:
            raise FormatError(f"{tree.name}.{name} exceeds the 2 GiB that ROOT allows a basket")
        key, table = basket_key(file, names, top, size, sizes, entries)
        if value is None:
            found.append((0, len(given), len(key) + size + len(table)))
            given.append((key, pieces, table))
        else:
            found.append((1, len(constant), len(key) + size))
            constant.append((key, (), repeated(value, entries)))
    return found
