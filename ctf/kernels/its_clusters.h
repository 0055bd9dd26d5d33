// ITS columns to compact clusters. The clusters of a frame come in runs, each on one chip.
#pragma once

#include <utility>

#include "compute/kernels/kernel.h"

#pragma pack(push, 2)
struct CompactCluster {
  u32 data;
  u16 chip;
};
#pragma pack(pop)

struct ItsColumns {
  Span<const u16> first_chips;
  Span<const u32> frame_sizes;
  Span<const u16> chip_steps, run_lengths, rows, column_steps, pattern_ids;
};

enum ClusterFault { kSoundClusters, kRunLeavesFrame, kBadChip, kBadColumn };

struct ClusterFindings {
  int fault, frame, value;
};

// Frames and runs must each add up to the clusters, and no run may be empty. `marks` is zeroed, and fits any frame.
// Most runs have one or two clusters, so a loop over each run's clusters would mostly be mispredicted.
O2FLOW_KERNEL(assemble_clusters, int, ItsColumns columns, int chips, Span<u32> marks, Span<CompactCluster> clusters,
              Span<ClusterFindings> findings) {
  constexpr u32 kOpensRun = 1 << 16, kColumns = 1024;
  findings[0] = {kSoundClusters, 0, 0};
  i64 run = 0, first = 0;
  for (int frame = 0; frame < columns.frame_sizes.size; ++frame) {
    const i64 end = first + columns.frame_sizes[frame];
    if (first == end) continue;
    u16 chip = columns.first_chips[frame] - columns.chip_steps[run], top_chip = 0;
    i64 next = first;
    for (; next < end; next += columns.run_lengths[run++]) {
      chip += columns.chip_steps[run];
      top_chip = std::max(top_chip, chip);
      marks[next - first] = kOpensRun | chip;
    }
    u32 column = 0, top_column = 0, on_chip = 0;
    for (u32* unread = marks.data; first < end; ++first) {
      const u32 mark = std::exchange(*unread++, 0), goes_on = (mark >> 16) - 1;
      on_chip = (on_chip & goes_on) | mark;
      column = u16((column & goes_on) + columns.column_steps[first]);
      top_column = std::max(top_column, column);
      clusters[first] = {columns.rows[first] | column << 9 | u32(columns.pattern_ids[first]) << 19, u16(on_chip)};
    }
    if (top_column >= kColumns) findings[0] = {kBadColumn, frame, int(top_column)};
    if (top_chip >= chips) findings[0] = {kBadChip, frame, top_chip};
    if (next > end) findings[0] = {kRunLeavesFrame, frame, int(next - end)};
    if (findings[0].fault) return;
  }
}
