// Compact clusters to ITS columns: the inverse of its_clusters.h.
#pragma once

#include "its/kernels/records.h"

namespace ctf {

constexpr int kLongestRun = 65535;

struct ItsClusterColumns {
  Span<u16> chip_steps, run_lengths, rows, column_steps, pattern_ids;
};

struct SplitFindings {
  u32 runs, highest_chip, bits_seen;
};

class ClusterSplitter {
  const u32* const words;
  const u16* const chips;
  const ItsClusterColumns columns;

  static u16 column_of(u32 word) { return word >> 9 & 1023; }

  // But for those that open a frame, or follow a full run.
  void split_fields(int first, int end, u16* __restrict rows, u16* __restrict steps, u16* __restrict ids) {
    u32 bits = 0;
    u16 highest = 0;
    for (int index = first; index < end; ++index) {
      const u32 word = words[index];
      rows[index] = word & 511, ids[index] = word >> 19 & 2047;
      bits |= word, highest = std::max(highest, chips[index]);
    }
    for (int index = std::max(first, 1); index < end; ++index) {
      steps[index] = column_of(words[index]) - (column_of(words[index - 1]) & -u16(chips[index] == chips[index - 1]));
    }
    found.bits_seen |= bits, found.highest_chip = std::max<u32>(found.highest_chip, highest);
  }

 public:
  SplitFindings found{};

  ClusterSplitter(Table<const its::CompactCluster> clusters, ItsClusterColumns columns)
      : words(clusters.column<u32>(0)), chips(clusters.column<u16>(sizeof(u32))), columns(columns) {}

  void add_frame(int first, int end) {
    split_fields(first, end, columns.rows.data, columns.column_steps.data, columns.pattern_ids.data);
    u16 *const steps = columns.chip_steps.data, *const lengths = columns.run_lengths.data;
    u32 run = found.runs;
    // Whether a run ends cannot be predicted, so each cluster writes one, and only the next run's first keeps it.
    for (int start = first; start < end;) {
      const u32 opening = run;
      const int stop = std::min(end, start + kLongestRun);
      columns.column_steps[start] = column_of(words[start]);
      steps[run] = start == first ? 0 : chips[start] - chips[start - 1], lengths[run++] = u16(start);
      for (int index = start + 1; index < stop; ++index) {
        const u16 step = chips[index] - chips[index - 1];
        steps[run] = step, lengths[run] = u16(index), run += step != 0;
      }
      // The last run may go on, so the next round begins with it.
      const bool reopens = stop < end && run > opening + 1;
      const int next = reopens ? stop - u16(stop - lengths[--run]) : stop;
      for (u32 own = opening; own + 1 < run; ++own) lengths[own] = lengths[own + 1] - lengths[own];
      lengths[run - 1] = next - lengths[run - 1];
      start = next;
    }
    found.runs = run;
  }
};

// The frames must add up to the clusters. Each column has room for all clusters.
O2FLOW_KERNEL(split_clusters, int, Table<const its::CompactCluster> clusters, Span<const u32> frame_sizes,
              ItsClusterColumns columns, Span<SplitFindings> findings) {
  ClusterSplitter splitter(clusters, columns);
  for (int frame = 0, end = 0; frame < frame_sizes.size; ++frame) {
    end += frame_sizes[frame];
    splitter.add_frame(end - frame_sizes[frame], end);
  }
  findings[0] = splitter.found;
}

}  // namespace ctf
