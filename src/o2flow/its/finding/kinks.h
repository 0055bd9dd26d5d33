// How far each point of a track lies from where all its other points put it.
//
// The track is a broken line: arcs from point to point, with a kink at each inner one. A kink depends on three points
// and one scattering, so their covariance is a narrow band, and all the residuals cost less than one Kalman pass.
#pragma once

#include "its/finding/fit.h"

namespace its {

// Of a point, to the left of the track or along z. Its variance includes the point's own.
struct Residual {
  Floats miss, weight;  // The second is the inverse of its variance.

  O2FLOW_FN Floats chi2(Floats shift = 0.f) const { return square(miss + shift) * weight; }
};

// The kinks in one projection. Kink j lies at point j + 1, between steps j and j + 1. With a fixed number of points,
// all loops unroll and the arrays become registers.
template <int kPoints>
struct Kinks {
  static constexpr int kCount = kPoints - 2;
  Floats angle[kCount], scattering[kCount];
  Floats point_variance[kPoints];

  // `levers` has each kink's change with the curvature, which counts only if that is fitted. Returns the whole chi².
  template <bool fits_curvature>
  O2FLOW_FN Floats find_residuals(Ints points, const Floats* inverse_step, const Floats* levers,
                                  Residual* residuals) const {
    // Of a kink's first, second or third point.
    const auto effect = [&](int kink, int point) -> Floats {
      const Floats before = inverse_step[kink], after = inverse_step[kink + 1];
      return point == kink ? before : point == kink + 1 ? -before - after : after;
    };
    const auto shared = [&](int kink, int earlier, int point) {
      return effect(kink, point) * effect(earlier, point) * point_variance[point];
    };
    // The Cholesky factor by rows: the inverse of its diagonal, and the two entries to the left. Beyond a track's last
    // point the first is 0.
    Floats scale[kCount], near[kCount], far[kCount];
    O2FLOW_UNROLL
    for (int j = 0; j < kCount; ++j) {
      const Mask is_real = j < points - 2;
      far[j] = near[j] = 0.f;
      if (j > 1) far[j] = where(is_real, shared(j, j - 2, j) * scale[j - 2], 0.f);
      if (j > 0) {
        near[j] =
            where(is_real, (shared(j, j - 1, j) + shared(j, j - 1, j + 1) - far[j] * near[j - 1]) * scale[j - 1], 0.f);
      }
      const Floats variance = scattering[j] + shared(j, j, j) + shared(j, j, j + 1) + shared(j, j, j + 2);
      scale[j] =
          where(is_real, reciprocal(bounded_root(at_least(variance - square(near[j]) - square(far[j]), 1e-20f))), 0.f);
    }
    // The values from `first` on are given up to `end`. All others are 0.
    const auto whiten = [&](int first, int end, auto value, auto take) {
      Floats last = 0.f, second_last = 0.f;
      O2FLOW_UNROLL
      for (int j = 0; j < kCount; ++j) {
        if (j < first) continue;
        Floats rest = j < end ? value(j) : 0.f;
        if (j > first) rest -= near[j] * last;
        if (j > first + 1) rest -= far[j] * second_last;
        second_last = last, last = rest * scale[j];
        take(j, last);
      }
    };
    Floats angles[kCount], bends[kCount], bend2 = 1e-20f, bend_angle = 0.f, angle2 = 0.f;
    whiten(
        0, kCount, [&](int j) { return angle[j]; },
        [&](int j, Floats white) { angles[j] = white, angle2 += white * white; });
    if (fits_curvature) {
      whiten(
          0, kCount, [&](int j) { return levers[j]; },
          [&](int j, Floats white) { bends[j] = white, bend2 += white * white, bend_angle += white * angles[j]; });
    }
    const Floats inverse_bend2 = fits_curvature ? reciprocal(bend2) : 0.f, curvature = bend_angle * inverse_bend2;
    O2FLOW_UNROLL
    for (int point = 0; point < kPoints; ++point) {
      Floats weight = 0.f, with_angle = 0.f, with_bend = 0.f;
      whiten(
          at_least(point - 2, 0), point + 1, [&](int j) { return effect(j, point); },
          [&](int j, Floats white) {
            weight += white * white, with_angle += white * angles[j];
            if (fits_curvature) with_bend += white * bends[j];
          });
      weight = at_least(weight - with_bend * (with_bend * inverse_bend2), 1e-5f * weight + 1e-20f);
      residuals[point] = {(with_angle - with_bend * curvature) * reciprocal(weight), weight};
    }
    return angle2 - bend_angle * curvature;
  }
};

// A track has its last point again in the places beyond, with meaningless residuals.
struct BrokenLine {
  static constexpr int kFewPoints = 7;    // A detector of no more layers gets shorter code.
  Floats ux[kMaxLayers], uy[kMaxLayers];  // The direction at each point.
  Floats slope = 0.f;                     // At the last one.
  Residual left[kMaxLayers], z[kMaxLayers];
  Floats chi2;
  Ints pixels = 0;  // Of all points.

