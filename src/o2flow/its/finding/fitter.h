// The Kalman filter of the published fit, with all five parameters.
// It works across the track's own direction, where a step is exact and cannot fail, and turns to O2's sensor frame
// only at the ends. Its first steps span more orders of magnitude than float32 holds.
#pragma once

#include "its/kernels/helix.h"
#include "its/kernels/material.h"
#include "its/kernels/model.h"

namespace its {

// A space point with its sensor's normal, and the layer's extra variances.
struct Measurement {
  Doubles x, y, z, variance_y, variance_z;
  Direction<Doubles> normal;
  Floats alpha;

  O2FLOW_FN Measurement(const SpacePointOf<Floats>& point, const Layers& layer)
      : x(to_double(point.x)),
        y(to_double(point.y)),
        z(to_double(point.z)),
        variance_y(to_double(point.variance_y + layer.extra_variance_y)),
        variance_z(to_double(point.variance_z + layer.extra_variance_z)),
        normal(direction_of(to_double(point.alpha))),
        alpha(point.alpha) {}
};

// It holds only Doubles, so that lanes can be left out of a step.
class Fitter {
 public:
  Helix<Doubles> helix;  // The reference: the point of linearisation. The state is an offset from it.
  Doubles chi2;

  Fitter() = default;

  // The start also sets the momentum for the material.
  O2FLOW_FN Fitter(const Helix<Doubles>& start, const Model& model)
      : helix(start), chi2(0.), material_k(start.k), offset{}, lower{} {
    cov(kLeft, kLeft) = cov(kZ, kZ) = cov(kAngle, kAngle) = 0.01;
    cov(kSlope, kSlope) = 0.01 * square(helix.secant2());
    cov(kCurvature, kCurvature) = 4. * (square(helix.k) + square(double(model.curvature_per_q2pt)));
  }

  O2FLOW_FN void advance(const Arc<Doubles>& arc, bool has_offset) {
    const Doubles c = arc.cosine, s = arc.ahead, h = arc.aside, length = arc.length, k = helix.k;
    // A track to the inside of the bend takes a shorter way, and so gains less z.
    const Doubles shortcut = -helix.slope * k, cubic = length * length * length * (1. / 6), focus = -k * k * s;
    const auto step = [&](Doubles* v) {
      const Doubles left = v[kLeft], angle = v[kAngle];
      v[kZ] += length * v[kSlope] + shortcut * (s * left + h * angle + cubic * v[kCurvature]);
      v[kLeft] = c * left + s * angle + h * v[kCurvature];
      v[kAngle] = focus * left + c * angle + s * v[kCurvature];
    };
    transform(step);
    if (has_offset) step(offset);
    helix.advance(arc);
  }

