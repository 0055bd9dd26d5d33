import os
from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st

from o2flow.framework.runtime.segments import SegmentMaps, SegmentPool, create_segment_files

LIMIT = 100_000


@contextmanager
def segment_files():
    files = create_segment_files("test", 4)
    yield files
    for file in files:
        os.close(file)


@given(st.lists(st.tuples(st.integers(1, LIMIT) | st.integers(1, LIMIT // 5), st.integers(0, 7)), max_size=40))
def test_held_segments_keep_their_bytes_and_the_pool_its_limit(steps):
    with segment_files() as files:
        pool, producer, consumer = SegmentPool(files, LIMIT), SegmentMaps(files), SegmentMaps(files)
        held = []
        for stamp, (size, choice) in enumerate(steps):
            while choice < len(held) or not pool.has_room(size):
                segment, content = held.pop(choice % len(held))
                assert consumer.memory(segment)[: len(content)] == content
                pool.release(segment)
            held.append((pool.acquire(size), bytes([stamp]) * size))
            producer.memory(held[-1][0])[:size] = held[-1][1]
            assert sum(os.fstat(file).st_size for file in files) <= LIMIT


def test_timeframes_of_similar_size_get_the_same_segment_and_mapping():
    with segment_files() as files:
        pool, maps = SegmentPool(files, LIMIT), SegmentMaps(files)
        first = pool.acquire(10_000)
        memory = maps.memory(first)
        pool.release(first)

        second = pool.acquire(11_000)

        assert second == first
        assert maps.memory(second) is memory
