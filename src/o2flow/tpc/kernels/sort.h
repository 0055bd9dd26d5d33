// Puts the clusters of each row into O2's order. Clusters that tie are equal in every bit.
#pragma once

#include "compute/kernels/lanes.h"
#include "compute/kernels/scan.h"
#include "tpc/kernels/records.h"

namespace tpc {

constexpr int kMaxBuckets = 8192;
// If a cluster shares its bucket with more than this many on average, merging is the faster way.
constexpr int kCrowded = 48;
// The clusters whose keys are at hand at once, with a bucket's worth on either side.
constexpr int kPiece = 2048;
static_assert(3 * kPiece + kMostLanes <= kMaxBuckets);

O2FLOW_FN u64 middle_key(const Cluster& cluster) {
  const u32 place_and_shape = u32(cluster.pad()) << 16 | u32(cluster.sigma_time()) << 8 | cluster.sigma_pad();
  return u64(place_and_shape) << 32 | u32(cluster.q_max()) << 16 | cluster.q_tot();
}

O2FLOW_FN bool precedes(const Cluster& a, const Cluster& b) {
  if (a.time() != b.time()) return a.time() < b.time();
  return middle_key(a) != middle_key(b) ? middle_key(a) < middle_key(b) : a.flags() < b.flags();
}

// A cluster, and where it was before the sort. That settles the ties.
struct NumberedCluster {
  Cluster cluster;
  int origin;

