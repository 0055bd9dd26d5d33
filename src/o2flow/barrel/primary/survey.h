// What the candidates of a whole timeframe tell together: the luminous region, and which are halves of one collision
// whose signals fall into two frames.
#pragma once

#include "barrel/primary/candidate.h"

namespace barrel {

constexpr float kUsualBeamWidth = 0.005f, kNarrowestBeam = 0.0005f;  // cm
constexpr float kBeamPrior = 2.f;        // What is expected of the beam counts for so many vertices.
constexpr float kLeastSurveySize = 4.f;  // tracks
constexpr int kSurveyRounds = 12;
constexpr float kMostTwinChi2 = 25.f;
constexpr float kChanceReach = 0.5f;          // cm; pairs within this tell how many coincide by chance.
constexpr float kLeastTwinShare = 3e-4f;      // Of the vertices.
constexpr float kUsualVertexDensity = 0.05f;  // In a frame and a cm.

struct Candidates {
  Span<Candidate> all;
  Span<const int> frame_starts;

  O2FLOW_FN int frames() const { return int(frame_starts.size) - 1; }
  O2FLOW_FN Run of_frames(int first, int end) const {
    return {frame_starts[at_least(first, 0)], frame_starts[at_most(end, frames())]};
  }
};

// How far two ranges of time overlap: 1 if they do, 0 if they just touch, and else -1.
template <class Timed>
O2FLOW_FN auto overlap(const Timed& a, const Candidate& b) {
  using F = decltype(a.time);
  const F gap = magnitude(a.time - b.time) - (a.time_range + b.time_range);
  const F margin = 0.05f * at_most(a.time_range, F(b.time_range));
  return to_int(gap < -margin) - to_int(gap > margin);
}

// Where a candidate's tracks alone put it, along x and y.
struct FreePosition {
  float at[2], variance[2];
};

// A candidate's likeliest other half in the next frame.
struct Twin {
  int row;      // Or -1.
  float odds;   // The density of their distance in z, with a factor for how well x and y agree. In 1/cm.
  float width;  // The error of that distance.
  int near;     // How many of that frame lie within kChanceReach.
};

// The beam along one axis, from the rough one.
struct BeamAxis {
  float mean, width2;
  float weight;  // Of the mean, in perfectly measured vertices.

  // A vertex's weight in the mean.
  O2FLOW_FN float share(float at, float variance) const {
    const float chi2 = square(at - mean) / (width2 + variance + width2 / weight);
    return width2 / (width2 + variance) * at_most(1.f, square(9.f / chi2));
  }
};

struct Survey {
  BeamAxis axes[2];
  float twin_odds;  // The share of vertices that have a twin, over the density of those that have none. In cm.

