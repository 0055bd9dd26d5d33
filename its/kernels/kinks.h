// How far each point of a track lies from where all its other points put it.
//
// The track is a broken line: arcs from point to point, with a kink at each inner one. A kink depends on three points
// and one scattering, so their covariance is a narrow band, and all the residuals cost less than one Kalman pass.
#pragma once

#include "its/kernels/fit.h"

// Of a point, to the left of the track or along z. The variance includes the point's own.
struct Residual {
  float miss, variance;

  O2FLOW_FN float chi2(float shift = 0.f) const { return square(miss + shift) / variance; }
};

// The kinks in one projection. Kink j lies at point j + 1, between steps j and j + 1.
struct Kinks {
  float angle[kMaxLayers], scattering[kMaxLayers];
  float point_variance[kMaxLayers];

  // `levers` has each kink's change with the curvature, or is null if that is not fitted. Returns the whole chi².
  O2FLOW_FN float find_residuals(int points, const float* inverse_step, const float* levers,
                                 Residual* residuals) const {
    const int count = points - 2;
    const auto effect = [&](int kink, int point) {
      const float before = inverse_step[kink], after = inverse_step[kink + 1];
      return point == kink ? before : point == kink + 1 ? -before - after : point == kink + 2 ? after : 0.f;
    };
    const auto covariance = [&](int kink, int earlier) {
      float sum = kink == earlier ? scattering[kink] : 0.f;
      for (int point = kink; point <= earlier + 2; ++point) {
        sum += effect(kink, point) * effect(earlier, point) * point_variance[point];
      }
      return sum;
    };
    // The Cholesky factor by rows: the inverse of its diagonal, and the two entries to the left.
    float scale[kMaxLayers], near[kMaxLayers], far[kMaxLayers];
    for (int j = 0; j < count; ++j) {
      far[j] = j > 1 ? covariance(j, j - 2) * scale[j - 2] : 0.f;
      near[j] = j > 0 ? (covariance(j, j - 1) - far[j] * near[j - 1]) * scale[j - 1] : 0.f;
      scale[j] = 1.f / square_root(at_least(covariance(j, j) - square(near[j]) - square(far[j]), 1e-20f));
    }
    const auto whiten = [&](int first, auto value, auto take) {
      float last = 0.f, second_last = 0.f;
      for (int j = first; j < count; ++j) {
        const float white = (value(j) - near[j] * last - far[j] * second_last) * scale[j];
        take(j, white);
        second_last = last, last = white;
      }
    };
    float angles[kMaxLayers], bends[kMaxLayers], bend2 = 1e-20f, bend_angle = 0.f, angle2 = 0.f;
    whiten(0, [&](int j) { return angle[j]; }, [&](int j, float white) { angles[j] = white, angle2 += white * white; });
    whiten(0, [&](int j) { return levers ? levers[j] : 0.f; }, [&](int j, float white) {
      bends[j] = white;
      bend2 += white * white, bend_angle += white * angles[j];
    });
    for (int point = 0; point < points; ++point) {
      float weight = 0.f, with_angle = 0.f, with_bend = 0.f;
      whiten(at_least(point - 2, 0), [&](int j) { return effect(j, point); }, [&](int j, float white) {
        weight += white * white, with_angle += white * angles[j], with_bend += white * bends[j];
      });
      const float variance = 1.f / at_least(weight - with_bend * (with_bend / bend2), 1e-5f * weight);
      residuals[point] = {(with_angle - with_bend * (bend_angle / bend2)) * variance, variance};
    }
    return angle2 - bend_angle * (bend_angle / bend2);
  }
};

struct BrokenLine {
  int points = 0, layers[kMaxLayers];
  float ux[kMaxLayers], uy[kMaxLayers];  // The direction at each point.
  float slope;                           // At the last one.
  Residual left[kMaxLayers], z[kMaxLayers];
  float chi2;

  // The curvature at the innermost point only has to be near enough to linearise at.
  O2FLOW_FN BrokenLine(const TrackPoints& track, const Model& model, float curvature) {
    Kinks turns, tilts;
    float inverse_step[kMaxLayers], levers[kMaxLayers];
    float growth = 1.f, half_lever = 0.f;  // Of the curvature, as the particle slows down.
    SpacePoint earlier{};
    for (int layer = track.innermost; layer <= track.outermost; ++layer) {
      if (!track.has(layer)) continue;
      const SpacePoint point = track.on(layer);
      const int here = points++;
      layers[here] = layer;
      turns.point_variance[here] = point.variance_y + model.layers[layer].extra_variance_y;
      tilts.point_variance[here] = point.variance_z + model.layers[layer].extra_variance_z;
      if (here > 0) {
        const int step = here - 1;
        const float k = curvature * growth;
        Helix<float> arc = helix_between(earlier.x, earlier.y, earlier.z, point.x, point.y, point.z, k);
        const float chord = square_root(square(point.x - earlier.x) + square(point.y - earlier.y));
        const float secant2 = arc.secant2(), inverse_momentum2 = model.inverse_momentum2(k * k, secant2);
        inverse_step[step] = 1.f / chord;
        if (step > 0) {
          const Layer& crossed = model.layers[layers[step]];
          const float slant = crossed.radius / at_least(arc.radial_run(), 0.3f * crossed.radius);
          // A layer without a point scatters too, and the kinks on either side each see about a third of that.
          const float thickness = slant * (1.f + 0.3f * float(layer - layers[step - 1] - 2));
          const float variance =
              crossed.scattering * thickness * softness(inverse_momentum2) * secant2 * square_root(secant2);
          turns.angle[step - 1] = ux[step] * arc.uy - uy[step] * arc.ux, turns.scattering[step - 1] = variance;
          tilts.angle[step - 1] = arc.slope - slope, tilts.scattering[step - 1] = variance * secant2;
          levers[step - 1] = half_lever + growth * chord;
        }
        half_lever = growth * chord;
        ux[step] = arc.ux, uy[step] = arc.uy, slope = arc.slope;
        const float sine = clamped(0.5f * k * chord, -1.f, 1.f), cosine = square_root(1.f - sine * sine);
        arc.turn(1.f - 2.f * sine * sine, 2.f * sine * cosine);
        ux[here] = arc.ux, uy[here] = arc.uy;
        const float loss = model.layers[layer].areal_density * square_root(secant2) * momentum_loss(inverse_momentum2);
        growth /= 1.f - at_most(loss, 0.3f);
      }
      earlier = point;
    }
    chi2 = turns.find_residuals(points, inverse_step, model.has_field() ? levers : nullptr, left);
    chi2 += tilts.find_residuals(points, inverse_step, nullptr, z);
  }
};
