// From the arrays of a compressed timeframe to clusters in their rows. tpc/codec/compressed.py has checked every index
// but those among the residuals, which are capped here and checked afterwards.
#pragma once

#include "compute/kernels/scan.h"
#include "tpc/codec/track_model.h"

namespace tpc {

// The row of a cluster that its track has not reached.
constexpr int kDropped = kRows;

// For the tracks that follow this one: lanes read in too many places for a CPU to foresee.
O2FLOW_FN void prefetch_ahead(const Residuals& residuals, Span<Position> positions, int track, int first, int end) {
  constexpr int kAhead = 256;
  for (int cluster = first + kAhead; cluster < end + kAhead; cluster += 16) {
    const int index = cluster - track;
    prefetch(residuals.row.data + index), prefetch(residuals.sector_and_leg.data + index);
    prefetch(residuals.pad.data + index), prefetch(residuals.time.data + index);
    prefetch(positions.data + cluster), prefetch(positions.data + cluster + 8);
  }
}

O2FLOW_KERNEL_ON_LANES(follow_tracks, Run run, const Detector& detector, int has_differences,
                       Span<const int> first_of_track, const TrackStarts& starts, const Residuals& residuals,
                       Span<Position> positions) {
  TrackModel model{};
  struct {
    Ints cluster, end, residual;
    Point at;
  } now{};
  const auto store = [&](Mask lanes) {
    const Ints row = now.at.sector * kRowsPerSector + now.at.row;
    each_lane(lanes, [&](auto own) {
      positions[own(now.cluster)] = {u32(own(now.at.time)), u16(own(now.at.pad)), u16(own(row))};
    });
    return lanes && now.cluster + 1 < now.end;
  };
  const auto begin = [&](Mask lanes, Ints track) {
    const Ints first = gather(first_of_track.data, track), time = gather(starts.time.data, track) & kTimeMask;
    const Point at = {gather(starts.sector.data, track), gather(starts.row.data, track), gather(starts.pad.data, track),
                      time};
    // The first cluster of each track has no residuals.
    assign_where(lanes, now, {first, gather(first_of_track.data, track + 1), first - track - 1, at});
    each_lane(lanes, [&](auto own) { prefetch_ahead(residuals, positions, own(track), own(first), own(now.end)); });
    model.start(lanes, detector, gather(starts.q2pt_code.data, track), at);
    return store(lanes);
  };
  follow_in_lanes(run, begin, [&](Mask lanes) {
    Point& at = now.at;
    now.cluster += 1;
    now.residual = where(lanes, now.residual + 1, 0);
    const Ints time_miss = gather(residuals.time.data, now.residual);
    const Ints packed = gather_with(now.residual, [&](int index) {
      return residuals.sector_and_leg[index] << 24 | residuals.row[index] << 16 | residuals.pad[index];
    });
    const Ints sector_and_leg = at_most(packed >> 24 & 0xff, 2 * kSectors - 1);
    const Ints row_step = at_most(packed >> 16 & 0xff, kRowsPerSector - 1), pad_miss = packed & kPadMask;
    at.sector = wrapped(wrapped(sector_and_leg, kSectors) + (has_differences ? at.sector : 0), kSectors);
    at.row = wrapped(row_step + (has_differences ? at.row : 0), kRowsPerSector);
    const PadRow<Floats> row = gather(detector.rows.data, at.row);
    model.move_to(lanes, detector, at.sector, row.x, sector_and_leg >= kSectors);
    each_lane(lanes && model.has_failed(), [&](auto own) {
      for (int cluster = own(now.cluster); cluster < own(now.end); ++cluster) positions[cluster] = {0, 0, kDropped};
    });
    at.pad = pad_within(row, (model.predicted_pad(row) + pad_miss) & kPadMask);
    at.time = time_within(detector, (model.predicted_time() + (time_miss & kTimeMask)) & kTimeMask);
    lanes = store(lanes && !model.has_failed());
    model.measure(lanes, row, at.pad, at.time);
    return lanes;
  });
}

// Attached clusters are counted and placed a tile at a time, so that teams seldom meet at a row's counter.
struct Tile {
  int first, end;

  O2FLOW_FN Tile(Team team, int size, i64 clusters)
      : first(team.item * size), end(int(at_most(i64(first) + size, clusters))) {}

