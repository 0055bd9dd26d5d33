"""A class's members in the order in which ROOT streams them: what a file's streamers say, in plain tuples."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from o2flow.errors import FormatError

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
    "Long64_t": (16, ">i8"),
    "long long": (16, ">i8"),
    "unsigned long long": (17, ">u8"),
    "bool": (18, "u1"),
}
NUMBER_TYPES = {name: np.dtype(stored) for name, (_, stored) in _NUMBERS.items()}
NUMBER_CODES = {name: code for name, (code, _) in _NUMBERS.items()}
COUNTER_CODE, ARRAY_CODE, POINTER_CODE = 6, 20, 40  # the last two are added to a type's code
_NAME_BY_CODE = {code: name for name, code in NUMBER_CODES.items()} | {COUNTER_CODE: "int"}
_IN_BLOCKS = {"TStreamerBase", "TStreamerObject", "TStreamerObjectAny", "TStreamerSTL", "TStreamerSTLstring"}
_DECLARATION = re.compile(r"(enum )?(.+) (\w+)(?:\[(?:(\d+)|(\w+))\])?")


class Member(NamedTuple):
    name: str
    type: str  # BASE for a base class
    length: int = 0  # of an array
    is_block: bool = True  # so that it can be stepped over
    counter: str = ""  # the member that counts the numbers behind this pointer
    enum: str = ""  # the name of its type, if that only stands for an int

    @property
    def element(self) -> str:
        """The type in a vector or behind a pointer. Empty for anything else."""
        return vector_element(self.type) or (self.type.removeprefix("const ")[:-1] if self.type.endswith("*") else "")


class Layout(NamedTuple):
    name: str
    version: int  # 0 for a class that has none, and goes by its checksum
    members: tuple[Member, ...]
    checksum: int = 0  # 0 leaves it to `checksum_of`
    can_split: bool = True


Layouts = Sequence[Layout]  # the first that fits counts


def layout(name: str, version: int, members: str, checksum: int = 0, can_split: bool = True) -> Layout:
    """From declarations as in C++: 'BASE Vertex; enum Kind mKind; float mCov[6]; int mSize; char* mData[mSize]'."""
    declarations = filter(None, map(str.strip, members.split(";")))
    return Layout(name, version, tuple(map(_declared, declarations)), checksum, can_split)


def _declared(declaration: str) -> Member:
    if declaration.startswith(f"{BASE} "):
        return Member(declaration.removeprefix(f"{BASE} "), BASE)
    parts = _DECLARATION.fullmatch(declaration)
    assert parts, declaration
    is_enum, kind, name, length, counter = parts.groups("")
    if is_enum:
        return Member(name, "int", is_block=False, enum=kind)
    return Member(name, kind, int(length or 0), kind not in _NUMBERS and not counter, counter)


def part_of(name: str, members: str) -> Layout:
    """For writing only some of a class's members. Its checksum keeps any reader from taking it for the whole class."""
    return layout(name, 0, members, zlib.crc32(members.encode()))


def vector_element(type_name: str) -> str:
    """Empty for a type that is no vector."""
    return type_name[len("vector<") : -1].strip() if type_name.startswith("vector<") else ""


def vector_of(element: str) -> Layout:
    name = f"vector<{element}{' ' * element.endswith('>')}>"
    return Layout(name, 6, (Member("This", name),), _hashed(name.encode()))


@cache
def plain_name(class_name: str) -> str:
    """ROOT, uproot and people differ in their spaces."""
    return class_name.replace(" ", "")


def known(class_name: str, layouts: Layouts) -> Layout | None:
    wanted = plain_name(class_name)
    return next((each for each in layouts if plain_name(each.name) == wanted), None)


def named(class_name: str, layouts: Layouts) -> Layout:
    if (found := known(class_name, layouts)) is None:
        raise FormatError(f"it has no streamer for {class_name}")
    return found


def class_of(member: Member) -> str:
    return member.name if member.type == BASE else member.element or member.type


def reached(class_name: str, layouts: Layouts) -> Iterator[Layout]:
    """Those of a class and of all that it holds, but not of what it points to."""
    if found := known(class_name, layouts):
        yield found
        for member in found.members:
            if member.is_block and not member.type.endswith("*"):
                yield from reached(class_of(member), layouts)


def checksum_of(described: Layout, layouts: Layouts) -> int:
    """ROOT's, by which it notices that two classes of one version differ."""
    if described.checksum:
        return described.checksum
    terms = [*described.name.encode()]
    for member in described.members:
        if member.type == BASE:
            terms += [*member.name.encode(), checksum_of(named(member.name, layouts), layouts)]
        else:
            terms += [*[1] * bool(member.enum), *(member.name + (member.enum or member.type)).encode()]
            terms += [member.length] if member.length else member.counter.encode()
    return _hashed(terms)


def _hashed(terms: Iterable[int]) -> int:
    checksum = 0
    for term in terms:
        checksum = (3 * checksum + term) % 2**32
    return checksum


def member_types(class_name: str, layouts: Layouts) -> dict[str, np.dtype[Any]]:
    """Of a class that holds only numbers and such classes: the stored type of each path, such as 'mParamOut.mC'."""
    types: dict[str, np.dtype[Any]] = {}
    for member in named(class_name, layouts).members:
        if dtype := NUMBER_TYPES.get(member.type):
            types[member.name] = np.dtype((dtype, (member.length,))) if member.length else dtype
        elif member.element or member.length:
            raise FormatError(f"{member.name} of {class_name} is no number and no single object")
        else:
            prefix = "" if member.type == BASE else f"{member.name}."
            types |= {prefix + path: each for path, each in member_types(class_of(member), layouts).items()}
    return types


def stored_layouts(file: Any) -> Iterator[Layout]:
    """Of an uproot file."""
    for name, by_version in file.streamers.items():
        for version, streamer in by_version.items():
            yield Layout(name, version, tuple(map(_member, streamer.elements)), streamer.member("fCheckSum"))


def _member(element: Any) -> Member:
    # The code sees through enums and typedefs.
    number = _NAME_BY_CODE.get(element.fType) if element.classname == "TStreamerBasicType" else None
    is_block = element.classname in _IN_BLOCKS and element.name != "TObject"
    counter = element.all_members.get("fCountName", "")
    return Member(element.name, number or element.typename, element.array_length, is_block, counter)
