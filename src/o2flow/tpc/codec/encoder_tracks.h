// From the tracker's tracks to the encoder's, which share no cluster. The track model cannot cross the central
// electrode, so each track is taken as two halves: half 2 * track has its clusters on side A, and the next those on C.
#pragma once

#include "tpc/kernels/records.h"

namespace tpc {

constexpr int kLeastWorthStoring = 10;  // clusters. On fewer, the model saves less than a track's start costs.

struct FoundTracks {
  Span<const float> q2pt;
  Span<const int> first, count, clusters;
  Span<const u16> rows;
  Span<int> owners;  // For each cluster of the timeframe: 1 + its last place in `clusters`.

  template <class Take>
  O2FLOW_FN void each_own(int half, Take take) const {
    for (int member = first[half / 2], end = member + count[half / 2]; member < end; ++member) {
      if ((rows[member] >= kRows / 2) == half % 2 && owners[clusters[member]] == member + 1) take(clusters[member]);
    }
  }
};

// `last_wrong` gets 1 + the last track that leaves its part of the list, or names a cluster that is not there.
O2FLOW_KERNEL(claim_clusters, Team team, const FoundTracks& found, Span<int> last_wrong) {
  const int track = team.item;
  const i64 first = found.first[track], end = first + found.count[track];
  const i64 next = track + 1 < found.first.size ? found.first[track + 1] : found.clusters.size;
  if (first < 0 || end < first || end != next || end > found.clusters.size) return atomic_max(last_wrong[0], track + 1);
  for (i64 member = first + team.rank(); member < end; member += team.size()) {
    const int cluster = found.clusters[member];
    if (cluster < 0 || cluster >= found.owners.size) return atomic_max(last_wrong[0], track + 1);
    atomic_max(found.owners[cluster], int(member) + 1);
  }
}

O2FLOW_KERNEL(measure_halves, int half, const FoundTracks& found, Span<int> lengths, Span<int> is_kept) {
  int length = 0;
  found.each_own(half, [&](int) { ++length; });
  is_kept[half] = length >= kLeastWorthStoring;
  lengths[half] = is_kept[half] * length;
}

O2FLOW_KERNEL(list_halves, int track, const FoundTracks& found, Span<const int> kept, Span<const int> first_of_half,
              Span<float> q2pt, Span<int> first, Span<int> clusters) {
  const int half = kept[track];
  int place = first_of_half[half];
  found.each_own(half, [&](int cluster) { clusters[place++] = cluster; });
  q2pt[track] = found.q2pt[half / 2];
  first[track + 1] = place;
}

}  // namespace tpc
