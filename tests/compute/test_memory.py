import itertools
import weakref
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.compute.memory import ALIGNMENT, Block, Count, Pool
from o2flow.errors import UserError

BYTE = np.dtype("u1")
# A level of the stack: sizes to take, and deeper levels.
programs = st.lists(st.recursive(st.integers(0, 5000), lambda steps: st.lists(steps, max_size=4)), max_size=5)


class Owner:
    pass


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
    lasting = backend.upload_lasting(np.arange(5))
    with backend.pool.level():
        backend.zeros(5, int)
    assert backend.download(lasting[1:3]).tolist() == [1, 2]


def test_nothing_lasting_is_allocated_while_scratch_is_out():
    pool = make_pool()
    with pool.level():
        with pytest.raises(RuntimeError, match="lasting array cannot be allocated while scratch memory is out"):
            pool.take_lasting(1, BYTE)
        with pytest.raises(RuntimeError, match="arena cannot grow while scratch memory is out"):
            pool.reserve(4096)
    assert pool.take_lasting(3, BYTE).size == 3


def test_levels_are_popped_in_order():
    pool, outer = make_pool(), ExitStack()
    outer.enter_context(pool.level())
    with pool.level():
        array = pool.take(1, BYTE)
        with pytest.raises(RuntimeError, match="out of order: one pushed after it is still open"):
            outer.close()
        assert array.checked_address() == array.address


def test_no_array_is_used_after_its_pop(backend):
    with backend.pool.level():
        stale = backend.zeros(5, np.int32)
    with backend.pool.level():
        fresh, copy_counts = backend.zeros(5, np.int32), backend.kernels("its").copy_counts
        for use in (
            lambda: backend.download(stale[1:3]),
            lambda: backend.download(stale.view(BYTE)),
            lambda: backend.upload_into(stale, np.zeros(5, np.int32)),
            lambda: copy_counts(5, fresh, stale),
            lambda: copy_counts(Count(stale[:1], 5), fresh, fresh),
        ):
            with pytest.raises(RuntimeError, match="used after its level of the memory stack was popped"):
                use()


@given(programs, st.integers(0, 20_000), st.integers(1, 300))
def test_work_that_fits_the_limit_never_holds_more_whatever_was_expected(steps, expected, spare):
    unlimited, alive, addresses = make_pool(), weakref.WeakKeyDictionary(), itertools.count(2**40, 2**40)
    play(unlimited, steps)

    def allocate(nbytes):
        owner = Owner()
        alive[owner] = nbytes
        assert sum(alive.values()) <= pool.limit
        return Block(next(addresses), owner)

    pool = Pool(allocate, unlimited.peak + spare)
    pool.run(lambda: play(pool, steps), expected % (unlimited.peak + 1))
    assert pool.peak == unlimited.peak
