// The clusters that groups give, and their way into O2's order. Each is booked on a patch of its chip and frame, so
// that a scan over the patches puts them nearly in order.
#pragma once

#include "its/clustering/groups.h"

namespace its {

constexpr int kTileBits = 5;
constexpr int kNoChipFrame = -1;

struct NewCluster {
  u64 pattern;  // A window's bitmap; or for a large one its place in the drawn bitmaps, its rows and its columns.
  u32 data;     // As in CompactCluster.
  u32 rank;     // Its first pixel on the chip, its tile, and in the low byte the spans of a window's bitmap, or 0.

  O2FLOW_FN static u32 data_of(int row, int column, int id) { return u32(row | column << 9 | id << 19); }
  O2FLOW_FN static u32 rank_of(u32 first_pixel, int tile) { return (first_pixel << kTileBits | tile) << 8; }
  O2FLOW_FN static u64 drawn_at(i64 place, int rows, int columns) { return u64(place) << 16 | rows << 8 | columns; }

  O2FLOW_FN int id() const { return int(data >> 19); }
  O2FLOW_FN u32 first_pixel() const { return rank >> (kTileBits + 8); }
  O2FLOW_FN bool is_small() const { return rank & 0xff; }
  O2FLOW_FN int rows() const { return is_small() ? rank >> 4 & 15 : pattern >> 8 & 0xff; }
  O2FLOW_FN int columns() const { return is_small() ? rank & 15 : pattern & 0xff; }
};

// The cluster that a digit has gone into.
struct DigitHome {
  int chip_frame;
  u32 first_pixel;
};

struct Bookings {
  Span<int> counts;        // By patch.
  Span<NewCluster> small;  // By patch: at most one of a small group, which then comes first.
  Span<DigitHome> homes;   // By digit, if labels are wanted.
};

struct LargeCluster {
  NewCluster cluster;
  int patch, arrival;
};

struct Placement {
  Span<const int> starts;  // By patch: the scan of the counts.
  Span<NewCluster> placed;
  Table<CompactCluster> clusters;

  O2FLOW_FN u16& chip(int index) const { return clusters.column<u16>(sizeof(u32))[index]; }
};

// Where a patch has only large clusters, the first of them then overwrites what is copied here.
O2FLOW_KERNEL(place_small_clusters, int patch, const Chart& chart, Span<const NewCluster> small,
              const Placement& placement) {
  const int index = placement.starts[patch];
  if (placement.starts[patch + 1] == index) return;
  placement.placed[index] = small[patch];
  placement.chip(index) = chart.chips[chart.chip_frame_of(patch)];
}

O2FLOW_KERNEL(place_large_clusters, int number, const Chart& chart, Span<const LargeCluster> large,
              const Placement& placement) {
  const LargeCluster own = large[number];
  const int index = placement.starts[own.patch] + own.arrival;
  placement.placed[index] = own.cluster;
  placement.chip(index) = chart.chips[chart.chip_frame_of(own.patch)];
}

O2FLOW_KERNEL(find_misplaced_clusters, int index, const Chart& chart, const Placement& placement) {
  const int before = at_least(index - 1, 0);
  // One comparison, since a branch on the chip alone cannot be predicted.
  const auto key = [&](int of) { return u64(placement.chip(of)) << 32 | placement.placed[of].rank; };
  if (key(before) <= key(index)) return;
  const int patch = first_not_before(0, chart.count(), [&](int other) { return placement.starts[other + 1] <= index; });
  chart.is_unsorted[chart.chip_frame_of(patch)] = 1;
}

O2FLOW_KERNEL(sort_new_clusters, int number, const Chart& chart, const Placement& placement) {
  if (!chart.is_unsorted[number]) return;
  const int first = placement.starts[chart.chip_frames[number].first], end = placement.starts[chart.end_of(number)];
  sort_range(placement.placed, first, end, [](const NewCluster& cluster) { return cluster.rank; });
}

O2FLOW_KERNEL(publish_clusters, int index, const Placement& placement, const Outlines& outlines,
              Span<int> pattern_sizes) {
  const NewCluster cluster = placement.placed[index];
  placement.clusters.column<u32>(0)[index] = cluster.data;
  pattern_sizes[index] = outlines.needs_pattern(cluster.id()) ? 2 + (cluster.rows() * cluster.columns() + 7) / 8 : 0;
}

O2FLOW_KERNEL(publish_patterns, int index, Span<const NewCluster> placed, Span<const int> starts, Span<const u8> drawn,
              Span<u8> stream) {
  const int start = starts[index], size = starts[index + 1] - start;
  if (!size || start < 0 || start > stream.size - size) return;
  const NewCluster cluster = placed[index];
  stream[start] = u8(cluster.rows()), stream[start + 1] = u8(cluster.columns());
  for (int byte = 0; byte < size - 2; ++byte) {
    stream[start + 2 + byte] =
        cluster.is_small() ? u8(cluster.pattern >> (56 - 8 * byte)) : drawn[i64(cluster.pattern >> 16) + byte];
  }
}

// Takes one item more than there are frames, for the end.
O2FLOW_KERNEL(publish_frames, int frame, Span<const int> frame_starts, Span<const int> starts, Span<int> new_starts) {
  new_starts[frame] = starts[frame_starts[frame]];
}

}  // namespace its
