// Puts the V0s, which threads have stored as they came, in order of their vertex and their two tracks.
#pragma once

#include "barrel/v0/records.h"
#include "compute/kernels/sort.h"

namespace barrel {

// The positive tracks of a vertex's V0s. Both numbers start at 0, and only grow.
struct RowRange {
  int from_last, end;  // The first is how far the range begins before the end of all tracks.
};

O2FLOW_KERNEL(key_v0s, int item, Span<const V0> v0s, const Extent& rows, Span<int> keys, Span<int> counts,
              Span<RowRange> ranges) {
  const V0& v0 = v0s[item];
  keys[item] = v0.positive;
  atomic_add(counts[v0.vertex], 1);
  atomic_max(ranges[v0.vertex].from_last, rows.items() - v0.positive),
      atomic_max(ranges[v0.vertex].end, v0.positive + 1);
}

// `order` lists them by their positive track, and `starts` has where each track's begin there.
O2FLOW_KERNEL(order_v0s_of_track, int row, Span<const V0> v0s, Span<const int> starts, Span<int> order) {
  if (starts[row + 1] - starts[row] < 2) return;
  sort_range(order, starts[row], starts[row + 1], [&](int item) { return v0s[item].negative; });
}

// A team for each vertex picks its own, from among those of the vertices beside it in time.
O2FLOW_KERNEL(publish_v0s, Team team, Span<const V0> v0s, const Extent& rows, Span<const int> starts,
              Span<const int> order, Span<const RowRange> ranges, Span<const int> places, Table<V0> table) {
  const RowRange range = ranges[team.item];
  if (!range.end) return;
  int place = places[team.item];
  for (int first = starts[rows.items() - range.from_last]; first < starts[range.end]; first += team.size()) {
    const int item = first + team.rank() < starts[range.end] ? order[first + team.rank()] : -1;
    const bool is_own = item >= 0 && v0s[item].vertex == team.item;
    int taken;
    const int before = team.sum_of_lower_ranks(int(is_own), taken);
    if (is_own) table.store_row(place + before, v0s[item]);
    place += taken;
  }
}

}  // namespace barrel
