"""A tree that is being written: the entries that wait for a basket, the list of its baskets, and its record."""

import struct
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from o2flow.errors import FormatError
from o2flow.io.root.branches import Branch, Content
from o2flow.io.root.compression import Compression
from o2flow.io.root.disk import Record
from o2flow.io.root.pieces import Piece, raw_piece, size_of
from o2flow.io.root.records import RecordFile, key_length, key_names
from o2flow.io.root.streaming import Instance

_FULL_BYTES, MOST_BASKET_BYTES = 64 << 10, 2**31 - 2**16
# It ends a basket's key: version, buffer size, bytes of an entry or room for their places, entries, end of the values.
_BASKET = struct.Struct(">Hiiiix")
BASKET_KEY_BYTES = key_length(b"") + _BASKET.size  # without its names
_BASKET_VERSION, _BUFFER_SIZE, _ENTRY_PLACES = 3, 32000, 1000
_PLACE_BYTES, _ONE_PLACE = 4, struct.Struct(">3i")
_FILL = {"fFillColor": 0, "fFillStyle": 1001, "fIOFeatures": {"fIOBits": 0}}
_TREE_DEFAULTS = {
    **_FILL,
    **{"fLineColor": 602, "fLineStyle": 1, "fLineWidth": 1, "fMarkerColor": 1, "fMarkerStyle": 1, "fMarkerSize": 1},
    **{"fWeight": 1, "fScanField": 25, "fDefaultEntryOffsetLen": _ENTRY_PLACES, "fEstimate": 10**6},
    **{"fMaxEntries": 10**12, "fMaxEntryLoop": 10**12, "fAutoSave": -300_000_000, "fAutoFlush": -30_000_000},
    **dict.fromkeys(("fSavedBytes", "fFlushedBytes", "fTimerInterval", "fUpdate", "fMaxVirtualSize"), 0),
    **dict.fromkeys(("fClusterRangeEnd", "fClusterSize", "fIndexValues", "fIndex"), ()),
    **dict.fromkeys(("fAliases", "fTreeIndex", "fFriends", "fUserInfo", "fBranchRef")),
    "fNClusterRange": 0,
}


# One that is due: its branch's, its values, their size, each entry's size unless all are alike, and the entries.
Basket = tuple["Baskets", list[Piece], int, Sequence[int] | None, int]


def basket_key(
    file: RecordFile, names: bytes, directory_place: int, size: int, sizes: ArrayLike | None, entries: int
) -> tuple[bytes, bytes]:
    """With the table of their places that follows entries of different sizes."""
    key_bytes, entry_room = BASKET_KEY_BYTES + len(names), entries + 1
    if sizes is None:
        table, entry_room = b"", size // entries
    elif entries == 1:
        table = _ONE_PLACE.pack(2, key_bytes, 0)
    else:
        places = np.concatenate([(entries + 1, key_bytes), key_bytes + np.cumsum(sizes)[:-1], (0,)])
        table = places.astype(">i4").tobytes()
    total = key_bytes + size + len(table)
    layout = _BASKET.pack(_BASKET_VERSION, max(_BUFFER_SIZE, total), entry_room, entries, key_bytes + size)
    return file.key(names + layout, total - key_bytes, directory_place, cycle=0), table


