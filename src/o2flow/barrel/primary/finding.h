// Finds a frame's vertices one after the other. Each starts where the tracks gather that those so far explain badly,
// is fitted together with its nearest neighbour, and stays if the frame's tracks become much likelier with it.
#pragma once

#include "barrel/primary/candidate.h"

namespace barrel {

constexpr int kVoters = 256;                // At most so many tracks choose the next seed.
constexpr float kSeedSize = 3.f;            // tracks
constexpr float kLeastSurprise = 3.f;       // A voter would be so much likelier with a seed on it.
constexpr float kLeastVotes = 8.f;          // The logarithm of that, summed over a seed's voters.
constexpr float kLeastGain = 9.f;           // In the log likelihood: how rare vertices are, to their precision.
constexpr float kGainPerNeighbour = 0.01f;  // More for each track near by, since the model is not exact.
constexpr float kSisterShare = 0.3f;     // Of the halo's tracks, those of a decay whose other daughter passes close by.
constexpr float kNeighbourhood = 0.15f;  // cm
constexpr float kSeedSpacing = 0.005f;   // cm; no place is tried twice, which bounds the work.
constexpr int kMostFitRounds = 12;

// What the search knows of a track.
struct Standing {
  float density;  // With all vertices so far.
  int may_vote;
};

struct Voters {
  float z[kVoters], weight[kVoters], surprise[kVoters];
  int row[kVoters];

  O2FLOW_FN int votes(int voter, float at) const {
    return to_int(16.f * at_least(surprise[voter] - weight[voter] * square(z[voter] - at), 0.f));
  }
};

struct FrameSearch {
  Team team;
  int first, end;
  const Line* lines;
  Standing* standings;
  Beam beam;  // Around 0.

  template <class Work>
  O2FLOW_FN void each_track(Work work) const {
    for (int row = first + team.rank(); row < end; row += team.size()) {
      if (lines[row].may_contribute) work(row, lines[row], standings[row]);
    }
  }

  O2FLOW_FN float surprise(const Line& line, const Standing& standing) const {
    const float variance = 1.f / line.weight[0] + beam.variance_x;
    const float tail = 1.f / (1.f + square(line.left) / (variance * kTail));
    return kSeedSize * line.core * square(square(tail)) / (square_root(variance * line.weight[0]) * standing.density);
  }

  // An even sample of those that may vote. Returns its size.
  O2FLOW_FN int choose(Voters& voters, bool& are_all) const {
    const int length = (end - first + team.size() - 1) / team.size();
    const int from = at_most(first + team.rank() * length, end), to = at_most(from + length, end);
    int own = 0, total;
    for (int row = from; row < to; ++row) own += standings[row].may_vote;
    int place = team.sum_of_lower_ranks(own, total);
    const int stride = at_least((total + kVoters - 1) / kVoters, 1);
    for (int row = from; row < to; ++row) {
      if (!standings[row].may_vote || place++ % stride) continue;
      const Line& line = lines[row];
      const int voter = (place - 1) / stride;
      voters.row[voter] = row, voters.z[voter] = line.z;
      voters.weight[voter] = 0.3f / (1.f / line.weight[2] + beam.variance_x * square(line.slope));
      voters.surprise[voter] = logarithm(1.f + surprise(line, standings[row]));
    }
    team.sync();
    are_all = stride == 1;
    return (total + stride - 1) / stride;
  }

  // The density without `neighbour`.
  O2FLOW_FN static float rest(const Line& line, const Standing& standing, const Candidate& neighbour) {
    return neighbour.size > 0.f ? at_least(standing.density - neighbour.total_density(line), line.orphan)
                                : standing.density;
  }

  // One round of expectation and maximisation for `own`. Returns how much it has changed.
  O2FLOW_FN float improve(Candidate& own, const Candidate& other, const Candidate& neighbour, float blur) const {
    FitSums sums;
    each_track([&](int, const Line& line, const Standing& standing) {
      if (square(line.z - own.at[2]) > 200.f * (1.f / line.weight[2] + beam.variance_x)) return;
      const Miss miss(line, own.at);
      const Density density = own.density(line, miss, blur);
      const float others = rest(line, standing, neighbour) + (other.size > 0.f ? other.total_density(line) : 0.f);
      sums.add(line, miss, density.core / (density.total() + others), density.weight);
    });
    const float size = own.size;
    sums.give_to(team, own);
    return own.step(beam) + square(own.size - size) / (1.f + size);
  }

