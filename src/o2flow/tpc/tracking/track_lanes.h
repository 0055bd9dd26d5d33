// Two ways to give tracks, which differ much in length, to the lanes of compute/kernels/lanes.h.
#pragma once

#include "compute/kernels/lanes.h"

namespace tpc {

// Each lane has a track. Idle ones take new tracks from a counter that starts at 0, with start(lanes, item). Then
// advance(lanes, item) takes a step, and returns the lanes that go on. The kernel's own run is of no account.
template <class Start, class Advance>
O2FLOW_FN void keep_lanes_busy(int& taken, int items, Start start, Advance advance) {
  constexpr int kAtOnce = 32;
  // A GPU's warp waits for its last track: lanes that stay in the same rows share their loads, which gains it more.
  const int most_busy = lane_count() < kAtOnce ? 3 * lane_count() / 4 : 0;
  Run run{0, 0};
  Mask is_busy = false;
  Ints item = 0;
  for (bool has_more = true; has_more || any_lane(is_busy); is_busy = advance(is_busy, item)) {
    if (!has_more || count_lanes(is_busy) > most_busy) continue;
    if (run.first == run.end) {
      run.first = at_most(add_once(taken, kAtOnce), items), run.end = at_most(run.first + kAtOnce, items);
      if (!(has_more = run.first < run.end) && !any_lane(is_busy)) return;
    }
    const Mask is_fresh = refill(run, is_busy, item);
    start(is_fresh, item);
    is_busy = is_busy || is_fresh;
  }
}

// All lanes share one track's hits. The kernel has so many items for each track, so that a GPU's warp gets only a few
// tracks at a time, and many warps hide the waits.
constexpr int kItemsPerTrack = 32;

template <class Work>
O2FLOW_FN void for_each_track(Run run, Work work) {
  O2FLOW_KEEP_LOOP
  for (int item = (run.first + kItemsPerTrack - 1) / kItemsPerTrack; item * kItemsPerTrack < run.end; ++item)
    work(item);
}

}  // namespace tpc
