"""Bytes that are yet to be made: arrays as they lie in memory, with the type that a file is to have them in."""

import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Values = NDArray[Any] | Sequence[NDArray[Any]]

_BYTE = np.dtype(np.uint8)
_LAYOUT = struct.Struct("P6q")  # of native/pieces.h
_MOST_COLUMNS = 256


class Piece(NamedTuple):
    """Rows of numbers."""

    values: NDArray[Any]
    stored: np.dtype[Any]
    rows: int
    row_bytes: int

    def to_bytes(self) -> bytes:
        return self.values.astype(self.stored, copy=False).tobytes()

    def layout(self, copies: list[Any]) -> bytes:
        """Where its values lie. Those that need more than a swap of bytes are converted, and kept in `copies`."""
        values, stored, rows, _ = self
        if (is_swapped := _is_swapped(values.dtype, stored)) is None:
            copies.append(values := values.astype(stored))
        if stored.kind == "V":
            copies.append(values := values[..., np.newaxis].view(_BYTE))
        if values.ndim == 1:
            return _LAYOUT.pack(values.ctypes.data, rows, values.strides[0], 1, 0, values.itemsize, bool(is_swapped))
        if values.ndim > 2 or values.shape[1] > _MOST_COLUMNS or values.flags.c_contiguous:
            copies.append(values := values.reshape(-1, 1))
        (rows, columns), (row_step, column_step) = values.shape, values.strides
        return _LAYOUT.pack(values.ctypes.data, rows, row_step, columns, column_step, values.itemsize, bool(is_swapped))


@cache
def _is_swapped(given: np.dtype[Any], stored: np.dtype[Any]) -> bool | None:
    """None if they differ in more than that."""
    is_alike = given.kind == stored.kind or (given.kind in "iu" and stored.kind in "iu")
    return given.isnative != stored.isnative if is_alike and given.itemsize == stored.itemsize else None


def piece_of(values: NDArray[Any], stored: np.dtype[Any]) -> Piece:
    return Piece(values, stored, len(values), stored.itemsize * (1 if values.ndim == 1 else values[:1].size))


def raw_piece(content: Any) -> Piece:
    values = np.frombuffer(content, _BYTE)
    return Piece(values, _BYTE, len(values), 1)


def pieces_of(values: Values, stored: np.dtype[Any]) -> list[Piece]:
    """Of one array, or of several that follow each other. As chars, wider arrays give the bytes that they lie in."""
    is_several = not isinstance(values, np.ndarray) and len(values) and isinstance(values[0], np.ndarray)
    arrays = values if is_several else [values if isinstance(values, np.ndarray) else np.array(values, stored)]
    if stored == np.int8:
        return [raw_piece(np.ascontiguousarray(each).reshape(-1).view(_BYTE)) for each in arrays]
    return [piece_of(each, stored) for each in arrays]


def size_of(pieces: Iterable[Piece]) -> int:
    size = 0
    for _, _, rows, row_bytes in pieces:
        size += rows * row_bytes
    return size
