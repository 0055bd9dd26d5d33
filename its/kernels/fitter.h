// The Kalman filter of the published fit, with all five parameters.
// It works across the track's own direction, where a step is exact and cannot fail, and turns to O2's sensor frame
// only at the ends. Its first steps span more orders of magnitude than float32 holds.
#pragma once

#include "its/kernels/helix.h"
#include "its/kernels/material.h"
#include "its/kernels/model.h"

// A space point with its sensor's normal, and the layer's extra variances.
struct Measurement {
  double x, y, z, variance_y, variance_z;
  Direction<double> normal;
  float alpha;

  O2FLOW_FN Measurement(const SpacePoint& point, const Layer& layer)
      : x(point.x),
        y(point.y),
        z(point.z),
        variance_y(point.variance_y + layer.extra_variance_y),
        variance_z(point.variance_z + layer.extra_variance_z),
        normal(direction_of<double>(point.alpha)),
        alpha(point.alpha) {}
};

class Fitter {
 public:
  Helix<double> helix;  // The reference: the point of linearisation.
  double chi2 = 0.;

  // The start also sets the momentum for the material. A reference that does not follow the clusters stays on the
  // start's helix, and the state is an offset from it.
  O2FLOW_FN Fitter(const Helix<double>& start, const Model& model, bool follows_clusters)
      : helix(start), model(model), follows_clusters(follows_clusters), material_k(start.k) {
    cov[kLeft][kLeft] = cov[kZ][kZ] = cov[kAngle][kAngle] = 0.01;
    cov[kSlope][kSlope] = 0.01 * square(helix.secant2());
    cov[kCurvature][kCurvature] = 4. * (square(helix.k) + square(double(model.curvature_per_q2pt)));
  }

