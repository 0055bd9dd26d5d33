// What the finder searches: each cluster in 4 bytes, and where each stretch of time begins in each row.
#pragma once

#include "compute/kernels/sort.h"
#include "tpc/tracking/chamber.h"

namespace tpc {

constexpr int kTicksPerUnit = 16;  // A hit holds its time and its pad in 16ths.
constexpr int kTickShift = 2;      // From a cluster's 64ths.
// Clusters are counted in blocks of 64 time bins. A cluster finder gives at most 2,208 in one, in the widest row.
constexpr int kBlockShift = 10, kMostPerBlock = 4096;
constexpr int kWidestSearch =
    512;  // Ticks to either side. With a cell beyond it, that is less than a hit's time holds.

// From the top: the time's lowest 12 bits, the pad in 12, the faintness in 5, and three flags.
struct Hit {
  u32 bits;

  static constexpr float kFaintnessSteps = 13.f;

  O2FLOW_FN static Hit of(const Cluster& cluster) {
    const u32 faintness = u32(faintness_of(cluster.q_max()) * kFaintnessSteps + 0.4f), flags = cluster.flags();
    return {cluster.time() >> kTickShift << 20 | at_most(u32(cluster.pad()) >> kTickShift, 4095u) << 8 |
            faintness << 3 | (flags & (kEdgeFlag | kSingleFlag)) >> 1 | u32((flags & kSplitFlags) != 0)};
  }

  O2FLOW_FN int ticks_after(int time) const { return int(bits - (u32(time) << 20)) >> 20; }
  O2FLOW_FN int pad() const { return int(bits >> 8 & 4095); }
  O2FLOW_FN float faintness() const { return float(int(bits >> 3 & 31)) * (1.f / kFaintnessSteps); }
  O2FLOW_FN Variances variances(const ErrorModel& errors) const {
    return errors.of(faintness(), bits & 1, bits & 2, bits & 4);
  }
};

// The clusters that are worked on: in each row, those of one stretch of time. Hits count through them without gaps.
struct ClusterRows {
  Span<const Cluster> clusters;
  Span<const int> first_hit;      // Of each row, with one more for the end.
  Span<const int> first_cluster;  // Where that hit's cluster lies.

  O2FLOW_FN const Cluster& at(int row, int hit) const { return clusters[first_cluster[row] + (hit - first_hit[row])]; }
};

// No result depends on the origin, which is a whole number of blocks, or on the size of a cell.
struct HitTable {
  Span<Hit> hits;
  Span<int> cell_starts;   // [row, cell], with one more cell for the end.
  Span<u32> owners;        // For each hit, the highest priority among the candidates that have it, or 0.
  Span<const u8> is_dead;  // For each row.
  int origin, cell_shift, cells;

  O2FLOW_FN int cell_of(int time) const { return (time - origin) >> cell_shift; }
  O2FLOW_FN int start_of(int row, int cell) const {
    return cell_starts[i64(row) * (cells + 1) + clamped(cell, 0, cells)];
  }

  // All from the first time to the last, and some beside them.
  O2FLOW_FN Run around(int row, int first, int last) const {
    return {start_of(row, cell_of(first)), start_of(row, cell_of(last) + 1)};
  }

  O2FLOW_FN int count_in_block(int row, int time) const {
    const int first = time >> kBlockShift << kBlockShift;
    const Run block = around(row, first, first + (1 << kBlockShift) - 1);
    return block.end - block.first;
  }
};

// What is known of a timeframe before any search. Times are in a cluster's own 64ths.
struct Survey {
  int earliest_negated, latest;
  int unsorted_row, crowded_row;  // One more than the last such row, or 0.
};

// One team for each row. Other kernels rely on what it checks.
O2FLOW_KERNEL(survey_rows, Team team, const ClusterRows& rows, Span<Survey> survey) {
  const int row = team.item, count = rows.first_hit[row + 1] - rows.first_hit[row];
  if (count == 0) return;
  const Cluster* const own = &rows.at(row, rows.first_hit[row]);
  bool is_unsorted = false, is_crowded = false;
  for (int index = 1 + team.rank(); index < count; index += team.size()) {
    is_unsorted |= own[index].time() < own[index - 1].time();
  }
  constexpr int kStride = kMostPerBlock / 8;
  for (int index = kMostPerBlock + team.rank() * kStride; index < count; index += team.size() * kStride) {
    is_crowded |= own[index].time() - own[index - kMostPerBlock].time() < 1 << (kBlockShift + kTickShift);
  }
  if (is_unsorted) atomic_max(survey[0].unsorted_row, row + 1);
  if (is_crowded) atomic_max(survey[0].crowded_row, row + 1);
  if (team.rank() != 0) return;
  atomic_max(survey[0].earliest_negated, kTimeMask - int(own[0].time()));
  atomic_max(survey[0].latest, int(own[count - 1].time()));
}

// For each row and each time n * step: how many of its clusters are earlier.
O2FLOW_KERNEL(count_earlier, int item, const ClusterRows& rows, int times, int step, Span<int> counts) {
  const int row = item / times, first = rows.first_hit[row];
  const auto is_before = [&](int hit) { return int(rows.at(row, hit).time()) < item % times * step; };
  counts[item] = first_not_before(first, rows.first_hit[row + 1], is_before) - first;
}

// One team for each row.
O2FLOW_KERNEL(fill_hit_table, Team team, const ClusterRows& rows, const HitTable& table) {
  const int row = team.item, first = rows.first_hit[row], count = rows.first_hit[row + 1] - first;
  const Cluster* const own = rows.clusters.data + rows.first_cluster[row];
  int* const starts = &table.cell_starts[i64(row) * (table.cells + 1)];
  const auto cell_of = [&](int index) { return index < 0 ? -1 : table.cell_of(int(own[index].time() >> kTickShift)); };
  for (int index = team.rank(); index < count; index += team.size()) {
    table.hits[first + index] = Hit::of(own[index]);
    table.owners[first + index] = 0;
    for (int cell = cell_of(index - 1) + 1, last = cell_of(index); cell <= last; ++cell) starts[cell] = first + index;
  }
  for (int cell = cell_of(count - 1) + 1 + team.rank(); cell <= table.cells; cell += team.size()) {
    starts[cell] = first + count;
  }
}

}  // namespace tpc
