"""Packs a kernel's arguments as compute/kernels/kernel.h reads them, and refuses any of another type."""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from o2flow.compute.headers import EXTENT, Type, type_of
from o2flow.compute.memory import Array, Count
from o2flow.messages.table import Table

# A number, an Array for a Span, a Table, a Count or a number for an Extent. A struct is a numpy record of its dtype,
# or a dict or object that has its members by name; a struct of one Span may be given as that.
Argument: TypeAlias = Any
_Packer: TypeAlias = Callable[[Argument], bytes]


def member_of(one_record: Array, name: str) -> Array:
    """As an array of one element."""
    dtype, offset = one_record.dtype.fields[name][:2]  # type: ignore[index]
    return one_record.view(np.uint8)[offset : offset + dtype.itemsize].view(dtype)


def packed(name: str, value: Argument) -> np.void:
    """A struct that many launches take. The caller keeps its arrays valid, which those launches no longer check."""
    wanted = type_of(name)
    record: np.void = np.frombuffer(_packer(name, wanted, wanted.dtype.itemsize)(value), wanted.dtype)[0]
    return record


def _refusal(place: str, wanted: Type, value: Argument) -> TypeError:
    given = f"an array of {value.dtype}" if isinstance(value, Array | Table) else repr(value)
    members = f", with the members {', '.join(wanted.members)}" * bool(wanted.members)
    return TypeError(f"{place} must be {wanted.name}{members}, not {given}")


def _packer(place: str, wanted: Type, size: int) -> _Packer:
    """It fills `size` bytes. All that it can is worked out beforehand, since a GPU's launch takes only microseconds."""
    dtype, padding = wanted.dtype, size - wanted.dtype.itemsize
    pack_address_and_size, zeros = struct.Struct(f"Pq{padding}x").pack, bytes(padding)

    def pack_extent(value: Argument) -> bytes:
        if isinstance(value, Count):
            return pack_address_and_size(value.value.checked_address(), value.limit)
        if isinstance(value, int):
            return pack_address_and_size(0, value)
        raise _refusal(place, wanted, value)

    def pack_span(value: Argument) -> bytes:
        if isinstance(value, Array) and (value.dtype is element or _may_stand_for(value.dtype, element)):
            return pack_address_and_size(value.checked_address(), value.size)
        raise _refusal(place, wanted, value)

    def pack_table(value: Argument) -> bytes:
        if isinstance(value, Table) and value.dtype == element and not value.first:
            return pack_address_and_size(value.memory.checked_address(), value.pitch)
        raise _refusal(place, wanted, value)

    def pack_numbers(value: Argument) -> bytes:
        if isinstance(value, numbers) and not dtype.shape:
            return struct.pack(dtype.char, value) + zeros
        if isinstance(value, np.ndarray) and (value.dtype, value.shape) == (dtype.base, dtype.shape):
            return value.tobytes() + zeros
        raise _refusal(place, wanted, value)

    def pack_struct(value: Argument) -> bytes:
        if isinstance(value, dict) and value.keys() == members.keys():
            return b"".join([pack(value[name]) for name, pack in members.items()]) + zeros
        if isinstance(value, np.void) and value.dtype == dtype:
            return value.tobytes() + zeros
        if isinstance(value, Array) and len(members) == 1:
            return next(iter(members.values()))(value) + zeros
        try:
            return b"".join([pack(getattr(value, name)) for name, pack in members.items()]) + zeros
        except AttributeError:
            raise _refusal(place, wanted, value) from None

    if wanted.element:
        element = wanted.element.dtype
        return pack_table if wanted.name.startswith("Table<") else pack_span
    if wanted.members:
        members = _member_packers(wanted)
        return pack_struct
    numbers = (int, float, np.integer, np.floating) if dtype.kind == "f" else (int, np.integer)
    return pack_extent if wanted is EXTENT else pack_numbers


@functools.cache
def _member_packers(wanted: Type) -> dict[str, _Packer]:
    starts = [wanted.dtype.fields[name][1] for name in wanted.members]  # type: ignore[index]
    sizes = np.diff([*starts, wanted.dtype.itemsize]).tolist()
    places = zip(wanted.members.items(), sizes, strict=True)
    return {name: _packer(f"{wanted.name}::{name}", member, size) for (name, member), size in places}


def _may_stand_for(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Whole numbers of one width may, whatever their sign or byte order."""
    return given == wanted or (given.kind in "biu" and wanted.kind in "biu" and given.itemsize == wanted.itemsize)


class Signature:
    """A kernel's parameters, from the text that its CPU build exports: its namespace, their list, and their sizes."""

    def __init__(self, name: str, text: str) -> None:
        function, parameters, sizes = text.split("\n")
        namespace = function.rpartition("::")[0].rpartition(" ")[2].lstrip("*")
        index, *declarations = (parameter.rpartition(" ") for parameter in parameters.split(", "))
        self.name = name
        self.runs_on_teams, self.runs_on_lanes = "Team" in index, "Run" in index
        self._packers = [_packer(f"{name}: the number of items", EXTENT, EXTENT.dtype.itemsize)]
        for (type_name, _, parameter), size in zip(declarations, sizes.split()[1:], strict=True):
            wanted = type_of(type_name, namespace)
            if (wanted.element or wanted).dtype.itemsize != int(size):
                raise ImportError(f"{name} was compiled with another {type_name} than its header has: install again")
            self._packers.append(_packer(f"{name}: {parameter}", wanted, -(-wanted.dtype.itemsize // 8) * 8))

    def pack(self, items: int | Count, arguments: Sequence[Argument]) -> bytes:
        if len(arguments) != len(self._packers) - 1:
            raise TypeError(f"{self.name} takes {len(self._packers) - 1} arguments, not {len(arguments)}")
        return b"".join(map(operator.call, self._packers, (items, *arguments)))
