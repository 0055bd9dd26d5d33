"""The big-endian bytes that ROOT streams an object to. A block is a byte count, a class version and the content."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError

BYTE_COUNT_FLAG = 1 << 30
_LONG_TEXT = 255


class Cursor:
    """Hands out views of its bytes, so that a false count allocates nothing."""

    def __init__(self, data: bytes | memoryview, name: str) -> None:
        self.rest = memoryview(data)
        self.name = name

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise FormatError(f"{self.name} ends early: {size} bytes are needed, and {len(self.rest)} are left")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def array(self, dtype: DTypeLike, count: int) -> NDArray[Any]:
        return np.frombuffer(self.take(np.dtype(dtype).itemsize * count), dtype)

    def counted(self, dtype: DTypeLike) -> NDArray[Any]:
        return self.array(dtype, self.integer(4))

    def text(self) -> str:
        size = self.integer(1)
        return str(self.take(self.integer(4) if size == _LONG_TEXT else size), errors="replace")

    def sized(self, name: str) -> "Cursor":
        """Steps over a byte count and the bytes that it counts, and gives a cursor on those."""
        return Cursor(self.take(self.integer(4) & (BYTE_COUNT_FLAG - 1)), name)

    def finish(self) -> None:
        if self.rest:
            raise FormatError(f"{self.name} has {len(self.rest)} bytes too many")


def block_bytes(version: int, *parts: bytes) -> bytes:
    content = b"".join([version.to_bytes(2), *parts])
    return (BYTE_COUNT_FLAG | len(content)).to_bytes(4) + content


def counted_bytes(values: Any, dtype: DTypeLike) -> bytes:
    return len(values).to_bytes(4) + np.asarray(values, dtype).tobytes()


def text_bytes(text: str) -> bytes:
    size = len(content := text.encode())
    return (bytes([size]) if size < _LONG_TEXT else bytes([_LONG_TEXT]) + size.to_bytes(4)) + content
