// How far each point of a track lies from where all its other points put it.
//
// The track is a broken line: arcs from point to point, with a kink at each inner one. A kink depends on three points
// and one scattering, so their covariance is a narrow band, and all the residuals cost less than one Kalman pass.
#pragma once

#include "its/finding/fit.h"

namespace its {

// Of a point, to the left of the track or along z. The variance includes the point's own.
struct Residual {
  Floats miss, variance;

  O2FLOW_FN Floats chi2(Floats shift = 0.f) const { return square(miss + shift) / variance; }
};

// The kinks in one projection. Kink j lies at point j + 1, between steps j and j + 1.
struct Kinks {
  Floats angle[kMaxLayers], scattering[kMaxLayers];
  Floats point_variance[kMaxLayers];

  // `levers` has each kink's change with the curvature, or is null if that is not fitted. Returns the whole chi².
  O2FLOW_SHARED_FN Floats find_residuals(Ints points, int most_points, const Floats* inverse_step, const Floats* levers,
                                         Residual* residuals) const {
    const int count = most_points - 2;
    const auto effect = [&](int kink, int point) -> Floats {
      const Floats before = inverse_step[kink], after = inverse_step[kink + 1];
      return point == kink ? before : point == kink + 1 ? -before - after : point == kink + 2 ? after : 0.f;
    };
    const auto covariance = [&](int kink, int earlier) {
      Floats sum = kink == earlier ? scattering[kink] : 0.f;
      for (int point = kink; point <= earlier + 2; ++point) {
        sum += effect(kink, point) * effect(earlier, point) * point_variance[point];
      }
      return sum;
    };
    // The Cholesky factor by rows: the inverse of its diagonal, and the two entries to the left.
    Floats scale[kMaxLayers], near[kMaxLayers], far[kMaxLayers];
    for (int j = 0; j < count; ++j) {
      far[j] = j > 1 ? covariance(j, j - 2) * scale[j - 2] : 0.f;
      near[j] = j > 0 ? (covariance(j, j - 1) - far[j] * near[j - 1]) * scale[j - 1] : 0.f;
      scale[j] = 1.f / square_root(at_least(covariance(j, j) - square(near[j]) - square(far[j]), 1e-20f));
    }
    const auto whiten = [&](int first, auto value, auto take) {
      Floats last = 0.f, second_last = 0.f;
      for (int j = first; j < count; ++j) {
        const Floats white = where(j < points - 2, (value(j) - near[j] * last - far[j] * second_last) * scale[j], 0.f);
        take(j, white);
        second_last = last, last = white;
      }
    };
    Floats angles[kMaxLayers], bends[kMaxLayers], bend2 = 1e-20f, bend_angle = 0.f, angle2 = 0.f;
    whiten(
        0, [&](int j) { return angle[j]; }, [&](int j, Floats white) { angles[j] = white, angle2 += white * white; });
    whiten(
        0, [&](int j) { return levers ? levers[j] : 0.f; },
        [&](int j, Floats white) {
          bends[j] = white;
          bend2 += white * white, bend_angle += white * angles[j];
        });
    for (int point = 0; point < most_points; ++point) {
      Floats weight = 0.f, with_angle = 0.f, with_bend = 0.f;
      whiten(
          at_least(point - 2, 0), [&](int j) { return effect(j, point); },
          [&](int j, Floats white) {
            weight += white * white, with_angle += white * angles[j], with_bend += white * bends[j];
          });
      const Floats variance = 1.f / at_least(weight - with_bend * (with_bend / bend2), 1e-5f * weight);
      residuals[point] = {(with_angle - with_bend * (bend_angle / bend2)) * variance, variance};
    }
    return angle2 - bend_angle * (bend_angle / bend2);
  }
};

// A track with fewer points than the longest has its last one again in the places beyond, with meaningless residuals.
struct BrokenLine {
  const int most_points;
  SpacePointOf<Floats> points[kMaxLayers];
  Floats ux[kMaxLayers], uy[kMaxLayers];  // The direction at each point.
  Floats slope = 0.f;                     // At the last one.
  Residual left[kMaxLayers], z[kMaxLayers];
  Floats chi2;

  // The curvature at the innermost point only has to be near enough to linearise at.
  O2FLOW_FN BrokenLine(const TrackPoints& track, const Model& model, Floats curvature)
      : most_points(greatest(track.length)) {
    Ints ahead = track.layers;
    for (int here = 0; here < most_points; ++here, ahead &= ahead - 1) {
      points[here] = track.on(where(ahead != 0, lowest_bit(ahead), track.outermost()));
    }
    Kinks turns, tilts;
    Floats inverse_step[kMaxLayers], levers[kMaxLayers];
    Floats growth = 1.f, half_lever = 0.f;  // Of the curvature, as the particle slows down.
    Floats crossed_radius = 0.f, crossed_scattering = 0.f;
    for (int here = 0; here < most_points; ++here) {
      const SpacePointOf<Floats>& point = points[here];
      const Layers layer = model.layer(point.layer());
      turns.point_variance[here] = point.variance_y + layer.extra_variance_y;
      tilts.point_variance[here] = point.variance_z + layer.extra_variance_z;
      if (const int step = here - 1; step >= 0) {
        const SpacePointOf<Floats>& earlier = points[step];
        const Floats k = curvature * growth;
        Helix<Floats> arc = helix_between(earlier.x, earlier.y, earlier.z, point.x, point.y, point.z, k);
        const Floats chord = square_root(square(point.x - earlier.x) + square(point.y - earlier.y));
        const Floats secant2 = arc.secant2(), inverse_momentum2 = model.inverse_momentum2(k * k, secant2);
        inverse_step[step] = 1.f / chord;
        if (step > 0) {
          const Floats slant = crossed_radius / at_least(arc.radial_run(), 0.3f * crossed_radius);
          // A layer without a point scatters too, and the kinks on either side each see about a third of that.
          const Floats thickness = slant * (1.f + 0.3f * to_float(point.layer() - points[step - 1].layer() - 2));
          const Floats variance = crossed_scattering * thickness * track::inverse_beta_p2(inverse_momentum2, pion()) *
                                  secant2 * square_root(secant2);
          turns.angle[step - 1] = ux[step] * arc.uy - uy[step] * arc.ux, turns.scattering[step - 1] = variance;
          tilts.angle[step - 1] = arc.slope - slope, tilts.scattering[step - 1] = variance * secant2;
          levers[step - 1] = half_lever + growth * chord;
        }
        half_lever = growth * chord;
        const Mask is_real = here < track.length;
        ux[step] = step > 0 ? where(is_real, arc.ux, ux[step]) : arc.ux;
        uy[step] = step > 0 ? where(is_real, arc.uy, uy[step]) : arc.uy;
        slope = where(is_real, arc.slope, slope);
        const Floats sine = clamped(0.5f * k * chord, -1.f, 1.f), cosine = square_root(1.f - sine * sine);
        arc.turn(1.f - 2.f * sine * sine, 2.f * sine * cosine);
        ux[here] = arc.ux, uy[here] = arc.uy;
        const Floats loss =
            layer.areal_density * square_root(secant2) * track::momentum_loss(inverse_momentum2, pion());
        growth /= 1.f - at_most(loss, float(track::kMostLoss));
      }
      crossed_radius = layer.radius, crossed_scattering = layer.scattering;
    }
    chi2 = turns.find_residuals(track.length, most_points, inverse_step, model.has_field() ? levers : nullptr, left);
    chi2 += tilts.find_residuals(track.length, most_points, inverse_step, nullptr, z);
  }
};

}  // namespace its
