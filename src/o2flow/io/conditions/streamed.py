"""Steps through the big-endian bytes that ROOT streams an object to."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError

_MEMBERWISE_VECTOR = 0x4009


class Cursor:
    """Hands out views of its bytes, so that a false count allocates nothing."""

    def __init__(self, data: bytes | memoryview, name: str) -> None:
        self._rest = memoryview(data)
        self._name = name
        self.version = 0  # Of a block.

    def take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise FormatError(f"{self._name} ends early: {size} bytes are needed, and {len(self._rest)} are left")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def array(self, dtype: DTypeLike, count: int) -> NDArray[Any]:
        return np.frombuffer(self.take(np.dtype(dtype).itemsize * count), dtype)

    def sized(self, name: str) -> "Cursor":
        """Steps over a byte count and the bytes that it counts, and gives a cursor on those."""
        return Cursor(self.take(self.integer(4) & 0x3FFFFFFF), name)

    def block(self, name: str, versions: Collection[int] = ()) -> "Cursor":
        """Steps over a block, and gives a cursor on its content. One that is only skipped needs no version."""
        block = self.sized(name)
        block.version = block.integer(2)
        if versions and block.version not in versions:
            numbers = " and ".join(map(str, versions))
            known = f"version {numbers} is" if len(versions) == 1 else f"versions {numbers} are"
            raise FormatError(f"{name} has class version {block.version}, and only {known} known")
        return block

    def vector(self, name: str, element_version: int) -> "Cursor":
        vector = self.block(name, [_MEMBERWISE_VECTOR])
        if (stored := vector.integer(2)) != element_version:
            raise FormatError(f"{name} holds class version {stored}, and only version {element_version} is known")
        return vector

    def skip_to_last(self, size: int) -> None:
        self.take(max(len(self._rest) - size, 0))

    def finish(self) -> None:
        if self._rest:
            raise FormatError(f"{self._name} has {len(self._rest)} bytes too many")


def open_object(data: bytes | memoryview, class_name: str, versions: Collection[int]) -> Cursor:
    whole = Cursor(data, class_name)
    content = whole.block(class_name, versions)
    whole.finish()
    return content