class Baskets:
    """Those of one branch. Small entries share a basket, which has a fixed cost, and a large one lies alone."""

    def __init__(self, branch: Branch, tree_name: str, directory_place: int) -> None:
        self.branch, self._names = branch, key_names("TBasket", branch.members["fName"], tree_name)
        self._directory_place = directory_place
        self._places, self._lengths, self._first_entries = array("q"), array("q"), array("q", [0])
        self._unpacked_bytes = self.maximum = self._held_entries = 0
        self._held, self._held_sizes = bytearray(), array("q")

    def take(self, content: Content, size: int, entries: int, due: list[Basket]) -> None:
        """It copies what is not due."""
        pieces, sizes, maximum = content
        if maximum > self.maximum:
            self.maximum = maximum
        if size >= _FULL_BYTES:
            if self._held_entries:
                self.release(due)
            due.append((self, pieces, size, sizes, entries))
            return
        for piece in pieces:
            self._held += piece.to_bytes()
        if sizes is not None:
            self._held_sizes.extend(sizes)
        self._held_entries += entries
        if len(self._held) + self._held_sizes.itemsize * len(self._held_sizes) >= _FULL_BYTES:
            self.release(due)

    def release(self, due: list[Basket]) -> None:
        if self._held_entries:
            sizes = self._held_sizes if self.branch.has_sizes else None
            due.append((self, [raw_piece(self._held)], len(self._held), sizes, self._held_entries))
            self._held, self._held_sizes, self._held_entries = bytearray(), array("q"), 0

    def record(self, file: RecordFile, basket: Basket) -> Record:
        _, pieces, size, sizes, entries = basket
        key, table = basket_key(file, self._names, self._directory_place, size, sizes, entries)
        self._first_entries.append(self._first_entries[-1] + entries)
        self._unpacked_bytes += len(key) + size + len(table)
        return key, pieces, table

    def note_place(self, place: int, end: int) -> None:
        """Of the oldest record that lacks one."""
        self._places.append(place)
        self._lengths.append(end - place)

    def members(self) -> dict[str, Any]:
        """ROOT wants room for the basket that it would write next."""
        return {
            "fWriteBasket": len(self._places),
            "fMaxBaskets": len(self._places) + 1,
            "fBasketSeek": np.append(self._places, 0),
            "fBasketBytes": np.append(self._lengths, 0),
            "fBasketEntry": np.array(self._first_entries),
            "fEntryNumber": self._first_entries[-1],
            "fTotBytes": self._unpacked_bytes,
            "fZipBytes": sum(self._lengths),
            "fMaximum": self.maximum,
        }


def write_baskets(file: RecordFile, due: Sequence[Basket], compression: Compression) -> None:
    if due:
        place = file.disk.end
        ends = file.add_all([basket[0].record(file, basket) for basket in due], compression)
        for basket, end in zip(due, ends, strict=True):
            basket[0].note_place(place, place := end)


class Tree:
    def __init__(self, name: str, title: str, branches: Sequence[Branch], directory_place: int) -> None:
        self._name, self.title, self._branches, self._entries = name, title, branches, 0
        self._baskets = {each: Baskets(each, name, directory_place) for top in branches for each in top.walk()}
        self._filled = [baskets for branch, baskets in self._baskets.items() if branch.content]

    def take(self, contents: Sequence[Content], entries: int) -> list[Basket]:
        """One content for each branch that has baskets. Nothing changes if one is too large."""
        sizes = [size_of(content.pieces) for content in contents]
        if (most := max(sizes, default=0)) + _PLACE_BYTES * entries > MOST_BASKET_BYTES:
            name = self._filled[sizes.index(most)].branch.members["fName"]
            raise FormatError(f"{name} exceeds the 2 GiB that ROOT allows an entry")
        self._entries += entries
        due: list[Basket] = []
        for baskets, content, size in zip(self._filled, contents, sizes, strict=True):
            baskets.take(content, size, entries, due)
        return due

    def release(self) -> list[Basket]:
        due: list[Basket] = []
        for baskets in self._filled:
            baskets.release(due)
        return due

    def record(self, compression: Compression, further: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The members of its TTree. The `further` ones replace those of every branch."""
        branches = {branch: Instance(branch.class_name, None) for branch in self._baskets}
        leaves = {branch: Instance(branch.leaf_class, None) for branch in self._baskets if branch.leaf_class}
        for branch, baskets in self._baskets.items():
            counter = branch.counter
            branches[branch].value = {
                **_FILL,
                **branch.members,
                **baskets.members(),
                **{"fCompress": compression, "fBasketSize": _BUFFER_SIZE, "fFileName": "", "fBaskets": ()},
                **{"fEntries": self._entries, "fFirstEntry": 0, "fEntryOffsetLen": _ENTRY_PLACES * branch.has_sizes},
                **{"fBranchCount": counter and branches[counter], "fBranchCount2": None},
                "fBranches": [branches[child] for child in branch.children],
                "fLeaves": [leaves[branch]] if branch in leaves else [],
                **further,
            }
            if branch in leaves:
                limits = {"fMinimum": 0, "fMaximum": baskets.maximum, "fLeafCount": counter and leaves[counter]}
                leaves[branch].value = branch.leaf | limits
        return {
            **_TREE_DEFAULTS,
            **{"fName": self._name, "fTitle": self.title, "fEntries": self._entries},
            **{total: sum(each.value[total] for each in branches.values()) for total in ("fTotBytes", "fZipBytes")},
            "fBranches": [branches[top] for top in self._branches],
            "fLeaves": list(leaves.values()),
        }
