// The tracks that have passed the fit, as the table that later stages and writers take.
#pragma once

#include "its/finding/ambiguities.h"

namespace its {

// Clusters get their numbers in the whole timeframe.
O2FLOW_KERNEL(gather_tracks, int row, Span<const int> good, Span<const Track> fitted, const FoundTracks& found,
              Span<const int> order, int n_layers, int first_cluster, Table<Track> table, Span<int> clusters) {
  table.store(row, fitted[good[row]], &Track::cluster_sizes);
  const int* const own = &found.clusters[i64(order[good[row]]) * n_layers];
  for (int layer = 0; layer < n_layers; ++layer) {
    clusters[i64(row) * n_layers + layer] = own[layer] < 0 ? -1 : first_cluster + own[layer];
  }
}

// Tracks are in the order of their key clusters. `places` are the scanned is_good flags.
O2FLOW_KERNEL(find_track_starts, int frame, Span<const int> first_cluster, Span<const int> first_of_key,
              Span<const int> places, Span<int> starts) {
  starts[frame] = places[first_of_key[first_cluster[frame]]];
}

}  // namespace its
