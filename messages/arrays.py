"""Arrays and tables as payloads. A dtype is written as the header of an .npy file writes it."""

import ast
import math
import sys
from functools import cache, lru_cache
from mmap import mmap
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.messages.table import Rows, Table

Array = NDArray[Any]


@cache
def encode_dtype(dtype: np.dtype[Any]) -> str:
    return repr(dtype_to_descr(_without_objects(dtype)))


@lru_cache(maxsize=1024)
def decode_dtype(text: str) -> np.dtype[Any]:
    """Raises ValueError for any text that is no dtype."""
    try:
        dtype = descr_to_dtype(ast.literal_eval(text))
    except Exception as error:  # the parser and numpy raise many types between them
        raise ValueError(f"{text[:40]!r} is no dtype") from error
    return _without_objects(dtype)


def on_host(values: Any) -> Array:
    """Like numpy.asarray, which refuses to copy a CuPy array from its GPU. A caller with one has imported CuPy."""
    cupy = sys.modules.get("cupy")
    return np.asarray(values.get() if cupy and isinstance(values, cupy.ndarray) else values)


def given_array(name: str, values: Any, library: Any = np) -> Array:
    """A caller's argument, as an array of NumPy or of CuPy."""
    try:
        array: Array = library.asarray(values if isinstance(values, library.ndarray) else on_host(values))
        return array
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} is no array of numbers: {error}") from None


def payload_bytes(array: Rows) -> NDArray[np.uint8]:
    """The array's memory in C order, or a table's records. As plain bytes, those are copied at the speed of memcpy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def view_table(buffer: bytes | memoryview | mmap, offset: int, dtype: str, rows: int, pitch: int) -> Table:
    memory = view_payload(buffer, offset, dtype, (pitch,))
    return Table(memory.view(np.uint8), memory.dtype, pitch, rows)


def view_payload(buffer: bytes | memoryview | mmap, offset: int, dtype: str, shape: tuple[int, ...]) -> Array:
    """A view that is read-only, because other consumers may see the same memory."""
    array = np.frombuffer(buffer, decode_dtype(dtype), math.prod(shape), offset).reshape(shape)
    array.setflags(write=False)
    return array


def _without_objects(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise ValueError(f"An array of dtype {dtype} holds Python objects, which cannot leave their process")
    return dtype