  O2FLOW_FN u32 time() const { return cluster.time(); }
};

O2FLOW_FN bool precedes(const NumberedCluster& a, const NumberedCluster& b) {
  return precedes(a.cluster, b.cluster) || (a.origin < b.origin && !precedes(b.cluster, a.cluster));
}

// Writes places [first, end) of what merging from[left, middle) with from[middle, right) gives.
template <class Item>
O2FLOW_FN void merge_part(const Item* from, Item* to, int left, int middle, int right, int first, int end) {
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
template <class Item>
O2FLOW_FN void merge_sort(Team team, Item* row, Item* scratch, int count) {
  const int first = int(i64(count) * team.rank() / team.size());
  const int end = int(i64(count) * (team.rank() + 1) / team.size());
  Item *from = row, *to = scratch;
  for (int run = 1; run < count; run *= 2) {
    for (int left = first - first % (2 * run); left < end; left += 2 * run) {
      const int middle = at_most(left + run, count), right = at_most(left + 2 * run, count);
      merge_part(from, to, left, middle, right, at_least(left, first), at_most(right, end));
    }
    team.sync();
    Item* const written = to;
    to = from;
    from = written;
  }
  for (int place = first; from != row && place < end; ++place) row[place] = from[place];
}

// Equal spans of the time that a row's clusters cover. A key is a time, scaled so that its upper bits are its bucket.
struct Buckets {
  static constexpr int kKeyEnd = 1 << 30;
  int count = 1, lower_bits = 30, earliest, scale;

  template <class Item>
  O2FLOW_FN Buckets(Team team, const Item* row, int clusters) {
    for (; count < at_most(clusters, kMaxBuckets); count *= 2) --lower_bits;
    int low = kTimeMask, high = 0;
    for (int index = team.rank(); index < clusters; index += team.size()) {
      low = at_most(int(row[index].time()), low);
      high = at_least(int(row[index].time()), high);
    }
    earliest = int(-team.max(-low));
    scale = kKeyEnd / (int(team.max(high)) - earliest + 1);
  }

  template <class Item>
  O2FLOW_FN int key_of(const Item& cluster) const {
    return (int(cluster.time()) - earliest) * scale;
  }
  template <class Item>
  O2FLOW_FN int of(const Item& cluster) const {
    return key_of(cluster) >> lower_bits;
  }
};

// The keys of the clusters from `first` to `end`. Those beyond the row's ends are in buckets of their own.
template <class Item>
O2FLOW_FN void list_keys(Team team, const Buckets& buckets, Span<const Item> bucketed, int first, int end, int* keys) {
  const int count = int(bucketed.size);
  for (int index = first + team.rank(); index < 0; index += team.size()) keys[index - first] = -1;
  for (i64 index = at_least(first, 0) + team.rank(); index < at_most(end, count); index += team.size()) {
    keys[index - first] = buckets.key_of(bucketed[index]);
  }
  for (int index = count + team.rank(); index < end; index += team.size()) keys[index - first] = Buckets::kKeyEnd;
}

// Each lane takes one of the next clusters, and counts the neighbours in its bucket that lie on the wrong side of it.
template <class Item>
O2FLOW_FN void place_in_order(const Buckets& buckets, const Item* from, const int* keys, Item* to) {
  const int within_bucket = (1 << buckets.lower_bits) - 1;
  const Ints key = consecutive(keys), least = key & ~within_bucket, most = key | within_bucket;
  const Mask is_real = key < Buckets::kKeyEnd;
  Ints place = lane_numbers();
  Mask is_tied = false;
  int reach = 1;
  for (;; ++reach) {
    const Ints left = consecutive(keys - reach), right = consecutive(keys + reach);
    if (!any_lane(is_real && (left >= least || right <= most))) break;
    place += to_int(right < key) - to_int(left > key);
    is_tied = is_tied || left == key || right == key;
  }
  each_lane(is_real && !is_tied, [&](auto own) { to[own(place)] = from[own.lane]; });
  each_lane(is_real && is_tied, [&](auto own) {
    const Item* const cluster = from + own.lane;
    int settled = own(place);
    for (int step = 1; step < reach; ++step) {
      if (keys[own.lane - step] == own(key)) settled -= precedes(*cluster, cluster[-step]);
      if (keys[own.lane + step] == own(key)) settled += precedes(cluster[step], *cluster);
    }
    to[settled] = *cluster;
  });
}

// Clusters go into buckets by their time, and each then finds its place within its bucket.
template <class Item>
O2FLOW_FN void sort_row(Team team, Item* row, Item* scratch, int count) {
  if (count < 2) return;
  WarmScratch<Item> warm;
  Item* const bucketed = warm.instead_of(scratch, count);
  const Buckets buckets(team, row, count);

  O2FLOW_TEAM_LOCAL int ends[kMaxBuckets];
  for (int bucket = team.rank(); bucket < buckets.count; bucket += team.size()) ends[bucket] = 0;
  team.sync();
  for (int index = team.rank(); index < count; index += team.size()) team.add(ends[buckets.of(row[index])], 1);
  team.sync();
  u64 pairs = 0;
  int fullest = 0;
  for (int bucket = team.rank(); bucket < buckets.count; bucket += team.size()) {
    pairs += u64(u32(ends[bucket])) * u32(ends[bucket]);
    fullest = at_least(fullest, ends[bucket]);
  }
  fullest = int(team.max(fullest));
  if (fullest > kPiece || team.sum(pairs) > i64(kCrowded) * count) return merge_sort(team, row, bucketed, count);

  scan_range(team, {ends, kMaxBuckets}, 0, buckets.count, 0);
  team.sync();
  for (int index = team.rank(); index < count; index += team.size()) {
    const Item cluster = row[index];
    bucketed[team.add(ends[buckets.of(cluster)], 1)] = cluster;
  }

  int* const keys = ends;
  const int own_first = team.rank() - team.rank() % lane_count(), all_lanes = at_least(team.size(), lane_count());
  for (int first = 0; first < count; first += kPiece) {
    const int length = at_most(count - first, kPiece);
    team.sync();
    list_keys<Item>(team, buckets, {bucketed, count}, first - fullest, first + length + kMostLanes + fullest, keys);
    team.sync();
    for (int offset = own_first; offset < length; offset += all_lanes) {
      place_in_order(buckets, bucketed + first + offset, keys + fullest + offset, row + first + offset);
    }
  }
}

O2FLOW_KERNEL(sort_rows, Team team, Span<const int> first_of_row, Span<Cluster> clusters, Span<Cluster> scratch) {
  const int first = first_of_row[team.item];
  sort_row(team, clusters.data + first, scratch.data + first, first_of_row[team.item + 1] - first);
}

// The two scratch arrays begin with the first of these rows.
O2FLOW_KERNEL(sort_rows_with_origins, Team team, Span<const int> first_of_row, Span<const Cluster> given,
              Span<NumberedCluster> numbered, Span<NumberedCluster> scratch, Span<Cluster> sorted, Span<int> origins) {
  const int first = first_of_row[team.item], count = first_of_row[team.item + 1] - first;
  WarmScratch<NumberedCluster> warm;
  NumberedCluster* const row = warm.instead_of(numbered.data + (first - first_of_row[0]), count);
  for (int step = team.rank(); step < count; step += team.size()) row[step] = {given[first + step], first + step};
  team.sync();
  sort_row(team, row, scratch.data + (first - first_of_row[0]), count);
  team.sync();
  for (int step = team.rank(); step < count; step += team.size()) {
    sorted[first + step] = row[step].cluster;
    origins[first + step] = row[step].origin;
  }
}

O2FLOW_KERNEL(find_disorder, Team team, Span<const int> first_of_row, Span<const Cluster> clusters, Span<int> found) {
  for (int index = first_of_row[team.item] + 1 + team.rank(); index < first_of_row[team.item + 1];
       index += team.size()) {
    if (precedes(clusters[index], clusters[index - 1])) return atomic_max(found[0], 1);
  }
}

O2FLOW_KERNEL(renumber_clusters, int member, Span<const int> origins, Span<int> indices) {
  indices[member] = origins[indices[member]];
}

}  // namespace tpc
