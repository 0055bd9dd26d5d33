// How well the ends of two segments fit one helix.
#pragma once

#include "tpc/tracking/chamber.h"
#include "track/kernels/helix.h"

namespace tpc {

// In cm along the track: the gap within a leg, how far its parts may overlap, and the way from one leg to the next.
constexpr float kWidestGap = 70.f, kLongestOverlap = 8.f, kLongestTurn = 400.f;
constexpr float kMostGapChi2 = 25.f;
constexpr float kTails = 2.f;              // Variances are so much wider here than in the fit.
constexpr float kCurvatureSpread = 1e-3f;  // The relative variance that the loss of energy adds.
constexpr float kFieldSpread = 0.01f;      // How far the field differs from the central one.
constexpr float kWalls = 1500.f;           // The field cages scatter like so many cm of gas.

// Segment n has the inner end 2n and the outer end 2n + 1. Each looks away from its segment.
struct alignas(16) End {
  track::Helix<float> helix;                // Its z is the drift from time 0, which needs no collision's time.
  float left2, angle2, k2, drift2, slope2;  // Variances.
  float scattering;                         // The variance of the angle in 1 cm of gas.
  int side, place;
  int priority;
};

// The angle from 0 to 2π by which a helix turns on its way to the point of its circle that is nearest to (x, y).
O2FLOW_FN float turn_to(const track::Helix<float>& helix, float x, float y) {
  const float dx = x - helix.x, dy = y - helix.y;
  const float along = dx * helix.ux + dy * helix.uy, left = dy * helix.ux - dx * helix.uy;
  return 2.f * kPi * turns_of(1.f - helix.k * left, magnitude(helix.k) * along);
}

struct Gap {
  float length;
  float cost;  // Twice the logarithm of how unlikely the link is: its chi², and how little that says.
};

// It is the same from either end. Both are carried to the middle of the gap, and compared there.
O2FLOW_FN Gap gap_between(const End& a, const End& b, bool legs) {
  constexpr Gap kNoLink{0.f, 1e30f};
  const float k2 = a.k2 + b.k2 + kCurvatureSpread * (square(a.helix.k) + square(b.helix.k)) + 1e-12f;
  const float k_chi2 = square(a.helix.k + b.helix.k) / k2;
  if (!(k_chi2 < kMostGapChi2)) return kNoLink;
  const auto length_to = [&](const End& from, const End& to) {
    if (!legs) return from.helix.arc_to(to.helix.x, to.helix.y).length;
    const float turn = turn_to(from.helix, to.helix.x, to.helix.y);
    return (turn > 1.9f * kPi ? turn - 2.f * kPi : turn) / magnitude(from.helix.k);
  };
  const float lengths[2] = {length_to(a, b), length_to(b, a)};
  const float length =
      (lengths[0] * b.k2 + lengths[1] * a.k2 + 0.5e-12f * (lengths[0] + lengths[1])) / (a.k2 + b.k2 + 1e-12f);
  if (!(length > -kLongestOverlap && length < (legs ? kLongestTurn : kWidestGap))) return kNoLink;

  const float half = 0.5f * length, reach = magnitude(half);
  track::Helix<float> at[2] = {a.helix, b.helix};
  O2FLOW_UNROLL
  for (track::Helix<float>& helix : at) {
    const float angle2 = square(0.25f * half * helix.k);  // Of a quarter, in two steps that are each rational.
    const track::Arc<float> arc =
        helix.arc_of_tangent(0.5f * half * (1.f + angle2 * (1.f / 3 + angle2 * (2.f / 15 + 0.07f * angle2))));
    helix.advance(arc), helix.advance(arc);
  }
  const float ux = at[0].ux - at[1].ux, uy = at[0].uy - at[1].uy, norm2 = ux * ux + uy * uy;
  if (!(norm2 > 3.f)) return kNoLink;
  const float left2 = square((at[1].y - at[0].y) * ux - (at[1].x - at[0].x) * uy) / norm2;
  const float angle = at[0].ux * at[1].uy - at[0].uy * at[1].ux;
  // Between legs it may have left the gas, and met the field cages.
  const float middle2 = 0.25f * (square(at[0].x + at[1].x) + square(at[0].y + at[1].y));
  const float walls = middle2 < square(80.f) || middle2 > square(258.f) ? kWalls : 0.f;
  const float scattered = (a.scattering + b.scattering) * (kTails * reach + walls + 2.f) +
                          square(kFieldSpread * length) * square(at[0].k - at[1].k) * 0.25f;
  const float turned = a.angle2 + b.angle2, bent = a.k2 + b.k2;
  const float angle_variance = kTails * (turned + square(half) * bent) + scattered + 1e-6f;
  const float left_variance = kTails * (a.left2 + b.left2 + square(half) * (turned + 0.25f * square(half) * bent)) +
                              0.33f * square(half) * scattered + 0.01f;
  const float slope_variance =
      kTails * (a.slope2 + b.slope2) + scattered * 0.5f * (a.helix.secant2() + b.helix.secant2()) + 1e-6f;
  float drift_miss = at[0].z - at[1].z, slope_miss = a.helix.slope + b.helix.slope;
  float drift_variance = kTails * (a.drift2 + b.drift2) + square(half) * slope_variance + 0.01f +
                         0.25f * square(a.helix.slope - b.helix.slope) * square(lengths[0] - lengths[1]);
  if (a.side != b.side) {  // Both drift longer as they near the electrode, and meet it anywhere in the gap.
    const float slope = 0.5f * (a.helix.slope + b.helix.slope);
    slope_miss = magnitude(a.helix.slope - b.helix.slope) + 2.f * at_least(-slope, 0.f);
    drift_miss = at_least(magnitude(a.helix.z - b.helix.z) - magnitude(slope * length), 0.f);
  }
  const float chi2 = k_chi2 + left2 / left_variance + angle * angle / angle_variance +
                     square(slope_miss) / slope_variance + square(drift_miss) / drift_variance;
  if (!(chi2 < kMostGapChi2)) return kNoLink;
  return {length,
          chi2 + logarithm(k2 * angle_variance * slope_variance * 1e12f) + logarithm(left_variance * drift_variance)};
}

}  // namespace tpc
