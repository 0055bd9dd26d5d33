// The clusters that are tracked together, and what must hold for them before any search.
#pragma once

#include "compute/kernels/sort.h"
#include "tpc/tracking/chamber.h"

namespace tpc {

// No row may have so many clusters within one time bin, or within a block of them. Its pads cannot give half as many.
constexpr int kBlockBins = 64, kMostPerBin = 160, kMostPerBlock = 4608;

// A track lists each cluster by its address: one word, with its row above its place in that row.
constexpr int kPlaceBits = 19;

template <class I>
O2FLOW_FN I row_at(I address) {
  return address >> kPlaceBits & ((1 << (32 - kPlaceBits)) - 1);
}

// `firsts` has the index of each row's first one.
template <class I>
O2FLOW_FN I index_at(I address, Span<const int> firsts) {
  return load(firsts.data, row_at(address)) + (address & ((1 << kPlaceBits) - 1));
}

// In each row, those of one stretch of time. Hits count through them without gaps.
struct ClusterRows {
  Span<const Cluster> clusters;
  Span<const int> first_hit;  // Of each row, with one more for the end.
  Span<const int> first_cluster;

  O2FLOW_FN const Cluster* of_row(int row) const { return clusters.data + first_cluster[row]; }
  O2FLOW_FN const Cluster& at(int address) const { return clusters[index_at(address, first_cluster)]; }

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
  const Cluster* const own = rows.of_row(row);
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
  const int row = item / blocks, start = item % blocks * kBlockBins * kStepsPerUnit;
  const auto is_before = [&](int place) { return int(rows.of_row(row)[place].time()) < start; };
  counts[item] = first_not_before(0, rows.first_hit[row + 1] - rows.first_hit[row], is_before);
}

}  // namespace tpc
