"""How lanes share work, with each number of lanes that this processor has."""

import numpy as np
import pytest
from compiling import compiled
from hypothesis import given
from hypothesis import strategies as st

from o2flow.compute.cpu import INSTRUCTIONS_VARIABLE, CpuBackend, usable_instructions
from o2flow.errors import UserError

SOURCE = """
#include "compute/kernels/lanes.h"
// Lists the items' tasks as 1000 * item + number.
extern "C" int list_tasks(int items, const int* counts, int* list) {
  int size = 0;
  for_each_item({0, items}, [&](Mask is_item, Ints item) {
    share_out(where(is_item, gather(counts, item), 0), [&](Mask is_real, Ints owner, Ints number) {
      const Ints task = 1000 * from_lane(item, owner) + number;
      each_lane(is_real, [&](Own own) { list[size++] = own(task); });
    });
  });
  return size;
}
// Lists the items whose count is odd. `taken` says how many need no looking at.
extern "C" int list_odd(int items, const int* counts, int taken, int* list) {
  O2FLOW_LANES_LOCAL(StackRoom<Ints>, room);
  Stack<Ints> stack{room};
  int size = 0;
  const auto note = [&] {
    Mask is_real;
    const Ints item = stack.pop(is_real);
    each_lane(is_real, [&](Own own) { list[size++] = own(item); });
  };
  for (Run run; run = take_run(taken, items), run.first < run.end;) {
    for_each_item(run, [&](Mask is_item, Ints item) {
      stack.push(is_item && (gather(counts, item) & 1) != 0, item);
      if (stack.is_full()) note();
    });
  }
  if (stack.size) note();
  return size;
}
// Each item keeps its lane until its count is used up. Returns the number of steps.
extern "C" int count_down(int items, int* counts) {
  Run run{0, items};
  Ints item = 0;
  int steps = 0;
  for (Mask busy = false; run.first < run.end || any_lane(busy); busy = busy && gather(counts, item) > 0) {
    const Mask fresh = refill(run, busy, item);
    busy = busy || fresh;
    each_lane(busy, [&](Own own) { --counts[own(item)], ++steps; });
  }
  return steps;
}
"""
OPTIONS = {"avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"], "avx2": ["-mavx2"], "baseline": []}
counts_of_items = st.lists(st.integers(0, 3) | st.integers(0, 100), max_size=70).map(lambda row: np.array(row, "i4"))


@pytest.fixture(scope="module", params=usable_instructions())
def lanes(request, tmp_path_factory):
    return compiled(SOURCE, tmp_path_factory.mktemp("lanes"), *OPTIONS[request.param])


@given(counts_of_items)
def test_shared_tasks_come_once_and_in_order(lanes, counts):
    listed = np.zeros(counts.sum(), np.int32)
    size = lanes.list_tasks(len(counts), counts.ctypes, listed.ctypes)
    tasks = [1000 * item + number for item, count in enumerate(counts) for number in range(count)]
    assert listed[:size].tolist() == tasks


@given(counts_of_items, st.integers(1, 40), st.integers(0, 5))
def test_a_stack_gives_back_all_that_was_pushed(lanes, counts, copies, taken):
    counts = np.tile(counts, copies)
    listed = np.zeros_like(counts)
    size = lanes.list_odd(len(counts), counts.ctypes, taken, listed.ctypes)
    assert sorted(listed[:size]) == [item for item in np.flatnonzero(counts % 2) if item >= taken]


@given(counts_of_items)
def test_refilled_lanes_finish_every_item(lanes, counts):
    left = counts + 1
    assert lanes.count_down(len(left), left.ctypes) == counts.sum() + len(counts)
    assert not left.any()


def test_the_fastest_build_is_taken_unless_the_user_names_one(monkeypatch):
    monkeypatch.delenv(INSTRUCTIONS_VARIABLE, raising=False)
    assert usable_instructions()[0] in CpuBackend().description
    monkeypatch.setenv(INSTRUCTIONS_VARIABLE, "Baseline")
    assert "baseline" in CpuBackend().description
    monkeypatch.setenv(INSTRUCTIONS_VARIABLE, "sse9")
    with pytest.raises(UserError, match=r"is 'sse9', but this processor runs only .*baseline"):
        CpuBackend()
