// A scan by one team.
#pragma once

#include "compute/kernels/kernel.h"

// Replaces each of values[first, end) by `start` plus those before it, and returns `start` plus all of them.
O2FLOW_FN int scan_range(Team team, Span<int> values, int first, int end, int start) {
  for (; first < end; first += team.size()) {
    const int index = first + team.rank();
    int total;
    const int before = team.sum_of_lower_ranks(index < end ? values[index] : 0, total);
    if (index < end) values[index] = start + before;
    start += total;
  }
  return start;
}
