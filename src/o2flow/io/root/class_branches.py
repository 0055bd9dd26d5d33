"""Branches that hold C++ classes, named and split as ROOT does it at its default split level."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.branches import NO_BUFFER_MAP, Branch, Content, Counted, leaf_members
from o2flow.io.root.layouts import (
    BASE,
    COUNTER_CODE,
    NUMBER_TYPES,
    Layout,
    Layouts,
    Member,
    checksum_of,
    class_of,
    known,
    member_types,
    named,
    reached,
    vector_of,
)
from o2flow.io.root.pieces import Piece, Values, piece_of, raw_piece
from o2flow.io.root.streamers import type_code
from o2flow.io.root.streaming import Stream, object_bytes

# A TBranchElement's fType.
_WHOLE, _PLAIN, _BASE_NODE, _OBJECT_NODE, VECTOR, _VECTOR_MEMBER = -1, 0, 1, 2, 4, 41
HOLDS_OBJECT = 1 << 17  # in its bits
_SPLIT_LEVEL = 99
_VECTOR_HEADER_BYTES = 10  # its byte count, version and length


@dataclass(frozen=True)
class Vectors:
    """A `vector<element>` in each entry, with counts[i] elements in entry i.

    Numbers are one array, or for a single entry a list of arrays that follow each other. A class is given by the paths
    of `member_types`: each as an array, or as one number for all. Values are cast to the members' types as they are,
    so the caller checks their range. Vectors without elements need no values.
    """

    element: str
    counts: Any
    values: Values | Mapping[str, Any]
    layouts: Layouts = ()

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def counted(self) -> Counted:
        return Counted(self.counts)

    def kind(self) -> Hashable:
        return vector_of(self.element).name

    def classes(self) -> list[Layout]:
        return [vector_of(self.element)] if self.element in NUMBER_TYPES else list(reached(self.element, self.layouts))

    def branches(self, name: str, separator: str) -> list[Branch]:
        if self.element in NUMBER_TYPES:
            return [_top(name, name, vector_of(self.element), self.layouts, _PLAIN, Vectors._number_content)]
        element = named(self.element, self.layouts)
        top = _top(name, f"{name}_", vector_of(element.name), self.layouts, VECTOR, Vectors._count_content)
        top.members["fClonesName"] = element.name
        top.children = list(self._member_branches(top, element, ""))
        return [top]

    def _member_branches(self, top: Branch, owner: Layout, prefix: str) -> Iterator[Branch]:
        for number, member in enumerate(owner.members):
            inner = None if member.type in NUMBER_TYPES else named(class_of(member), self.layouts)
            if inner and inner.can_split and not member.length:
                yield from self._member_branches(
                    top, inner, prefix if member.type == BASE else f"{prefix}{member.name}."
                )
                continue
            name, title = f"{top.members['fName']}.{prefix}{member.name}", f"{member.name}[{top.members['fTitle']}]"
            branch = _member(name, title, owner, number, self.layouts, top.members["fClonesName"], _VECTOR_MEMBER)
            branch.content, branch.has_sizes, branch.counter = _column_content(name, prefix, member), True, top
            yield branch

    def _count_content(self) -> Content:
        counts = self.counted.count_content()
        return counts._replace(sizes=[counts.pieces[0].row_bytes] * len(self))

    def _number_content(self) -> Content:
        assert not isinstance(self.values, Mapping)
        starts = list(accumulate(self.counts[:-1]))
        entries = [self.values] if len(self) == 1 else np.split(self.values, starts)[: len(self)]
        content = _streamed(entries, self.layouts, lambda stream, each: stream.vector(self.element, each))
        found = [(size - _VECTOR_HEADER_BYTES) // NUMBER_TYPES[self.element].itemsize for size in content.sizes or ()]
        if found != list(self.counts):
            raise FormatError(f"a vector<{self.element}> has {sum(found)} values for {self.counted.rows} rows")
        return content


def _column_content(name: str, prefix: str, member: Member) -> Callable[[Vectors], Content]:
    def content(own: Vectors) -> Content:
        assert isinstance(own.values, Mapping)
        counted, rows = own.counted, own.counted.rows
        if not rows and not own.values:
            piece = raw_piece(b"")
        elif (stored := NUMBER_TYPES.get(member.type)) is None:
            piece = _whole_objects(member.type, f"{prefix}{member.name}.", own, rows)
        else:
            values, shape = own.values[prefix + member.name], (rows, member.length)[: 1 + bool(member.length)]
            if not isinstance(values, np.ndarray):
                values = np.ndarray(shape, stored, np.array(values, stored).reshape(()), strides=(0,) * len(shape))
            piece = piece_of(values, stored)
            if piece.rows and piece.row_bytes != stored.itemsize * max(member.length, 1):
                raise FormatError(f"{name} has {piece.row_bytes // stored.itemsize} values in a row")
        return counted.rows_content(name, piece)

    return content


def _whole_objects(class_name: str, prefix: str, own: Vectors, rows: int) -> Piece:
    """Those that ROOT does not split, such as an array's: each has byte counts and versions, and then its numbers."""
    assert isinstance(own.values, Mapping)
    members = member_types(class_name, own.layouts)
    blank, fields = object_bytes(class_name, dict.fromkeys(members, 0), own.layouts), np.dtype([*members.items()])
    values = {name: own.values[prefix + name] for name in members}
    head, shape = blank[: -fields.itemsize], np.broadcast_shapes(1, *map(np.shape, values.values()))
    records = np.empty(shape, [("head", f"V{len(head)}"), ("fields", fields)])
    records["head"] = head
    for name, column in values.items():
        records["fields"][name] = column
    whole = records.reshape(-1).view(f"V{len(blank) * math.prod(shape[1:])}")
    return piece_of(np.broadcast_to(whole, rows) if all(map(np.isscalar, values.values())) else whole, whole.dtype)


