// Tracks of the ITS alone, as vertexing takes them.
#pragma once

#include "barrel/kernels/records.h"
#include "its/kernels/records.h"

namespace barrel {

// A track that has clusters in two frames can belong to a collision in either.
O2FLOW_KERNEL(describe_its_tracks, int row, Table<const its::Track> tracks, Span<const int> clusters, int n_layers,
              Span<const float> frame_times, float frame_length, Table<TrackInfo> info) {
  TrackInfo own;
  own.frame = tracks.get(&its::Track::frame, row);
  const float half = 0.5f * frame_length, extra = tracks.get(&its::Track::next_frame, row) ? half : 0.f;
  own.time = frame_times[own.frame] + extra, own.time_range = half + extra;
  own.its_layers = 0;
  for (int layer = 0; layer < n_layers; ++layer)
    own.its_layers |= (clusters[i64(row) * n_layers + layer] >= 0) << layer;
  own.its_cluster_sizes = u32(tracks.get(&its::Track::cluster_sizes, row));
  own.its_chi2 = tracks.get(&its::Track::chi2, row);
  info.store_row(row, own);
}

}  // namespace barrel
