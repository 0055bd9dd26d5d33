import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.compute.memory import Count
from o2flow.compute.primitives import SCAN_TILE, exclusive_scan, list_flagged, sort_by_key

seeds = st.integers(0, 2**32)
lengths = st.one_of(
    st.integers(0, 70), st.sampled_from([SCAN_TILE - 1, SCAN_TILE, SCAN_TILE + 1, 3 * SCAN_TILE, 300 * SCAN_TILE + 7])
)
# With some, the length is known only on the device, and the array is longer.
spare_items = st.sampled_from([0, 1, 2 * SCAN_TILE])


def on_device(backend, values, spare):
    array = backend.upload(np.concatenate([values, np.full(spare + 1, 10**9)]).astype(np.int32))
    if not spare:
        return array, len(values)
    return array, Count(backend.upload(np.array([len(values)], np.int32)), len(values) + spare)


@settings(max_examples=40)
@given(seeds, lengths, spare_items)
def test_a_scan_gives_running_sums(backend, seed, length, spare):
    values = np.random.default_rng(seed).integers(-5, 100, length)
    with backend.pool.level():
        array, count = on_device(backend, values, spare)
        total = exclusive_scan(backend, array, count)
        assert np.array_equal(backend.download(array), [0, *np.cumsum(values), *[10**9] * spare])
        assert backend.download(total)[0] == values.sum()


@settings(max_examples=40)
@given(seeds, lengths, spare_items, st.sampled_from([0, 0.1, 1]))
def test_flagged_items_are_listed_in_order(backend, seed, length, spare, share):
    flags = np.random.default_rng(seed).random(length) < share
    with backend.pool.level():
        indices, count = list_flagged(backend, *on_device(backend, flags, spare))
        assert np.array_equal(backend.download(indices)[: backend.download(count.value)[0]], np.flatnonzero(flags))


@settings(max_examples=40)
@given(seeds, lengths, spare_items, st.sampled_from([1, 7, 5000]))
def test_the_sort_is_stable(backend, seed, length, spare, key_limit):
    keys = np.random.default_rng(seed).integers(0, key_limit, min(length, 2000 * key_limit))
    with backend.pool.level():
        order, offsets = sort_by_key(backend, *on_device(backend, keys, spare), key_limit)
        assert np.array_equal(backend.download(order)[: len(keys)], np.argsort(keys, kind="stable"))
        assert np.array_equal(backend.download(offsets), np.searchsorted(np.sort(keys), np.arange(key_limit + 1)))


def test_a_scan_needs_room_for_its_total(backend):
    with backend.pool.level(), pytest.raises(ValueError, match="one element more"):
        exclusive_scan(backend, backend.zeros(5, np.int32), 5)


def test_a_launch_is_checked_against_the_kernels_parameters(backend):
    kernel = backend.kernels("compute").order_equal_keys
    with backend.pool.level():
        words, long_words = backend.zeros(4, np.int32), backend.zeros(4, np.int64)
        with pytest.raises(TypeError, match="takes 2 arguments"):
            kernel(1, words)
        for wrong in (long_words, 3):
            with pytest.raises(TypeError, match="order must be Span<int>"):
                kernel(1, words, wrong)
    with pytest.raises(RuntimeError, match="popped"):
        kernel(1, words, words)