@dataclass(frozen=True)
class Objects:
    """An object in each entry, given as streaming.py says. A name that ends in a dot goes before its members'."""

    class_name: str
    entries: Sequence[Mapping[str, Any]]
    layouts: Layouts
    is_split: bool = True

    def __len__(self) -> int:
        return len(self.entries)

    def kind(self) -> Hashable:
        return self.class_name, self.is_split

    def classes(self) -> list[Layout]:
        return list(reached(self.class_name, self.layouts))

    def branches(self, name: str, separator: str) -> list[Branch]:
        own = named(self.class_name, self.layouts)
        if not self.is_split:
            top = _top(name, name, own, self.layouts, _WHOLE, Objects._whole_content)
            top.members |= {"fSplitLevel": 0, "fBits": HOLDS_OBJECT}
            return [top]
        top = _top(name, name, own, self.layouts, _PLAIN, None)
        top.members["fID"] = top.leaf["fID"] = -2
        top.children = list(self._member_branches(own, name if name.endswith(".") else "", (), own.name, True))
        return [top]

    def _member_branches(
        self, owner: Layout, prefix: str, path: tuple[str, ...], parent: str, is_top: bool
    ) -> Iterator[Branch]:
        """Bases have a branch above their members', and so have the objects of the top class, but no deeper ones."""
        made: dict[str, Branch] = {}
        for number, member in enumerate(owner.members):
            name, is_base = prefix + member.name, member.type == BASE
            inner = None if member.length or member.element else known(class_of(member), self.layouts)
            below = (prefix, path) if is_base else (f"{name}.", (*path, member.name))
            if not (inner and inner.can_split):
                title = name + (f"[{size}]" if (size := member.counter or member.length) else "")
                branch = made[member.name] = _member(name, title, owner, number, self.layouts, parent, _PLAIN)
                is_counter = branch.members["fStreamerType"] == COUNTER_CODE
                branch.content = _member_content(path, member, is_counter)
                branch.has_sizes, branch.counter = member.type not in NUMBER_TYPES, made.get(member.counter)
                branch.leaf["fIsRange"] = is_counter
                if member.is_block:
                    branch.members["fBits"] = HOLDS_OBJECT
                elif is_top:
                    branch.members["fSplitLevel"] = _SPLIT_LEVEL - 1
                yield branch
            elif is_base or is_top:
                node = _member(name, name, owner, number, self.layouts, parent, _BASE_NODE if is_base else _OBJECT_NODE)
                node.leaf_class, node.has_sizes, node.members["fSplitLevel"] = "", True, _SPLIT_LEVEL - 1
                node.children = list(self._member_branches(inner, *below, inner.name, False))
                yield node
            else:
                yield from self._member_branches(inner, *below, parent, False)

    def _whole_content(self) -> Content:
        return _streamed(self.entries, self.layouts, lambda stream, each: stream.object(self.class_name, each))


