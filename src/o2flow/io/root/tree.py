"""A tree that is being written: the entries that wait for a basket, the list of its baskets, and its record."""

import itertools
import struct
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.root.branches import Branch, Content
from o2flow.io.root.compression import Compression
from o2flow.io.root.pieces import Piece, raw_piece, size_of
from o2flow.io.root.records import RecordFile, key_length, key_names
from o2flow.io.root.seal import Checked
from o2flow.io.root.streaming import Instance

_FULL_BYTES, _MOST_BASKET_BYTES = 64 << 10, 2**31 - 2**16
# It ends a basket's key: version, buffer size, bytes of an entry or room for their places, entries, end of the values.
_BASKET = struct.Struct(">Hiiiix")
_BASKET_VERSION, _BUFFER_SIZE, _ENTRY_PLACES = 3, 32000, 1000
_PLACE = np.dtype(">i4")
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


class Basket(NamedTuple):
    """One that is due."""

    owner: "Baskets"
    content: Content
    entries: int


class Baskets:
    """Those of one branch. Small entries share a basket, which has a fixed cost, and a large one lies alone."""

    def __init__(self, branch: Branch, tree_name: str, directory_place: int) -> None:
        self.branch, self._names = branch, key_names("TBasket", branch.members["fName"], tree_name)
        self._directory_place, self._key_bytes = directory_place, key_length(self._names) + _BASKET.size
        self._places, self._lengths, self._first_entries = array("q"), array("q"), array("q", [0])
        self._unpacked_bytes = self.maximum = self._held_entries = 0
        self._held, self._held_sizes = bytearray(), bytearray()

    def take(self, content: Content, entries: int) -> list[Basket]:
        """It copies what is not due."""
        self.maximum = max(self.maximum, content.maximum)
        if size_of(content.pieces) >= _FULL_BYTES:
            return [*self.release(), Basket(self, content, entries)]
        for piece in content.pieces:
            self._held += piece.to_bytes()
        if content.sizes is not None:
            self._held_sizes += content.sizes.data
        self._held_entries += entries
        return self.release() if len(self._held) + len(self._held_sizes) >= _FULL_BYTES else []

    def release(self) -> list[Basket]:
        sizes = np.frombuffer(self._held_sizes, np.int64) if self.branch.has_sizes else None
        basket = Basket(self, Content([raw_piece(self._held)], sizes), self._held_entries)
        self._held, self._held_sizes, self._held_entries = bytearray(), bytearray(), 0
        return [basket] if basket.entries else []

    def pieces(self, content: Content) -> list[Piece]:
        """Entries of different sizes are followed by a table of their places."""
        if content.sizes is None:
            return content.pieces
        places = list(itertools.accumulate(content.sizes.tolist(), initial=self._key_bytes))
        return [*content.pieces, raw_piece(np.array([len(places), *places[:-1], 0], _PLACE))]

    def add(self, file: RecordFile, content: Content, entries: int, stored: list[Checked]) -> None:
        value_bytes = size_of(content.pieces)
        if content.sizes is None:
            size, entry_room = value_bytes, value_bytes // entries
        else:
            size, entry_room = value_bytes + _PLACE.itemsize * (entries + 2), entries + 1
        buffer_size = max(_BUFFER_SIZE, self._key_bytes + size)
        layout = _BASKET.pack(_BASKET_VERSION, buffer_size, entry_room, entries, self._key_bytes + value_bytes)
        place = file.disk.end
        file.add(self._names + layout, stored, size, self._directory_place, cycle=0)
        self._places.append(place)
        self._lengths.append(file.disk.end - place)
        self._first_entries.append(self._first_entries[-1] + entries)
        self._unpacked_bytes += self._key_bytes + size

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


class Tree:
    def __init__(self, name: str, title: str, branches: Sequence[Branch], directory_place: int) -> None:
        self._name, self.title, self._branches, self._entries = name, title, branches, 0
        self._baskets = {each: Baskets(each, name, directory_place) for top in branches for each in top.walk()}
        self._filled = [baskets for branch, baskets in self._baskets.items() if branch.content]

    def take(self, contents: Sequence[Content], entries: int) -> list[Basket]:
        """One content for each branch that has baskets. Nothing changes if one is too large."""
        pairs = list(zip(self._filled, contents, strict=True))
        for baskets, content in pairs:
            if size_of(content.pieces) + _PLACE.itemsize * entries > _MOST_BASKET_BYTES:
                raise FormatError(f"{baskets.branch.members['fName']} exceeds the 2 GiB that ROOT allows an entry")
        self._entries += entries
        return [basket for baskets, content in pairs for basket in baskets.take(content, entries)]

    def release(self) -> list[Basket]:
        return [basket for baskets in self._filled for basket in baskets.release()]

    def record(self, compression: Compression) -> dict[str, Any]:
        """The members of its TTree."""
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
