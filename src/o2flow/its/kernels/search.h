// Searches windows of the index table, one for each lane. Few windows hold the same number of hits, so the lanes share
// out the hits.
#pragma once

#include "its/kernels/hit_table.h"

namespace its {

struct Window {
  Floats x, y;  // Any point at the azimuth of the centre.
  Floats half_angle, z_low, z_high;

  template <class Layer>
  O2FLOW_FN Floats area(const Layer& layer) const {
    return 2.f * half_angle * layer.radius * (z_high - z_low);
  }
};

// The most hits that a search examines in one row of its window. A pile of clusters then costs a bounded time, and is
// refused. Where each hit starts another search, the limits multiply.
constexpr int kMostHitsInRow = 4096, kMostHitsInRowIfNested = 256;

// A hit in a window.
struct Visit {
  Mask is_real;
  Ints owner, index;  // The window's lane, and the place in the table.
  Hits hit;

  template <class Struct>
  O2FLOW_FN Struct owners(const Struct& value) const {
    return from_lane(value, owner);
  }
};

// The hits of every bin that touches a window. Those of a row lie in one stretch of the table, or two if it wraps
// round.
class HitsInWindows {
 public:
  int cut_short = 0;  // Stretches.

  template <class Grid, class Layer>
  O2FLOW_FN void open(Mask wanted, const Grid& grid, const Layer& layer, const Window& window) {
    wanted = wanted && window.z_low < layer.z_max && window.z_high > layer.z_min;
    const Floats centre = clamped(turns_of(window.x, window.y), 0.f, 1.f) + 1.f;
    constexpr float kTurnsMargin = 1e-5f;  // For the error of turns_of.
    const Floats half = clamped(window.half_angle * (0.5f / kPi), 0.f, 0.5f) + kTurnsMargin;
    columns = grid.columns;
    first = to_int((centre - half) * to_float(columns));
    const Ints width = at_most(to_int((centre + half) * to_float(columns)) - first + 1, columns);
    first = where(first >= columns, first - columns, first), end = first + width;
    const Ints first_row = grid.row_of(layer, window.z_low), rows = grid.row_of(layer, window.z_high) - first_row + 1;
    row = grid.first_bin + first_row * columns;
    stretches = where(wanted, where(end > columns, rows + rows, rows), 0);
  }

  // False if none is left. A window's hits come in a fixed order, and at most `most_hits` of a stretch.
  O2FLOW_FN bool next(const HitTable& table, int most_hits, Visit& visit) {
    while (!tasks.are_left()) {
      if (!any_lane(stretches > 0)) return false;
      take_two_stretches(table, most_hits);
    }
    const Tasks::Task task = tasks.next();
    const Pair own = from_lane(pair, task.owner);
    const Ints index = task.place + where(task.place < own.split, own.first_shift, own.second_shift);
    visit = {task.is_real, task.owner, index, table.hit(index)};
    return true;
  }

 private:
  // The task at which the second stretch begins, and what turns tasks into places in the table.
  struct Pair {
    Ints split, first_shift, second_shift;
  };
  Ints row = 0, columns = 0, first = 0, end = 0, stretches = 0;
  Pair pair{};
  Tasks tasks;

  // Most windows have no more.
  O2FLOW_FN void take_two_stretches(const HitTable& table, int most_hits) {
    const Mask wraps = end > columns, has_one = stretches > 0, has_two = stretches > 1;
    const auto start_of = [&](Mask exists, Ints bin) { return gather(table.bins.data, where(exists, bin, 0)); };
    const Ints next_row = row + columns, begin = start_of(has_one, row + first);
    const Ints found = start_of(has_one, at_most(row + end, next_row)) - begin;
    const Ints second_begin = start_of(has_two, where(wraps, row, next_row + first));
    const Ints second_found = start_of(has_two, where(wraps, row - columns, next_row) + end) - second_begin;
    row = where(wraps, next_row, next_row + columns), stretches -= 2;
    if (any_lane(at_least(found, second_found) > most_hits)) {
      cut_short += count_lanes(found > most_hits) + count_lanes(second_found > most_hits);
    }
    const Ints count = at_most(found, most_hits);
    tasks = Tasks::of(count + at_most(second_found, most_hits));
    pair = {tasks.starts + count, begin - tasks.starts, second_begin - (tasks.starts + count)};
  }
};

// Calls examine(visit) for all those hits. Returns how many stretches were cut short.
template <class Grid, class Layer, class Examine>
O2FLOW_FN int search(const HitTable& table, Mask wanted, const Grid& grid, const Layer& layer, const Window& window,
                     int most_hits, Examine examine) {
  if (!any_lane(wanted)) return 0;
  HitsInWindows hits;
  hits.open(wanted, grid, layer, window);
  for (Visit visit; hits.next(table, most_hits, visit);) examine(visit);
  return hits.cut_short;
}

struct alignas(8) alignas(Ints) SiftedHit {
  Ints owner, index;
};

// Most hits of the bins lie outside the window. Those that pass a quick test wait until they fill the lanes.
struct SiftedHits {
  Stack<SiftedHit> passed;
  HitsInWindows all{};

  // False if none is left for which passes(visit) holds. They come in no fixed order.
  template <class Passes>
  O2FLOW_FN bool next(const HitTable& table, int most_hits, Visit& visit, Passes passes) {
    while (!passed.is_full() && all.next(table, most_hits, visit)) {
      const Mask is_near = passes(visit);
      passed.push(visit.is_real && is_near, {visit.owner, visit.index});
    }
    if (passed.size == 0) return false;
    const SiftedHit hit = passed.pop(visit.is_real);
    visit.owner = hit.owner, visit.index = hit.index, visit.hit = table.hit(hit.index);
    return true;
  }
};

}  // namespace its