def _member_content(path: tuple[str, ...], member: Member, is_counter: bool) -> Callable[[Objects], Content]:
    def content(own: Objects) -> Content:
        owners: list[Any] = [reduce(getitem, path, entry) for entry in own.entries]
        if (stored := NUMBER_TYPES.get(member.type)) is None:
            return _streamed(owners, own.layouts, lambda stream, owner: stream.member(member, owner))
        values: NDArray[Any] = np.array([owner[member.name] for owner in owners], stored)
        return Content([piece_of(values, stored)], maximum=int(values.max(initial=0)) if is_counter else 0)

    return content


def _streamed(entries: Sequence[Any], layouts: Layouts, add: Callable[[Stream, Any], None]) -> Content:
    stream, sizes = Stream(layouts), []
    for entry in entries:
        start = stream.position
        add(stream, entry)
        sizes.append(stream.position - start)
    return Content(stream.pieces(), sizes)


def _element(name: str, title: str, owner: Layout, layouts: Layouts, kind: int) -> dict[str, Any]:
    return {
        "fName": name,
        "fTitle": title,
        "fBits": NO_BUFFER_MAP,
        "fOffset": 0,  # ROOT works it out from the classes that it has
        "fClassName": owner.name,
        "fParentName": "",
        "fClonesName": "",
        "fCheckSum": checksum_of(owner, layouts),
        "fClassVersion": owner.version or 1,
        "fType": kind,
    }


def _top(
    name: str, title: str, own: Layout, layouts: Layouts, kind: int, content: Callable[[Any], Content] | None
) -> Branch:
    members = _element(name, title, own, layouts, kind) | {"fID": -1, "fStreamerType": -1, "fSplitLevel": _SPLIT_LEVEL}
    leaf = leaf_members(title, title, None, 1) | {"fID": -1, "fType": -1}
    return Branch("TBranchElement", members, "TLeafElement", leaf, content, has_sizes=True)


def _member(name: str, title: str, owner: Layout, number: int, layouts: Layouts, parent: str, kind: int) -> Branch:
    member = owner.members[number]
    code, full_name = type_code(member, owner, layouts), name + (f"[{member.length}]" if member.length else "")
    members = _element(full_name, title, owner, layouts, kind)
    members |= {"fID": number, "fStreamerType": code, "fParentName": parent, "fSplitLevel": 0}
    dtype = None if code == COUNTER_CODE else NUMBER_TYPES.get(member.element if member.counter else member.type)
    # ROOT takes the counter out of a leaf's name only if it finds a leaf of that name, which a prefix prevents.
    leaf_name, length = (title, -1) if member.counter and "." in name else (name, max(member.length, 1))
    leaf = leaf_members(leaf_name, title, dtype, length) | {"fID": number, "fType": code}
    return Branch("TBranchElement", members, "TLeafElement", leaf)
