// The fit of two tracks to a common point, and of the constraints that may follow it.
#pragma once

#include "barrel/v0/daughter.h"

namespace barrel {

constexpr int kPairFitRounds = 3;

template <class F>
struct SpaceVector {
  F x, y, z;

  O2FLOW_FN F dot(const SpaceVector& other) const { return x * other.x + y * other.y + z * other.z; }
  O2FLOW_FN SpaceVector operator+(const SpaceVector& other) const { return {x + other.x, y + other.y, z + other.z}; }
};

O2FLOW_FN Doubles variance_along(const SpaceVector<Doubles>& v, const Floats* cov) {
  const auto at = [&](int entry) { return to_double(cov[entry]); };
  return v.x * (v.x * at(0) + 2. * (v.y * at(1) + v.z * at(3))) + v.y * (v.y * at(2) + 2. * v.z * at(4)) +
         v.z * v.z * at(5);
}

// Its nine parameters are the decay point, and each daughter's azimuth, slope and curvature there.
class PairFit {
 public:
  static constexpr int kParameters = 9;
  SpaceVector<Doubles> point;
  Doubles chi2, distance2;

  // From two filters that pass closest to a first guess, which lies `misses` to their left. Parallel daughters must
  // stay near that guess, since only their directions can tell where they began.
  O2FLOW_FN PairFit(track::Filter (&filters)[2], Doubles (&misses)[2], Doubles x, Doubles y, bool are_parallel)
      : point{x, y, 0.5 * (filters[0].helix.z + filters[1].helix.z)} {
    O2FLOW_KEEP_LOOP
    for (int round = 1;; ++round) {
      const Pull pulls[2] = {{filters[0], misses[0], point.z}, {filters[1], misses[1], point.z}};
      const SpaceVector<Doubles> step = solve_for_point(filters, pulls);
      if (round == kPairFitRounds) {
        point = point + step, chi2 = 0.;
        take_daughters(filters, pulls, step);
        return;
      }
      const double share = are_parallel ? 0. : 1.;
      point = point + SpaceVector<Doubles>{share * step.x, share * step.y, step.z};
      O2FLOW_UNROLL
      for (int side = 0; side < 2; ++side) {
        const track::Arc<Doubles> arc = filters[side].helix.arc_to(point.x, point.y);
        filters[side].advance(arc, false), misses[side] = arc.miss;
      }
    }
  }

  O2FLOW_FN Doubles point_cov(int entry) const { return lower[entry]; }

  O2FLOW_FN void take_where(Mask mask, const PairFit& other) {
    assign_where<Doubles>(mask, point, other.point);
    assign_where<Doubles>(mask, headings[0], other.headings[0]);
    assign_where<Doubles>(mask, headings[1], other.headings[1]);
    O2FLOW_UNROLL
    for (int entry = 0; entry < 6; ++entry) lower[entry] = where(mask, other.lower[entry], lower[entry]);
  }

  // For a field in which 1 GeV has this radius.
  O2FLOW_FN SpaceVector<Doubles> momentum(int side, double radius_per_pt) const {
    const Heading& own = headings[side];
    const Doubles pt = 1. / (magnitude(own.k) * radius_per_pt);
    return {pt * own.ux, pt * own.uy, pt * own.slope};
  }

  // A photon's daughters start in the same direction, to within this angle. Returns the chi² of that.
  O2FLOW_FN Doubles make_parallel(Doubles angle2) {
    const Heading &a = headings[0], &b = headings[1];
    const Doubles sine = a.uy * b.ux - a.ux * b.uy, cosine = a.ux * b.ux + a.uy * b.uy;
    const Constraint both[2] = {{2. * sine / (1. + cosine), {0., 0., 0., 1., 0., 0., -1., 0., 0.}, angle2},
                                {a.slope - b.slope, {0., 0., 0., 0., 1., 0., 0., -1., 0.}, angle2}};
    return impose(both);
  }

  // The sum of the momenta points away from the origin. Returns the chi² of that.
  O2FLOW_FN Doubles make_come_from(const OriginOf<Floats>& origin) {
    const SpaceVector<Doubles> momenta[2] = {momentum(0, 1.), momentum(1, 1.)}, sum = momenta[0] + momenta[1];
    const SpaceVector<Doubles> flight = flight_from(origin);
    const Doubles inverse = 1. / square_root(sum.x * sum.x + sum.y * sum.y);
    const Doubles ux = sum.x * inverse, uy = sum.y * inverse, slope = sum.z * inverse;
    const Doubles lever = -(flight.x * ux + flight.y * uy) * inverse;
    const SpaceVector<Doubles> axes[2] = {{-uy, ux, 0.}, {-slope * ux, -slope * uy, 1.}};
    Constraint both[2];
    O2FLOW_UNROLL
    for (int number = 0; number < 2; ++number) {
      const SpaceVector<Doubles>& axis = axes[number];
      both[number] = {axis.dot(flight), {axis.x, axis.y, axis.z}, variance_along(axis, origin.cov)};
      O2FLOW_UNROLL
      for (int side = 0; side < 2; ++side) {
        const SpaceVector<Doubles>& p = momenta[side];
        Doubles* const own = both[number].gradient + 3 + 3 * side;
        const Doubles pt = p.x * headings[side].ux + p.y * headings[side].uy;
        own[0] = lever * (axis.y * p.x - axis.x * p.y), own[1] = lever * axis.z * pt;
        own[2] = -lever * axis.dot(p) / headings[side].k;
      }
    }
    return impose(both);
  }

