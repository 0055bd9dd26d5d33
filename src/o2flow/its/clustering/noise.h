// Finds the clusters that no particle has made: those of hot pixels, which fire again and again in a timeframe, and
// those of a chip that bursts into noise in one frame.
#pragma once

#include "its/clustering/repeats.h"

namespace its {

// By chance, particles hit one pixel about three times at most, and each may be seen in the next two frames too.
constexpr int kHotFirings = 10, kFewestHotFirings = 6, kFramesPerHotFiring = 100;
// A collision gives a chip up to 3 times its share of the frame's clusters, or 7 times beside a beam that is far off.
constexpr int kBurstFloor = 32, kBurstShares = 24;
constexpr int kBurstProbeStride = kBurstFloor / 2;
constexpr int kBucketsAhead = 24;

// A hot pixel or a burst, by one of its clusters.
struct NoiseSource {
  int cluster, clusters, is_burst;
};

struct NoiseCounts {
  int suspects, sources, hot_firings;
};

// An entry of a hash table: the first cluster to arrive with this pixel, counted from 1.
struct Firings {
  int cluster, count;
};

struct NoiseSearch {
  Table<const CompactCluster> clusters;
  Span<const int> frame_starts;
  Span<int> buckets;  // Firings, of all pixels that share a hash.
  Span<NoiseCounts> counts;
  Span<u8> is_noise;
  Span<NoiseSource> sources;
  Tally tally;

  O2FLOW_FN int frames() const { return int(frame_starts.size) - 1; }
  O2FLOW_FN int count() const { return frame_starts[frames()]; }
  O2FLOW_FN int bucket_count() const { return count() / 2 + 1; }

  O2FLOW_FN u64 pixel(int index) const { return u64(clusters[index].chip) << 19 | (clusters[index].data() & 0x7ffff); }
  O2FLOW_FN int hash(int index, u64 factor, int range) const {
    return int((pixel(index) * factor >> 32) * range >> 32);
  }

  // The table is never more than half full.
  O2FLOW_FN Firings& entry(int index, Span<Firings> table) const {
    const int size = 2 * counts[0].suspects;
    for (int place = hash(index, 0xc2b2ae3d27d4eb4f, size);; place = place + 1 < size ? place + 1 : 0) {
      const int holder = atomic_replace_zero(table[place].cluster, index + 1);
      if (holder == 0 || pixel(holder - 1) == pixel(index)) return table[place];
    }
  }

  O2FLOW_FN void note(const NoiseSource& source) const {
    sources[atomic_add(counts[0].sources, 1)] = source;
    tally.add(source.cluster, kNoiseSources, 1);
  }
};

O2FLOW_KERNEL_ON_LANES(count_firings, Run run, const NoiseSearch& search, Span<int> bucket_of) {
  const int buckets = search.bucket_count();
  fill(run, search.is_noise.data, u8(0));
  each_item(run, [&](int index) { bucket_of[index] = search.hash(index, 0x9e3779b97f4a7c15, buckets); });
  each_item(run, [&](int index) {
    // Nothing overtakes a CPU's atomic, so each would wait for memory on its own.
    prefetch_to_write(search.buckets.data + bucket_of[at_most(index + kBucketsAhead, run.end - 1)]);
    atomic_add(search.buckets[bucket_of[index]], 1);
  });
}

// In a timeframe that is put together from copies of some frames, every pixel fires as often as there are copies.
// The empty frames that may have been added to it do not count.
O2FLOW_KERNEL(set_hot_firings, Team team, const NoiseSearch& search, const Extent& own_frames) {
  constexpr int kSampledBuckets = 4096;
  const int frames = own_frames.items();
  i64 copies = -frames;
  for (int place = team.rank(); place < at_most(search.bucket_count(), kSampledBuckets); place += team.size()) {
    if (search.buckets[place]) copies = at_least<i64>(copies, -search.buckets[place]);
  }
  copies = -team.max(copies);
  const int unusual = at_most(kHotFirings * int(copies), (3 * frames + 3) / 4);
  const int firings = at_least(unusual, at_least(frames / kFramesPerHotFiring, kFewestHotFirings));
  if (team.rank() == 0) search.counts[0] = {0, 0, firings};
}

O2FLOW_KERNEL_ON_LANES(list_suspects, Run run, const NoiseSearch& search, Span<const int> bucket_of, Span<int> suspects,
                       Span<Firings> table) {
  const int hot_firings = search.counts[0].hot_firings;
  each_item(run, [&](int index) {
    if (search.buckets[bucket_of[index]] < hot_firings) return;
    const int number = atomic_add(search.counts[0].suspects, 1);
    suspects[number] = index;
    table[2 * number] = table[2 * number + 1] = {};
  });
}

O2FLOW_KERNEL(count_suspects, int number, const NoiseSearch& search, Span<const int> suspects, Span<Firings> table) {
  atomic_add(search.entry(suspects[number], table).count, 1);
}

O2FLOW_KERNEL(flag_hot_pixels, int number, const NoiseSearch& search, Span<const int> suspects, Span<Firings> table) {
  const int index = suspects[number];
  const Firings& firings = search.entry(index, table);
  if (firings.count < search.counts[0].hot_firings) return;
  search.is_noise[index] = 1;
  if (firings.cluster == index + 1) search.note({index, firings.count, 0});
}

// A frame lists its clusters chip by chip. So each long run holds a probe, and its first probe judges it.
O2FLOW_KERNEL(flag_bursts, int probe, const NoiseSearch& search, const Model& model, int chips) {
  const int at = probe * kBurstProbeStride;
  if (at + kBurstProbeStride >= search.count() ||
      search.clusters[at + kBurstProbeStride].chip != search.clusters[at].chip)
    return;
  const int chip = search.clusters[at].chip, frame = frame_of(at, search.frame_starts, 0, search.frames());
  const int frame_first = search.frame_starts[frame], frame_end = search.frame_starts[frame + 1];
  int first = at;
  while (first > frame_first && search.clusters[first - 1].chip == chip) {
    if (--first == at - kBurstProbeStride) return;
  }
  const int layer = model.layer_of_chip(chip);
  const int next_first = layer + 1 < model.n_layers ? model.layers[layer + 1].first_chip : chips;
  const i64 shares = i64(model.n_layers) * (next_first - model.layers[layer].first_chip);
  // The run's own clusters do not count toward the frame's.
  const int most = int((kBurstFloor * shares + kBurstShares * i64(frame_end - frame_first)) / (shares + kBurstShares));
  if (most >= frame_end - first || search.clusters[first + most].chip != chip) return;
  int end = first, unflagged = 0;
  for (; end < frame_end && search.clusters[end].chip == chip; ++end) unflagged += !search.is_noise[end];
  if (unflagged <= most) return;
  for (int index = first; index < end; ++index) search.is_noise[index] = 1;
  search.note({first, unflagged, 1});
}

}  // namespace its
