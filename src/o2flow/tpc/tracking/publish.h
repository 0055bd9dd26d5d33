// Puts the tracks in an order that no thread and no cut in time can change, and lists their clusters.
#pragma once

#include "tpc/tracking/segments.h"

namespace tpc {

constexpr int kOrderShift = 3;  // Tracks are sorted by the time of their first cluster, in steps of so many bits.

struct Cuts {
  int least_clusters;
  float most_q2pt;
};

// Times as clusters hold them: of a track's first, and those between which it and its later legs lie.
struct Passage {
  int first, earliest, latest;
};

O2FLOW_FN int time_at(const ClusterRows& rows, const Segments& segments, int index) {
  return int(rows.at(segments.addresses[index]).time());
}

O2FLOW_KERNEL(choose_tracks, int item, const ClusterRows& rows, const Segments& segments, const Cuts& cuts,
              int first_key, Span<int> keys) {
  const Segment& segment = segments.list[item];
  const bool is_kept =
      segment.count >= cuts.least_clusters && magnitude(segments.tracks[item].inner.q2pt) <= cuts.most_q2pt;
  if (segment.count && !is_kept) atomic_add(segments.totals[0].below_cuts, 1);
  keys[item] = is_kept ? (time_at(rows, segments, segment.first) >> kOrderShift) - first_key : -1;
}

O2FLOW_KERNEL(order_tracks, int key, const Segments& segments, Span<const int> starts, Span<int> order,
              Span<int> lengths) {
  const int first = starts[key], end = starts[key + 1];
  sort_range(order, first, end, [&](int own) {
    return u64(segments.addresses[segments.list[own].first]) << 32 | u32(segments.list[own].priority);
  });
  for (int index = first; index < end; ++index) lengths[index] = segments.list[order[index]].count;
}

O2FLOW_KERNEL(publish_tracks, int item, const ClusterRows& rows, const Segments& segments, Span<const int> order,
              Span<const int> starts, Table<Track> table, Span<Passage> passages) {
  const int first = segments.list[order[item]].first;
  Track track = segments.tracks[order[item]];
  track.first_cluster = starts[item], track.clusters = starts[item + 1] - starts[item];
  table.store_row(item, track);
  const int start = time_at(rows, segments, first), end = time_at(rows, segments, first + track.clusters - 1);
  const int last_leg = segments.list[order[item]].last_leg;
  const int far = last_leg ? time_at(rows, segments, segments.list[last_leg - 1].first) : end;
  passages[item] = {start, at_most(at_most(start, end), far), at_least(at_least(start, end), far)};
}

// `firsts` has the number of each row's first hit among the timeframe's clusters.
O2FLOW_KERNEL_ON_LANES(publish_clusters, Run run, Span<const int> firsts, const Segments& segments,
                       Span<const int> order, Span<const int> starts, Span<int> clusters, Span<u16> rows) {
  for_each_track(run, [&](int item) {
    const int shift = segments.list[order[item]].first - starts[item];
    each_item({starts[item], starts[item + 1]}, [&](int index) {
      const int address = segments.addresses[index + shift];
      rows[index] = u16(row_at(address)), clusters[index] = index_at(address, firsts);
    });
  });
}

}  // namespace tpc
