"""The layouts of the classes in a StoredFile."""

import re
from collections.abc import Iterator

from o2flow.io.root.layouts import COUNTER_CODE, NUMBER_CODES, Layout, Member
from o2flow.io.root.stored_file import Pointed, StoredFile

_NAME_BY_CODE = {code: name for name, code in NUMBER_CODES.items()} | {COUNTER_CODE: "int"}
_IN_BLOCKS = {"TStreamerBase", "TStreamerObject", "TStreamerObjectAny", "TStreamerSTL", "TStreamerSTLstring"}
_TYPEDEFS = {"Char_t": "char", "Short_t": "short", "Int_t": "int", "Long_t": "long", "Long64_t": "long long"}
_TYPEDEFS |= {f"U{name}": f"unsigned {meant}" for name, meant in _TYPEDEFS.items()}
_TYPEDEFS |= {"Float_t": "float", "Double_t": "double", "Bool_t": "bool", "Byte_t": "unsigned char"}


def layouts_in(file: StoredFile, only: str | None = None) -> Iterator[Layout]:
    """Of all classes, or of the versions of one."""
    for _, record, _ in file.streamers():
        record.enter()
        name, (checksum, version) = record.name(), record.numbers("Ii")
        if only in (None, name):
            elements = record.pointed()
            yield Layout(name, version, tuple(map(_member, elements.record.members() if elements else ())), checksum)


def _member(element: Pointed) -> Member:
    kind, record, _ = element
    for _ in range(1 + (kind == "TStreamerSTLstring")):
        record.enter()
    _, end = record.enter()
    name, (code, length), type_name = record.name(), record.numbers("i4xi24x"), record.text()
    type_name = re.sub(r"\b\w+_t\b", lambda found: _TYPEDEFS.get(found[0], found[0]), type_name)
    if kind == "TStreamerBasicType" and type_name != "bool":
        type_name = _NAME_BY_CODE.get(code, type_name)  # The code sees through enums and typedefs.
    counter = record.moved(end + 4).text() if kind in ("TStreamerBasicPointer", "TStreamerLoop") else ""
    return Member(name, type_name, length, kind in _IN_BLOCKS and name != "TObject", counter)
