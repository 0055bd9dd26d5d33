// Leaves out the clusters from some time on. Rows are sorted by time, so each only loses its end.
#pragma once

#include "tpc/kernels/records.h"

namespace tpc {

// `first_kept` gets the same counts, for a scan.
O2FLOW_KERNEL(count_before, int row, int end_time, Span<const int> first_of_row, Span<const Cluster> clusters,
              Span<int> row_counts, Span<int> first_kept) {
  int low = first_of_row[row], high = first_of_row[row + 1];
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (int(clusters[middle].time()) < end_time) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  row_counts[row] = first_kept[row] = low - first_of_row[row];
}

// Each row of the target takes as many as it has room for.
O2FLOW_KERNEL(copy_rows, Team team, Span<const int> first_of_source, Span<const Cluster> source,
              Span<const int> first_of_target, Span<Cluster> target) {
  const int from = first_of_source[team.item], to = first_of_target[team.item];
  const int count = first_of_target[team.item + 1] - to;
  for (int index = team.rank(); index < count; index += team.size()) target[to + index] = source[from + index];
}

}  // namespace tpc
