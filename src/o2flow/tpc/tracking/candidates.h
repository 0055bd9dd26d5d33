// Candidates grow from seeds: outward to the track's end, and from there back over its whole length. So the inner rows,
// which are the most crowded, are met with all that the outer ones know. Either way ends where the score was highest.
//
// A candidate may take any hit, and bids for it with its score. So a later and better one can take over a broken one.
#pragma once

#include "tpc/tracking/seeds.h"
#include "tpc/tracking/track_lanes.h"

namespace tpc {

constexpr int kSlotSize = 160;        // The most hits of a candidate. It may meet a row again in another sector.
constexpr int kLeastHits = 10;        // Of a candidate, and of what is left of it.
constexpr int kMostSteps = 220;       // In one direction.
constexpr int kScoreShift = 19;       // A priority has the score above the bits that tell seeds apart.
constexpr float kMostSetback = 14.f;  // Of the score, from its highest: six rows without a hit.
constexpr float kCandidateScore = 20.f;
constexpr float kWidening = 4.f;  // Of the covariance at the outer end, since the way back meets the same hits.

struct Candidate {
  int priority;    // 0 if it has failed.
  int first, end;  // In its slot, from the outside in.
  float faintness;
};

template <class I>
struct alignas(16) alignas(I) FourOf {
  I addresses[4];
};

// One pass's candidates. Each has a slot for the addresses of its hits.
struct Candidates {
  Span<Candidate> list;
  Span<int> addresses;

  O2FLOW_FN int* slot(int item) const { return &addresses[i64(item) * kSlotSize]; }
};

struct Seeds {
  Span<const Pair> pairs;
  Span<const int> list;              // Of pairs.
  Span<PausedOf<float>> outer_ends;  // For each of those.
  Span<int> taken;                   // By either kernel, from 0.
};

template <class To, class From>
O2FLOW_FN To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

struct Progress {
  Floats score, best_score;
  Ints steps;

  O2FLOW_FN Mask has_hope() const { return steps < kMostSteps && score > best_score - kMostSetback; }

  // Returns whether the score has never been higher.
  O2FLOW_FN Mask add(Mask lanes, Floats gain) {
    steps += 1, score += gain;
    const Mask is_best = lanes && score > best_score;
    best_score = where(is_best, score, best_score);
    return is_best;
  }
};

O2FLOW_KERNEL_ON_LANES(follow_outward, Run, const Seeds& seeds, const Chamber& chamber, const HitTable& table) {
  Follower follower{}, at_best{};
  Progress progress{};
  const auto start = [&](Mask is_fresh, Ints item) {
    assign_where(is_fresh, follower,
                 Follower::through(chamber, table, seeds.pairs.data, gather(seeds.list.data, item)));
    assign_where(is_fresh, progress, {0.f, -1e30f, 0});
  };
  keep_lanes_busy(seeds.taken[0], int(seeds.list.size), start, [&](Mask is_busy, Ints item) {
    change_where(is_busy && progress.steps == kSeedRows, follower, [&](Follower& own) { own.guess_drift(chamber); });
    const Mask goes_on = follower.step(chamber, is_busy && progress.has_hope(), 1);
    const Match match = follower.attach(chamber, table, goes_on, goes_on && progress.steps < kSeedRows);
    assign_where(progress.add(goes_on, match.gain), at_best, follower);
    if (const Mask ends = is_busy && !goes_on; any_lane(ends)) {
      const auto paused = same_bits<PausedOf<Floats>>(at_best);
      each_lane(ends, [&](Own own) { seeds.outer_ends[own(item)] = own(paused); });
    }
    return goes_on;
  });
}

O2FLOW_KERNEL_ON_LANES(follow_inward, Run, const Seeds& seeds, const Chamber& chamber, const HitTable& table,
                       const Candidates& candidates) {
  Follower follower{};
  Progress progress{};
  struct {
    Ints count, count_at_best;
    Floats faintness;
  } tally{};
  FourOf<Ints> unstored{};  // Scattered stores cost a GPU the same whatever their size.
  const auto start = [&](Mask is_fresh, Ints item) {
    Follower resumed = same_bits<Follower>(gather(static_cast<const PausedOf<float>*>(seeds.outer_ends.data), item));
    resumed.widen(kWidening);
    resumed.guess_drift(chamber);
    assign_where(is_fresh, follower, resumed);
    assign_where(is_fresh, progress, {0.f, 0.f, 0});
    assign_where(is_fresh, tally, {0, 0, 0.f});
  };
  keep_lanes_busy(seeds.taken[1], int(seeds.list.size), start, [&](Mask is_busy, Ints item) {
    const Match match = follower.attach(chamber, table, is_busy, false);
    const Mask has_hit = is_busy && match.hit >= 0;
    const Ints row = follower.sector_row(), last = tally.count & 3;
    const Ints address = row << kPlaceBits | (match.hit - gather(table.first_hit.data, row));
    O2FLOW_UNROLL
    for (int place = 0; place < 4; ++place)
      unstored.addresses[place] = where(last == place, address, unstored.addresses[place]);
    tally.count += to_int(has_hit), tally.faintness += where(has_hit, follower.faintness, 0.f);
    tally.count_at_best = where(progress.add(has_hit, match.gain), tally.count, tally.count_at_best);
    const Mask goes_on = follower.step(chamber, is_busy && progress.has_hope() && tally.count < kSlotSize, -1);
    each_lane((has_hit && last == 3) || (is_busy && !goes_on && (tally.count & 3) != 0), [&](Own own) {
      FourOf<int>& target = reinterpret_cast<FourOf<int>*>(candidates.slot(own(item)))[(own(tally.count) - 1) / 4];
      target = {{own(unstored.addresses[0]), own(unstored.addresses[1]), own(unstored.addresses[2]),
                 own(unstored.addresses[3])}};
    });
    each_lane(is_busy && !goes_on, [&](Own own) {
      const bool is_good = own(tally.count_at_best) >= kLeastHits && own(progress.best_score) > kCandidateScore;
      const int rank = is_good ? int(at_most(2.f * own(progress.best_score), 4095.f)) : 0;
      const float faintness = own(tally.faintness) / float(at_least(own(tally.count), 1));
      candidates.list[own(item)] = {rank << kScoreShift, 0, own(tally.count_at_best), faintness};
    });
    return goes_on;
  });
}

// Equal scores are told apart by a hash of the anchor, which no cut in time can change.
O2FLOW_KERNEL(mark_candidates, int item, const Seeds& seeds, const HitTable& table, const Candidates& candidates) {
  const Pair pair = seeds.pairs[seeds.list[item]];
  const u32 hash =
      ((u32(pair.time) * 0x9e3779b1u ^ u32(table.hits[pair.anchor])) * 0x85ebca6bu ^ u32(pair.row)) * 0xc2b2ae35u;
  if (int& priority = candidates.list[item].priority) priority |= int(hash >> (32 - kScoreShift));
}

O2FLOW_KERNEL_ON_LANES(bid_for_hits, Run run, const Candidates& candidates, const HitTable& table) {
  for_each_track(run, [&](int item) {
    const Candidate candidate = candidates.list[item];
    const Run hits{0, candidate.priority ? candidate.end : 0};
    const auto owner = [&](int index) -> int& {
      return table.owners[index_at(candidates.slot(item)[index], table.first_hit)];
    };
    // A CPU's atomic instructions would wait for memory one after the other.
    each_item(hits, [&](int index) { prefetch_to_write(&owner(index)); });
    each_item(hits, [&](int index) { atomic_max(owner(index), candidate.priority); });
  });
}

}  // namespace tpc