  O2FLOW_FN SpaceVector<Doubles> flight_from(const OriginOf<Floats>& origin) const {
    return {point.x - to_double(origin.x), point.y - to_double(origin.y), point.z - to_double(origin.z)};
  }

  // Whether both still bend the way that they were measured to.
  O2FLOW_FN Mask has_opposite_charges() const { return headings[0].k * headings[1].k < 0.; }

 private:
  struct Heading {
    Doubles ux, uy, slope, k;

    O2FLOW_FN void change(Doubles angle, Doubles more_slope, Doubles more_k) {
      const Doubles half2 = 0.25 * angle * angle, scale = 1. / (1. + half2), cosine = (1. - half2) * scale;
      *this = {ux * cosine - uy * angle * scale, uy * cosine + ux * angle * scale, slope + more_slope, k + more_k};
    }
  };

  // How far the point lies to the left of a track and above it, how these change with the point, and their weights.
  struct Pull {
    Doubles left, above;
    SpaceVector<Doubles> to_left, upward;
    Doubles weights[3];

    O2FLOW_FN Pull(track::Filter& filter, Doubles miss, Doubles z) : left(miss), above(z - filter.helix.z) {
      const track::Helix<Doubles>& h = filter.helix;
      to_left = {-h.uy, h.ux, 0.}, upward = {-h.slope * h.ux, -h.slope * h.uy, 1.};
      const Doubles ll = filter.cov(0, 0), zl = filter.cov(1, 0), zz = filter.cov(1, 1);
      const Doubles inverse = 1. / (ll * zz - zl * zl);
      weights[0] = zz * inverse, weights[1] = -zl * inverse, weights[2] = ll * inverse;
    }

    O2FLOW_FN Doubles weighted_left(Doubles l, Doubles z) const { return weights[0] * l + weights[1] * z; }
    O2FLOW_FN Doubles weighted_above(Doubles l, Doubles z) const { return weights[1] * l + weights[2] * z; }
  };

  // Something that should be 0 to within a variance, and how it changes with the parameters.
  struct Constraint {
    Doubles value, gradient[kParameters], variance;
  };

  Heading headings[2];
  Doubles lower[kParameters * (kParameters + 1) / 2];

  O2FLOW_FN Doubles& cov(int i, int j) { return lower[track::lower_index(i, j)]; }

  O2FLOW_FN static Doubles component(const SpaceVector<Doubles>& v, int axis) {
    return axis == 0 ? v.x : axis == 1 ? v.y : v.z;
  }

  // One step of Newton's method. It leaves the point's covariance.
  O2FLOW_FN SpaceVector<Doubles> solve_for_point(track::Filter (&filters)[2], const Pull (&pulls)[2]) {
    // Where the circles only touch, it is their bend that holds the point, and no term of first order.
    const Doubles variance = filters[0].cov(0, 0) + filters[1].cov(0, 0);
    const Doubles cosine = pulls[0].to_left.dot(pulls[1].to_left);
    const Doubles gap = magnitude(pulls[0].left - cosine * pulls[1].left) + square_root(variance);
    const Doubles hold = magnitude(filters[0].helix.k - cosine * filters[1].helix.k) * gap / variance;
    Doubles n[6] = {hold, 0., hold, 0., 0., 0.}, force[3] = {0., 0., 0.};
    O2FLOW_UNROLL
    for (const Pull& pull : pulls) {
      O2FLOW_UNROLL
      for (int i = 0; i < 3; ++i) {
        const Doubles l = component(pull.to_left, i), z = component(pull.upward, i);
        const Doubles wl = pull.weighted_left(l, z), wz = pull.weighted_above(l, z);
        force[i] -= wl * pull.left + wz * pull.above;
        O2FLOW_UNROLL
        for (int j = 0; j < 3; ++j) {
          if (j <= i) n[track::lower_index(i, j)] += wl * component(pull.to_left, j) + wz * component(pull.upward, j);
        }
      }
    }
    const Doubles minors[6] = {n[2] * n[5] - n[4] * n[4], n[3] * n[4] - n[1] * n[5], n[0] * n[5] - n[3] * n[3],
                               n[1] * n[4] - n[2] * n[3], n[1] * n[3] - n[0] * n[4], n[0] * n[2] - n[1] * n[1]};
    const Doubles inverse = 1. / (n[0] * minors[0] + n[1] * minors[1] + n[3] * minors[3]);
    O2FLOW_UNROLL
    for (int entry = 0; entry < 6; ++entry) lower[entry] = minors[entry] * inverse;
    const auto step = [&](int i) { return cov(i, 0) * force[0] + cov(i, 1) * force[1] + cov(i, 2) * force[2]; };
    return {step(0), step(1), step(2)};
  }

