// A cluster's MC labels: the distinct ones of its digits. All tiles of a huge cluster have those of the whole.
#pragma once

#include "its/clustering/new_clusters.h"

namespace its {

constexpr int kMostClusterLabels = 10;

O2FLOW_KERNEL(find_digits_clusters, int digit, Span<const DigitHome> homes, const Chart& chart,
              const Placement& placement, Span<int> clusters) {
  const DigitHome home = homes[digit];
  clusters[digit] = -1;
  if (home.chip_frame < 0) return;
  const int first = placement.starts[chart.chip_frames[home.chip_frame].first],
            end = placement.starts[chart.end_of(home.chip_frame)];
  clusters[digit] =
      first_not_before(first, end, [&](int index) { return placement.placed[index].first_pixel() < home.first_pixel; });
}

// Counts them if `labels` is empty, and else writes them where the scanned counts say. Only the first tile of a huge
// cluster lists digits. Like O2, it takes the last ten, and gives them in the order of their last digits.
O2FLOW_KERNEL(label_clusters, int cluster, const Groups& digits, Span<const u32> first_label,
              Span<const u64> digit_labels, Span<int> counts, Span<u64> labels) {
  int listing = cluster, count = 0;
  while (digits.starts[listing] == digits.starts[listing + 1]) --listing;
  u64 found[kMostClusterLabels];
  for (int member = digits.starts[listing + 1] - 1; member >= digits.starts[listing]; --member) {
    const int digit = digits.members[member];
    for (u32 index = first_label[digit + 1]; index > first_label[digit] && count < kMostClusterLabels; --index) {
      int known = 0;
      while (known < count && found[known] != digit_labels[index - 1]) ++known;
      if (known == count) found[count++] = digit_labels[index - 1];
    }
  }
  if (!labels.size) counts[cluster] = count;
  for (int index = 0; labels.size && index < count; ++index) labels[counts[cluster] + index] = found[count - 1 - index];
}

}  // namespace its
