// A scan by one team.
#pragma once

#include "compute/kernels/lanes.h"

// Calls visit(items, values, sums) for all lanes at a time, where `sums` is `start` plus the values of the earlier
// items. Returns `start` plus all of them.
template <class Visit>
O2FLOW_FN int scan_with(Team team, const int* array, Run all, int start, Visit visit) {
  Run items = team.share(all);
  int sum = start, total = 0;
  if (team.size() > 1) {
    int own = 0;
    each_item(items, [&](int item) { own += array[item]; });
    sum += of_lane(team.sum_of_lower_ranks(own, total), 0);
  }
  for (; items.first < items.end; items.first += lane_count()) {
    const Ints values = load_items(array, items), ends = running_sum(values);
    visit(items, values, sum + ends - values);
    sum += of_lane(ends, lane_count() - 1);
  }
  return team.size() > 1 ? start + total : sum;
}

// Replaces each of values[first, end) by `start` plus those before it, and returns `start` plus all of them.
O2FLOW_FN int scan_range(Team team, Span<int> values, int first, int end, int start) {
  return scan_with(team, values.data, {first, end}, start,
                   [&](Run items, Ints, Ints sums) { store_items(values.data, items, sums); });
}
