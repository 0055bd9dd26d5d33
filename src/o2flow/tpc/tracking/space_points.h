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
  const float collision_time = wanted.collision_times[wanted.collision_times.size > 1 ? item : 0];
  const SpacePoint<float> point = chamber.place(sector_row, int(cluster.time()), int(cluster.pad()), collision_time);
  points.x[item] = wanted.is_global ? point.global_x() : point.x;
  points.y[item] = wanted.is_global ? point.global_y() : point.y;
  points.z[item] = point.z;
  points.rows[item] = u16(sector_row);
}

}  // namespace tpc
