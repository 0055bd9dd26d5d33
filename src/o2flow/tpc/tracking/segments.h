// Segments: the parts of candidates that have kept their hits, and what is joined or split from those.
#pragma once

#include "tpc/tracking/candidates.h"
#include "track/kernels/helix.h"

namespace tpc {

constexpr int kMostClusters = 240;  // Of a track.

struct Segment {
  int first, count;  // In the list of hits, from the inside out. A count of 0 retires it.
  int source;        // What its hits are copied from: a segment that heads a chain, or a place in the list.
  u32 priority;
  float faintness;
  float crossing_time;        // The collision's, if it crosses the central electrode.
  int kink;                   // How many hits lie before it, or 0.
  track::Helix<float> guide;  // At its first hit. It is good enough for angles, and to start a fit.
};

struct Totals {
  int segments, hits;
};

// Each segment has a track of the same number, once it has been fitted.
struct Segments {
  Span<Segment> list;
  Span<Track> tracks;
  Span<int> hits;
  Span<u16> rows;
  Span<Totals> totals;

  // Its hits are copied later, when there is room for them.
  O2FLOW_FN void add(Segment segment) const {
    segment.first = atomic_add(totals[0].hits, segment.count);
    list[atomic_add(totals[0].segments, 1)] = segment;
  }
};

// Cuts a candidate down to the stretch in which it has won most hits. It fails if that is not mostly its own.
O2FLOW_KERNEL(judge_candidates, int item, const Candidates& candidates, Span<const u32> owners, Span<Totals> totals) {
  Candidate& candidate = candidates.list[item];
  const u32 priority = candidate.priority;
  if (!priority) return;
  const int* const hits = &candidates.hits[i64(item) * kSlotSize];
  int lead = 0, first = 0, won = 0, best_lead = 0, best_won = 0;
  Run best{0, 0};
  for (int index = 0, end = candidate.end; index < end; ++index) {
    const bool is_own = owners[hits[index]] == priority;
    lead += is_own ? 2 : -int(TUNE(24, 2.f)), won += is_own;
    if (lead <= 0) lead = won = 0, first = index + 1;
    if (lead > best_lead) best_lead = lead, best_won = won, best = {first, index + 1};
  }
  if (best_won < kLeastHits || float(best_won) < TUNE(25, 0.65f) * float(best.end - best.first)) {
    candidate.priority = 0;
    return;
  }
  candidate.first = best.first, candidate.end = best.end;
  atomic_add(totals[0].segments, 1), atomic_add(totals[0].hits, best.end - best.first);
}

O2FLOW_KERNEL(collect_candidates, int item, const Candidates& candidates, const Segments& segments) {
  const Candidate candidate = candidates.list[item];
  if (!candidate.priority) return;
  const int count = candidate.end - candidate.first, first = atomic_add(segments.totals[0].hits, count);
  Segment segment{};
  segment.first = first, segment.count = count, segment.priority = candidate.priority,
  segment.faintness = candidate.faintness;
  segments.list[atomic_add(segments.totals[0].segments, 1)] = segment;
  const i64 last = i64(item) * kSlotSize + candidate.end - 1;
  for (int index = 0; index < count; ++index) {
    segments.hits[first + index] = candidates.hits[last - index];
    segments.rows[first + index] = candidates.rows[last - index];
  }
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
  const Segment piece = segments.list[first_segment + item];
  for (int index = 0; index < piece.count; ++index) {
    segments.hits[piece.first + index] = segments.hits[piece.source + index];
    segments.rows[piece.first + index] = segments.rows[piece.source + index];
  }
}

}  // namespace tpc