  // For this vertex, whose own tracks must not count twice.
  O2FLOW_FN Beam constraint(const FreePosition& own, const PrimaryCuts& cuts) const {
    float mean[2], variance[2];
    for (int axis = 0; axis < 2; ++axis) {
      const BeamAxis& beam = axes[axis];
      const float share = beam.share(own.at[axis], own.variance[axis]), rest = at_least(beam.weight - share, 1e-4f);
      mean[axis] = rest > 0.1f ? beam.mean - share * (own.at[axis] - beam.mean) / rest : beam.mean;
      variance[axis] = cuts.uses_beam ? beam.width2 * (1.f + 1.f / rest) + cuts.extra_beam_variance : 1e4f;
      // A vertex that is clearly off the beam, such as one on gas, is not pulled to it.
      variance[axis] = at_least(variance[axis], square(own.at[axis] - mean[axis]) * (1.f / 16) - own.variance[axis]);
    }
    return {mean[0], mean[1], variance[0], variance[1]};
  }
};

O2FLOW_KERNEL(describe_candidates, int row, const Candidates& candidates, Span<const Beam> rough,
              Span<FreePosition> positions, Span<Twin> twins) {
  Candidate own = candidates.all[row];
  const Beam loose{0.f, 0.f, rough[0].variance_x, rough[0].variance_y}, none{0.f, 0.f, 1e4f, 1e4f};
  const Symmetric cov = own.covariance(loose);
  Twin twin{-1, 0.f, 0.f, 0};
  for (Run later = candidates.of_frames(own.frame + 1, own.frame + 2); later.first < later.end; ++later.first) {
    const Candidate& other = candidates.all[later.first];
    if (overlap(own, other) < 0 || !(magnitude(own.at[2] - other.at[2]) < kChanceReach)) continue;
    ++twin.near;
    Symmetric both = other.covariance(loose);
    for (int entry = 0; entry < 6; ++entry) both.lower[entry] += cov.lower[entry];
    float apart[3];
    for (int axis = 0; axis < 3; ++axis) apart[axis] = (own.at[axis] - other.at[axis]) * (1.f / kFitUnit);
    const float width = kFitUnit * square_root(both.lower[5]), chi2 = both.inverse().between(apart, apart);
    const float odds = 2.f * 0.4f / width * square(square(1.f / (1.f + chi2 / kTail)));
    if (chi2 < kMostTwinChi2 && odds > twin.odds) twin = {later.first, odds, width, twin.near};
  }
  twins[row] = twin;
  const Symmetric free = own.covariance(none);
  own.step(none);
  const float unit2 = own.size < kLeastSurveySize ? 1e4f : square(kFitUnit);
  positions[row] = {{own.at[0], own.at[1]}, {unit2 * free.lower[0], unit2 * free.lower[2]}};
}

// The likeliest mean and width of the vertices, given their errors.
O2FLOW_KERNEL(survey_candidates, Team team, Extent count, Span<const FreePosition> positions, Span<const Twin> twins,
              Span<const Beam> rough, const Beam& expected, Span<Survey> survey, Span<Beam> beam) {
  const bool is_known = expected.variance_x > 0.f && agree(rough[0], expected);
  const float known[2] = {expected.x - rough[0].x, expected.y - rough[0].y};
  const float widths2[2] = {is_known ? expected.variance_x : square(kUsualBeamWidth),
                            is_known ? expected.variance_y : square(kUsualBeamWidth)};
  Survey result;
  for (BeamAxis& axis : result.axes) axis = {0.f, rough[0].variance_x, 1.f};
  for (int round = 0; round < kSurveyRounds; ++round) {
    i64 sums[8] = {};  // In units of the width.
    for (int row = team.rank(); row < count.items(); row += team.size()) {
      O2FLOW_UNROLL
      for (int axis = 0; axis < 2; ++axis) {
        const BeamAxis& own = result.axes[axis];
        const float at = positions[row].at[axis], variance = positions[row].variance[axis];
        const float share = own.share(at, variance), off = at - own.mean;
        const float terms[4] = {share, share * off / square_root(own.width2), share * share,
                                share * share * (off * off - variance) / own.width2};
        for (int term = 0; term < 4; ++term) sums[4 * axis + term] += to_fixed_point(terms[term]);
      }
    }
    team.sum_each(sums);
    O2FLOW_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      BeamAxis& own = result.axes[axis];
      const auto sum = [&](int term) { return float(from_fixed_point(sums[4 * axis + term])); };
      const float prior = is_known ? kBeamPrior : 1e-3f, start = is_known ? known[axis] : 0.f;
      own.weight = sum(0) + prior;
      own.mean += (square_root(own.width2) * sum(1) + prior * (start - own.mean)) / own.weight;
      const float freedom = at_least(sum(2) - sum(2) / own.weight, 0.f);
      own.width2 = (own.width2 * sum(3) + kBeamPrior * widths2[axis]) / (freedom + kBeamPrior);
      own.width2 = clamped(own.width2, square(kNarrowestBeam), square(kFarthestBeam));
    }
  }

  // Twins count only as far as chance does not explain them.
  i64 pairs[3] = {};
  for (int row = team.rank(); row < count.items(); row += team.size()) {
    const Twin& twin = twins[row];
    pairs[0] += twin.row >= 0, pairs[1] += twin.near - (twin.row >= 0);
    pairs[2] += to_fixed_point(twin.width);
  }
  team.sum_each(pairs);
  const float vertices = float(count.items()),
              mean_width = float(from_fixed_point(pairs[2])) / (float(pairs[0]) + 1e-3f);
  const float density = (float(pairs[1]) + 2.f) / (2.f * kChanceReach * vertices + 2.f / kUsualVertexDensity);
  const float by_chance = vertices * density * 2.f * square_root(kMostTwinChi2) * mean_width;
  const float excess = float(pairs[0]) - by_chance - 2.f * square_root(by_chance);
  result.twin_odds = at_least(excess / (vertices + 1.f), kLeastTwinShare) / density;
  if (team.rank() > 0) return;
  survey[0] = result;
  const auto variance = [](const BeamAxis& axis) { return axis.width2 * (1.f + 1.f / axis.weight); };
  beam[0] = {rough[0].x + result.axes[0].mean, rough[0].y + result.axes[1].mean, variance(result.axes[0]),
             variance(result.axes[1])};
}

// A candidate takes in its twin, unless it is itself taken in, or an earlier one of its frame has the same twin.
O2FLOW_KERNEL(join_twins, int row, const Candidates& found, Span<const Twin> twins, Span<const Survey> survey,
              Span<Candidate> joined) {
  const auto first_taker = [&](int taken) {
    const int frame = found.all[taken].frame;
    for (Run earlier = found.of_frames(frame - 1, frame); earlier.first < earlier.end; ++earlier.first) {
      const Twin& twin = twins[earlier.first];
      if (twin.row == taken && twin.odds * survey[0].twin_odds > 1.f) return earlier.first;
    }
    return -1;
  };
  Candidate own = found.all[row];
  const int taker = first_taker(row), twin = twins[row].row;
  if (taker >= 0 && first_taker(taker) < 0) own.size = 0.f;
  if (taker < 0 && twin >= 0 && first_taker(twin) == row) {
    const Candidate& other = found.all[twin];
    const float share = other.information.lower[5] / (own.information.lower[5] + other.information.lower[5]);
    for (int axis = 0; axis < 3; ++axis) own.at[axis] += share * (other.at[axis] - own.at[axis]);
    own.size += other.size, own.time_range = at_most(own.time_range, other.time_range);
    own.time = other.time - other.time_range;  // Their border.
  }
  joined[row] = own;
}

}  // namespace barrel
