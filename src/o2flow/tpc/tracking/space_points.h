// The places of clusters in space, for collisions at given times (space_points.py).
#pragma once

#include "tpc/tracking/chamber.h"

namespace tpc {

struct SpacePoints {
  Span<float> x, y, z;
};

// One team for each row. There is a collision time for each cluster, or one for all.
O2FLOW_KERNEL(place_clusters, Team team, const Chamber& chamber, Span<const Cluster> clusters, Span<const int> starts,
              Span<const float> collision_times, int is_global, const SpacePoints& points) {
  const RowGeometry row = chamber.rows[team.item % kRowsPerSector];
  const SectorFrame frame = chamber.frames[team.item / kRowsPerSector];
  for (int index = starts[team.item] + team.rank(); index < starts[team.item + 1]; index += team.size()) {
    const Cluster cluster = clusters[index];
    const float time = float(cluster.time()) / kStepsPerUnit - collision_times[collision_times.size > 1 ? index : 0];
    const float drift_length = (time - chamber.time_offset) * chamber.cm_per_bin;
    float x = row.x, y = frame.side * (float(cluster.pad()) / kStepsPerUnit - row.middle_pad) * row.pad_width;
    float z = frame.side * (kDriftLength - drift_length);
    if (chamber.correction.is_present()) {
      const track::VectorOf<float> shift = chamber.correction.at<float>(team.item, y, drift_length);
      x += shift.x, y += shift.y, z += shift.z;
    }
    points.x[index] = is_global ? x * frame.cosine - y * frame.sine : x;
    points.y[index] = is_global ? x * frame.sine + y * frame.cosine : y;
    points.z[index] = z;
  }
}

}  // namespace tpc
