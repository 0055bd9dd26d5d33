// Counts for the log. Many threads add at once, so each count is spread over several cache lines (report.py).
#pragma once

#include "compute/kernels/lanes.h"

namespace its {

enum Counted : int {
  kTracklets,
  kCells,
  kNeighbours,
  kRoads,
  kTracks,
  kLines,
  kCutShort,
  kOutliers,
  kNoiseSources,
  kRepeats,
  kOvercrowded,
  kFailedFits,  // The first of a count for each track::Failure.
};

struct Tally {
  static constexpr int kLineLength = 32, kCacheLines = 32;
  Span<u64> counts;

  O2FLOW_FN void add(int item, Counted what, int count) const {
    if (count) atomic_add(counts[(item >> 8) % kCacheLines * kLineLength + what], u64(count));
  }

  // For all lanes together.
  O2FLOW_FN void add(Run run, Counted what, int count) const {
    each_lane(lane_numbers() == 0, [&](Own) { add(run.first, what, count); });
  }
};

}  // namespace its
