"""Turns objects into the bytes that ROOT streams them to, by their layouts. objects.py does the reverse.

An object is a mapping by member name, with the members of its bases among its own. A member is given as
- a number or numbers; behind a pointer or in a vector also as a list of arrays, which follow each other;
- a text; a mapping; a list of mappings, for an array or a vector of objects;
- an `Instance` or None, for a pointer, and a list of them for one of ROOT's collections (key, value, key … in a TMap);
- or its finished bytes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from o2flow.errors import FormatError
from o2flow.io.root.cursor import BYTE_COUNT_FLAG, counted_bytes, text_bytes
from o2flow.io.root.layouts import (
    BASE,
    NUMBER_TYPES,
    STREAMER_VERSION,
    Layout,
    Layouts,
    Member,
    checksum_of,
    class_of,
    named,
    plain_name,
    reached,
)
from o2flow.io.root.objects import BY_MEMBER
from o2flow.io.root.pieces import Piece, Values, pieces_of, raw_piece, size_of

MOST_OBJECT_BYTES = BYTE_COUNT_FLAG - 2

_NEW_CLASS = b"\xff" * 4
_REFERENCE_OFFSET = 2  # so that a reference is never 0 or 1
_IS_ALIVE = 0x03000000  # in a TObject's bits
_ARRAY_TYPES = {"TArrayI": ">i4", "TArrayD": ">f8"}


@dataclass(eq=False)
class Instance:
    """What a pointer points to. A stream holds it once, however often it is named."""

    class_name: str
    value: Any


class Stream:
    """Long arrays are not copied, but handed on as pieces."""

    def __init__(self, layouts: Layouts, start: int = 0) -> None:
        """`start` is the length of the key, from whose first byte references count."""
        self._layouts, self.position = layouts, start
        self._parts: list[bytearray | Piece] = [bytearray()]
        self._places: dict[Instance, int] = {}
        self.used: dict[str, Layout] = {}

    def pieces(self) -> list[Piece]:
        return [part if isinstance(part, Piece) else raw_piece(part) for part in self._parts if len(part)]

    def object(self, class_name: str, value: Any) -> None:
        if class_name == "TString":
            self._add(text_bytes(value))
        elif class_name in _ARRAY_TYPES:
            self._add(counted_bytes(value, _ARRAY_TYPES[class_name]))
        elif class_name == "TObject":
            self._layout(class_name)
            self._add((1).to_bytes(2) + bytes(4) + (_IS_ALIVE | value.get("fBits", 0)).to_bytes(4))
        else:
            layout = self._layout(class_name)
            with self._counted(class_name):
                self._version(layout)
                if class_name in ("TObjArray", "TList", "TMap"):
                    self._collection(class_name, value)
                else:
                    for member in layout.members:
                        self.member(member, value)

    def member(self, member: Member, owner: Mapping[str, Any]) -> None:
        if member.type == BASE:
            self.object(member.name, owner["fArray"] if member.name in _ARRAY_TYPES else owner)
        elif isinstance(value := owner[member.name], bytes):
            self._add(value)
            self.used |= {plain_name(each.name): each for each in reached(class_of(member), self._layouts)}
        elif dtype := NUMBER_TYPES.get(member.type):
            self._add(np.asarray(value, dtype).reshape(max(member.length, 1)).tobytes())
        elif member.counter:
            pieces = pieces_of(value, dtype := NUMBER_TYPES[member.element])
            if (count := size_of(pieces) // dtype.itemsize) != owner[member.counter]:
                raise FormatError(f"{member.name} has {count} values, but {member.counter} is {owner[member.counter]}")
            self._add(bytes([count > 0]))
            self._add_pieces(pieces)
        elif member.type.endswith("*"):
            self._pointer(value)
        elif member.element:
            self.vector(member.element, value)
        elif member.type == "string":
            with self._counted(member.name):
                self._add(STREAMER_VERSION.to_bytes(2) + text_bytes(value))
        else:
            for each in value if member.length else [value]:
                self.object(member.type, each)

    def vector(self, element: str, values: Values | Sequence[Mapping[str, Any]]) -> None:
        with self._counted(f"a vector<{element}>"):
            if dtype := NUMBER_TYPES.get(element):
                pieces = pieces_of(values, dtype)  # type: ignore[arg-type]
                self._add(STREAMER_VERSION.to_bytes(2) + (size_of(pieces) // dtype.itemsize).to_bytes(4))
                self._add_pieces(pieces)
            else:
                self._add((BY_MEMBER | STREAMER_VERSION).to_bytes(2))
                self._version(self._layout(element))
                self._add(len(values).to_bytes(4))
                self._member_by_member(element, values)

    def _member_by_member(self, class_name: str, objects: Any) -> None:
        for member in self._layout(class_name).members:
            if member.type == BASE:
                self._member_by_member(member.name, objects)
            else:
                for each in objects:
                    self.member(member, each)

    def _collection(self, class_name: str, items: Sequence[Instance | None]) -> None:
        self.object("TObject", {})
        self._add(text_bytes("") + (len(items) // 2 if class_name == "TMap" else len(items)).to_bytes(4))
        if class_name == "TObjArray":
            self._add(bytes(4))  # its first index
        for item in items:
            self._pointer(item)
            if class_name == "TList":
                self._add(text_bytes(""))  # the item's drawing option

    def _pointer(self, target: Instance | None) -> None:
        if target is None or target in self._places:
            self._add((self._places[target] if target else 0).to_bytes(4))
            return
        self._places[target] = self.position + _REFERENCE_OFFSET
        with self._counted(target.class_name):
            self._add(_NEW_CLASS + target.class_name.encode() + b"\0")
            self.object(target.class_name, target.value)

    def _layout(self, class_name: str) -> Layout:
        if (name := plain_name(class_name)) not in self.used:
            self.used[name] = named(class_name, self._layouts)
        return self.used[name]

    def _version(self, layout: Layout) -> None:
        self._add(layout.version.to_bytes(2))
        if not layout.version:
            self._add(checksum_of(layout, self._layouts).to_bytes(4))

    @contextmanager
    def _counted(self, name: str) -> Iterator[None]:
        self._add(bytes(4))
        part, start = self._parts[-1], self.position
        assert isinstance(part, bytearray)
        end = len(part)
        yield
        if (size := self.position - start) > MOST_OBJECT_BYTES:
            raise FormatError(f"{name} has {size} bytes, and ROOT allows an object 1 GiB")
        part[end - 4 : end] = (BYTE_COUNT_FLAG | size).to_bytes(4)

    def _add(self, content: bytes) -> None:
        self._parts[-1].extend(content)  # type: ignore[union-attr]
        self.position += len(content)

    def _add_pieces(self, pieces: list[Piece]) -> None:
        self._parts += [*pieces, bytearray()]
        self.position += size_of(pieces)


def object_bytes(class_name: str, value: Any, layouts: Layouts) -> bytes:
    stream = Stream(layouts)
    stream.object(class_name, value)
    return b"".join(piece.to_bytes() for piece in stream.pieces())
