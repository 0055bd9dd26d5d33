// Finds a frame's vertices one after the other. Each starts where the tracks gather that those so far explain badly,
// is fitted together with its nearest neighbour, and stays if the frame's tracks become much likelier with it.
#pragma once

#include "barrel/primary/candidate.h"

namespace barrel {

// Seeds. A track's surprise is how much likelier it would be with a seed on it, and its vote the logarithm of that.
constexpr int kVoters = 256;
constexpr float kSeedSize = 3.f, kLeastSurprise = 3.f, kLeastVotes = 8.f, kVoteUnit = 16.f;
constexpr float kSeedSpacing = 0.005f;  // cm; no place is tried twice, which bounds the work.
constexpr float kSplitChi2 = 4.f;       // Of a vertex's excess width in z, for two to be tried.

// The gain in log likelihood that a vertex needs. It is the logarithm of how rarely one lies within its own error.
constexpr float kLeastGain = 8.f;
constexpr float kGainPerNeighbour = 0.01f;  // More for each track near by, since the model is not exact.
constexpr float kSisterShare = 0.3f;        // Of the halo's tracks, those whose sister passes close by.

constexpr float kNeighbourhood = 0.15f, kLeastGap = 0.005f;  // cm
constexpr float kGapChi2 = 25.f;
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
    return to_int(kVoteUnit * at_least(surprise[voter] - weight[voter] * square(z[voter] - at), 0.f));
  }
};

struct Seed {
  int row, voters;  // The track on which it lies, or -1.
  float z;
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

  // A place needs the votes of two tracks.
  O2FLOW_FN Seed elect(Voters& voters) const {
    for (bool are_all = false; !are_all;) {
      const int count = choose(voters, are_all);
      i64 best = 0;
      for (int own = team.rank(); own < count; own += team.size()) {
        int votes = 0;
        for (int voter = 0; voter < count; ++voter) votes += voters.votes(voter, voters.z[own]);
        if (votes > voters.votes(own, voters.z[own])) best = at_least(best, i64(votes) * kVoters + own);
      }
      best = team.max(best);
      if (best >= i64(kVoteUnit * kLeastVotes) * kVoters)
        return {voters.row[best % kVoters], count, voters.z[best % kVoters]};
      for (int voter = team.rank(); voter < count; voter += team.size()) standings[voters.row[voter]].may_vote = 0;
      team.sync();
    }
    return {-1, 0, 0.f};
  }

  O2FLOW_FN void reject(const Seed& seed, const Voters& voters) const {
    each_track([&](int, const Line& line, Standing& standing) {
      if (magnitude(line.z - seed.z) < kSeedSpacing) standing.may_vote = 0;
    });
    team.sync();
    for (int voter = team.rank(); voter < seed.voters; voter += team.size()) {
      if (voters.votes(voter, seed.z) > 0) standings[voters.row[voter]].may_vote = 0;
    }
  }

  // If the new vertex's tracks spread more in z than their errors allow, it returns how far off two would lie.
  O2FLOW_FN float accept(const Candidate (&pair)[2], const Candidate& neighbour, float seed_z) const {
    constexpr float kBend = (kTail + 4.f) / (kTail + 2.f);  // From the density's second derivative.
    i64 sums[2] = {};
    each_track([&](int, const Line& line, Standing& standing) {
      const Miss miss(line, pair[0].at);
      const Density density = pair[0].density(line, miss);
      standing.density = beside(pair[1], neighbour, line, standing) + density.total();
      standing.may_vote =
          standing.may_vote && magnitude(line.z - seed_z) > kSeedSpacing && surprise(line, standing) > kLeastSurprise;
      const float share = density.core / standing.density, weight = density.weight * square(kFitUnit) * line.weight[2];
      sums[0] += to_fixed_point(share * weight * (kBend * weight * square(miss.z * (1.f / kFitUnit)) - 1.f));
      sums[1] += to_fixed_point(share * weight * weight);
    });
    team.sum_each(sums);
    const float excess = float(from_fixed_point(sums[0])), norm = float(from_fixed_point(sums[1]));
    const bool is_wide = excess > 0.f && square(excess) > 2.f * norm * (kSplitChi2 + kGainPerNeighbour * pair[0].size);
    return is_wide && pair[0].size > 4.f ? kFitUnit * at_most(square_root(2.f * excess / norm), 3.f) : 0.f;
  }

  // The density of all but the seed, once its neighbour has moved.
  O2FLOW_FN static float beside(const Candidate& moved, const Candidate& neighbour, const Line& line,
                                const Standing& standing) {
    if (neighbour.size == 0.f) return standing.density;
    return at_least(standing.density - neighbour.total_density(line), line.orphan) + moved.total_density(line);
  }

  // One round of expectation and maximisation for `own`. Returns how much it has changed.
  O2FLOW_FN float improve(Candidate& own, const Candidate& other, const Candidate& neighbour, float blur) const {
    FitSums sums;
    each_track([&](int, const Line& line, const Standing& standing) {
      if (square(line.z - own.at[2]) > 200.f * (1.f / line.weight[2] + beam.variance_x)) return;
      const Miss miss(line, own.at);
      const Density density = own.density(line, miss, blur);
      const float others = beside(other, neighbour, line, standing);
      sums.add(line, miss, density.core / (density.total() + others), density.weight);
    });
    const float size = own.size;
    sums.give_to(team, own);
    return own.step(beam) + square(own.size - size) / (1.f + size);
  }

