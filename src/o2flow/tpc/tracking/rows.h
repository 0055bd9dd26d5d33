// The clusters that are tracked together, and what must hold for them before any search.
#pragma once

#include "compute/kernels/sort.h"
#include "tpc/tracking/chamber.h"

namespace tpc {

// No row may have so many clusters within one time bin, or within a block of them. Its pads cannot give half as many.
constexpr int kBlockBins = 64, kMostPerBin = 160, kMostPerBlock = 4608;

// In each row, those of one stretch of time. Hits count through them without gaps.
struct ClusterRows {
  Span<const Cluster> clusters;
  Span<const int> first_hit;  // Of each row, with one more for the end.
  Span<const int> offsets;    // From each row's hits to their clusters.

  O2FLOW_FN const Cluster& at(int row, int hit) const { return clusters[offsets[row] + hit]; }

  // One word of each lane's cluster.
  O2FLOW_FN Ints word_of(Ints index, u32 Cluster::* word) const {
    return gather_with(index, [&](int own) { return int(clusters[own].*word); });
  }
};

// Times are as a cluster holds them.
struct Survey {
  int earliest_from_end, latest;
  int unsorted_row, crowded_row;  // One more than the last such row, or 0.
};

// One team for each row.
O2FLOW_KERNEL(survey_rows, Team team, const ClusterRows& rows, Span<Survey> survey) {
  const int row = team.item, count = rows.first_hit[row + 1] - rows.first_hit[row];
  if (count == 0) return;
  const Cluster* const own = &rows.at(row, rows.first_hit[row]);
  bool is_unsorted = false, is_crowded = false;
  for (int index = 1 + team.rank(); index < count; index += team.size()) {
    const u32 time = own[index].time();
    is_unsorted |= time < own[index - 1].time();
    is_crowded |= index >= kMostPerBin && time - own[index - kMostPerBin].time() < kStepsPerUnit;
    is_crowded |= index >= kMostPerBlock && time - own[index - kMostPerBlock].time() < kBlockBins * kStepsPerUnit;
  }
  if (is_unsorted) atomic_max(survey[0].unsorted_row, row + 1);
  if (is_crowded) atomic_max(survey[0].crowded_row, row + 1);
  if (team.rank() != 0) return;
  atomic_max(survey[0].earliest_from_end, kTimeMask - int(own[0].time()));
  atomic_max(survey[0].latest, int(own[count - 1].time()));
}

// For each row and each of so many blocks of time: how many of its clusters are earlier.
O2FLOW_KERNEL(count_earlier, int item, const ClusterRows& rows, int blocks, Span<int> counts) {
  const int row = item / blocks, first = rows.first_hit[row], start = item % blocks * kBlockBins * kStepsPerUnit;
  const auto is_before = [&](int hit) { return int(rows.at(row, hit).time()) < start; };
  counts[item] = first_not_before(first, rows.first_hit[row + 1], is_before) - first;
}

}  // namespace tpc
