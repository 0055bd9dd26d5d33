// Seeds among the free hits of a few rows, and the candidates that grow from them.
//
// A candidate may take any hit, and bids for it with its score. So a later and better one can take over a broken one.
#pragma once

#include "tpc/tracking/follower.h"

namespace tpc {

constexpr int kSeedRows = 7;     // It is followed through so many after its first two.
constexpr int kSlotSize = 160;   // The most hits of a candidate. It may meet a row again in another sector.
constexpr int kLeastHits = 10;   // Of a candidate, and of what is left of it.
constexpr int kMostSteps = 220;  // In one direction.
constexpr int kScoreShift = 20;  // A priority has the score above the bits that tell seeds apart.

struct Anchor {
  int hit, row;
};

struct Seed {
  Follower follower;
  u32 mark;  // A hash of its first cluster.
};

struct Candidate {
  u32 priority;    // 0 if it has failed.
  int first, end;  // In its slot, from the outside in.
  float faintness;
};

// One pass's candidates. Each has a slot for its hits and their rows.
struct Candidates {
  Span<Candidate> list;
  Span<int> hits;
  Span<u16> rows;
};

// One team for each of these rows.
O2FLOW_KERNEL(list_anchors, Team team, Span<const int> seed_rows, const ClusterRows& rows, const HitTable& table,
              Span<Anchor> anchors, Span<int> count) {
  O2FLOW_TEAM_LOCAL int first_place;
  const int row = seed_rows[team.item], first = rows.first_hit[row], end = rows.first_hit[row + 1];
  const int share = (end - first + team.size() - 1) / team.size();
  const int own_first = at_most(first + team.rank() * share, end), own_end = at_most(own_first + share, end);
  int free = 0, total;
  for (int hit = own_first; hit < own_end; ++hit) free += table.owners[hit] == 0;
  int place = team.sum_of_lower_ranks(free, total);
  if (team.rank() == 0) first_place = atomic_add(count[0], total);
  team.sync();
  for (int hit = own_first; hit < own_end; ++hit) {
    if (table.owners[hit] == 0) anchors[first_place + place++] = {hit, row};
  }
}

// Tries each free hit of the next row as the anchor's partner, and keeps the best.
O2FLOW_KERNEL(find_seeds, int item, Span<const Anchor> anchors, const Chamber& chamber, const ClusterRows& rows,
              const HitTable& table, Span<Seed> seeds, Span<int> count) {
  const Anchor anchor = anchors[item];
  const Cluster cluster = rows.at(anchor.row, anchor.hit);
  const int sector = anchor.row / kRowsPerSector, row = anchor.row % kRowsPerSector;
  const int time = int(cluster.time() >> kTickShift);
  const Hit first = table.hits[anchor.hit];
  const RowGeometry below = chamber.rows[row], above = chamber.rows[row + 1];
  const float gap = above.x - below.x, y = Follower::y_of(first, below, sector);
  const int reach = int(at_most(TUNE(17, 3.f) * gap * kTicksPerUnit / chamber.cm_per_bin, float(kWidestSearch)));

  Follower place{};
  place.sector = sector, place.row = row + 1, place.seed_time = time;
  place.measure_density(chamber, table, 1.f);
  float best_score = TUNE(18, 8.f);
  Seed best{};
  const Run near = table.around(anchor.row + 1, time - reach, time + reach);
  for (int index = near.first; index < near.end; ++index) {
    const Hit second = table.hits[index];
    if (!(magnitude(Follower::y_of(second, above, sector) - y) < TUNE(19, 2.5f) * gap)) continue;
    if (const int later = second.ticks_after(time); later < -reach || later > reach || table.owners[index]) continue;
    Follower follower = Follower::through(chamber, sector, row, time, first, second, place.log_density);
    float score = 0.f;
    for (int step = 0; step < kSeedRows && score > TUNE(20, -3.f) && follower.step(chamber, 1); ++step) {
      score += follower.attach<true>(chamber, table).gain;
    }
    if (score > best_score) best_score = score, best = {follower, 1};
  }
  if (!best.mark) return;
  best.mark = ((cluster.time() * 0x9e3779b1u ^ cluster.pad_widths) * 0x85ebca6bu ^ u32(anchor.row)) * 0xc2b2ae35u;
  seeds[atomic_add(count[0], 1)] = best;
}

// Outward to the track's end, and from there back over its whole length: the inner rows, which are the most crowded,
// are then met with all that the outer ones know. Either way ends where the score has been highest.
O2FLOW_KERNEL(follow_seeds, int item, Span<const Seed> seeds, const Chamber& chamber, const HitTable& table,
              const Candidates& candidates) {
  int* const hits = &candidates.hits[i64(item) * kSlotSize];
  u16* const rows = &candidates.rows[i64(item) * kSlotSize];
  Follower follower = seeds[item].follower, at_best = follower;
  float score = 0.f, best_score = 0.f, faintness = 0.f;
  int sense = 1, steps = 0, count = 0, count_at_best = 0;
  follower.guess_drift(chamber);
  for (;;) {
    if (steps % 4 == 0) follower.measure_density(chamber, table, 0.25f);
    const bool is_alive = steps < kMostSteps && count < kSlotSize && score > best_score - TUNE(21, 14.f);
    if (!(is_alive && follower.step(chamber, sense))) {
      if (sense < 0) break;
      follower = at_best;
      follower.widen(TUNE(22, 4.f));
      follower.guess_drift(chamber);
      sense = -1, steps = 0, score = best_score = 0.f;
    }
    ++steps;
    const Match match = follower.attach<false>(chamber, table);
    score += match.gain;
    if (sense > 0) {
      if (score > best_score) best_score = score, at_best = follower;
    } else if (match.hit >= 0) {
      hits[count] = match.hit, rows[count++] = u16(follower.sector_row());
      faintness += follower.faintness;
      if (score > best_score) best_score = score, count_at_best = count;
    }
  }
  const bool is_good = count_at_best >= kLeastHits && best_score > TUNE(23, 20.f);
  const u32 rank = u32(at_most(2.f * best_score, 4095.f));
  const u32 priority = is_good ? rank << kScoreShift | seeds[item].mark >> (32 - kScoreShift) : 0;
  candidates.list[item] = {priority, 0, count_at_best, faintness / float(at_least(count, 1))};
  for (int index = 0; is_good && index < count_at_best; ++index) atomic_max(table.owners[hits[index]], priority);
}

}  // namespace tpc
