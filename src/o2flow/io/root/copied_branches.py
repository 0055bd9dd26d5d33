"""All branches of a tree that uproot has opened, as a value for the writer. Their entries are copied as bytes."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.access import reading
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.branches import NO_BUFFER_MAP, Branch, Content
from o2flow.io.root.class_branches import HOLDS_OBJECT, VECTOR
from o2flow.io.root.layouts import Layout, known, reached, stored_layouts, vector_element, vector_of
from o2flow.io.root.pieces import raw_piece

Kind = tuple[Any, ...]  # of a branch; it begins with the path

_STEP_BYTES = 16 << 20
_BRANCH_MEMBERS = (
    *("fName", "fTitle", "fSplitLevel", "fOffset"),
    *("fClassName", "fParentName", "fClonesName", "fCheckSum", "fClassVersion", "fID", "fType", "fStreamerType"),
)
_LEAF_MEMBERS = ("fName", "fTitle", "fLen", "fLenType", "fOffset", "fIsRange", "fIsUnsigned", "fID", "fType")


@dataclass(frozen=True)
class Copied:
    path: Path
    tree: Any
    sources: dict[Kind, "_Source"]
    entries: range

    @classmethod
    def of(cls, path: Path, tree: Any) -> Self:
        sources = [_Source(branch, tree.num_entries) for branch in tree.values()]
        return cls(path, tree, {source.kind: source for source in sources}, range(tree.num_entries))

    def __len__(self) -> int:
        return len(self.entries)

    def in_steps(self) -> Iterator[Self]:
        total = sum(source.branch.member("fTotBytes") for source in self.sources.values())
        step = max(_STEP_BYTES * len(self) // max(total, 1), 1)
        return (replace(self, entries=self.entries[at : at + step]) for at in range(0, len(self) or 1, step))

    def kind(self) -> frozenset[Kind]:
        return frozenset(self.sources)

    def classes(self) -> list[Layout]:
        """As o2flow declares them, since a file's streamers have more in them than is read."""
        stored, found = list(stored_layouts(self.tree.file)), []
        for name in {source.class_name for source in self.sources.values()}:
            if element := vector_element(name):
                found.append(vector_of(element))
            elif name:
                found += [_declared(each) for each in reached(name, stored)]
        return sorted(set(found))

    def branches(self, name: str, separator: str) -> list[Branch]:
        made = {id(source.branch): source.described() for source in self.sources.values()}
        by_leaf = {id(source.leaf): made[id(source.branch)] for source in self.sources.values()}
        for source in self.sources.values():
            own = made[id(source.branch)]
            own.children = [made[id(child)] for child in source.branch.branches]
            if source.leaf is not None and (counter := source.leaf.member("fLeafCount")) is not None:
                own.counter = by_leaf[id(counter)]
        return [made[id(branch)] for branch in self.tree.branches]


def _declared(stored: Layout) -> Layout:
    own = known(stored.name, O2_CLASSES)
    if not own or (own.version or 1) != stored.version:
        raise FormatError(f"it holds version {stored.version} of {stored.name}, which o2flow cannot write")
    return own


class _Source:
    def __init__(self, branch: Any, entries: int) -> None:
        self.branch, self._basket = branch, (-1, None)
        self.members = {name: branch.member(name) for name in _BRANCH_MEMBERS if branch.has_member(name)}
        self.class_name = str(self.members.get("fClonesName") or self.members.get("fClassName", ""))
        self.leaf, *more = [*branch.member("fLeaves")] or [None]
        self._starts = branch.entry_offsets if branch.num_baskets else [0]
        self._is_filled = not branch.branches or self.members.get("fType") == VECTOR
        self._has_sizes = branch.member("fEntryOffsetLen") > 0
        if more or (self._is_filled and self._starts[-1] != entries):
            raise FormatError(f"branch {branch.name} has several leaves, or not the {entries} entries of its tree")
        leaf_kind = self.leaf and (self.leaf.classname, self.leaf.member("fIsUnsigned"))
        self.kind = branch.object_path.rpartition(":")[2], self.members.get("fCheckSum"), leaf_kind

    def described(self) -> Branch:
        bits = self.branch.member("@fBits") & (HOLDS_OBJECT | NO_BUFFER_MAP)  # The others are about memory.
        branch = Branch(self.branch.classname, self.members | {"fBits": bits}, has_sizes=self._has_sizes)
        if self.leaf:
            branch.leaf_class = self.leaf.classname
            branch.leaf = {name: self.leaf.member(name) for name in _LEAF_MEMBERS if self.leaf.has_member(name)}
        branch.content = partial(_content, self.kind) if self._is_filled else None
        return branch

    def read(self, entries: range) -> Content:
        pieces, sizes, entry = [], [], entries.start
        while entry < entries.stop:
            number = bisect.bisect_right(self._starts, entry) - 1
            if self._basket[0] != number:
                self._basket = number, self.branch.basket(number)
            basket: Any = self._basket[1]
            first, count = self._starts[number], self._starts[number + 1] - self._starts[number]
            places = basket.byte_offsets
            places = np.arange(count + 1) * (len(basket.data) // count) if places is None else places
            if len(places) != count + 1:
                raise FormatError(f"a basket of {self.branch.name} does not list its {count} entries")
            places = places[entry - first : entries.stop - first + 1].astype(np.int64)
            pieces.append(raw_piece(basket.data[places[0] : places[-1]]))
            sizes += np.diff(places).tolist()
            entry += len(places) - 1
        holder = self.branch if self.branch.has_member("fMaximum") else self.leaf
        return Content(pieces, sizes if self._has_sizes else None, int(holder.member("fMaximum")))


def _content(kind: Kind, copied: Copied) -> Content:
    with reading(copied.path):  # or the writer would blame its own file
        return copied.sources[kind].read(copied.entries)
