"""A tree that is being written: the entries that wait for a basket, the list of its baskets, and its record."""

import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.branches import Branch, Content
from o2flow.io.root.compression import Compression
from o2flow.io.root.pieces import Bytes, Piece, joined, piece_of, raw_piece, size_of
from o2flow.io.root.records import RecordFile, key_length, key_names
from o2flow.io.root.streaming import Instance

MOST_BASKET_BYTES = 2**31 - 2**16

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


class Baskets:
    """Those of one branch."""

    def __init__(self, branch: Branch, tree_name: str) -> None:
        self.branch, self._names = branch, key_names("TBasket", branch.members["fName"], tree_name)
        self._key_bytes = key_length(self._names) + _BASKET.size
        self._places, self._lengths, self._first_entries = array("q"), array("q"), array("q", [0])
        self.unpacked_bytes = self.maximum = 0
        self._held, self._held_sizes = bytearray(), bytearray()

    def hold(self, values: Bytes, sizes: NDArray[np.int64] | None) -> None:
        self._held += values.data
        if sizes is not None:
            self._held_sizes += sizes.data

    def take_held(self) -> Content:
        held, sizes, self._held, self._held_sizes = self._held, self._held_sizes, bytearray(), bytearray()
        return Content([raw_piece(held)], np.frombuffer(sizes, np.int64) if self.branch.has_sizes else None)

    def pieces(self, content: Content) -> list[Piece]:
        """Entries of different sizes are followed by a table of their places."""
        if content.sizes is None:
            return content.pieces
        table = np.zeros(len(content.sizes) + 2, np.int64)
        table[0], table[1:-1] = len(content.sizes) + 1, self._key_bytes + content.sizes.cumsum() - content.sizes
        return [*content.pieces, piece_of(table, _PLACE)]

    def add(self, file: RecordFile, directory_place: int, content: Content, entries: int, stored: list[Bytes]) -> None:
        value_bytes = size_of(content.pieces)
        if content.sizes is None:
            size, entry_room = value_bytes, value_bytes // entries
        else:
            size, entry_room = value_bytes + _PLACE.itemsize * (entries + 2), entries + 1
        buffer_size = max(_BUFFER_SIZE, self._key_bytes + size)
        layout = _BASKET.pack(_BASKET_VERSION, buffer_size, entry_room, entries, self._key_bytes + value_bytes)
        place = file.disk.end
        file.add(self._names + layout, stored, size, directory_place, cycle=0)
        self._places.append(place)
        self._lengths.append(file.disk.end - place)
        self._first_entries.append(self._first_entries[-1] + entries)
        self.unpacked_bytes += self._key_bytes + size

    def members(self) -> dict[str, Any]:
        """ROOT wants room for the basket that it would write next."""
        return {
            "fWriteBasket": len(self._places),
            "fMaxBaskets": len(self._places) + 1,
            "fBasketSeek": np.append(self._places, 0),
            "fBasketBytes": np.append(self._lengths, 0),
            "fBasketEntry": np.array(self._first_entries),
            "fEntryNumber": self._first_entries[-1],
            "fTotBytes": self.unpacked_bytes,
            "fZipBytes": sum(self._lengths),
            "fMaximum": self.maximum,
        }


class Tree:
    """All its branches begin their baskets at the same entries."""

    def __init__(self, name: str, title: str, branches: Sequence[Branch], directory_place: int) -> None:
        self._name, self.title, self._branches, self.directory_place = name, title, branches, directory_place
        self._baskets = {branch: Baskets(branch, name) for top in branches for branch in top.walk()}
        self.filled = [baskets for branch, baskets in self._baskets.items() if branch.content]
        self.entries = self.held_entries = self.held_bytes = 0

    def measure(self, contents: Sequence[Content], entries: int) -> int:
        """Returns their bytes. Nothing changes if one is too large."""
        sizes = [size_of(content.pieces) + _PLACE.itemsize * entries for content in contents]
        if max(sizes, default=0) > MOST_BASKET_BYTES:
            name = self.filled[sizes.index(max(sizes))].branch.members["fName"]
            raise FormatError(f"{name} exceeds the 2 GiB that ROOT allows an entry")
        for baskets, content in zip(self.filled, contents, strict=True):
            baskets.maximum = max(baskets.maximum, content.maximum)
        return sum(sizes)

    def hold(self, contents: Sequence[Content], entries: int, size: int) -> None:
        copies = [joined(content.pieces) for content in contents]
        for baskets, values, content in zip(self.filled, copies, contents, strict=True):
            baskets.hold(values, content.sizes)
        self.held_entries += entries
        self.held_bytes += size

    def take_held(self) -> list[Content]:
        self.held_entries = self.held_bytes = 0
        return [baskets.take_held() for baskets in self.filled]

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
                **{"fEntries": self.entries, "fFirstEntry": 0, "fEntryOffsetLen": _ENTRY_PLACES * branch.has_sizes},
                **{"fBranchCount": counter and branches[counter], "fBranchCount2": None},
                "fBranches": [branches[child] for child in branch.children],
                "fLeaves": [leaves[branch]] if branch in leaves else [],
            }
            if branch in leaves:
                limits = {"fMinimum": 0, "fMaximum": baskets.maximum, "fLeafCount": counter and leaves[counter]}
                leaves[branch].value = branch.leaf | limits
        return {
            **_TREE_DEFAULTS,
            **{"fName": self._name, "fTitle": self.title, "fEntries": self.entries},
            **{total: sum(each.value[total] for each in branches.values()) for total in ("fTotBytes", "fZipBytes")},
            "fBranches": [branches[top] for top in self._branches],
            "fLeaves": list(leaves.values()),
        }
