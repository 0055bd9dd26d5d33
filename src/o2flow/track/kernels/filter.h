// The Kalman filter, with all five parameters.
// It works across the track's own direction, where a step is exact and cannot fail, and turns to O2's frame only at the
// ends. The first steps of a fit span more orders of magnitude than float32 holds.
#pragma once

#include "track/kernels/helix.h"
#include "track/kernels/material.h"

namespace track {

constexpr double kLeastCosine = 0.01;  // Of the angle to a plane's normal: O2's parameters fail where it is 0.

// It is parallel to the z axis, and goes through (x, y). Its normal has the azimuth alpha.
struct Plane {
  Doubles x, y;
  Direction<Doubles> normal;
  Floats alpha;

  O2FLOW_FN static Plane through(Doubles x, Doubles y, Floats alpha) {
    return {x, y, direction_of(to_double(alpha)), alpha};
  }

  // Through a point that is given in the plane's own frame.
  O2FLOW_FN static Plane at(Floats x, Floats y, Floats alpha) {
    const Direction<Doubles> n = direction_of(to_double(alpha));
    return {to_double(x) * n.cosine - to_double(y) * n.sine, to_double(x) * n.sine + to_double(y) * n.cosine, n, alpha};
  }
};

// The plane's point, with its variances in the plane.
struct Measurement : Plane {
  Doubles z, variance_y, variance_z;
};

// The filter's parameters.
enum { kLeft, kZ, kAngle, kSlope, kCurvature };

// It holds only Doubles, so that lanes can be left out of a step.
class Filter {
 public:
  Helix<Doubles> helix;  // The reference: the point of linearisation. The state is an offset from it.
  Doubles chi2;

  Filter() = default;

  // A start with errors so wide that it has no say in the fit. Either start also sets the momentum for the material.
  O2FLOW_FN Filter(const Helix<Doubles>& start, float curvature_per_q2pt)
      : helix(start), chi2(0.), material_k(start.k), offset{}, lower{} {
    cov(kLeft, kLeft) = cov(kZ, kZ) = cov(kAngle, kAngle) = kSeedVariance;
    cov(kSlope, kSlope) = kSeedVariance * square(helix.secant2());
    cov(kCurvature, kCurvature) = kSeedCurvatureVariance * (square(helix.k) + square(double(curvature_per_q2pt)));
  }

  // Any state, with its covariance. curvature_per_q2pt is not 0.
  O2FLOW_FN Filter(const StateOf<Floats>& start, float curvature_per_q2pt) : chi2(0.), offset{} {
    const double b = curvature_per_q2pt;
    const Plane plane = Plane::at(start.x, start.y, start.alpha);
    const Doubles snp = to_double(start.snp), csp = square_root(1. - snp * snp);
    material_k = b * to_double(start.q2pt);
    helix = {plane.x,           plane.y,    to_double(start.z),  plane.normal.cosine,
             plane.normal.sine, material_k, to_double(start.tgl)};
    helix.turn(csp, snp);
    O2FLOW_UNROLL
    for (int entry = 0; entry < 15; ++entry) lower[entry] = to_double(start.cov[entry]);
    transform([&](Doubles* v) {
      const Doubles along = v[kLeft] * snp;
      v[kLeft] *= csp;
      v[kZ] -= helix.slope * along;
      v[kAngle] = v[kAngle] / csp - helix.k * along;
      v[kCurvature] *= b;
    });
  }

