import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.compute.memory import ALIGNMENT, Block, Pool
from o2flow.errors import UserError

BYTE = np.dtype("u1")
# A level of the stack: sizes to take, and deeper levels.
programs = st.lists(st.recursive(st.integers(0, 5000), lambda steps: st.lists(steps, max_size=4)), max_size=5)


def make_pool(limit=None):
    addresses = itertools.count(2**40, 2**40)
    return Pool(lambda nbytes: Block(next(addresses), None), limit)


def play(pool, steps, outer=()):
    alive = list(outer)
    with pool.level():
        for step in steps:
            if isinstance(step, list):
                play(pool, step, alive)
                continue
            new = pool.take(step, BYTE)
            assert new.address % ALIGNMENT == 0
            assert all(new.address + step <= old.address or old.address + old.size <= new.address for old in alive)
            alive.append(new)


@given(st.lists(programs, max_size=3))
def test_live_arrays_never_overlap(timeframes):
    pool = make_pool()
    for steps in timeframes:
        play(pool, steps)


@given(programs)
def test_a_steady_run_allocates_nothing(steps):
    pool = make_pool()
    play(pool, steps)
    play(pool, steps)
    allocations = pool.driver_allocations
    play(pool, steps)
    assert pool.driver_allocations == allocations


def test_a_pop_makes_room_for_the_next_level():
    pool = make_pool(limit=4096)
    play(pool, [2048, [2048], [2048]])
    play(pool, [4096])
    assert pool.capacity == 4096
    with pytest.raises(UserError, match="limit of 4096 bytes"):
        play(pool, [2048, [2049]])
    play(pool, [4096])


def test_memory_is_taken_only_inside_a_level():
    with pytest.raises(RuntimeError, match="inside a level"):
        make_pool().take(1, BYTE)


def test_for_memory_checkers_every_array_is_its_own_allocation(monkeypatch):
    monkeypatch.setenv("O2FLOW_SEPARATE_ALLOCATIONS", "1")
    pool = make_pool()
    for _ in range(3):
        play(pool, [10, [20]])
    assert pool.driver_allocations == 6


def test_lasting_arrays_outlive_the_stack(backend):
    with backend.pool.level():
        lasting, passing = backend.upload_lasting(np.arange(5)), backend.upload(np.arange(5))
    assert backend.download(lasting[1:3]).tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="popped"):
        backend.download(passing[1:3])
