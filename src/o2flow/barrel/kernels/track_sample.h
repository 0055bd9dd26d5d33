// The few tracks that the tracker's look at the detector's health needs, where no consumer takes all (hosted.py).
#pragma once

#include "barrel/kernels/records.h"

namespace barrel {

// The step is that of its/seeding/dead_parts.py.
O2FLOW_KERNEL(sample_tracks, int place, Table<const track::State> states, const Extent& tracks,
              Span<const int> clusters, int n_layers, Span<track::State> some_states, Span<int> their_clusters) {
  const int count = tracks.items(), most = int(some_states.size), row = place * at_least((count + most - 1) / most, 1);
  if (row >= count) return;
  some_states[place] = states.load_row(row);
  for (int layer = 0; layer < n_layers; ++layer)
    their_clusters[place * n_layers + layer] = clusters[i64(row) * n_layers + layer];
}

}  // namespace barrel