  // Fits the seed, and `moved`, which starts as its neighbour. Returns the gain in log likelihood.
  O2FLOW_FN float try_out(Candidate (&pair)[2], const Candidate& neighbour) const {
    float blur = beam.variance_x;
    for (int round = 0; round < kMostFitRounds && pair[0].size > 1.f; ++round) {
      float change = 0.f;
      O2FLOW_KEEP_LOOP
      for (int turn = 0; turn < 2; ++turn) {
        if (pair[0].size > 0.f) change += improve(pair[0], pair[1], neighbour, turn ? 0.f : blur);
        const Candidate swapped = pair[0];
        pair[0] = pair[1], pair[1] = swapped;
      }
      if (blur == 0.f && change < 0.3f) break;
      const Symmetric cov = pair[0].covariance(beam);
      const float error2 = square(kFitUnit) * (cov.lower[0] + cov.lower[2]);
      blur = round < 3 && blur > square(kLooseBeam) * 2.f ? at_most(0.25f * blur, error2) : 0.f;
    }
    if (!(pair[0].size > 1.f)) return 0.f;
    i64 gain = 0;
    each_track([&](int, const Line& line, const Standing& standing) {
      gain += to_fixed_point(logarithm(density_with(pair, neighbour, line, standing) / standing.density));
    });
    return float(from_fixed_point(team.sum(gain))) - (pair[0].size + pair[1].size - neighbour.size);
  }

  O2FLOW_FN static float density_with(const Candidate (&pair)[2], const Candidate& neighbour, const Line& line,
                                      const Standing& standing) {
    const float moved = pair[1].size > 0.f ? pair[1].total_density(line) : 0.f;
    return rest(line, standing, neighbour) + pair[0].total_density(line) + moved;
  }
};

// What two tracks like this one would gain as the daughters of a decay from a known vertex, which look like a new one.
O2FLOW_FN float gain_of_sisters(const Line& line, const Standing& standing) {
  return logarithm(1.f + kSisterShare * line.core * (standing.density - line.orphan) / square(standing.density));
}

// A frame's candidates go to half the row of its first track, where there is room for one in two tracks.
O2FLOW_KERNEL(find_candidates, Team team, const Tracks& tracks, Span<const Line> lines, Span<const Beam> rough,
              Span<Standing> standings, Span<Candidate> room, Span<int> counts) {
  O2FLOW_TEAM_LOCAL Voters voters;
  const int first = tracks.frame_starts[team.item], end = tracks.frame_starts[team.item + 1];
  const FrameSearch search{team,       first,          end,
                           lines.data, standings.data, {0.f, 0.f, rough[0].variance_x, rough[0].variance_y}};
  for (int row = first + team.rank(); row < end; row += team.size()) {
    standings[row] = {lines[row].orphan, lines[row].may_contribute};
  }
  Candidate* const found = room.data + first / 2;
  int count = 0;
  while (count < (end - first) / 2) {
    team.sync();
    bool are_all;
    const int n_voters = search.choose(voters, are_all);
    i64 best = 0;
    for (int own = team.rank(); own < n_voters; own += team.size()) {
      int votes = 0;
      for (int voter = 0; voter < n_voters; ++voter) votes += voters.votes(voter, voters.z[own]);
      if (votes > voters.votes(own, voters.z[own])) best = at_least(best, i64(votes) * kVoters + own);
    }
    best = team.max(best);
    const bool has_seed = best >= i64(16.f * kLeastVotes) * kVoters;
    if (!has_seed && are_all) break;
    const float z = voters.z[best % kVoters];
    bool is_kept = false;
    if (has_seed) {
      int nearest = -1;
      float distance = kNeighbourhood;
      for (int other = 0; other < count; ++other) {
        if (const float apart = magnitude(found[other].at[2] - z); apart < distance) distance = apart, nearest = other;
      }
      const Candidate neighbour = nearest < 0 ? Candidate{} : found[nearest];
      const Line& seed = lines[voters.row[best % kVoters]];
      Candidate pair[2] = {{{0.f, 0.f, z}, kSeedSize, 1.f, seed.time, seed.time_range, team.item, {}, {}}, neighbour};
      const float gain = search.try_out(pair, neighbour) - gain_of_sisters(seed, standings[voters.row[best % kVoters]]);
      is_kept = gain > kLeastGain + kGainPerNeighbour * (nearest < 0 ? 0.f : pair[0].size + pair[1].size) &&
                (nearest < 0 || pair[1].size > 1.f);
      team.sync();
      search.each_track([&](int, const Line& line, Standing& standing) {
        if (is_kept) standing.density = FrameSearch::density_with(pair, neighbour, line, standing);
        if (standing.may_vote) {
          standing.may_vote = magnitude(line.z - z) > kSeedSpacing && search.surprise(line, standing) > kLeastSurprise;
        }
      });
      if (is_kept && team.rank() == 0) {
        found[count] = pair[0];
        if (nearest >= 0) found[nearest] = pair[1];
      }
      count += is_kept;
      team.sync();
    }
    for (int voter = team.rank(); voter < n_voters && !is_kept; voter += team.size()) {
      if (!has_seed || voters.votes(voter, z) > 0) standings[voters.row[voter]].may_vote = 0;
    }
  }
  if (team.rank() == 0) counts[team.item] = count;
}

// `starts` are the scanned counts.
O2FLOW_KERNEL(gather_candidates, int frame, const Tracks& tracks, Span<const Candidate> room, Span<const int> starts,
              Span<Candidate> candidates) {
  const Candidate* const found = room.data + tracks.frame_starts[frame] / 2;
  for (int row = starts[frame]; row < starts[frame + 1]; ++row) candidates[row] = found[row - starts[frame]];
}

}  // namespace barrel
