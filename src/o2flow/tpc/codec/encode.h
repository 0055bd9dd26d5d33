// From clusters and tracks to the arrays of a compressed timeframe. encoder_tracks.py has checked every index.
#pragma once

#include "tpc/codec/track_model.h"

namespace tpc {

struct Tracks {
  Span<const float> q2pt;
  Span<const int> first;  // Into `clusters` and `legs`, with one entry for the end.
  Span<const int> clusters;
  Span<const u8> legs;
};

// The value that is stored in place of each. A saturated cluster has other things packed into qTot and its widths,
// which rounding would spoil.
struct Rounding {
  Span<const u16> q_tot, q_max;
  Span<const u8> width;

  O2FLOW_FN void store(const Cluster& cluster, const Properties& properties, int index) const {
    const bool stays = cluster.is_saturated();
    properties.q_tot[index] = stays ? cluster.q_tot() : q_tot[cluster.q_tot()];
    properties.q_max[index] = q_max[cluster.q_max()];
    properties.flags[index] = cluster.flags();
    properties.sigma_pad[index] = stays ? cluster.sigma_pad() : width[cluster.sigma_pad()];
    properties.sigma_time[index] = stays ? cluster.sigma_time() : width[cluster.sigma_time()];
  }
};

struct alignas(8) Residual {
  u32 time;
  u16 pad;
  u8 row, sector_and_leg;
};

template <class F>
O2FLOW_FN IntLike<F> code_of(F q2pt) {
  const F code = q2pt * (kQ2ptSteps / kMaxQ2pt) + (kQ2ptSteps + 0.5f);
  return to_int(where(magnitude(q2pt) < kMaxQ2pt, code, where(q2pt > 0.f, F(2.f * kQ2ptSteps), F(0.f))));
}

O2FLOW_FN Point point_of(Span<const Cluster> clusters, Span<const u16> row_of, Ints index) {
  const Ints row = gather(row_of.data, index), sector = row / kRowsPerSector, word = index * int(sizeof(Cluster) / 4);
  const Ints pad_widths = gather(&clusters[0].pad_widths, word), time_flags = gather(&clusters[0].time_flags, word);
  return {sector, row - sector * kRowsPerSector, pad_widths & kPadMask, time_flags & kTimeMask};
}

O2FLOW_KERNEL(label_rows, Team team, Span<const int> first_of_row, Span<u16> row_of, Span<int> is_unattached) {
  for (int index = first_of_row[team.item] + team.rank(); index < first_of_row[team.item + 1]; index += team.size()) {
    row_of[index] = u16(team.item);
    is_unattached[index] = 1;
  }
}

// A track ends where the model fails, and ahead of a cluster that the decoder would move into the detector.
O2FLOW_KERNEL_ON_LANES(find_residuals, Run run, const Detector& detector, int has_differences, const Tracks& tracks,
                       Span<const Cluster> clusters, Span<const u16> row_of, Span<Residual> residuals,
                       Span<int> lengths, Span<int> is_unattached) {
  constexpr int kMaxLength = 0xffff;
  TrackModel model{};
  struct {
    Ints track, first, end, member;
    Point at;
  } now{};
  const auto attach = [&](Mask lanes, Ints index) {
    each_lane(lanes, [&](auto own) {
      is_unattached[own(index)] = 0;
      lengths[own(now.track)] = own(now.member) + 1 - own(now.first);
    });
    return lanes && now.member + 1 < now.end;
  };
  const auto begin = [&](Mask lanes, Ints track) {
    const Ints first = gather(tracks.first.data, track), index = gather(tracks.clusters.data, first);
    const Ints end = at_most(gather(tracks.first.data, track + 1), first + kMaxLength);
    const Point at = point_of(clusters, row_of, index);
    assign_where(lanes, now, {track, first, end, first, at});
    model.start(lanes, detector, code_of(gather(tracks.q2pt.data, track)), at);
    return attach(lanes, index);
  };
  follow_in_lanes(run, begin, [&](Mask lanes) {
    now.member = where(lanes, now.member + 1, 1);
    const Ints index = gather(tracks.clusters.data, now.member);
    const Mask starts_leg = gather(tracks.legs.data, now.member) != gather(tracks.legs.data, now.member - 1);
    const Point at = point_of(clusters, row_of, index), from = has_differences ? now.at : Point{};
    const PadRow<Floats> row = gather(detector.rows.data, at.row);
    now.at = at;
    model.move_to(lanes, detector, at.sector, row.x, starts_leg);
    lanes =
        lanes && !model.has_failed() && pad_within(row, at.pad) == at.pad && time_within(detector, at.time) == at.time;
    const Ints time = (at.time - model.predicted_time()) & kTimeMask, pad = at.pad - model.predicted_pad(row);
    const Ints row_step = wrapped(at.row + kRowsPerSector - from.row, kRowsPerSector);
    const Ints sector_and_leg = wrapped(at.sector + kSectors - from.sector, kSectors) + to_int(starts_leg) * kSectors;
    each_lane(lanes, [&](auto own) {
      residuals[own(now.member)] = {u32(own(time)), u16(own(pad)), u8(own(row_step)), u8(own(sector_and_leg))};
    });
    lanes = attach(lanes, index);
    model.measure(lanes, row, at.pad, at.time);
    return lanes;
  });
}

O2FLOW_KERNEL(store_starts, int track, const Tracks& tracks, Span<const Cluster> clusters, Span<const u16> row_of,
              Span<const int> first_stored, const TrackStarts& starts, Span<u16> lengths) {
  const int index = tracks.clusters[tracks.first[track]];
  starts.q2pt_code[track] = u8(code_of(tracks.q2pt[track]));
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

}  // namespace tpc
