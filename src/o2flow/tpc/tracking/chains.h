// What follows from the links: the parts of a leg become one segment, and a looper keeps its first leg.
#pragma once

#include "tpc/tracking/links.h"

namespace tpc {

constexpr int kMostParts = 4, kMostLegs = 64;

// Calls visit(segment, first, end) for the stretches of the list that the chain from this segment is made of.
template <class Visit>
O2FLOW_FN void walk_parts(const Segments& segments, const Linking& linking, int head, Visit visit) {
  int total = 0, last_row = -1;
  for (int part = 0, end = 2 * head; part < kMostParts && end >= 0; ++part, end = linked_to(linking, end + 1)) {
    const Segment& segment = segments.list[end / 2];
    int first = segment.first;
    const int stop = first + segment.count;
    const auto is_passed = [&](int row) {
      return row <= last_row && row / kRowsPerSector == last_row / kRowsPerSector;
    };
    while (first < stop - 1 && is_passed(segments.row_of_hit(first))) ++first;
    if ((total += stop - first) > kMostClusters) return;
    visit(end / 2, first, stop);
    last_row = segments.row_of_hit(stop - 1);
  }
}

O2FLOW_KERNEL(join_parts, int item, const Chamber& chamber, const Segments& segments, const Linking& linking) {
  if (linked_to(linking, 2 * item) >= 0 || linked_to(linking, 2 * item + 1) < 0) return;
  Segment whole{};
  whole.source = item;
  int previous = -1;
  walk_parts(segments, linking, item, [&](int part, int first, int end) {
    whole.count += end - first, whole.faintness += float(end - first) * segments.list[part].faintness;
    whole.sides |= segments.list[part].sides, whole.priority = at_least(whole.priority, segments.list[part].priority);
    if (previous >= 0 && linking.ends[2 * previous + 1].side != linking.ends[2 * part].side) {
      const End &a = linking.ends[2 * previous + 1], &b = linking.ends[2 * part];
      const float slope = (a.helix.slope * b.slope2 + b.helix.slope * a.slope2) / (a.slope2 + b.slope2);
      const float at_electrode = 0.5f * (a.helix.z + b.helix.z + slope * gap_between(a, b, false).length);
      whole.crossing_time = (at_electrode - kDriftLength) / chamber.cm_per_bin;
    }
    previous = part;
  });
  whole.faintness /= float(whole.count);
  segments.add(whole);
}

O2FLOW_KERNEL(copy_parts, int item, int first_segment, const Segments& segments, const Linking& linking) {
  const Segment whole = segments.list[first_segment + item];
  int place = whole.first;
  walk_parts(segments, linking, whole.source, [&](int part, int first, int end) {
    for (int index = first; index < end; ++index, ++place) {
      segments.addresses[place] = segments.addresses[index];
    }
    segments.list[part].count = 0;
  });
}

// One item for each end. Which way a looper has gone is told by its loss of momentum, and by its slope: most steep ones
// move away from the central electrode, since they come from near it. If that leaves doubt, its legs stay apart.
O2FLOW_KERNEL(merge_legs, int item, const Segments& segments, const Linking& linking) {
  constexpr float kLossSpread = 1e-4f;                                             // A relative variance.
  constexpr float kPriorPerSlope = 20.f, kMostPrior = 3.f, kLeastEvidence = 0.5f;  // In errors of the loss.
  if (linked_to(linking, item) >= 0 || linked_to(linking, item ^ 1) < 0) return;
  const End& a = linking.ends[item];
  int legs = 1, last = item ^ 1;
  for (int next; legs < kMostLegs && (next = linked_to(linking, last)) >= 0; ++legs, last = next ^ 1) {
    // No particle's clusters span more than one drift.
    if (!(magnitude(linking.ends[next ^ 1].helix.z - a.helix.z) < kDriftLength + kLongestOverlap)) break;
  }
  const End& b = linking.ends[last];
  const float growth = (magnitude(b.helix.k) - magnitude(a.helix.k)) /
                       bounded_root(a.k2 + b.k2 + kLossSpread * (square(a.helix.k) + square(b.helix.k)));
  const float steepness = at_most(kPriorPerSlope * magnitude(a.helix.slope), kMostPrior);
  if (legs == 1 || !(growth + (a.helix.z > b.helix.z ? steepness : -steepness) > kLeastEvidence)) return;
  segments.tracks[item / 2].legs = legs, segments.list[item / 2].last_leg = last / 2 + 1;
  atomic_add(segments.totals[0].later_legs, legs - 1);
  for (int end = item ^ 1; end != last; segments.list[end / 2].count = 0) end = linked_to(linking, end) ^ 1;
}

}  // namespace tpc
