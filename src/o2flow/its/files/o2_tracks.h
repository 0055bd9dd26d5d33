// The members of O2's TrackITS that pack several values, and its list of cluster indices.
#pragma once

#include "compute/kernels/kernel.h"

namespace its {

constexpr int kO2Layers = 7;
constexpr int kClusterCountBits = 4;                // of mClusRef, below the place of the first index
constexpr int kLabelledShift = 16;                  // in mPattern, above the layers with a cluster
constexpr int kNextFrameBit = 28, kSharedBit = 29;  // in mClusterSizes, above the sizes

struct TrackFacts {
  Span<const int> clusters, next_frame;
  Span<const u64> cluster_sizes;
  Span<const u8> is_shared;
  Span<const u16> labelled_layers;  // It may be empty, or name layers without a cluster.
  int layer_firsts[kO2Layers];      // Staggered layers count their clusters from 0.
};

struct PackedTracks {
  Span<u32> references, patterns, sizes;
  Span<int> indices;  // each track's outermost first; with room for every layer
};

// One item, since a track's place follows from all before it. `totals` gets the indices, and all bits of the sizes.
O2FLOW_KERNEL(pack_o2_tracks, int, int tracks, const TrackFacts& facts, const PackedTracks& packed, Span<u64> totals) {
  u64 listed = 0, size_bits = 0;
  for (int track = 0; track < tracks; ++track) {
    const u64 first = listed;
    u32 pattern = 0;
    for (int layer = kO2Layers - 1; layer >= 0; --layer) {
      const int cluster = facts.clusters[i64(track) * kO2Layers + layer];
      packed.indices[listed] = cluster - facts.layer_firsts[layer];
      listed += cluster >= 0, pattern = 2 * pattern + (cluster >= 0);
    }
    const u32 labelled = facts.labelled_layers.size ? facts.labelled_layers[track] & pattern : 0;
    const u32 flags = u32(facts.next_frame[track] != 0) << kNextFrameBit | u32(facts.is_shared[track]) << kSharedBit;
    packed.references[track] = u32(first << kClusterCountBits | (listed - first));
    packed.patterns[track] = pattern | labelled << kLabelledShift;
    packed.sizes[track] = u32(facts.cluster_sizes[track]) | flags;
    size_bits |= facts.cluster_sizes[track];
  }
  totals[0] = listed, totals[1] = size_bits;
}

}  // namespace its
