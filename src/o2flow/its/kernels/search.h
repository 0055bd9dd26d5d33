// Searches windows of the index table, one for each lane. Few windows hold the same number of hits, so the lanes first
// share out all their rows, and then the hits of those.
#pragma once

#include "its/kernels/hit_table.h"

namespace its {

struct Window {
  Floats x, y;  // Any point at the azimuth of the centre.
  Floats half_angle, z_low, z_high;

  O2FLOW_FN Floats area(const Layers& layer) const { return 2.f * half_angle * layer.radius * (z_high - z_low); }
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

// Calls examine(visit) for the hits of every bin that touches a window. Returns how many rows were cut short.
template <class Layer, class Examine>
O2FLOW_FN int search(const HitTable& table, Mask wanted, const Grids& grid, const Layer& layer, const Window& window,
                     int most_hits, Examine examine) {
  wanted = wanted && window.z_low < layer.z_max && window.z_high > layer.z_min;
  if (!any_lane(wanted)) return 0;
  const Floats centre = clamped(turns_of(window.x, window.y), 0.f, 1.f) + 1.f;
  constexpr float kTurnsMargin = 1e-5f;  // For the error of turns_of.
  const Floats half = clamped(window.half_angle * (0.5f / kPi), 0.f, 0.5f) + kTurnsMargin;
  Ints first = to_int((centre - half) * to_float(grid.columns));
  const Ints width = at_most(to_int((centre + half) * to_float(grid.columns)) - first + 1, grid.columns);
  first = where(first >= grid.columns, first - grid.columns, first);
  const Ints first_row = grid.row_of(layer, window.z_low), rows = grid.row_of(layer, window.z_high) - first_row + 1;
  // A row that wraps round counts as two.
  const Ints stretches = where(wanted, at_least(rows, 0) << to_int(first + width > grid.columns), 0);

  struct Area {
    Ints first_bin, columns, first, end;
  };
  const Area areas{grid.first_bin + first_row * grid.columns, grid.columns, first, first + width};
  int cut_short = 0;
  share_out(stretches, [&](Mask is_real, Ints owner, Ints number) {
    const Area area = from_lane(areas, owner);
    const Ints wraps = to_int(area.end > area.columns), row = area.first_bin + (number >> wraps) * area.columns;
    const Mask is_wrapped = (number & wraps) != 0;
    const Ints begin = gather(table.bins.data, row + where(is_wrapped, 0, area.first));
    const Ints end_column = where(is_wrapped, area.end - area.columns, at_most(area.end, area.columns));
    const Ints found = where(is_real, gather(table.bins.data, row + end_column) - begin, 0);
    const Ints count = at_most(found, most_hits);
    cut_short += count_lanes(count < found);
    prefetch(table.hits.data, begin);
    share_out(count, [&](Mask is_hit, Ints stretch, Ints step) {
      const Ints index = from_lane(begin, stretch) + step;
      examine(Visit{is_hit, from_lane(owner, stretch), index, table.hit(index)});
    });
  });
  return cut_short;
}

}  // namespace its