  // A daughter's parameters are a linear function of the point, plus errors that are independent of it.
  O2FLOW_FN void take_daughters(track::Filter (&filters)[2], const Pull (&pulls)[2], const SpaceVector<Doubles>& step) {
    SpaceVector<Doubles> with_point[6], apart{0., 0., 0.};
    O2FLOW_UNROLL
    for (int side = 0; side < 2; ++side) {
      track::Filter& filter = filters[side];
      const track::Helix<Doubles>& h = filter.helix;
      const Pull& pull = pulls[side];
      const Doubles left = pull.left + pull.to_left.dot(step), above = pull.above + pull.upward.dot(step);
      chi2 += left * pull.weighted_left(left, above) + above * pull.weighted_above(left, above);
      const Doubles sign = side ? -1. : 1.;
      apart = apart + SpaceVector<Doubles>{sign * left * pull.to_left.x, sign * left * pull.to_left.y, sign * above};
      Doubles changes[3];
      O2FLOW_UNROLL
      for (int i = 0; i < 3; ++i) {
        const int row = 3 + 3 * side + i;
        const Doubles per_left = pull.weighted_left(filter.cov(2 + i, 0), filter.cov(2 + i, 1));
        const Doubles per_above = pull.weighted_above(filter.cov(2 + i, 0), filter.cov(2 + i, 1));
        const Doubles bend = i == 0 ? h.k : 0.;
        changes[i] = per_left * left + per_above * above + bend * (h.ux * step.x + h.uy * step.y);
        const SpaceVector<Doubles> own = {per_left * pull.to_left.x + per_above * pull.upward.x + bend * h.ux,
                                          per_left * pull.to_left.y + per_above * pull.upward.y + bend * h.uy,
                                          per_above};
        with_point[row - 3] = own;
        O2FLOW_UNROLL
        for (int j = 0; j < 3; ++j) cov(row, j) = own.dot({cov(0, j), cov(1, j), cov(2, j)});
        O2FLOW_UNROLL
        for (int j = 0; j < 6; ++j) {
          if (3 + j > row) continue;
          cov(row, 3 + j) = with_point[j].dot({cov(row, 0), cov(row, 1), cov(row, 2)});
          if (j / 3 != side) continue;
          const int other = 2 + j % 3;
          cov(row, 3 + j) +=
              filter.cov(2 + i, other) - per_left * filter.cov(other, 0) - per_above * filter.cov(other, 1);
        }
      }
      headings[side] = {h.ux, h.uy, h.slope, h.k};
      headings[side].change(changes[0], changes[1], changes[2]);
    }
    distance2 = apart.dot(apart);
  }

  O2FLOW_FN Doubles impose(const Constraint (&both)[2]) {
    Doubles changes[kParameters] = {0., 0., 0., 0., 0., 0., 0., 0., 0.}, added = 0.;
    O2FLOW_UNROLL
    for (const Constraint& constraint : both) {
      Doubles with[kParameters], value = constraint.value, variance = constraint.variance;
      O2FLOW_UNROLL
      for (int i = 0; i < kParameters; ++i) {
        with[i] = 0.;
        O2FLOW_UNROLL
        for (int j = 0; j < kParameters; ++j) with[i] += cov(i, j) * constraint.gradient[j];
        value += constraint.gradient[i] * changes[i], variance += constraint.gradient[i] * with[i];
      }
      const Doubles weight = 1. / variance;
      added += value * value * weight;
      O2FLOW_UNROLL
      for (int i = 0; i < kParameters; ++i) {
        const Doubles gain = with[i] * weight;
        changes[i] -= gain * value;
        O2FLOW_UNROLL
        for (int j = 0; j < kParameters; ++j) {
          if (j <= i) cov(i, j) -= gain * with[j];
        }
      }
    }
    point = point + SpaceVector<Doubles>{changes[0], changes[1], changes[2]};
    headings[0].change(changes[3], changes[4], changes[5]), headings[1].change(changes[6], changes[7], changes[8]);
    return added;
  }
};

}  // namespace barrel
