"""A tree of ROOT 6, down to where each entry of a branch lies. A branch is parsed only when it is used."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from o2flow.errors import FormatError
from o2flow.io.root.stored_file import Key, Pointed, Record, StoredFile

_TREE_VERSIONS, _BRANCH_VERSIONS = (19, 20), (12, 13)  # The later of each has I/O features.
_KEY_SIZES, _BASKET_TAIL = struct.Struct(">i2xi4xH"), struct.Struct(">iix")
_SMALL_BASKET_BYTES = 1 << 15  # It costs no more to read one whole than its key alone.
# As `struct` and numpy name them: by the leaf's class, and by the type code of a class's member.
_LEAF_TYPES = {f"TLeaf{letter}": kind for letter, kind in zip("BSILGFDO", "bhiqqfd?", strict=True)}
_MEMBER_TYPES = dict(zip((1, 2, 3, 4, 5, 6, 8, 11, 12, 13, 14, 15, 16, 17, 18), "bhiqfidBHIQIqQ?", strict=True))


class Basket(NamedTuple):
    key: Key
    entries: int
    data_bytes: int  # The entries' starts lie behind these.
    content: bytes | None  # None if it is yet to be read from the file


class _Baskets(NamedTuple):
    starts: list[int]  # each one's first entry, and the end
    in_file: list[tuple[int, int]]  # their places and sizes
    in_tree: list[Basket]  # A writer that was killed has left the last ones in the tree's record.
    leaves: list[Pointed]


class Branch:
    def __init__(self, file: StoredFile, pointed: Pointed) -> None:
        record = pointed.record
        if pointed.class_name != "TBranch":
            record.enter()  # A derived class begins with its base.
        self.file, self._version = file, _version_of(record, "TBranch", _BRANCH_VERSIONS)
        self.name = record.name()
        self._compression, _, _, self._written = record.skip().numbers("iiii8x")
        self._room, self.entries = record.skip(self._version == max(_BRANCH_VERSIONS)).numbers("4xi4xq24x")
        self.parts, self._rest = record.members(), record

    @property
    def starts(self) -> list[int]:
        return self._baskets.starts

    @property
    def is_compressed(self) -> bool:
        """Whether its writer has tried to."""
        return bool(self._compression % 100)

    def basket(self, number: int) -> Basket:
        """A large one is left in the file."""
        in_file = self._baskets.in_file
        if number >= len(in_file):
            return self._baskets.in_tree[number - len(in_file)]
        place, size = in_file[number]
        self.file.check_inside(place, size)
        start = self.file.read(place, size if size <= _SMALL_BASKET_BYTES else _SMALL_BASKET_BYTES >> 4)
        key, entries, data_bytes = basket_head(start, 0, place)
        wanted = self.starts[number + 1] - self.starts[number]
        if (
            key.stored_bytes != size
            or entries != wanted
            or key.key_bytes > size
            or not 0 <= data_bytes <= key.content_bytes
        ):
            raise FormatError(f"it is damaged (basket {number} of {self.name} does not fit its branch)")
        content = start[key.key_bytes :] if len(start) == size and not key.is_compressed else None
        return Basket(key, entries, data_bytes, content)

    def content(self, basket: Basket) -> bytes:
        return self.file.unpacked(basket.key) if basket.content is None else basket.content

    def numbers(self, listed: int | None = None) -> tuple[bytes, str, int]:
        """All of them, their type for `struct`, and how many a row has. A list has `listed` rows in all."""
        kind, length = self._leaf(is_list=listed is not None)
        baskets = map(self.basket, range(len(self.starts) - 1))
        stored = b"".join(self.content(basket)[: basket.data_bytes] for basket in baskets)
        if len(stored) != (self.entries if listed is None else listed) * length * struct.calcsize(f">{kind}"):
            due = f"{length} number(s) in each of its entries" if listed is None else f"the {listed} that are counted"
            raise FormatError(f"branch {self.name} does not have {due}")
        return stored, f">{kind}", length

    def _leaf(self, is_list: bool) -> tuple[str, int]:
        if len(leaves := self._baskets.leaves) == 1:
            record = leaves[0].record.moved(leaves[0].record.at)
            record.enter()
            _, end = record.enter()
            length, is_unsigned, counter = record.skip().numbers("i9x?I")
            if (kind := _LEAF_TYPES.get(leaves[0].class_name)) and is_unsigned and kind in "bhiq":
                kind = kind.upper()
            elif leaves[0].class_name == "TLeafElement":
                kind = _MEMBER_TYPES.get(record.moved(end).numbers("4xi")[0])
            if kind and bool(counter) == is_list and length > 0:
                return kind, length
        raise FormatError(f"branch {self.name} holds no plain numbers")

    @cached_property
    def _baskets(self) -> _Baskets:
        record, room = self._rest.moved(self._rest.at), max(self._room, 0)
        leaves, kept = record.members(), record.members()
        sizes, starts, places = (list(record.numbers(f"x{room}{kind}")) for kind in "iqq")
        written = min(max(self._written, 0), (*places, 0).index(0))
        starts = [*starts, self.entries][: written + 1]  # A full list lacks the end.
        in_tree = list(map(_basket_in_tree, kept)) if starts[-1] < self.entries else []
        for basket in in_tree:
            starts.append(starts[-1] + basket.entries)
        if starts[0] or starts[-1] != self.entries or starts != sorted(starts):
            raise FormatError(f"it is damaged (the baskets of {self.name} do not hold its {self.entries} entries)")
        return _Baskets(starts, list(zip(places, sizes, strict=True))[:written], in_tree, leaves)


class StoredTree:
    def __init__(self, file: StoredFile, name: str) -> None:
        if file.class_of(name) != "TTree":
            raise FormatError(f"it has no TTree {name!r} (it holds: {', '.join(file.keys) or 'nothing'})")
        self.file, self.name, record = file, name, file.record(name)
        version = _version_of(record, "TTree", _TREE_VERSIONS)
        self.entries, ranges = record.skip(4).numbers("q56xI48x")
        record.at += 2 * (1 + 8 * ranges)
        tops = record.skip(version == max(_TREE_VERSIONS)).members()
        self.branches = {branch.name: branch for branch in self._all_of(tops, set())}

    def branch(self, name: str) -> Branch:
        if name not in self.branches:
            raise FormatError(f"the tree {self.name!r} has no branch {name}")
        return self.branches[name]

    def _all_of(self, listed: list[Pointed], seen: set[int]) -> Iterator[Branch]:
        for pointed in listed:
            if pointed.record.at in seen:
                raise FormatError("it is damaged (its tree lists a branch twice)")
            seen.add(pointed.record.at)
            yield (branch := Branch(self.file, pointed))
            yield from self._all_of(branch.parts, seen)


def _version_of(record: Record, class_name: str, known: tuple[int, ...]) -> int:
    if (version := record.enter()[0]) not in known:
        raise FormatError(f"it has version {version} of {class_name}, and o2flow reads {known[0]} to {known[-1]}")
    return version


def basket_head(content: bytes, start: int, place: int) -> tuple[Key, int, int]:
    """Its key without the names, its entries and their bytes."""
    stored_bytes, content_bytes, key_bytes = _KEY_SIZES.unpack_from(content, start)
    entries, end = _BASKET_TAIL.unpack_from(content, start + key_bytes - _BASKET_TAIL.size)
    return Key(0, place, stored_bytes, key_bytes, content_bytes, "TBasket", ""), entries, end - key_bytes


def _basket_in_tree(pointed: Pointed) -> Basket:
    """It has its key, its entries' starts if they differ in size, and then a copy of the key and the entries."""
    record, start = pointed.record, pointed.record.at
    key, entries, data_bytes = basket_head(record.content, start, 0)
    first, middle = start + key.key_bytes, pointed.end - data_bytes - key.key_bytes
    if entries < 0 or data_bytes < 0 or middle < first:
        raise FormatError("it is damaged (a basket in its tree is cut short)")
    return Basket(
        key, entries, data_bytes, record.content[pointed.end - data_bytes : pointed.end] + record.content[first:middle]
    )