  // Moves to the measurement and takes it in. Returns its predicted chi².
  O2FLOW_FN double attach(const Measurement& hit) {
    const Arc<double> arc = helix.arc_to(hit.x, hit.y);
    advance(arc);
    // An error along the sensor is partly one along the track, and so one in z.
    const double csp = cosine_to(hit), z_per_y = helix.slope * sine_to(hit);
    const double miss = arc.miss - offset[kLeft], miss_z = hit.z - helix.z - offset[kZ];
    const double dd = cov[kLeft][kLeft] + hit.variance_y * csp * csp;
    const double dz = cov[kZ][kLeft] - hit.variance_y * csp * z_per_y;
    const double zz = cov[kZ][kZ] + hit.variance_z + hit.variance_y * z_per_y * z_per_y;
    const double inverse = 1. / (dd * zz - dz * dz), wdd = zz * inverse, wdz = -dz * inverse, wzz = dd * inverse;
    double with_left[5], with_z[5];
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) with_left[i] = at(i, kLeft), with_z[i] = at(i, kZ);
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      const double gain_left = with_left[i] * wdd + with_z[i] * wdz, gain_z = with_left[i] * wdz + with_z[i] * wzz;
      offset[i] += gain_left * miss + gain_z * miss_z;
      O2FLOW_UNROLL
      for (int j = 0; j <= i; ++j) cov[i][j] -= gain_left * with_left[j] + gain_z * with_z[j];
    }
    if (follows_clusters) move_reference_to_state();
    const double added = miss * (wdd * miss + 2. * wdz * miss_z) + wzz * miss_z * miss_z;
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
  O2FLOW_FN void cross(const MaterialMap& map, int layer, double share, double cosine, bool outward) {
    const Material material = map.at(layer, float(helix.x), float(helix.y), float(helix.z));
    const double secant2 = helix.secant2(), path = share * square_root(secant2) / at_least(magnitude(cosine), 0.2);
    const double inverse_momentum2 = model.inverse_momentum2(material_k * material_k, secant2);
    const double angle2 = path * material.scattering * softness(inverse_momentum2), tilt = helix.slope * material_k;
    const double loss = at_most(path * material.areal_density * momentum_loss(inverse_momentum2), 0.3);
    cov[kAngle][kAngle] += angle2 * secant2;
    cov[kSlope][kSlope] += angle2 * secant2 * secant2;
    cov[kCurvature][kSlope] += angle2 * secant2 * tilt;
    cov[kCurvature][kCurvature] += angle2 * tilt * tilt + square(kStraggling * loss * material_k);
    const double factor = outward ? 1. / (1. - loss) : 1. / (1. + loss);
    helix.k *= factor;
    offset[kCurvature] *= factor;
    material_k *= factor;
    O2FLOW_UNROLL
    for (int j = 0; j < 5; ++j) cov[kCurvature][j] *= j == kCurvature ? factor * factor : factor;
  }

  O2FLOW_FN bool skip(const MaterialMap& map, int number, bool outward) {
    const Layer& layer = model.layers[number];
    Arc<double> arc;
    if (!helix.arc_to_radius(layer.radius, arc)) return false;
    if (!layer.surely_covers(float(helix.z + helix.slope * arc.length), 0.f)) return true;
    advance(arc);
    cross(map, number, 1., (helix.x * helix.ux + helix.y * helix.uy) / layer.radius, outward);
    return true;
  }

  O2FLOW_FN double cosine_to(const Measurement& hit) const {
    return helix.ux * hit.normal.cosine + helix.uy * hit.normal.sine;
  }

  O2FLOW_FN Helix<double> reversed() const {
    return {helix.x, helix.y, helix.z, -helix.ux, -helix.uy, -helix.k, -helix.slope};
  }

  // O2's parameters on the sensor of the last measurement, for a track that runs outward. Spoils the fitter.
  O2FLOW_FN bool finish(const Measurement& hit, bool outward, TrackState& state) {
    const double sign = outward ? 1. : -1.;
    if (!outward) helix = reversed();
    const double csp = cosine_to(hit), snp = sine_to(hit), b = model.curvature_per_q2pt;
    const double x = hit.x * hit.normal.cosine + hit.y * hit.normal.sine;
    const double step = (x - helix.x * hit.normal.cosine - helix.y * hit.normal.sine) / csp;
    state.x = float(x);
    state.alpha = hit.alpha > kPi ? hit.alpha - 2.f * kPi : hit.alpha;
    state.y = float(helix.y * hit.normal.cosine - helix.x * hit.normal.sine + step * snp);
    state.z = float(helix.z + step * helix.slope);
    state.snp = float(snp);
    state.tgl = float(helix.slope);
    state.q2pt = model.has_field() ? float(helix.k / b) : kQ2ptWithoutField;
    const double left = sign / csp, per_k = model.has_field() ? sign / b : 0.;
    transform([&](double* v) {
      const double along = v[kLeft] * left * snp;
      v[kLeft] *= left;
      v[kZ] += helix.slope * along;
      v[kAngle] = csp * (v[kAngle] + helix.k * along);
      v[kSlope] *= sign;
      v[kCurvature] *= per_k;
    });
    if (!model.has_field()) cov[kCurvature][kCurvature] = kUnmeasuredQ2ptVariance;
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      O2FLOW_UNROLL
      for (int j = 0; j <= i; ++j) state.cov[i * (i + 1) / 2 + j] = float(cov[i][j]);
    }
    return csp > 0.01 && magnitude(state.q2pt) < kMaxQ2pt;
  }

 private:
  enum { kLeft, kZ, kAngle, kSlope, kCurvature };
  static constexpr double kStraggling = 0.3, kUnmeasuredQ2ptVariance = 1e4;
  static constexpr float kMaxQ2pt = 50.f;
  const Model& model;
  const bool follows_clusters;
  double material_k;
  double offset[5] = {};
  double cov[5][5] = {};  // Only the lower triangle is kept.

  O2FLOW_FN double at(int i, int j) const { return i < j ? cov[j][i] : cov[i][j]; }

  O2FLOW_FN double sine_to(const Measurement& hit) const {
    return helix.uy * hit.normal.cosine - helix.ux * hit.normal.sine;
  }

  // cov = J cov Jᵀ, where apply multiplies a vector by J.
  template <class Apply>
  O2FLOW_FN void transform(Apply apply) {
    double half[5][5];
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      O2FLOW_UNROLL
      for (int j = 0; j < 5; ++j) half[i][j] = at(i, j);
      apply(half[i]);
    }
    O2FLOW_UNROLL
    for (int i = 0; i < 5; ++i) {
      double row[5] = {half[0][i], half[1][i], half[2][i], half[3][i], half[4][i]};
      apply(row);
      O2FLOW_UNROLL
      for (int j = 0; j <= i; ++j) cov[i][j] = row[j];
    }
  }

  O2FLOW_FN void advance(const Arc<double>& arc) {
    const double c = arc.cosine, s = arc.ahead, h = arc.aside, length = arc.length, k = helix.k;
    // A track to the inside of the bend takes a shorter way, and so gains less z.
    const double shortcut = -helix.slope * k, cubic = length * length * length * (1. / 6), focus = -k * k * s;
    const auto step = [&](double* v) {
      const double left = v[kLeft], angle = v[kAngle];
      v[kZ] += length * v[kSlope] + shortcut * (s * left + h * angle + cubic * v[kCurvature]);
      v[kLeft] = c * left + s * angle + h * v[kCurvature];
      v[kAngle] = focus * left + c * angle + s * v[kCurvature];
    };
    transform(step);
    if (!follows_clusters) step(offset);
    helix.advance(arc);
  }
};