  // The curvature at the innermost point only has to be near enough to linearise at.
  O2FLOW_FN BrokenLine(const TrackPoints& track, const Model& model, Floats curvature) {
    model.n_layers <= kFewPoints ? draw<kFewPoints>(track, model, curvature)
                                 : draw<kMaxLayers>(track, model, curvature);
  }

 private:
  template <int kPoints>
  O2FLOW_SHARED_FN void draw(const TrackPoints& track, const Model& model, Floats curvature) {
    Kinks<kPoints> turns, tilts;
    Floats inverse_step[kPoints], levers[kPoints];
    Floats growth = 1.f, half_lever = 0.f;  // Of the curvature, as the particle slows down.
    Floats crossed_radius = 0.f, crossed_scattering = 0.f, arriving_x = 0.f, arriving_y = 0.f;
    SpacePointOf<Floats> earlier;
    Ints ahead = track.layers, earlier_gap = 0;
    O2FLOW_UNROLL
    for (int here = 0; here < kPoints; ++here, ahead &= ahead - 1) {
      const Mask is_real = ahead != 0;
      const SpacePointOf<Floats> point = track.on(where(is_real, lowest_bit(ahead), track.outermost()));
      const Layers layer = model.layer(point.layer());
      pixels += where(is_real, point.pixels(), 0);
      turns.point_variance[here] = point.variance_y + layer.extra_variance_y;
      tilts.point_variance[here] = point.variance_z + layer.extra_variance_z;
      if (const int step = here - 1; step >= 0) {
        const Floats k = curvature * growth;
        // Beyond the last point, a step of 1 cm keeps all numbers finite.
        const Floats dx = where(is_real, point.x - earlier.x, 1.f), dy = point.y - earlier.y;
        const Floats chord = bounded_root(dx * dx + dy * dy), inverse = inverse_step[step] = reciprocal(chord);
        const Floats sine = clamped(0.5f * k * chord, -1.f, 1.f), cosine = bounded_root(1.f - sine * sine);
        const Floats chord_x = dx * inverse, chord_y = dy * inverse;
        const Floats leaving_x = chord_x * cosine + chord_y * sine, leaving_y = chord_y * cosine - chord_x * sine;
        const Floats own_slope = (point.z - earlier.z) * reciprocal(arc_over_chord(chord, k)),
                     secant2 = 1.f + square(own_slope);
        const Floats secant = bounded_root(secant2), inverse_momentum2 = model.inverse_momentum2(k * k, secant2);
        const Ints gap = point.layer() - earlier.layer() - 1;
        if (step > 0) {
          const Floats radial_run = magnitude(earlier.x * leaving_x + earlier.y * leaving_y);
          const Floats slant = crossed_radius * reciprocal(at_least(radial_run, 0.3f * crossed_radius));
          // A layer without a point scatters too, and the kinks on either side each see about a third of that.
          const Floats thickness = slant * (1.f + 0.3f * to_float(earlier_gap + gap));
          const Floats variance =
              crossed_scattering * thickness * track::inverse_beta_p2(inverse_momentum2, pion()) * secant2 * secant;
          turns.angle[step - 1] = arriving_x * leaving_y - arriving_y * leaving_x,
                             turns.scattering[step - 1] = variance;
          tilts.angle[step - 1] = own_slope - slope, tilts.scattering[step - 1] = variance * secant2;
          levers[step - 1] = model.has_field() ? half_lever + growth * chord : 0.f;
        }
        half_lever = growth * chord, earlier_gap = gap;
        ux[step] = where(is_real, leaving_x, arriving_x), uy[step] = where(is_real, leaving_y, arriving_y);
        slope = where(is_real, own_slope, slope);
        ux[here] = arriving_x = chord_x * cosine - chord_y * sine;
        uy[here] = arriving_y = chord_y * cosine + chord_x * sine;
        const Floats loss = layer.areal_density * secant * track::momentum_loss(inverse_momentum2, pion());
        growth *= reciprocal(1.f - at_most(loss, float(track::kMostLoss)));
      }
      earlier = point, crossed_radius = layer.radius, crossed_scattering = layer.scattering;
    }
    chi2 = turns.template find_residuals<true>(track.length, inverse_step, levers, left);
    chi2 += tilts.template find_residuals<false>(track.length, inverse_step, levers, z);
  }
};

}  // namespace its
