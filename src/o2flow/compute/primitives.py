"""Device-wide scan, compaction and sort of int32 arrays. None of them waits for the device."""

from collections.abc import Callable

import numpy as np

from o2flow.compute.backend import Backend, most_items
from o2flow.compute.memory import Array, Count

SCAN_TILE = 4096
MOST_TILES = 2048  # Each adds up all before it.


def exclusive_scan(backend: Backend, values: Array, length: int | Count, total: Array | None = None) -> Array:
    """Replace each of the first `length` values by the sum of those before it, and the next one by their total.

    Returns the total too, as an array of one element, which the caller may give.
    """
    return _scan(backend, backend.kernels("compute").scan_tiles, values, length, total)


def list_flagged(
    backend: Backend, flags: Array, length: int | Count, total: Array | None = None
) -> tuple[Array, Count]:
    """The indices whose flag is 1, in rising order, and their number. The flags are scanned in place."""
    indices = backend.empty(most_items(length), np.int32)
    total = _scan(backend, backend.kernels("compute").list_flagged, flags, length, total, indices)
    return indices, Count(total, indices.size)


def _scan(
    backend: Backend, kernel: Callable[..., None], values: Array, length: int | Count, total: Array | None, *more: Array
) -> Array:
    if values.size <= (most := most_items(length)):
        raise ValueError("a scan needs one element more than it reads, for the total")
    total = total or backend.empty(1, np.int32)
    with backend.pool.level():
        tile = most + 1 if backend.is_serial else SCAN_TILE * (1 + most // (SCAN_TILE * MOST_TILES))
        sums = backend.empty(most // tile + 1, np.int32)
        backend.kernels("compute").sum_tiles(sums.size - 1, values, length, tile, sums)
        kernel(sums.size, values, length, tile, sums, total, *more)
    return total


def sort_by_key(backend: Backend, keys: Array, length: int | Count, key_limit: int) -> tuple[Array, Array]:
    """A stable sort of keys in [0, key_limit), fastest where few items share a key. A negative key leaves its item out.

    Returns the items' indices in sorted order, and where each key starts among them, with one entry for the end.
    """
    order, offsets = group_by_key(backend, keys, length, key_limit)
    if not backend.is_serial:
        backend.kernels("compute").order_equal_keys(key_limit, offsets, order)
    return order, offsets


def group_by_key(backend: Backend, keys: Array, length: int | Count, key_limit: int) -> tuple[Array, Array]:
    """The same, but the items of one key come in any order."""
    kernels = backend.kernels("compute")
    order = backend.empty(most_items(length), np.int32)
    offsets = backend.zeros(key_limit + 1, np.int32)
    with backend.pool.level():
        arrival = backend.empty(order.size, np.int32)
        kernels.count_keys(length, keys, offsets, arrival)
        exclusive_scan(backend, offsets, key_limit)
        kernels.place_by_key(length, keys, offsets, arrival, order)
    return order, offsets
