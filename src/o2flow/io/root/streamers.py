"""The descriptions of classes that a ROOT file carries, made from their layouts."""

from collections.abc import Iterable
from typing import Any

from o2flow.io.root.layouts import (
    ARRAY_CODE,
    BASE,
    COUNTER_CODE,
    NUMBER_CODES,
    NUMBER_TYPES,
    POINTER_CODE,
    Layout,
    Layouts,
    Member,
    checksum_of,
    known,
    named,
)
from o2flow.io.root.root_classes import HAND_STREAMED
from o2flow.io.root.streaming import Instance

_OBJECT_CODE, _ANY_CODE, _SURE_POINTER_CODE, _OBJECT_POINTER_CODE, _TEXT_CODE, _CONTAINER_CODE = 61, 62, 63, 64, 65, 500
_SPECIAL_CODES = {("TObject", "fBits"): 15, ("TH1", "fFunctions"): _SURE_POINTER_CODE}
_BASE_CODES = {"TObject": 66, "TNamed": 67}
_CONTAINER_KINDS = {"vector": 1, "map": 4, "unordered_map": 12, "string": 365}
_POINTER_BYTES = 8


def streamers_of(used: Iterable[Layout], layouts: Layouts) -> list[Instance]:
    return [_streamer(each, layouts) for each in used if each not in HAND_STREAMED]


def type_code(member: Member, owner: Layout, layouts: Layouts) -> int:
    """ROOT's number for the way in which a member is streamed."""
    if member.type == BASE:
        return _BASE_CODES.get(member.name, 0)
    if member.counter:
        return POINTER_CODE + NUMBER_CODES[member.element]
    if any(each.counter == member.name for each in owner.members):
        return COUNTER_CODE
    if special := _SPECIAL_CODES.get((owner.name, member.name)):
        return special
    if member.type.endswith("*"):
        return _OBJECT_POINTER_CODE
    if member.type.partition("<")[0] in _CONTAINER_KINDS:
        return _CONTAINER_CODE
    if member.type == "TString":
        return _TEXT_CODE
    code = NUMBER_CODES.get(member.type) or (_OBJECT_CODE if _is_tobject(member.type, layouts) else _ANY_CODE)
    return code + (ARRAY_CODE if member.length else 0)


def _is_tobject(class_name: str, layouts: Layouts) -> bool:
    members = found.members if (found := known(class_name, layouts)) else ()
    return class_name == "TObject" or any(_is_tobject(each.name, layouts) for each in members if each.type == BASE)


def _streamer(described: Layout, layouts: Layouts) -> Instance:
    elements = Instance("TObjArray", [_element(member, described, layouts) for member in described.members])
    identity = {"fCheckSum": checksum_of(described, layouts), "fClassVersion": described.version or 1}
    return Instance("TStreamerInfo", {"fName": described.name, "fTitle": "", **identity, "fElements": elements})


def _element(member: Member, owner: Layout, layouts: Layouts) -> Instance:
    code = type_code(member, owner, layouts)
    values: dict[str, Any] = {
        "fName": member.name,
        "fTitle": f"[{member.counter}]" if member.counter else "->" * (code == _SURE_POINTER_CODE),
        "fTypeName": member.enum or member.type,
        "fType": code,
        "fSize": 0,  # ROOT works out that of an object
        "fArrayLength": member.length,
        "fArrayDim": bool(member.length),
        "fMaxIndex": [member.length, 0, 0, 0, 0],
    }
    if member.type == BASE:
        base = named(member.name, layouts)
        values["fMaxIndex"][1] = checksum_of(base, layouts)
        return Instance("TStreamerBase", values | {"fBaseVersion": base.version or -1})
    if dtype := NUMBER_TYPES.get(member.type):
        return Instance("TStreamerBasicType", values | {"fSize": dtype.itemsize * max(member.length, 1)})
    if member.counter:
        counter = {"fCountName": member.counter, "fCountClass": owner.name, "fCountVersion": owner.version or 1}
        return Instance("TStreamerBasicPointer", values | counter | {"fSize": NUMBER_TYPES[member.element].itemsize})
    if code == _CONTAINER_CODE:
        outer, _, inner = member.type.removesuffix(">").partition("<")
        kind = _CONTAINER_KINDS[outer]
        values |= {"fSTLtype": kind, "fCtype": NUMBER_CODES.get(inner, _OBJECT_CODE) if inner else kind}
        return Instance("TStreamerSTL" if inner else "TStreamerSTLstring", values)
    if member.type.endswith("*"):
        return Instance("TStreamerObjectPointer", values | {"fSize": _POINTER_BYTES})
    kind_name = "String" if code == _TEXT_CODE else "Object" if _is_tobject(member.type, layouts) else "ObjectAny"
    return Instance(f"TStreamer{kind_name}", values)
