// Kernels that work on several items in step, one in each lane: the threads of a GPU's warp, or the elements of a CPU's
// vector. Floats, Doubles, Ints and Mask hold a value for each lane; plain types have the same value in all.
//
// Only plain values may steer a branch or a loop. A lane that has nothing to do repeats the work of another, so its
// indices are always valid, and a Mask keeps it from storing. No result may depend on the number of lanes.
//
// Each back end gives:
//   where(mask, a, b)              a or b; assign_where does that to a whole struct
//   change_where(mask, x, change)  lets change(x) act on those lanes; it must not look at other lanes
//   any_lane(mask), count_lanes(mask)
//   from_lane(value, lanes)        another lane's value or struct; of_lane(value, lane) is one lane's, as a plain int
//   gather(array, indices)         of numbers, or of a Record<float> of 16 bytes or a multiple, as a Record<Floats>
//   gather_alike(array, indices)   the same, and faster if the indices are mostly equal
//   gather_with(indices, fetch)    of the numbers that fetch(index) gives
//   consecutive(first)             in lane n, first[n]
//   each_lane(mask, work)          calls work(own) for each lane, in which own(value) is plain and own.set(value, x)
//                                  changes it; all stores happen there, or in each_item
//   each_item(run, work)           calls work(item) once for each item, with no lane in step with another
//   in_turn(mask, keys, work)      the same, but lanes of equal keys run one after the other, in rising order
//   O2FLOW_LANES_LOCAL(Type, name) an array with an entry for each lane, which all can reach
//   sync_lanes()                   lets all lanes see what each has stored
//   O2FLOW_KEEP_LOOP               keeps a GPU's compiler from unrolling the next loop
#pragma once

#include "compute/kernels/math.h"

template <class T>
O2FLOW_FN void fill(Run run, T* array, T value) {
  each_item(run, [&](int item) { array[item] = value; });
}

// A back end may have a faster one.
template <class I>
O2FLOW_FN I running_sum(I values) {
  const int lanes = lane_count();
  O2FLOW_UNROLL
  for (int step = 1; step < lanes; step *= 2) {
    const Ints lower = from_lane(values, lane_numbers() - step);
    values += where(lane_numbers() >= step, lower, 0);
  }
  return values;
}

O2FLOW_FN int greatest(Ints values) {
  O2FLOW_UNROLL
  for (int step = 1; step < lane_count(); step *= 2)
    values = at_least(values, from_lane(values, lane_numbers() ^ step));
  return of_lane(values, 0);
}

// Calls work(is_real, item) until all items of the run have had a lane.
template <class Work>
O2FLOW_FN void for_each_item(Run run, Work work) {
  for (; run.first < run.end; run.first += lane_count()) {
    const Ints item = run.first + lane_numbers();
    work(item < run.end, at_most(item, run.end - 1));
  }
}

// For items that take unequally long: gives the lanes that are not busy the run's next ones, and returns those lanes.
O2FLOW_FN Mask refill(Run& run, Mask busy, Ints& item) {
  const Ints next = run.first - 1 + running_sum(to_int(!busy));
  const Mask fresh = !busy && next < run.end;
  item = where(fresh, next, item);
  run.first += count_lanes(fresh);
  return fresh;
}

// Adds to a counter once for all lanes, and returns its earlier value.
O2FLOW_FN int add_once(int& counter, int count) {
  Ints earlier = 0;
  each_lane(lane_numbers() == 0, [&](Own own) { own.set(earlier, atomic_add(counter, count)); });
  return of_lane(earlier, 0);
}

// For kernels whose items differ much in cost: the next that nobody has taken, or none. `taken` starts at 0.
O2FLOW_FN Run take_run(int& taken, int items) {
  const int first = at_most(add_once(taken, shortest_run()), items);
  return {first, at_most(first + shortest_run(), items)};
}

// The lane whose range holds the task. The tasks count up from `first`. A back end may have a faster one.
template <class I>
O2FLOW_FN I owner_of_task(I, I ends, int, I task) {
  I owner = 0;
  O2FLOW_UNROLL
  for (int span = lane_count(); span > 1; span /= 4) {  // Quarters, since three probes at once take as long as one.
    const int step = at_least(span / 4, 1);
    I passed = 0;
    O2FLOW_UNROLL
    for (int lane = step; lane < span; lane += step) {
      passed = where(from_lane(ends, owner + (lane - 1)) <= task, lane, passed);
    }
    owner += passed;
  }
  return owner;
}

// Each lane has some number of tasks. All lanes share them, in order.
struct Tasks {
  struct Task {
    Mask is_real;
    Ints owner, place;  // The lane that it is from, and its place among the tasks of all.
  };
  Ints starts = 0, ends = 0;
  int done = 0, total = 0;

  O2FLOW_FN static Tasks of(Ints counts) {
    const Ints ends = running_sum(counts);
    return {ends - counts, ends, 0, of_lane(ends, lane_count() - 1)};
  }

  O2FLOW_FN bool are_left() const { return done < total; }

  O2FLOW_FN Task next() {
    const Ints place = at_most(done + lane_numbers(), total - 1);
    const Task task{lane_numbers() < total - done, owner_of_task(starts, ends, done, place), place};
    done += lane_count();
    return task;
  }
};

// Calls work(is_real, owner, number) for such tasks, with the lane that each is from and its number there.
template <class Work>
O2FLOW_FN void share_out(Ints counts, Work work) {
  for (Tasks tasks = Tasks::of(counts); tasks.are_left();) {
    const Tasks::Task task = tasks.next();
    work(task.is_real, task.owner, task.place - from_lane(tasks.starts, task.owner));
  }
}

// Collects the few entries that pass a test until they fill the lanes, and gives them back in no fixed order. Its room
// is an O2FLOW_LANES_LOCAL(StackRoom<Entry>, name).
template <class Entry>
struct Stack {
  StackRoom<Entry>* room;
  int size = 0;

  O2FLOW_FN bool is_full() const { return size >= lane_count(); }

  // It must not be full.
  O2FLOW_FN void push(Mask mask, const Entry& entry) {
    store_packed(mask, entry, room, size);
    size += count_lanes(mask);
  }

  // It must not be empty.
  O2FLOW_FN Entry pop(Mask& is_real) {
    const int count = at_most(size, lane_count());
    is_real = lane_numbers() < count;
    return load_packed(room, size -= count, count);
  }
};
