"""Objects of C++ classes, read by their layouts, so that a member is found wherever a class version has it.

uproot cannot build vectors that are stored member by member, nor classes that go by a checksum, and it builds all that
an object holds. Here a member that is never asked for is only stepped over.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.layouts import BASE, NUMBER_TYPES, Layout, Layouts, Member, known, named, plain_name

BY_MEMBER = 0x4000  # in a container's version: each member's values lie together


class Streamed:
    """One object, with the members of its base classes among its own."""

    def __init__(self, block: Cursor, class_name: str, layouts: Layouts) -> None:
        """`block` begins at the class version."""
        self.class_name, self.layouts = class_name, layouts
        self._members: dict[str, tuple[Member, memoryview]] = {}
        self._split(block, find_layout(block, class_name, layouts))

    def _split(self, content: Cursor, layout: Layout) -> None:
        for member in layout.members:
            data = self._behind_pointer(content, member) if member.counter else _step_over(content, member, layout)
            if member.type != BASE:
                self._members[member.name] = member, data
            elif known(member.name, self.layouts):
                base = Cursor(data, member.name)
                self._split(base, find_layout(base, member.name, self.layouts))
        content.finish()

    def _behind_pointer(self, content: Cursor, member: Member) -> memoryview:
        if (dtype := NUMBER_TYPES.get(member.element)) is None or (count := self.number(member.counter)) < 0:
            raise self._wrong_type(member, f"numbers, as many as {member.counter} says")
        return content.take(count * dtype.itemsize if content.integer(1) else 0)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def plain_members(self) -> dict[str, Any]:
        """Those that are numbers, and as tuples those that are arrays of numbers."""
        return {
            name: tuple(self.numbers(name).tolist()) if member.length else self.number(name)
            for name, (member, _) in self._members.items()
            if member.type in NUMBER_TYPES
        }

    def numbers(self, name: str) -> NDArray[Any]:
        """Of an array, a pointer or a vector."""
        member, content = self._open(name)
        if member.type in NUMBER_TYPES or member.counter:
            return np.frombuffer(content.rest, NUMBER_TYPES[member.element or member.type])
        if (dtype := NUMBER_TYPES.get(member.element)) is None:
            raise self._wrong_type(member, "numbers")
        content.take(2)
        values = content.counted(dtype)
        content.finish()
        return values

    def number(self, name: str) -> Any:
        member, _ = self._open(name)
        if member.type not in NUMBER_TYPES or member.length:
            raise self._wrong_type(member, "a number")
        return self.numbers(name)[0].item()

    def text(self, name: str) -> str:
        content, _ = self.container(name, "string")
        text = content.text()
        content.finish()
        return text

    def object(self, name: str) -> "Streamed":
        member, content = self._open(name)
        if not member.is_block:
            raise self._wrong_type(member, "an object")
        return Streamed(content, member.type, self.layouts)

    def container(self, name: str, type_name: str) -> tuple[Cursor, bool]:
        """A cursor on its count, and whether it is stored member by member."""
        member, content = self._open(name)
        if plain_name(member.type) != plain_name(type_name):
            raise self._wrong_type(member, f"a {type_name}")
        if (is_by_member := bool(content.integer(2) & BY_MEMBER)) and not content.integer(2):
            content.take(4)  # the checksum of a map's pairs
        return content, is_by_member

    def columns(self, name: str) -> dict[str, Any]:
        """Of a vector of objects, by member: an array of numbers, or a list of objects that are yet to be read."""
        member, content = self._open(name)
        if not (class_name := member.element) or not content.integer(2) & BY_MEMBER:
            raise self._wrong_type(member, "a vector of objects that is stored member by member")
        layout = find_layout(content, class_name, self.layouts)
        columns = self._columns(content, layout, content.integer(4))
        content.finish()
        return columns

    def _columns(self, content: Cursor, layout: Layout, count: int) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for member in layout.members:
            if dtype := NUMBER_TYPES.get(member.type):
                values = content.array(dtype, count * max(member.length, 1))
                columns[member.name] = values.reshape(count, member.length) if member.length else values
            elif member.type == BASE:  # it has no version here
                columns |= self._columns(content, named(member.name, self.layouts), count)
            elif not (member.element or member.type == "string"):
                blocks = [Cursor(_step_over(content, member, layout), member.name) for _ in range(count)]
                columns[member.name] = [partial(Streamed, block, member.type, self.layouts) for block in blocks]
            elif count:  # containers share one block
                _step_over(content, member, layout)
        return columns

    def _open(self, name: str) -> tuple[Member, Cursor]:
        if name not in self._members:
            raise FormatError(f"{self.class_name} has no member {name}")
        member, data = self._members[name]
        return member, Cursor(data, f"{name} of {self.class_name}")

    def _wrong_type(self, member: Member, needed: str) -> FormatError:
        return FormatError(f"{member.name} of {self.class_name} has the type {member.type}, and must be {needed}")


def read_object(data: bytes | memoryview, class_name: str, layouts: Layouts) -> Streamed:
    whole = Cursor(data, class_name)
    block = whole.sized(class_name)
    whole.finish()
    return Streamed(block, class_name, layouts)


def find_layout(content: Cursor, class_name: str, layouts: Layouts) -> Layout:
    """Steps over a class version or checksum. A layout with neither serves a class that cannot change: a pair."""
    version = content.integer(2)
    checksum = None if version else content.integer(4)
    for each in layouts:
        is_meant = each.version == version if version else each.checksum == checksum or not each.version + each.checksum
        if is_meant and plain_name(each.name) == plain_name(class_name):
            return each
    raise FormatError(f"it has no streamer for {f'version {version}' if version else 'its version'} of {class_name}")


def _step_over(content: Cursor, member: Member, layout: Layout) -> memoryview:
    if dtype := NUMBER_TYPES.get(member.type):
        return content.take(dtype.itemsize * max(member.length, 1))
    if not member.is_block:
        raise FormatError(f"{layout.name} has a member of an unknown kind: {member.type} {member.name}")
    return content.sized(member.name).rest