  // Fits the seed and its neighbour, which are the pair. Returns the gain in log likelihood.
  O2FLOW_FN float try_out(Candidate (&pair)[2], const Candidate& neighbour, float blur) const {
    for (int round = 0; round < kMostFitRounds && pair[0].size > 1.f; ++round) {
      float change = 0.f;
      O2FLOW_KEEP_LOOP
      for (int turn = 0; turn < 2; ++turn) {
        if (pair[0].size > 0.f) change += improve(pair[0], pair[1], neighbour, turn ? 0.f : blur);
        const Candidate swapped = pair[0];
        pair[0] = pair[1], pair[1] = swapped;
      }
      if (blur == 0.f && change < 0.3f + 0.03f * pair[0].size) break;  // The final fit does the rest.
      const Symmetric cov = pair[0].covariance(beam);
      const float error2 = square(kFitUnit) * (cov.lower[0] + cov.lower[2]);
      blur = round < 3 && blur > square(kLooseBeam) * 2.f ? at_most(0.25f * blur, error2) : 0.f;
    }
    if (!(pair[0].size > 1.f)) return 0.f;
    i64 gain = 0;
    each_track([&](int, const Line& line, const Standing& standing) {
      const float density = beside(pair[1], neighbour, line, standing) + pair[0].total_density(line);
      gain += to_fixed_point(logarithm(density / standing.density));
    });
    return float(from_fixed_point(team.sum(gain))) - (pair[0].size + pair[1].size - neighbour.size);
  }
};

// Or -1.
O2FLOW_FN int nearest_to(float z, const Candidate* found, int count) {
  int nearest = -1;
  float distance = kNeighbourhood;
  for (int other = 0; other < count; ++other) {
    if (const float apart = magnitude(found[other].at[2] - z); apart < distance) distance = apart, nearest = other;
  }
  return nearest;
}

// Chips that are out of place divide a collision's tracks into groups. The misses across the beam show by how much.
O2FLOW_FN bool are_apart(const Candidate (&pair)[2], const Candidate& one) {
  const float misplacement2 = (1.f - one.inverse_scale) * square(kFitUnit) * one.size / one.information.lower[5];
  return pair[1].size > 1.f && square(pair[0].at[2] - pair[1].at[2]) > square(kLeastGap) + kGapChi2 * misplacement2;
}

// What two tracks like this one would gain as the daughters of a decay from a known vertex, which look like a new one.
O2FLOW_FN float gain_of_sisters(const Line& line, const Standing& standing) {
  return logarithm(1.f + kSisterShare * line.core * (standing.density - line.orphan) / square(standing.density));
}

// A frame's candidates go to half the row of its first track, where there is room for one in two tracks.
O2FLOW_KERNEL(find_candidates, Team team, const Tracks& tracks, Span<const Line> lines, Span<const Beam> rough,
              Span<Standing> standings, Span<Candidate> room, Span<int> counts) {
  O2FLOW_TEAM_LOCAL Voters voters;
  const int first = tracks.frame_starts[team.item], end = tracks.frame_starts[team.item + 1];
  const Beam beam{0.f, 0.f, rough[0].variance_x, rough[0].variance_y};
  const FrameSearch search{team, first, end, lines.data, standings.data, beam};
  for (int row = first + team.rank(); row < end; row += team.size()) {
    standings[row] = {lines[row].orphan, lines[row].may_contribute};
  }
  team.sync();
  Candidate* const found = room.data + first / 2;
  int count = 0;
  float half_gap = 0.f;  // If the last candidate seems to be two.
  while (count < (end - first) / 2) {
    const bool splits = half_gap > 0.f;
    const Seed seed = splits ? Seed{} : search.elect(voters);
    if (!splits && seed.row < 0) break;
    const int nearest = splits ? count - 1 : nearest_to(seed.z, found, count);
    const Candidate neighbour = nearest < 0 ? Candidate{} : found[nearest];
    Candidate pair[2] = {neighbour, neighbour};
    float least_gain = kLeastGain;
    if (splits) {
      pair[0].at[2] += half_gap, pair[1].at[2] -= half_gap;
      pair[0].size = pair[1].size = 0.5f * neighbour.size;
    } else {
      const Line& line = lines[seed.row];
      pair[0] = {{0.f, 0.f, seed.z}, kSeedSize, 1.f, line.time, line.time_range, team.item, {}, {}};
      least_gain += gain_of_sisters(line, standings[seed.row]);
    }
    const float gain = search.try_out(pair, neighbour, splits ? 0.f : beam.variance_x);
    if (nearest >= 0) least_gain += kGainPerNeighbour * (pair[0].size + pair[1].size);
    const bool is_kept = gain > least_gain && (nearest < 0 || are_apart(pair, neighbour));
    team.sync();
    half_gap = is_kept ? search.accept(pair, neighbour, splits ? pair[0].at[2] : seed.z) : 0.f;
    if (splits) half_gap = 0.f;
    if (is_kept && team.rank() == 0) {
      found[count] = pair[0];
      if (nearest >= 0) found[nearest] = pair[1];
    }
    count += is_kept;
    if (!is_kept && !splits) search.reject(seed, voters);
    team.sync();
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