  // Takes in a measurement that lies this far to the left of the reference. Returns its predicted chi².
  O2FLOW_FN Doubles attach(const Measurement& hit, Doubles left) {
    // An error along the sensor is partly one along the track, and so one in z.
    const Doubles csp = cosine_to(hit), z_per_y = helix.slope * sine_to(hit);
    const Doubles miss = left - offset[kLeft], miss_z = hit.z - helix.z - offset[kZ];
    const Doubles dd = cov(kLeft, kLeft) + hit.variance_y * csp * csp;
    const Doubles dz = cov(kZ, kLeft) - hit.variance_y * csp * z_per_y;
    const Doubles zz = cov(kZ, kZ) + hit.variance_z + hit.variance_y * z_per_y * z_per_y;
    const Doubles inverse = 1. / (dd * zz - dz * dz), wdd = zz * inverse, wdz = -dz * inverse, wzz = dd * inverse;
    Doubles with_left[5], with_z[5];
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) with_left[i] = cov(i, kLeft), with_z[i] = cov(i, kZ);
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      const Doubles gain_left = with_left[i] * wdd + with_z[i] * wdz, gain_z = with_left[i] * wdz + with_z[i] * wzz;
      offset[i] += gain_left * miss + gain_z * miss_z;
      O2FLOW_UNROLL
      for (int j = 0; j < 5; ++j) {
        if (j <= i) cov(i, j) -= gain_left * with_left[j] + gain_z * with_z[j];
      }
    }
    const Doubles added = miss * (wdd * miss + 2. * wdz * miss_z) + wzz * miss_z * miss_z;
    chi2 += added;
    return added;
  }

  O2FLOW_FN void move_reference_to_state() {
    helix.nudge(offset[kLeft], offset[kAngle]);
    helix.z += offset[kZ];
    helix.slope += offset[kSlope];
    helix.k += offset[kCurvature];
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) offset[i] = 0.;
  }

  // Crosses `share` of a layer, where the path is 1/cosine of its thickness in the bending plane.
  O2FLOW_FN void cross(const Model& model, const MaterialMap& map, Ints layer, Doubles share, Doubles cosine,
                       bool outward) {
    const auto material = map.at(layer, to_float(helix.x), to_float(helix.y), to_float(helix.z));
    const Doubles secant2 = helix.secant2(), path = share * square_root(secant2) / at_least(magnitude(cosine), 0.2);
    const Doubles inverse_momentum2 = model.inverse_momentum2(material_k * material_k, secant2);
    const Doubles angle2 = path * to_double(material.scattering) * softness(inverse_momentum2);
    const Doubles loss = at_most(path * to_double(material.areal_density) * momentum_loss(inverse_momentum2), 0.3);
    const Doubles tilt = helix.slope * material_k;
    cov(kAngle, kAngle) += angle2 * secant2;
    cov(kSlope, kSlope) += angle2 * secant2 * secant2;
    cov(kCurvature, kSlope) += angle2 * secant2 * tilt;
    cov(kCurvature, kCurvature) += angle2 * tilt * tilt + square(kStraggling * loss * material_k);
    const Doubles factor = 1. / (outward ? 1. - loss : 1. + loss);
    helix.k *= factor;
    offset[kCurvature] *= factor;
    material_k *= factor;
    O2FLOW_UNROLL
    for (int j = 0; j < 5; ++j) cov(kCurvature, j) *= j == kCurvature ? factor * factor : factor;
  }

  O2FLOW_FN Doubles cosine_to(const Measurement& hit) const {
    return helix.ux * hit.normal.cosine + helix.uy * hit.normal.sine;
  }

  O2FLOW_FN Helix<Doubles> reversed() const {
    return {helix.x, helix.y, helix.z, -helix.ux, -helix.uy, -helix.k, -helix.slope};
  }

  // O2's parameters on the sensor of the last measurement, for a track that runs outward. Spoils the fitter.
  O2FLOW_FN Mask finish(const Model& model, const Measurement& hit, bool outward, TrackStateOf<Floats>& state) {
    const double sign = outward ? 1. : -1., b = model.curvature_per_q2pt;
    if (!outward) helix = reversed();
    const Doubles csp = cosine_to(hit), snp = sine_to(hit);
    const Doubles x = hit.x * hit.normal.cosine + hit.y * hit.normal.sine;
    const Doubles step = (x - helix.x * hit.normal.cosine - helix.y * hit.normal.sine) / csp;
    state.x = to_float(x);
    state.alpha = where(hit.alpha > kPi, hit.alpha - 2.f * kPi, hit.alpha);
    state.y = to_float(helix.y * hit.normal.cosine - helix.x * hit.normal.sine + step * snp);
    state.z = to_float(helix.z + step * helix.slope);
    state.snp = to_float(snp);
    state.tgl = to_float(helix.slope);
    state.q2pt = model.has_field() ? to_float(helix.k / b) : kQ2ptWithoutField;
    const Doubles left = sign / csp, per_k = model.has_field() ? sign / b : 0.;
    transform([&](Doubles* v) {
      const Doubles along = v[kLeft] * left * snp;
      v[kLeft] *= left;
      v[kZ] += helix.slope * along;
      v[kAngle] = csp * (v[kAngle] + helix.k * along);
      v[kSlope] *= sign;
      v[kCurvature] *= per_k;
    });
    if (!model.has_field()) cov(kCurvature, kCurvature) = kUnmeasuredQ2ptVariance;
    O2FLOW_UNROLL
    for (int entry = 0; entry < 15; ++entry) state.cov[entry] = to_float(lower[entry]);
    return csp > 0.01 && magnitude(state.q2pt) < kMaxQ2pt;
  }

 private:
  enum { kLeft, kZ, kAngle, kSlope, kCurvature };
  static constexpr double kStraggling = 0.3, kUnmeasuredQ2ptVariance = 1e4;
  static constexpr float kMaxQ2pt = 50.f;
  Doubles material_k, offset[5], lower[15];

  O2FLOW_FN Doubles& cov(int i, int j) { return lower[i < j ? j * (j + 1) / 2 + i : i * (i + 1) / 2 + j]; }

  O2FLOW_FN Doubles sine_to(const Measurement& hit) const {
    return helix.uy * hit.normal.cosine - helix.ux * hit.normal.sine;
  }

  // cov = J cov Jᵀ, where apply multiplies a vector by J.
  template <class Apply>
  O2FLOW_FN void transform(Apply apply) {
    Doubles half[5][5];
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      O2FLOW_UNROLL
      for (int j = 0; j < 5; ++j) half[i][j] = cov(i, j);
      apply(half[i]);
    }
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      Doubles row[5] = {half[0][i], half[1][i], half[2][i], half[3][i], half[4][i]};
      apply(row);
      O2FLOW_UNROLL
      for (int j = 0; j < 5; ++j) {
        if (j <= i) cov(i, j) = row[j];
      }
    }
  }
};

}  // namespace its