  O2FLOW_FN Doubles& cov(int i, int j) { return lower[lower_index(i, j)]; }
  O2FLOW_FN Doubles offset_in(int parameter) const { return offset[parameter]; }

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
  // A lane with a weight of 0 stays as it is.
  O2FLOW_FN Doubles attach(const Measurement& hit, Doubles left, Doubles weight = 1.) {
    // An error along the sensor is partly one along the track, and so one in z.
    const Doubles csp = cosine_to(hit), z_per_y = helix.slope * sine_to(hit);
    const Doubles miss = left - offset[kLeft], miss_z = hit.z - helix.z - offset[kZ];
    const Doubles dd = cov(kLeft, kLeft) + hit.variance_y * csp * csp;
    const Doubles dz = cov(kZ, kLeft) - hit.variance_y * csp * z_per_y;
    const Doubles zz = cov(kZ, kZ) + hit.variance_z + hit.variance_y * z_per_y * z_per_y;
    const Doubles inverse = weight / (dd * zz - dz * dz), wdd = zz * inverse, wdz = -dz * inverse, wzz = dd * inverse;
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

  // The whole update, from a reference on the measurement's plane to the new state on it. Returns the predicted chi²,
  // which is negative if the covariance is not positive.
  O2FLOW_FN Doubles update(const Measurement& hit) {
    const Arc<Doubles> arc = helix.arc_to(hit.x, hit.y);
    advance(arc, false);
    const Doubles variances = (cov(kLeft, kLeft) + hit.variance_y) * (cov(kZ, kZ) + hit.variance_z);
    const Mask is_positive = variances > square(cov(kZ, kLeft));
    const Doubles added = where(is_positive, attach(hit, arc.miss), Doubles(-1.));
    move_reference_to_state();
    advance(helix.arc_of_tangent(tangent_to(hit)), false);
    return added;
  }

  // What a further field does over this length, all at one point. It is given in units of the field that bends the
  // helix. The reference must be the state.
  O2FLOW_FN void deflect(Doubles bx, Doubles by, Doubles bz, Doubles length) {
    const Doubles ux = helix.ux, uy = helix.uy;
    Doubles k = helix.k, slope = helix.slope, along = bx * ux + by * uy, left = by * ux - bx * uy;
    const auto turn_rate = [&] { return bz - slope * along; };
    const auto tilt_rate = [&] { return -left * (1. + slope * slope); };
    // The rates are taken half way through the deflection.
    const Doubles half_turn = 0.5 * length * k * turn_rate(), half_tilt = 0.5 * length * k * tilt_rate();
    k *= 1. - 0.5 * length * k * slope * left, slope += half_tilt;
    along += half_turn * left, left -= half_turn * along;
    const Doubles bend = k * length, turn = bend * turn_rate(), tilt = bend * tilt_rate(),
                  growth = -bend * slope * left;
    transform([&](Doubles* v) {
      // A track to the inside of the bend has a shorter way through the field.
      const Doubles longer = -k * (1. + turn_rate()) * v[kLeft], angle = v[kAngle], steeper = v[kSlope];
      const Doubles effort = length * v[kCurvature] + bend * longer;
      v[kZ] -= slope * turn * v[kLeft];
      v[kAngle] += turn_rate() * effort - bend * (slope * left * angle + along * steeper) - k * turn * v[kLeft];
      v[kSlope] += tilt_rate() * effort + bend * (along * (1. + slope * slope) * angle - 2. * slope * left * steeper);
      v[kCurvature] += growth * (2. * v[kCurvature] + k * longer) + k * bend * (slope * along * angle - left * steeper);
    });
    const Doubles secant2 = helix.secant2();
    helix.nudge(0., turn);
    helix.slope += tilt;
    const Doubles factor = square_root(helix.secant2() / secant2);  // The momentum stays.
    helix.k *= factor, material_k *= factor;
  }

  // `sense` is 1 if the filter runs with the particle, and -1 if it runs against it. Returns the variance of the angle.
  O2FLOW_FN Doubles cross(const MaterialOf<Doubles>& crossed, Particle particle, float curvature_per_q2pt,
                          Doubles sense) {
    const MaterialEffect<Doubles> effect(crossed, inverse_momentum2(curvature_per_q2pt), particle, sense);
    suffer(effect.angle2, effect.loss, effect.factor);
    return effect.angle2;
  }

  // The same in single precision, which is good enough for what material does, and divides much faster.
  template <class F>
  O2FLOW_FN void cross_roughly(const MaterialOf<Floats>& crossed, ParticleOf<F> particle, float curvature_per_q2pt,
                               float sense) {
    const Floats curvature2 = square(to_float(material_k)), secant2 = to_float(helix.secant2());
    const Floats inverse_p2 = track::inverse_momentum2(curvature2, secant2, curvature_per_q2pt);
    const MaterialEffect<Floats> effect(crossed, inverse_p2, particle, sense);
    suffer(to_double(effect.angle2), to_double(effect.loss), to_double(effect.factor));
  }

  // For scattering that is not at one point: the variance of its angle times that of its place.
  O2FLOW_FN void spread(Doubles shift2) {
    cov(kLeft, kLeft) += shift2 * helix.secant2();
    cov(kZ, kZ) += shift2 * square(helix.secant2());
  }

  O2FLOW_FN void scale_curvature_error(Doubles factor) {
    O2FLOW_UNROLL
    for (int j = 0; j < 5; ++j) cov(kCurvature, j) *= j == kCurvature ? factor * factor : factor;
  }

  // As the material sees it.
  O2FLOW_FN Doubles inverse_momentum2(float curvature_per_q2pt) const {
    return track::inverse_momentum2(material_k * material_k, helix.secant2(), curvature_per_q2pt);
  }

  O2FLOW_FN Doubles cosine_to(const Plane& plane) const {
    return helix.ux * plane.normal.cosine + helix.uy * plane.normal.sine;
  }

  O2FLOW_FN Doubles sine_to(const Plane& plane) const {
    return helix.uy * plane.normal.cosine - helix.ux * plane.normal.sine;
  }

  // The way to a plane that it faces, for Helix::arc_of_tangent. It is a guess if the helix turns back before it.
  O2FLOW_FN Doubles tangent_to(const Plane& plane) const {
    const Doubles gap = (plane.x - helix.x) * plane.normal.cosine + (plane.y - helix.y) * plane.normal.sine;
    const Doubles snp_there = sine_to(plane) + helix.k * gap;
    return 2. * gap / (cosine_to(plane) + square_root(at_least(1. - snp_there * snp_there, 0.)));
  }

  O2FLOW_FN Helix<Doubles> reversed() const {
    return {helix.x, helix.y, helix.z, -helix.ux, -helix.uy, -helix.k, -helix.slope};
  }

  // O2's parameters on a plane that the reference is all but on. False if the particle does not cross it forward.
  // Spoils the filter.
  O2FLOW_FN Mask finish(const Plane& plane, float curvature_per_q2pt, bool is_reversed, StateOf<Floats>& state) {
    const double sign = is_reversed ? -1. : 1., b = curvature_per_q2pt;
    if (is_reversed) helix = reversed();
    const Direction<Doubles>& normal = plane.normal;
    const Doubles csp = cosine_to(plane), snp = sine_to(plane), x = plane.x * normal.cosine + plane.y * normal.sine;
    const Doubles step = (x - helix.x * normal.cosine - helix.y * normal.sine) / csp;
    state.x = to_float(x);
    state.alpha = where(plane.alpha > kPi, plane.alpha - 2.f * kPi, plane.alpha);
    state.y = to_float(helix.y * normal.cosine - helix.x * normal.sine + step * snp);
    state.z = to_float(helix.z + step * helix.slope);
    state.snp = to_float(snp);
    state.tgl = to_float(helix.slope);
    state.q2pt = b != 0. ? to_float(helix.k / b) : kQ2ptWithoutField;
    const Doubles left = sign / csp, per_k = b != 0. ? sign / b : 0.;
    transform([&](Doubles* v) {
      const Doubles along = v[kLeft] * left * snp;
      v[kLeft] *= left;
      v[kZ] += helix.slope * along;
      v[kAngle] = csp * (v[kAngle] + helix.k * along);
      v[kSlope] *= sign;
      v[kCurvature] *= per_k;
    });
    if (b == 0.) cov(kCurvature, kCurvature) = kUnmeasuredQ2ptVariance;
    O2FLOW_UNROLL
    for (int entry = 0; entry < 15; ++entry) state.cov[entry] = to_float(lower[entry]);
    return csp > kLeastCosine;
  }

 private:
  static constexpr double kSeedVariance = 0.01;         // In cm² and rad².
  static constexpr double kSeedCurvatureVariance = 4.;  // Relative, and in (1/GeV)² for a stiff track.
  static constexpr double kStraggling = 0.3;            // The relative spread of an energy loss.
  static constexpr double kUnmeasuredQ2ptVariance = 1e4;
  Doubles material_k, offset[5], lower[15];

  O2FLOW_FN void suffer(Doubles angle2, Doubles loss, Doubles factor) {
    const Doubles secant2 = helix.secant2(), tilt = helix.slope * material_k;
    cov(kAngle, kAngle) += angle2 * secant2;
    cov(kSlope, kSlope) += angle2 * secant2 * secant2;
    cov(kCurvature, kSlope) += angle2 * secant2 * tilt;
    cov(kCurvature, kCurvature) += angle2 * tilt * tilt + square(kStraggling * loss * material_k);
    helix.k *= factor;
    offset[kCurvature] *= factor;
    material_k *= factor;
    scale_curvature_error(factor);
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

}  // namespace track
