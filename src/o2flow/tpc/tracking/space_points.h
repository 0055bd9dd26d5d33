// The places of clusters in space, for collisions at given times (space_points.py).
#pragma once

#include "tpc/tracking/chamber.h"

namespace tpc {

struct WantedPoints {
  Span<const int> indices;            // Into the clusters. Without any, all are wanted.
  Span<const float> collision_times;  // For each point, or one for all.
  int is_global;
};

struct SpacePoints {
  Span<float> x, y, z;
  Span<u16> rows;
};

O2FLOW_KERNEL(place_clusters, int item, const Chamber& chamber, Span<const Cluster> clusters, Span<const int> starts,
              const WantedPoints& wanted, const SpacePoints& points) {
  const int index = wanted.indices.size ? wanted.indices[item] : item;
  int sector_row = 0;
  for (int step = 4096; step; step /= 2)
    sector_row += starts[at_most(sector_row + step, int(kRows))] <= index ? step : 0;
  const Cluster cluster = clusters[index];
  const RowGeometry row = chamber.rows[sector_row % kRowsPerSector];
  const SectorFrame frame = chamber.frames[sector_row / kRowsPerSector];
  const float collision_time = wanted.collision_times[wanted.collision_times.size > 1 ? item : 0];
  const float drift =
      (float(cluster.time()) / kStepsPerUnit - collision_time - chamber.time_offset) * chamber.cm_per_bin;
  float x = row.x, y = frame.side * (float(cluster.pad()) / kStepsPerUnit - row.middle_pad) * row.pad_width;
  float z = frame.side * (kDriftLength - drift);
  if (chamber.correction.is_present()) {
    const track::VectorOf<float> shift = chamber.correction.at<float>(sector_row, y, drift);
    x += shift.x, y += shift.y, z += shift.z;
  }
  points.x[item] = wanted.is_global ? x * frame.cosine - y * frame.sine : x;
  points.y[item] = wanted.is_global ? x * frame.sine + y * frame.cosine : y;
  points.z[item] = z;
  points.rows[item] = u16(sector_row);
}

}  // namespace tpc
