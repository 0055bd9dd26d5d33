"""Packs a kernel's arguments as compute/kernels/kernel.h reads them."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from o2flow.compute.memory import Array, Count

# A tuple stands for a struct of Spans and of other structs; a numpy record for a struct of plain numbers.
Argument: TypeAlias = "int | float | Array | Count | np.void | tuple[Argument, ...]"

_INT, _FLOAT, _ADDRESS_AND_SIZE = struct.Struct("i4x"), struct.Struct("f4x"), struct.Struct("Pq")


def plain_struct(floats: Sequence[str], ints: Sequence[str], values: Mapping[str, Any]) -> np.void:
    """A struct with these float members, and then these int members."""
    dtype = np.dtype([(name, "f4") for name in floats] + [(name, "i4") for name in ints])
    record: np.void = np.array([tuple(values[name] for name in (*floats, *ints))], dtype)[0]
    return record


def _pack_member(value: Argument) -> bytes:
    if isinstance(value, Array):
        return _ADDRESS_AND_SIZE.pack(value.checked_address(), value.size)
    if isinstance(value, Count):
        return _ADDRESS_AND_SIZE.pack(value.value.checked_address(), value.limit)
    if isinstance(value, int):  # An Extent with no count on the device.
        return _ADDRESS_AND_SIZE.pack(0, value)
    if isinstance(value, tuple):
        return b"".join(map(_pack_member, value))
    if isinstance(value, np.void):
        return value.tobytes() + bytes(-value.nbytes % 8)
    raise TypeError(f"a struct cannot hold {value!r}")


class Signature:
    """A kernel's parameters, from the text that its CPU build exports."""

    def __init__(self, name: str, text: str) -> None:
        index, *self._parameters = [(kind, int(size)) for kind, size in (word.split(":") for word in text.split())]
        self.name = name
        self.runs_on_teams, self.runs_on_lanes = index[0] == "team", index[0] == "run"

    def pack(self, items: int | Count, arguments: Sequence[Argument]) -> bytes:
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(arguments)}")
        return _pack_member(items) + b"".join(map(self._pack, self._parameters, arguments))

    def _pack(self, parameter: tuple[str, int], value: Argument) -> bytes:
        kind, size = parameter
        if kind == "span" and isinstance(value, Array) and value.dtype.itemsize == size:
            return _pack_member(value)
        if kind == "int" and isinstance(value, int):
            return _INT.pack(value)
        if kind == "float" and isinstance(value, int | float):
            return _FLOAT.pack(value)
        if kind == "struct" and len(packed := _pack_member(value)) == size + -size % 8:
            return packed
        raise TypeError(f"{self.name} expects {kind} of {size} bytes, not {value!r}")