  O2FLOW_FN void count_rows(Team team, Span<const Position> positions, int (&counts)[kRows + 1]) const {
    for (int row = team.rank(); row <= kDropped; row += team.size()) counts[row] = 0;
    team.sync();
    for (int index = first + team.rank(); index < end; index += team.size()) team.add(counts[positions[index].row], 1);
    team.sync();
  }

  // `places` has the next free one of each row.
  O2FLOW_FN void scatter(Team team, Span<const Position> positions, const Properties& properties, int* places,
                         Cluster* clusters) const {
    for (int index = first + team.rank(); index < end; index += team.size()) {
      const Position position = positions[index];
      if (position.row == kDropped) continue;
      clusters[team.add(places[position.row], 1)] = properties.cluster(index, position.time, position.pad);
    }
  }
};

O2FLOW_KERNEL(count_attached, Team team, int tile_size, Span<const Position> positions, Span<int> row_counts) {
  O2FLOW_TEAM_LOCAL int counts[kRows + 1];
  Tile(team, tile_size, positions.size).count_rows(team, positions, counts);
  for (int row = team.rank(); row < kRows; row += team.size()) {
    if (counts[row]) atomic_add(row_counts[row], counts[row]);
  }
}

// A row begins with its unattached clusters.
O2FLOW_KERNEL(open_rows, int row, Span<const int> first_of_row, Span<const int> first_unattached, Span<int> row_counts,
              Span<int> next_free) {
  row_counts[row] = first_of_row[row + 1] - first_of_row[row];
  next_free[row] = first_of_row[row] + first_unattached[row + 1] - first_unattached[row];
}

O2FLOW_FN void reserve_places(Team team, const int* counts, Span<int> next_free, int* places) {
  for (int row = team.rank(); row < kRows; row += team.size()) {
    places[row] = counts[row] ? atomic_add(next_free[row], counts[row]) : 0;
  }
  team.sync();
}

O2FLOW_KERNEL(place_attached, Team team, int tile_size, Span<const Position> positions, const Properties& properties,
              Span<int> next_free, Span<Cluster> clusters) {
  O2FLOW_TEAM_LOCAL int counts[kRows + 1];
  const Tile tile(team, tile_size, positions.size);
  tile.count_rows(team, positions, counts);
  WarmScratch<Cluster> warm;
  Cluster* const by_row = warm.instead_of(nullptr, tile.end - tile.first);
  if (!by_row) {
    reserve_places(team, counts, next_free, counts);
    return tile.scatter(team, positions, properties, counts, clusters.data);
  }
  // Each row lies in other pages of memory, so a CPU is faster if it visits each only once.
  O2FLOW_TEAM_LOCAL int places[kRows];
  reserve_places(team, counts, next_free, places);
  int* const ends = counts;
  scan_range(team, {ends, kRows}, 0, kRows, 0);
  team.sync();
  tile.scatter(team, positions, properties, ends, by_row);
  team.sync();
  for (int row = team.rank(); row < kRows; row += team.size()) {
    const int first = row ? ends[row - 1] : 0;
    memcpy(&clusters[places[row]], by_row + first, (ends[row] - first) * sizeof(Cluster));
  }
}

O2FLOW_KERNEL(place_unattached, Team team, int has_differences, Span<const int> first_unattached, const Steps& steps,
              const Properties& properties, Span<const int> first_of_row, Span<Cluster> clusters) {
  const int begin = first_unattached[team.item], end = first_unattached[team.item + 1];
  Cluster* const row = clusters.data + first_of_row[team.item];
  // One sum runs for both: the time in the upper word, and the pad in the lower with room for its carries.
  constexpr u64 kWithoutCarries = u64(kTimeMask) << 32 | kPadMask;
  u64 start = 0;
  for (int first = begin; first < end; first += team.size()) {
    const int index = first + team.rank();
    u64 both = index < end ? u64(steps.time[index]) << 32 | steps.pad[index] : 0;
    if (has_differences) {
      u64 total;
      both += start + team.sum_of_lower_ranks(both, total);
      start = (start + total) & kWithoutCarries;
    }
    if (index < end) row[index - begin] = properties.cluster(index, u32(both >> 32) & kTimeMask, u16(both));
  }
}

}  // namespace tpc
