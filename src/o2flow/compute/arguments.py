"""Packs a kernel's arguments as compute/kernels/kernel.h reads them, and refuses any of another type."""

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

_ADDRESS_AND_SIZE = struct.Struct("Pq")


def member_of(one_record: Array, name: str) -> Array:
    """As an array of one element."""
    dtype, offset = one_record.dtype.fields[name][:2]  # type: ignore[index]
    return one_record.view(np.uint8)[offset : offset + dtype.itemsize].view(dtype)


def _refusal(place: str, wanted: Type, value: Argument) -> TypeError:
    given = f"an array of {value.dtype}" if isinstance(value, Array | Table) else repr(value)
    return TypeError(f"{place} must be {wanted.name}, not {given}")


def _packer(place: str, wanted: Type) -> _Packer:
    """All that does not depend on the value is worked out once, since a GPU's launch takes only microseconds."""

    def pack_extent(value: Argument) -> bytes:
        if isinstance(value, Count):
            return _ADDRESS_AND_SIZE.pack(value.value.checked_address(), value.limit)
        if isinstance(value, int):
            return _ADDRESS_AND_SIZE.pack(0, value)
        raise _refusal(place, wanted, value)

    def pack_table(value: Argument) -> bytes:
        if isinstance(value, Table) and wanted.element and value.dtype == wanted.element.dtype and not value.first:
            return _ADDRESS_AND_SIZE.pack(value.memory.checked_address(), value.pitch)
        raise _refusal(place, wanted, value)

    if wanted.name.startswith("Table<"):
        return pack_table
    if wanted is EXTENT:
        return pack_extent
    if wanted.element:
        return _span_packer(place, wanted, wanted.element.dtype)
    return _struct_packer(place, wanted) if wanted.members else _number_packer(place, wanted)


def _span_packer(place: str, wanted: Type, element: np.dtype[Any]) -> _Packer:
    """Whole numbers of one width may stand for each other, whatever their sign or byte order."""
    is_whole = element.kind in "biu"

    def pack(value: Argument) -> bytes:
        if isinstance(value, Array):
            given = value.dtype
            if (
                given is element
                or given == element
                or (is_whole and given.kind in "biu" and given.itemsize == element.itemsize)
            ):
                return _ADDRESS_AND_SIZE.pack(value.checked_address(), value.size)
        raise _refusal(place, wanted, value)

    return pack


def _number_packer(place: str, wanted: Type) -> _Packer:
    dtype = wanted.dtype
    accepted = (int, np.integer, float, np.floating) if dtype.kind == "f" else (int, np.integer)

    def pack(value: Argument) -> bytes:
        if isinstance(value, np.ndarray) and (value.dtype, value.shape) == (dtype.base, dtype.shape):
            return value.tobytes()
        if isinstance(value, accepted) and not dtype.shape:
            return struct.pack(dtype.char, value)
        raise _refusal(place, wanted, value)

    return pack


def _struct_packer(place: str, wanted: Type) -> _Packer:
    dtype, names = wanted.dtype, wanted.members.keys()
    ends = [*(dtype.fields[name][1] for name in names), dtype.itemsize]  # type: ignore[index]
    members = [
        (name, _packer(f"{place}.{name}", member), end - start)
        for (name, member), start, end in zip(wanted.members.items(), ends, ends[1:], strict=False)
    ]

    def pack(value: Argument) -> bytes:
        if isinstance(value, np.void) and value.dtype == dtype:
            return value.tobytes()
        if isinstance(value, Array) and len(members) == 1:
            return members[0][1](value)
        if isinstance(value, dict) and value.keys() == names:
            return b"".join([packer(value[name]).ljust(size, b"\0") for name, packer, size in members])
        if all(hasattr(value, name) for name in names):
            return b"".join([packer(getattr(value, name)).ljust(size, b"\0") for name, packer, size in members])
        raise TypeError(f"{place} must be {wanted.name}, with the members {', '.join(names)}, not {value!r}")

    return pack


class Signature:
    """A kernel's parameters, from the text that its CPU build exports: its namespace, their list, and their sizes."""

    def __init__(self, name: str, text: str) -> None:
        function, parameters, sizes = text.split("\n")
        namespace = function.rpartition("::")[0].rpartition(" ")[2].lstrip("*")
        index, *declarations = (parameter.rpartition(" ") for parameter in parameters.split(", "))
        self.name = name
        self.runs_on_teams, self.runs_on_lanes = "Team" in index, "Run" in index
        self._packers = [(_packer(f"{name}: the number of items", EXTENT), EXTENT.dtype.itemsize)]
        for (type_name, _, parameter), size in zip(declarations, sizes.split()[1:], strict=True):
            wanted = type_of(type_name, namespace)
            if (wanted.element or wanted).dtype.itemsize != int(size):
                raise ImportError(f"{name} was compiled with another {type_name} than its header has: install again")
            self._packers.append((_packer(f"{name}: {parameter}", wanted), -(-wanted.dtype.itemsize // 8) * 8))

    def pack(self, items: int | Count, arguments: Sequence[Argument]) -> bytes:
        if len(arguments) != len(self._packers) - 1:
            raise TypeError(f"{self.name} takes {len(self._packers) - 1} arguments, not {len(arguments)}")
        pairs = zip(self._packers, (items, *arguments), strict=True)
        return b"".join([packer(value).ljust(size, b"\0") for (packer, size), value in pairs])
