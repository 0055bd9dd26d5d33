"""A class's members in the order in which ROOT streams them: what a file's streamers say, in plain tuples."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from o2flow.io.root.cursor import block_bytes, sized_bytes, text_bytes

BASE = "BASE"
STREAMER_VERSION = 9  # ROOT's own until 6.34. It heads every container, and says nothing of the content.

# By C++ name: ROOT's code, and the stored type.
_NUMBERS = {
    "char": (1, "i1"),
    "short": (2, ">i2"),
    "int": (3, ">i4"),
    "long": (4, ">i8"),
    "float": (5, ">f4"),
    "double": (8, ">f8"),
    "unsigned char": (11, "u1"),
    "unsigned short": (12, ">u2"),
    "unsigned int": (13, ">u4"),
    "unsigned long": (14, ">u8"),
    "long long": (16, ">i8"),
    "unsigned long long": (17, ">u8"),
    "bool": (18, "u1"),
}
NUMBER_TYPES = {name: np.dtype(stored) for name, (_, stored) in _NUMBERS.items()}
_NAME_BY_CODE = {code: name for name, (code, _) in _NUMBERS.items()}
_ARRAY_CODE, _OBJECT_CODE, _CONTAINER_CODE = 20, 62, 500
_CONTAINER_KINDS = {"vector": 1, "map": 4, "unordered_map": 12, "string": 365}
_IN_BLOCKS = {"TStreamerBase", "TStreamerObject", "TStreamerObjectAny", "TStreamerSTL", "TStreamerSTLstring"}


class Member(NamedTuple):
    name: str
    type: str  # BASE for a base class
    length: int = 0  # of an array
    is_block: bool = True  # so that it can be stepped over


class Layout(NamedTuple):
    name: str
    version: int  # 0 for a class that has none, and goes by its checksum
    members: tuple[Member, ...]
    checksum: int = 0


def layout(name: str, version: int, members: str, checksum: int = 0) -> Layout:
    """From declarations as in C++: 'BASE Vertex; int mSize; float mCov[6]'."""
    declared = re.findall(r"\s*([^;]+) ([^ ;\[]+)(?:\[(\d+)\])?(?:;|$)", members)
    parsed = tuple(Member(name, kind, int(length or 0), kind not in _NUMBERS) for kind, name, length in declared)
    return Layout(name, version, parsed, checksum)


def part_of(name: str, members: str) -> Layout:
    """For writing only some of a class's members. Its checksum keeps any reader from taking it for the whole class."""
    return layout(name, 0, members, zlib.crc32(members.encode()))


def stored_layouts(file: Any) -> Iterator[Layout]:
    """Of an uproot file."""
    for name, by_version in file.streamers.items():
        for version, streamer in by_version.items():
            yield Layout(name, version, tuple(map(_member, streamer.elements)), streamer.member("fCheckSum"))


def _member(element: Any) -> Member:
    # The code sees through enums and typedefs.
    number = _NAME_BY_CODE.get(element.fType) if element.classname == "TStreamerBasicType" else None
    is_block = element.classname in _IN_BLOCKS and element.name != "TObject"
    return Member(element.name, number or element.typename, element.array_length, is_block)


def streamer_bytes(described: Layout) -> bytes:
    """An entry of a file's list of streamers."""
    elements = b"".join(map(_element_bytes, described.members))
    array = block_bytes(3, _TOBJECT, text_bytes(""), struct.pack(">II", len(described.members), 0), elements)
    numbers = struct.pack(">II", described.checksum, described.version or 1)
    info = block_bytes(STREAMER_VERSION, _named(described.name), numbers, _with_class("TObjArray", array))
    return _with_class("TStreamerInfo", info) + text_bytes("")


_TOBJECT = struct.pack(">HII", 1, 0, 0x03000000)


def _named(name: str) -> bytes:
    return block_bytes(1, _TOBJECT, text_bytes(name), text_bytes(""))


def _with_class(class_name: str, block: bytes) -> bytes:
    return sized_bytes(b"\xff" * 4, class_name.encode(), b"\0", block)


def _element_bytes(member: Member) -> bytes:
    def element(code: int, size: int = 0) -> bytes:
        shape = struct.pack(">9I", code, size, member.length, bool(member.length), member.length, 0, 0, 0, 0)
        return block_bytes(4, _named(member.name), shape, text_bytes(member.type))

    if member.type in _NUMBERS:
        code = _NUMBERS[member.type][0] + (_ARRAY_CODE if member.length else 0)
        size = NUMBER_TYPES[member.type].itemsize * max(member.length, 1)
        return _with_class("TStreamerBasicType", block_bytes(2, element(code, size)))
    if member.type == BASE:
        return _with_class("TStreamerBase", block_bytes(3, element(0), (1).to_bytes(4)))
    outer, _, inner = member.type.removesuffix(">").partition("<")
    if (kind := _CONTAINER_KINDS.get(outer)) is None:
        return _with_class("TStreamerObjectAny", block_bytes(2, element(_OBJECT_CODE)))
    content = _NUMBERS[inner][0] if inner in _NUMBERS else 61 if inner else kind
    container = block_bytes(3, element(_CONTAINER_CODE), struct.pack(">II", kind, content))
    if outer == "string":
        return _with_class("TStreamerSTLstring", block_bytes(2, container))
    return _with_class("TStreamerSTL", container)
