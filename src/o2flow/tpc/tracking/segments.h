// Segments: the parts of candidates that have kept their hits, and what is joined or split from those.
#pragma once

#include "tpc/tracking/candidates.h"
#include "track/kernels/helix.h"

namespace tpc {

constexpr int kMostClusters = 240;  // Of a track.
constexpr float kLeastWon = 0.65f;  // Of its hits.

struct Segment {
  int first, count;  // In the list of hits, from the inside out. A count of 0 retires it.
  int source;        // What its hits are copied from: a segment that heads a chain, or a place in the list.
  int priority, sides;
  float faintness;
  float crossing_time;        // The collision's, if it crosses the central electrode.
  int kink;                   // How many hits lie before it, or 0.
  int last_leg;               // The segment that ends its chain of legs, counted from 1.
  track::Helix<float> guide;  // At its first hit. It is good enough for angles, and to start a fit.
};

struct Totals {
  int segments, hits;
  int failed_fits, later_legs, below_cuts;  // The segments that give no track.
};

// Each segment has a track of the same number, once it has been fitted.
struct Segments {
  Span<Segment> list;
  Span<Track> tracks;
  Span<int> addresses;
  Span<Totals> totals;

  O2FLOW_FN int row_of_hit(int place) const { return row_at(addresses[place]); }

  // Its hits are copied later, when there is room for them.
  O2FLOW_FN void add(Segment segment) const {
    segment.first = atomic_add(totals[0].hits, segment.count);
    list[atomic_add(totals[0].segments, 1)] = segment;
  }
};

O2FLOW_FN int side_flag(int address) { return row_at(address) < kRows / 2 ? kSideA : kSideC; }

// Cuts a candidate down to the stretch in which it has won most hits. It fails if that is not mostly its own.
O2FLOW_KERNEL(judge_candidates, int item, const Candidates& candidates, const HitTable& table, Span<int> kept,
              Span<int> lengths) {
  Candidate& candidate = candidates.list[item];
  const int priority = candidate.priority;
  kept[item] = lengths[item] = 0;
  if (!priority) return;
  int lead = 0, first = 0, won = 0, best_lead = 0, best_won = 0;
  Run best{0, 0};
  for (int index = 0, end = candidate.end; index < end; ++index) {
    const bool is_own = table.owners[index_at(candidates.slot(item)[index], table.first_hit)] == priority;
    lead += is_own ? 1 : -1, won += is_own;
    if (lead <= 0) lead = won = 0, first = index + 1;
    if (lead > best_lead) best_lead = lead, best_won = won, best = {first, index + 1};
  }
  if (best_won < kLeastHits || float(best_won) < kLeastWon * float(best.end - best.first)) return;
  candidate.first = best.first, candidate.end = best.end;
  kept[item] = 1, lengths[item] = best.end - best.first;
}

// `numbers` and `starts` are the scans of what the judge has left.
O2FLOW_KERNEL_ON_LANES(collect_candidates, Run run, const Candidates& candidates, Span<const int> numbers,
                       Span<const int> starts, const Segments& segments) {
  for_each_track(run, [&](int item) {
    const Candidate candidate = candidates.list[item];
    const int first = starts[item], count = starts[item + 1] - first;
    each_item({0, count}, [&](int index) {
      const int address = segments.addresses[first + index] = candidates.slot(item)[candidate.end - 1 - index];
      if (index) return;
      Segment& segment = segments.list[numbers[item]] = {};
      segment.first = first, segment.count = count, segment.sides = side_flag(address);
      segment.priority = candidate.priority, segment.faintness = candidate.faintness;
    });
  });
}

// A decay or a hard scattering ends a track. A piece that is too short for a track is dropped.
O2FLOW_KERNEL(split_at_kinks, int item, const Segments& segments) {
  Segment& whole = segments.list[item];
  if (!whole.count || !whole.kink) return;
  Segment inner = whole, outer = whole;
  inner.source = whole.first, inner.count = whole.kink;
  outer.source = whole.first + whole.kink, outer.count -= whole.kink, outer.priority ^= 1 << (kScoreShift - 1);
  if (inner.count >= kLeastHits) segments.add(inner);
  if (outer.count >= kLeastHits) segments.add(outer);
  whole.count = 0;
}

O2FLOW_KERNEL(copy_pieces, int item, int first_segment, const Segments& segments) {
  Segment& piece = segments.list[first_segment + item];
  int sides = 0;
  for (int index = 0, from = piece.source, to = piece.first; index < piece.count; ++index) {
    sides |= side_flag(segments.addresses[to + index] = segments.addresses[from + index]);
  }
  piece.sides = sides;
}

}  // namespace tpc
