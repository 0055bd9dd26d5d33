// Puts the clusters of each row into O2's order. Clusters that tie are equal in every bit.
#pragma once

#include "compute/kernels/math.h"
#include "compute/kernels/scan.h"
#include "tpc/kernels/records.h"

constexpr int kMaxBuckets = 8192;
// If a cluster shares its bucket with more than this many on average, merging is the faster way.
constexpr int kCrowded = 48;

O2FLOW_FN u64 middle_key(const Cluster& cluster) {
  const u32 place_and_shape = u32(cluster.pad()) << 16 | u32(cluster.sigma_time()) << 8 | cluster.sigma_pad();
  return u64(place_and_shape) << 32 | u32(cluster.q_max()) << 16 | cluster.q_tot();
}

O2FLOW_FN bool precedes(const Cluster& a, const Cluster& b) {
  if (a.time() != b.time()) return a.time() < b.time();
  return middle_key(a) != middle_key(b) ? middle_key(a) < middle_key(b) : a.flags() < b.flags();
}

// Writes places [first, end) of what merging from[left, middle) with from[middle, right) gives.
O2FLOW_FN void merge_part(const Cluster* from, Cluster* to, int left, int middle, int right, int first, int end) {
  // The clusters ahead of `first` are those before `a` in the left run and those before `b` in the right.
  int a = at_least(left, first - (right - middle)), a_end = at_most(middle, first);
  while (a < a_end) {
    const int probe = (a + a_end) / 2;
    if (precedes(from[middle + first - probe - 1], from[probe])) {
      a_end = probe;
    } else {
      a = probe + 1;
    }
  }
  int b = middle + first - a;
  for (int place = first; place < end; ++place) {
    const bool takes_right = a == middle || (b < right && precedes(from[b], from[a]));
    to[place] = from[takes_right ? b++ : a++];
  }
}

// In each pass, every thread writes the same share of the row.
O2FLOW_FN void merge_sort(Team team, Cluster* row, Cluster* scratch, int count) {
  const int first = int(i64(count) * team.rank() / team.size());
  const int end = int(i64(count) * (team.rank() + 1) / team.size());
  Cluster *from = row, *to = scratch;
  for (int run = 1; run < count; run *= 2) {
    for (int left = first - first % (2 * run); left < end; left += 2 * run) {
      const int middle = at_most(left + run, count), right = at_most(left + 2 * run, count);
      merge_part(from, to, left, middle, right, at_least(left, first), at_most(right, end));
    }
    team.sync();
    Cluster* const written = to;
    to = from;
    from = written;
  }
  for (int place = first; from != row && place < end; ++place) row[place] = from[place];
}

// Equal spans of the time that a row's clusters cover.
struct Buckets {
  int count;
  u32 earliest;
  u64 per_time;  // With 32 bits after the point.

  O2FLOW_FN Buckets(Team team, const Cluster* row, int clusters) : count(at_most(clusters, kMaxBuckets)) {
    u32 low = kTimeMask, high = 0;
    for (int index = team.rank(); index < clusters; index += team.size()) {
      low = at_most(row[index].time(), low);
      high = at_least(row[index].time(), high);
    }
    earliest = u32(-team.max(-i64(low)));
    per_time = (u64(count) << 32) / u64(team.max(high) - earliest + 1);
  }

  O2FLOW_FN int of(const Cluster& cluster) const { return int((cluster.time() - earliest) * per_time >> 32); }
};

// Clusters go into buckets by their time, and each then counts those of its bucket that precede it.
O2FLOW_KERNEL(sort_rows, Team team, Span<const int> first_of_row, Span<Cluster> clusters, Span<Cluster> scratch) {
  const int count = first_of_row[team.item + 1] - first_of_row[team.item];
  if (count < 2) return;
  Cluster* const row = clusters.data + first_of_row[team.item];
  Cluster* const bucketed = scratch.data + first_of_row[team.item];
  const Buckets buckets(team, row, count);

  O2FLOW_TEAM_LOCAL int ends[kMaxBuckets];
  for (int bucket = team.rank(); bucket < buckets.count; bucket += team.size()) ends[bucket] = 0;
  team.sync();
  i64 pairs = 0;
  for (int index = team.rank(); index < count; index += team.size()) pairs += team.add(ends[buckets.of(row[index])], 1);
  if (2 * team.sum(pairs) > i64(kCrowded) * count) return merge_sort(team, row, bucketed, count);

  scan_range(team, {ends, kMaxBuckets}, 0, buckets.count, 0);
  team.sync();
  for (int index = team.rank(); index < count; index += team.size()) {
    const Cluster cluster = row[index];
    bucketed[team.add(ends[buckets.of(cluster)], 1)] = cluster;
  }
  team.sync();
  for (int index = team.rank(); index < count; index += team.size()) {
    const Cluster cluster = bucketed[index];
    const int bucket = buckets.of(cluster), first = bucket ? ends[bucket - 1] : 0;
    int place = first;
    for (int other = first; other < index; ++other) place += !precedes(cluster, bucketed[other]);
    for (int other = index + 1; other < ends[bucket]; ++other) place += precedes(bucketed[other], cluster);
    row[place] = cluster;
  }
}
