// Where the beam is, roughly and from the tracks alone. survey.h then measures it with the vertices.
#pragma once

#include "barrel/kernels/records.h"
#include "track/kernels/helix.h"

namespace barrel {

// settings.py describes the members.
struct PrimaryCuts {
  float extra_variance_y, extra_variance_z, extra_beam_variance, most_radius;
  int uses_beam, least_contributors, least_inner_clusters;
};

constexpr int kInnerLayers = 0b111;
constexpr int kBeamTracks = 1024, kBeamRounds = 14;
constexpr float kFarthestBeam = 1.f;      // cm
constexpr float kLooseBeam = 0.008f;      // cm; the least width that the search for vertices allows for.
constexpr float kBeamOutlierChi2 = 12.f;  // A track has no say beyond this.

// The beam of the conditions, if there is one, must lie so close to that of the tracks to be believed.
O2FLOW_FN bool agree(const Beam& a, const Beam& b) {
  return square(a.x - b.x) / (a.variance_x + b.variance_x) + square(a.y - b.y) / (a.variance_y + b.variance_y) < 16.f;
}

// The point that most tracks of an even sample pass. It narrows the width that it allows for from round to round.
// `expected` has no width if the conditions know no beam.
O2FLOW_KERNEL(locate_beam, Team team, const Tracks& tracks, Extent count, float curvature_per_q2pt,
              const Beam& expected, Span<Beam> rough) {
  struct Sample {
    track::Helix<float> helix;
    float variance;
  };
  O2FLOW_TEAM_LOCAL Sample samples[kBeamTracks];
  const int taken = at_most(count.items(), kBeamTracks);
  for (int number = team.rank(); number < taken; number += team.size()) {
    const int row = int(i64(number) * count.items() / taken);
    const track::State state = tracks.states.load_row(row);
    const Direction<double> normal = direction_of(double(state.alpha));
    const float cosine = float(normal.cosine), sine = float(normal.sine);
    Sample& sample = samples[number];
    sample.helix = {state.x * cosine - state.y * sine,
                    state.x * sine + state.y * cosine,
                    0.f,
                    cosine,
                    sine,
                    state.q2pt * curvature_per_q2pt,
                    0.f};
    sample.helix.turn(square_root(1.f - square(state.snp)), state.snp);
    // The material on its way scatters about as much as its state already allows for.
    sample.variance = state.cov[0] + 2.f * state.cov[5] * (square(state.x) + square(state.y));
  }
  float x = expected.x, y = expected.y, width2 = square(kFarthestBeam), error2 = width2;
  for (int round = 0; round < kBeamRounds; ++round) {
    i64 sums[7] = {};  // In units of the width.
    const float unit = 1.f / square_root(width2);
    for (int number = team.rank(); number < taken; number += team.size()) {
      const track::Helix<float>& helix = samples[number].helix;
      const track::Arc<float> arc = helix.arc_to(x, y);
      const float miss = arc.miss * unit, variance = samples[number].variance / width2, share = 1.f / (1.f + variance);
      const float inside = 1.f - miss * miss * share / kBeamOutlierChi2;
      if (!(inside > 0.f && variance >= 0.f)) continue;
      const float sine = helix.k * arc.ahead, weight = inside * inside * share;
      const float left_x = -(helix.uy * arc.cosine + helix.ux * sine), left_y = helix.ux * arc.cosine - helix.uy * sine;
      const float terms[7] = {left_x * left_x,
                              left_x * left_y,
                              left_y * left_y,
                              left_x * miss,
                              left_y * miss,
                              share,
                              share * (1.6f * miss * miss - variance)};  // The weights narrow the spread by 1.6.
      for (int term = 0; term < 7; ++term) sums[term] += to_fixed_point(weight * terms[term]);
    }
    team.sum_each(sums);
    const auto sum = [&](int term) { return float(from_fixed_point(sums[term])); };
    const float damping = 0.01f, xx = sum(0) + damping, yy = sum(2) + damping, determinant = xx * yy - square(sum(1));
    x -= (yy * sum(3) - sum(1) * sum(4)) / (determinant * unit);
    y -= (xx * sum(4) - sum(1) * sum(3)) / (determinant * unit);
    error2 = width2 * (xx + yy) / determinant;
    width2 = at_least(width2 * clamped(sum(6) / (sum(5) + damping), 0.15f, 1.f), square(kLooseBeam));
  }
  const Beam found{x, y, width2 + error2, width2 + error2};
  const bool is_known_better = expected.variance_x > 0.f && error2 > square(kLooseBeam) && agree(found, expected);
  const float known_width2 = at_least(at_least(expected.variance_x, expected.variance_y), square(kLooseBeam));
  if (team.rank() == 0) rough[0] = is_known_better ? Beam{expected.x, expected.y, known_width2, known_width2} : found;
}

}  // namespace barrel
