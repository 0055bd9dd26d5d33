"""Bytes that are yet to be made: arrays as they lie in memory, with the type that a file is to have them in."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError

Bytes = NDArray[np.uint8]
Values = NDArray[Any] | Sequence[NDArray[Any]]

_BYTE = np.dtype(np.uint8)


class Piece(NamedTuple):
    """Rows of numbers. A list holds the columns of such rows."""

    values: NDArray[Any] | list[NDArray[Any]]
    stored: np.dtype[Any]
    rows: int
    row_bytes: int

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes

    def part(self, first: int, rows: int) -> "Piece":
        taken = slice(first, first + rows)
        values = [each[taken] for each in self.values] if isinstance(self.values, list) else self.values[taken]
        return Piece(values, self.stored, min(rows, self.rows - first), self.row_bytes)

    def to_bytes(self) -> bytes:
        values = np.stack(self.values, axis=1) if isinstance(self.values, list) else self.values
        return values.astype(self.stored, copy=False).tobytes()

    def copy_to(self, target: Bytes) -> None:
        if isinstance(self.values, list):
            for column, values in zip(target.view(self.stored).reshape(self.rows, -1).T, self.values, strict=True):
                column[...] = values
        else:
            target.view(self.stored).reshape(self.values.shape)[...] = self.values


def piece_of(values: NDArray[Any] | list[NDArray[Any]], stored: np.dtype[Any]) -> Piece:
    if isinstance(values, list):
        if len(lengths := set(map(len, values))) != 1:
            raise FormatError(f"the columns of an array have {sorted(lengths)} values")
        return Piece(values, stored, len(values[0]), stored.itemsize * len(values))
    return Piece(values, stored, len(values), stored.itemsize * values[:1].size)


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
    return sum(piece.rows * piece.row_bytes for piece in pieces)


def gather(pieces: Iterable[Piece], target: Bytes) -> Bytes:
    """Returns the part of the target that they fill."""
    end = 0
    for piece in pieces:
        if size := piece.nbytes:
            piece.copy_to(target[end : end + size])
            end += size
    return target[:end]
