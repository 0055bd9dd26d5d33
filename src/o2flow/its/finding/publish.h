// The tracks that have passed the fit, as the table that later stages and writers take.
#pragma once

#include "its/finding/fit.h"

namespace its {

// Clusters get their numbers in the whole timeframe.
O2FLOW_KERNEL_ON_LANES(gather_tracks, Run run, Span<const int> good, Table<const Track> fitted,
                       const FoundTracks& found, Span<const int> order, int n_layers, int first_cluster,
                       Table<Track> table, Span<int> clusters) {
  const int shift = good[run.first] - run.first;
  const bool is_unbroken = good[run.end - 1] == run.end - 1 + shift;  // Few fits fail.
  const auto copy = [&](auto number, int offset) {
    const auto* __restrict const from = fitted.column<decltype(number)>(offset);
    auto* __restrict const to = table.column<decltype(number)>(offset);
    if (is_unbroken) return each_item(run, [&](int row) { to[row] = from[row + shift]; });
    each_item(run, [&](int row) { to[row] = from[good[row]]; });
  };
  const int wide = table.offset_of(&Track::cluster_sizes);
  copy(u64(), wide);
  for (int offset = 0; offset < int(sizeof(Track)); offset += 4) {
    if (offset / 8 != wide / 8) copy(u32(), offset);
  }
  each_item(run, [&](int row) {
    const int* const own = &found.clusters[i64(order[good[row]]) * n_layers];
    for (int layer = 0; layer < n_layers; ++layer) {
      clusters[i64(row) * n_layers + layer] = own[layer] + first_cluster * (own[layer] >= 0);
    }
  });
}

// `places` are the scanned is_good flags.
O2FLOW_KERNEL(find_track_starts, int frame, Span<const int> first_cluster, const Marks& keys, Span<const int> places,
              Span<int> starts) {
  starts[frame] = places[keys.below(first_cluster[frame])];
}

}  // namespace its
