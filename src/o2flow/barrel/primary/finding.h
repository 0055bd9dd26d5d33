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
constexpr float kGapChi2 = 25.f, kFarChi2 = 200.f;
constexpr int kMostFitRounds = 12;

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
  const Tracks& tracks;
  Table<const Line> lines;
  float* densities;  // Of each track, with all vertices so far.
  float* surprises;  // 0 if it may not vote.
  Beam beam;         // Around 0.

  // Calls work(rows, may_contribute, lines, densities).
  template <class Work>
  O2FLOW_FN void each_track(Work work) const {
    for_each_run(team, tracks, team.item, team.item + 1, [&](Run rows, Mask is_real) {
      const Lines line = lines_at(tracks, lines, rows);
      work(rows, is_real && line.may_contribute != 0, line, load_items(densities, rows));
    });
  }

  O2FLOW_FN void note(Run rows, Mask may_vote, const Lines& line, Floats density) const {
    const Floats variance = 1.f / line.weight[0] + beam.variance_x;
    const Floats tail = 1.f / (1.f + square(line.left) / (variance * kTail));
    const Floats surprise =
        kSeedSize * line.core * square(square(tail)) / (square_root(variance * line.weight[0]) * density);
    store_items(densities, rows, density);
    store_items(surprises, rows, where(may_vote && surprise > kLeastSurprise, surprise, 0.f));
  }

  O2FLOW_FN void begin() const {
    for_each_run(team, tracks, team.item, team.item + 1, [&](Run rows, Mask) {
      const Lines line = lines_at(tracks, lines, rows);
      note(rows, line.may_contribute != 0, line, line.orphan);
    });
    team.sync();
  }

  // An even sample of those that may vote. Returns its size.
  O2FLOW_FN int choose(Voters& voters, bool& are_all) const {
    const int first = tracks.frame_starts[team.item], end = tracks.frame_starts[team.item + 1];
    const int length = (end - first + team.size() - 1) / team.size();
    const int from = at_most(first + team.rank() * length, end), to = at_most(from + length, end);
    int own = 0, total;
    for (int row = from; row < to; ++row) own += surprises[row] > 0.f;
    int place = team.sum_of_lower_ranks(own, total);
    const int stride = at_least((total + kVoters - 1) / kVoters, 1);
    for (int row = from, voter = (place + stride - 1) / stride; row < to; ++row) {
      if (surprises[row] == 0.f || place++ != voter * stride) continue;
      const Line line = lines.load_row(row);
      voters.row[voter] = row, voters.z[voter] = line.z;
      voters.weight[voter] = 0.3f / (1.f / line.weight[2] + beam.variance_x * square(line.slope));
      voters.surprise[voter++] = logarithm(1.f + surprises[row]);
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
      for (int voter = team.rank(); voter < count; voter += team.size()) surprises[voters.row[voter]] = 0.f;
      team.sync();
    }
    return {-1, 0, 0.f};
  }

  O2FLOW_FN void reject(const Seed& seed, const Voters& voters) const {
    each_track([&](Run rows, Mask, const Lines& line, Floats) {
      store_items(surprises, rows, where(magnitude(line.z - seed.z) > kSeedSpacing, load_items(surprises, rows), 0.f));
    });
    team.sync();
    for (int voter = team.rank(); voter < seed.voters; voter += team.size()) {
      if (voters.votes(voter, seed.z) > 0) surprises[voters.row[voter]] = 0.f;
    }
  }

  // If the new vertex's tracks spread more in z than their errors allow, it returns how far off two would lie.
  O2FLOW_FN float accept(const Candidate (&pair)[2], const Candidate& neighbour, float seed_z) const {
    constexpr float kBend = (kTail + 4.f) / (kTail + 2.f);  // From the density's second derivative.
    Sums<2> sums;
    each_track([&](Run rows, Mask lanes, const Lines& line, Floats before) {
      const Miss miss(line, pair[0].at);
      const Density density = pair[0].density(line, miss);
      const Floats after = beside(pair[1], neighbour, line, before) + density.total();
      note(rows, load_items(surprises, rows) > 0.f && magnitude(line.z - seed_z) > kSeedSpacing, line, after);
      const Floats weight = density.weight * square(kFitUnit) * line.weight[2], own = weight * density.core / after;
      sums.add(lanes, {own * (kBend * weight * square(miss.z * (1.f / kFitUnit)) - 1.f), own * weight});
    });
    sums.close(team);
    const float excess = sums.totals[0], norm = sums.totals[1];
    const bool is_wide = excess > 0.f && square(excess) > 2.f * norm * (kSplitChi2 + kGainPerNeighbour * pair[0].size);
    return is_wide && pair[0].size > 4.f ? kFitUnit * at_most(square_root(2.f * excess / norm), 3.f) : 0.f;
  }

  // The density of all but the seed, once its neighbour has moved.
  O2FLOW_FN static Floats beside(const Candidate& moved, const Candidate& neighbour, const Lines& line, Floats before) {
    if (neighbour.size == 0.f) return before;
    return at_least(before - neighbour.total_density(line), line.orphan) + moved.total_density(line);
  }

  // One round of expectation and maximisation for `own`. Returns how much it has changed.
  O2FLOW_FN float improve(Candidate& own, const Candidate& other, const Candidate& neighbour, float blur) const {
    FitSums sums;
    each_track([&](Run, Mask lanes, const Lines& line, Floats before) {
      const Miss miss(line, own.at);
      lanes = lanes && miss.chi2 < kFarChi2 * (1.f + beam.variance_x * line.weight[0]);
      if (!any_lane(lanes)) return;
      const Density density = own.density(line, miss, blur);
      sums.add(lanes, line, miss, density.core / (density.total() + beside(other, neighbour, line, before)),
               density.weight);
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
    Sums<1> gain;
    each_track([&](Run, Mask lanes, const Lines& line, Floats before) {
      gain.add(lanes, {logarithm((beside(pair[1], neighbour, line, before) + pair[0].total_density(line)) / before)});
    });
    gain.close(team);
    return gain.totals[0] - (pair[0].size + pair[1].size - neighbour.size);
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
O2FLOW_FN float gain_of_sisters(const Line& line, float density) {
  return logarithm(1.f + kSisterShare * line.core * (density - line.orphan) / square(density));
}

// A frame's candidates go to half the row of its first track, where there is room for one in two tracks.
O2FLOW_KERNEL(find_candidates, Team team, const Tracks& tracks, Table<const Line> lines, Span<const Beam> rough,
              Span<float> densities, Span<float> surprises, Span<Candidate> room, Span<int> counts) {
  O2FLOW_TEAM_LOCAL Voters voters;
  const int first = tracks.frame_starts[team.item], end = tracks.frame_starts[team.item + 1];
  const Beam beam{0.f, 0.f, rough[0].variance_x, rough[0].variance_y};
  const FrameSearch search{team, tracks, lines, densities.data, surprises.data, beam};
  search.begin();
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
      const Line line = lines.load_row(seed.row);
      pair[0] = {{0.f, 0.f, seed.z}, kSeedSize, 1.f, line.time, line.time_range, team.item, {}, {}};
      least_gain += gain_of_sisters(line, densities[seed.row]);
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
