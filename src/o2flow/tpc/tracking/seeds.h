// Seeds: pairs of free hits, in a few rows and the rows above them, that more free hits continue.
#pragma once

#include "tpc/tracking/follower.h"

namespace tpc {

constexpr int kSeedRows = 7;       // A pair is followed through so many more.
constexpr int kMostPartners = 24;  // Of one anchor. Pb-Pb gives it about two.

constexpr float kSteepestInY = 3.5f, kSteepestInZ = 3.f;  // Of a pair, against the rows' normal.
constexpr float kSeedScore = 4.f, kHopelessScore = -3.f;

// The hits of a pass's rows, which are counted through.
struct Anchors {
  Span<const int> rows;
  Span<const int> starts;  // With one more for the end.
};

// Calls visit(lanes, pair, its number) for each anchor's pairs, and returns how many those are.
template <class Visit>
O2FLOW_FN Ints visit_pairs(Mask wanted, Ints item, const Anchors& anchors, const Chamber& chamber,
                           const ClusterRows& rows, const HitTable& table, Visit visit) {
  const auto is_passed = [&](int first) { return anchors.starts[first + 1] <= of_lane(item, 0); };
  Ints place = first_not_before(0, int(anchors.rows.size), is_passed);
  for (Mask is_beyond = true; any_lane(is_beyond); place += to_int(is_beyond)) {
    is_beyond = gather(anchors.starts.data, place + 1) <= item;
  }
  const Ints sector_row = gather(anchors.rows.data, place), row = row_of(sector_row);
  const Ints in_row = item - gather(anchors.starts.data, place),
             anchor = gather(rows.first_hit.data, sector_row) + in_row;
  wanted = wanted && gather(table.owners.data, anchor) == 0;
  const Ints time =
      (rows.word_of(gather(rows.first_cluster.data, sector_row) + in_row, &Cluster::time_flags) & kTimeMask) >>
      kTickShift;
  const RowGeometryOf<Floats> below = gather(chamber.rows.data, row), above = gather(chamber.rows.data, row + 1);
  const Floats gap = above.x - below.x, y = y_of(Hit{gather(table.hits.data, anchor)}, below, 0);
  const auto pad_at = [&](Floats y) {
    return to_int(clamped((y * reciprocal(above.pad_width) + above.middle_pad) * float(kTicksPerUnit), 0.f, 4095.f));
  };
  const Ints reach = to_int(at_most(gap * (kSteepestInZ * kTicksPerUnit / chamber.cm_per_bin), float(kWidestSearch)));
  const Ints first_pad = pad_at(y - kSteepestInY * gap);
  Ints count = 0;
  table.search(wanted, sector_row + 1, {time - reach, 2 * reach, first_pad, pad_at(y + kSteepestInY * gap) - first_pad},
               [&](Mask is_there, Ints partner) {
                 const Mask counts = is_there && count < kMostPartners && gather(table.owners.data, partner) == 0;
                 visit(counts, anchor, partner, sector_row, time, count);
                 count += to_int(counts);
               });
  return count;
}

O2FLOW_KERNEL_ON_LANES(count_pairs, Run run, const Anchors& anchors, const Chamber& chamber, const ClusterRows& rows,
                       const HitTable& table, Span<int> counts) {
  for_each_item(run, [&](Mask is_real, Ints item) {
    const Ints count =
        visit_pairs(is_real, item, anchors, chamber, rows, table, [](Mask, Ints, Ints, Ints, Ints, Ints) {});
    each_lane(is_real, [&](Own own) { counts[own(item)] = own(count); });
  });
}

O2FLOW_KERNEL_ON_LANES(list_pairs, Run run, const Anchors& anchors, const Chamber& chamber, const ClusterRows& rows,
                       const HitTable& table, Span<const int> starts, Span<Pair> pairs) {
  for_each_item(run, [&](Mask is_real, Ints item) {
    const Ints first = gather(starts.data, item);
    const Mask has_pairs = is_real && gather(starts.data, item + 1) > first;
    visit_pairs(has_pairs, item, anchors, chamber, rows, table,
                [&](Mask lanes, Ints anchor, Ints partner, Ints row, Ints time, Ints number) {
                  each_lane(lanes, [&](Own own) {
                    pairs[own(first) + own(number)] = {own(anchor), own(partner), own(row), own(time)};
                  });
                });
  });
}

O2FLOW_KERNEL_ON_LANES(score_pairs, Run run, Span<const Pair> pairs, const Chamber& chamber, const HitTable& table,
                       Span<float> scores) {
  for_each_item(run, [&](Mask is_real, Ints item) {
    Follower follower = Follower::through(chamber, table, pairs.data, item);
    Floats score = 0.f;
    Mask goes_on = is_real;
    O2FLOW_KEEP_LOOP
    for (int step = 0; step < kSeedRows && any_lane(goes_on); ++step) {
      goes_on = follower.step(chamber, goes_on, 1);
      score += where(goes_on, follower.attach(chamber, table, goes_on, true).gain, 0.f);
      goes_on = goes_on && score > kHopelessScore;
    }
    each_lane(is_real, [&](Own own) { scores[own(item)] = own(score); });
  });
}

// Flags each anchor's best pair, if that is good enough.
O2FLOW_KERNEL(flag_seeds, int item, Span<const Pair> pairs, Span<const float> scores, Span<int> flags) {
  const float score = scores[item];
  bool is_seed = score > kSeedScore;
  for (int other = item - 1; is_seed && other >= 0 && pairs[other].anchor == pairs[item].anchor; --other)
    is_seed = scores[other] < score;
  for (int other = item + 1; is_seed && other < pairs.size && pairs[other].anchor == pairs[item].anchor; ++other)
    is_seed = scores[other] <= score;
  flags[item] = is_seed;
}

}  // namespace tpc
