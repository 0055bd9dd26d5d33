// From clusters and tracks to the arrays of a compressed timeframe. tpc/clusters.py has checked every index.
#pragma once

#include "tpc/kernels/track_model.h"

struct Tracks {
  Span<const float> q2pt;
  Span<const int> first;  // Into `clusters` and `legs`, with one entry for the end.
  Span<const int> clusters;
  Span<const u8> legs;
};

// The value that is stored in place of each.
struct Rounding {
  Span<const u16> q_tot, q_max;
  Span<const u8> width;

  O2FLOW_FN void store(const Cluster& cluster, const Properties& properties, int index) const {
    properties.q_tot[index] = q_tot[cluster.q_tot()];
    properties.q_max[index] = q_max[cluster.q_max()];
    properties.flags[index] = cluster.flags();
    properties.sigma_pad[index] = width[cluster.sigma_pad()];
    properties.sigma_time[index] = width[cluster.sigma_time()];
  }
};

struct alignas(8) Residual {
  u32 time;
  u16 pad;
  u8 row, sector_and_leg;
};
O2FLOW_RECORD(Residual)

O2FLOW_FN u8 code_of(float q2pt) {
  return magnitude(q2pt) < 20.f ? u8(q2pt * (127.f / 20.f) + 127.5f) : q2pt > 0.f ? 254 : 0;
}

O2FLOW_KERNEL(label_rows, Team team, Span<const int> first_of_row, Span<u16> row_of, Span<int> is_unattached) {
  for (int index = first_of_row[team.item] + team.rank(); index < first_of_row[team.item + 1]; index += team.size()) {
    row_of[index] = u16(team.item);
    is_unattached[index] = 1;
  }
}

// A track ends where the model fails, and ahead of a cluster that the decoder would move into the detector.
O2FLOW_KERNEL(find_residuals, int track, const Detector& detector, int has_differences, const Tracks& tracks,
              Span<const Cluster> clusters, Span<const u16> row_of, Span<Residual> residuals, Span<int> lengths,
              Span<int> is_unattached) {
  constexpr int kMaxLength = 0xffff;
  const int first = tracks.first[track], end = at_most(tracks.first[track + 1], first + kMaxLength);
  int member = first, index = tracks.clusters[first];
  Cluster cluster = clusters[index];
  TrackModel model(detector, code_of(tracks.q2pt[track]), row_of[index] / kRowsPerSector,
                   row_of[index] % kRowsPerSector, cluster.pad(), cluster.time());
  while (true) {
    is_unattached[index] = 0;
    if (++member == end || !model.measure(cluster.pad(), cluster.time())) break;
    index = tracks.clusters[member];
    cluster = clusters[index];
    const int sector = row_of[index] / kRowsPerSector, row = row_of[index] % kRowsPerSector;
    const int sector_step = has_differences ? (sector + kSectors - model.sector()) % kSectors : sector;
    const int row_step = has_differences ? (row + kRowsPerSector - model.row()) % kRowsPerSector : row;
    const bool starts_leg = tracks.legs[member] != tracks.legs[member - 1];
    const bool is_within = pad_within(detector.rows[row], cluster.pad()) == cluster.pad() &&
                           time_within(detector.conditions, cluster.time()) == cluster.time();
    if (!is_within || !model.move_to(sector, row, starts_leg)) break;
    residuals[member] = {(cluster.time() - model.predicted_time()) & kTimeMask,
                         u16(cluster.pad() - model.predicted_pad()), u8(row_step),
                         u8(sector_step + (starts_leg ? kSectors : 0))};
  }
  lengths[track] = member - first;
}

O2FLOW_KERNEL(store_starts, int track, const Tracks& tracks, Span<const Cluster> clusters, Span<const u16> row_of,
              Span<const int> first_stored, const TrackStarts& starts, Span<u16> lengths) {
  const int index = tracks.clusters[tracks.first[track]];
  starts.q2pt_code[track] = code_of(tracks.q2pt[track]);
  starts.sector[track] = u8(row_of[index] / kRowsPerSector);
  starts.row[track] = u8(row_of[index] % kRowsPerSector);
  starts.pad[track] = clusters[index].pad();
  starts.time[track] = clusters[index].time();
  lengths[track] = u16(first_stored[track + 1] - first_stored[track]);
}

O2FLOW_KERNEL(store_attached, Team team, const Tracks& tracks, Span<const Cluster> clusters, Span<const Residual> found,
              Span<const int> first_stored, const Rounding& rounding, const Properties& properties,
              const Residuals& residuals) {
  const int track = team.item, first = first_stored[track], length = first_stored[track + 1] - first;
  for (int step = team.rank(); step < length; step += team.size()) {
    const int member = tracks.first[track] + step, index = first + step - track - 1;
    rounding.store(clusters[tracks.clusters[member]], properties, first + step);
    if (step == 0) continue;
    const Residual residual = found[member];
    residuals.row[index] = residual.row;
    residuals.sector_and_leg[index] = residual.sector_and_leg;
    residuals.pad[index] = residual.pad;
    residuals.time[index] = residual.time;
  }
}

// The clusters that no track has taken.
struct LeftOver {
  Span<const int> first_of_row;  // Among all clusters.
  Span<const int> ahead_of;      // How many there are ahead of each cluster.
  Span<const int> list;

  O2FLOW_FN int first_in(int row) const { return ahead_of[first_of_row[row]]; }
};

O2FLOW_KERNEL(store_unattached, Team team, int has_differences, const LeftOver& left_over, Span<const Cluster> clusters,
              const Rounding& rounding, const Properties& properties, const Steps& steps, Span<int> row_counts) {
  const int first = left_over.first_in(team.item), end = left_over.first_in(team.item + 1);
  if (team.rank() == 0) row_counts[team.item] = end - first;
  for (int index = first + team.rank(); index < end; index += team.size()) {
    const Cluster cluster = clusters[left_over.list[index]];
    const Cluster previous = has_differences && index > first ? clusters[left_over.list[index - 1]] : Cluster{};
    rounding.store(cluster, properties, index);
    steps.pad[index] = u16(cluster.pad() - previous.pad());
    steps.time[index] = (cluster.time() - previous.time()) & kTimeMask;
  }
}
