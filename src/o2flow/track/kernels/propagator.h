// Carries a filter through a field and material, forward or backward, to a plane, a cylinder or past a point.
//
// A step is an exact helix in the central field. What the real field differs by there, in all three components, acts as
// a deflection half way, which is good to second order. The errors do not feel the field's gradient, and are turned
// to and from a slanted plane by the central field alone. In ALICE's solenoid that changes them by under 1%.
#pragma once

#include "track/kernels/field.h"
#include "track/kernels/filter.h"

namespace track {

constexpr double kLongestStep = 5., kLargestTurn = 0.1;  // cm, rad
constexpr double kArrived = 1e-4;                        // cm; so short a step changes no error.
constexpr int kMostSteps = 1000;
constexpr double kLossAtOnce = 0.01;  // Of the momentum. Thicker material is crossed in parts.
constexpr double kStoppingBeta = 0.05;

// An endless tube about the z axis, with its material per cm.
struct Shell {
  float r_min, r_max, scattering, density;
};

// The material between two points, and where it lies: the mean and variance of its share of the way back.
struct Crossing {
  MaterialOf<Doubles> material{0., 0.};
  Doubles behind = 0., spread2 = 0.;

  O2FLOW_FN Crossing(Span<const Shell> shells, const Helix<Doubles>& start, const Helix<Doubles>& end) {
    const Doubles dx = start.x - end.x, dy = start.y - end.y, chord2 = dx * dx + dy * dy, inverse = 1. / chord2;
    const Doubles length = square_root(chord2 + square(start.z - end.z));
    const Doubles nearest = -(end.x * dx + end.y * dy) * inverse, least_r2 = square(end.x * dy - end.y * dx) * inverse;
    // A shell is a full cylinder, less a thinner one.
    const auto add_cylinder = [&](double radius, double scattering, double density, Doubles* sums) {
      const Doubles half = square_root(at_least((radius * radius - least_r2) * inverse, 0.));
      const Doubles from = clamped(nearest - half, 0., 1.), to = clamped(nearest + half, 0., 1.);
      sums[0] += density * (to - from), sums[1] += scattering * (to - from);
      sums[2] += scattering * (to * to - from * from), sums[3] += scattering * (to * to * to - from * from * from);
    };
    for (int index = 0; index < shells.size; ++index) {
      const Shell& shell = shells[index];
      Doubles sums[4] = {0., 0., 0., 0.};
      add_cylinder(shell.r_max, shell.scattering, shell.density, sums);
      add_cylinder(shell.r_min, -shell.scattering, -shell.density, sums);
      material.areal_density += sums[0], material.scattering += sums[1], behind += sums[2], spread2 += sums[3];
    }
    const Doubles weight = at_least(material.scattering, 1e-30);
    behind = clamped(behind / (2. * weight), 0., 1.);
    spread2 = clamped(spread2 / (3. * weight) - behind * behind, 0., 1.);
    material = {material.scattering * length, material.areal_density * length};
  }
};

// How a track passes a point, with the errors of both.
template <class F>
struct ApproachOf {
  F dca_xy, dca_z;  // The first is positive if it passes to the left, as in O2.
  F dca_cov[3];
};

template <class F>
struct PointOf {
  F x, y, z;
  F cov[6];
};

// Only the `wanted` lanes that have not failed move. The filter's reference must be its state, as update leaves it.
struct Propagator {
  Field field;
  Span<const Shell> shells;
  Particle particle;
  float curvature_per_q2pt;  // Of the central field. It is tiny without one, so that the curvature still holds q/pT.

  // To where the track crosses it along its normal, without running parallel to it on the way.
  O2FLOW_FN void to_plane(const Plane& plane, Mask wanted, Filter& filter, Outcome& outcome) const {
    follow(wanted, filter, outcome, [&](Doubles& tangent) {
      tangent = filter.tangent_to(plane);
      return filter.cosine_to(plane) > kLeastCosine;
    });
  }

  // To where it crosses a cylinder about the z axis outward.
  O2FLOW_FN void to_radius(Doubles radius, Mask wanted, Filter& filter, Outcome& outcome) const {
    follow(wanted, filter, outcome,
           [&](Doubles& tangent) { return filter.helix.tangent_out_through(radius, tangent); });
  }

  // To where it passes closest, seen along z, within half a turn.
  O2FLOW_FN ApproachOf<Floats> to_point(const PointOf<Floats>& point, Mask wanted, Filter& filter,
                                        Outcome& outcome) const {
    const Helix<Doubles>& helix = filter.helix;
    const Doubles x = to_double(point.x), y = to_double(point.y);
    follow(wanted, filter, outcome, [&](Doubles& tangent) {
      const Arc<Doubles> arc = helix.arc_to(x, y);
      tangent = 2. * arc.ahead / (1. + arc.cosine);
      return Mask(true);
    });
    // If the track turns, or the point moves along it, they are closest at another place, and so at another z.
    const Doubles miss = helix.arc_to(x, y).miss, rise = helix.slope / (1. - helix.k * miss), lever = rise * miss;
    const Doubles gradients[2][3] = {{helix.uy, -helix.ux, 0.}, {rise * helix.ux, rise * helix.uy, -1.}};
    const auto of_point = [&](int a, int b) {
      Doubles sum = 0.;
      O2FLOW_UNROLL
      for (int entry = 0; entry < 9; ++entry) {
        const int i = entry / 3, j = entry % 3;
        sum += gradients[a][i] * gradients[b][j] * to_double(point.cov[lower_index(i, j)]);
      }
      return sum;
    };
    const Doubles across = filter.cov(kLeft, kLeft), mixed = filter.cov(kZ, kLeft) + lever * filter.cov(kAngle, kLeft);
    const Doubles along =
        filter.cov(kZ, kZ) + lever * (2. * filter.cov(kAngle, kZ) + lever * filter.cov(kAngle, kAngle));
    return {to_float(-miss),
            to_float(helix.z - to_double(point.z)),
            {to_float(across + of_point(0, 0)), to_float(mixed + of_point(1, 0)), to_float(along + of_point(1, 1))}};
  }

  // aim(tangent) gives the way that is left, as Helix::arc_of_tangent takes it, and false if there is none.
  template <class Aim>
  O2FLOW_FN void follow(Mask wanted, Filter& filter, Outcome& outcome, Aim aim) const {
    for (int steps = 0;; ++steps) {
      Doubles tangent;
      const Mask has_way = aim(tangent), is_there = magnitude(tangent) < kArrived;
      outcome.fail(wanted && !has_way, kTurnsBack);
      outcome.fail(wanted && !is_there && steps == kMostSteps, kTooManySteps);
      wanted = wanted && outcome.is_good();
      change_where<Doubles>(wanted && is_there, filter.helix,
                            [&](Helix<Doubles>& helix) { helix.advance(helix.arc_of_tangent(tangent)); });
      wanted = wanted && !is_there;
      if (!any_lane(wanted)) return;
      const Helix<Doubles> start = filter.helix;
      const Doubles most = at_most(kLargestTurn / magnitude(start.k), kLongestStep / square_root(start.secant2()));
      tangent = clamped(tangent, -most, most);
      step(tangent, wanted, filter, outcome);
      if (shells.size) cross(Crossing(shells, start, filter.helix), tangent, wanted, filter, outcome);
    }
  }

  O2FLOW_FN static void glide(Doubles tangent, Mask wanted, Filter& filter) {
    change_where<Doubles>(wanted, filter, [&](Filter& own) { own.advance(own.helix.arc_of_tangent(tangent), false); });
  }

  O2FLOW_FN void step(Doubles tangent, Mask wanted, Filter& filter, Outcome& outcome) const {
    if (field.form == kUniform) return glide(tangent, wanted, filter);
    const Helix<Doubles>& helix = filter.helix;
    const Doubles half = tangent / (1. + square_root(1. + square(0.5 * helix.k * tangent)));
    const Doubles length = 2. * helix.arc_of_tangent(half).length;
    glide(half, wanted, filter);
    VectorOf<Floats> b;
    const Mask is_inside = field.at(to_float(helix.x), to_float(helix.y), to_float(helix.z), b);
    outcome.fail(wanted && !is_inside, kOutsideField);
    const double unit = 1. / field.central;
    change_where<Doubles>(wanted, filter, [&](Filter& own) {
      own.deflect(unit * to_double(b.x), unit * to_double(b.y), unit * to_double(b.z) - 1., length);
    });
    glide(half, wanted, filter);
  }

  // Goes back to the middle of the last step's material, crosses it there, and returns.
  O2FLOW_FN void cross(const Crossing& crossing, Doubles tangent, Mask wanted, Filter& filter, Outcome& outcome) const {
    const MaterialOf<Doubles>& all = crossing.material;
    wanted = wanted && (all.scattering > 0. || all.areal_density > 0.);
    const Doubles sense = where(tangent > 0., Doubles(1.), -1.), spread2 = crossing.spread2 * tangent * tangent;
    glide(-crossing.behind * tangent, wanted, filter);
    Doubles left = 1.;
    for (Mask goes_on = wanted; any_lane(goes_on); goes_on = goes_on && left > 0.) {
      const Doubles inverse_p2 = filter.inverse_momentum2(curvature_per_q2pt);
      outcome.fail(goes_on && !(inverse_beta2(inverse_p2, particle) < 1. / square(kStoppingBeta)), kStopped);
      goes_on = goes_on && outcome.is_good();
      const Doubles loss = all.areal_density * momentum_loss(inverse_p2, particle);
      const Doubles share = at_most(kLossAtOnce / loss, left);
      change_where<Doubles>(goes_on, filter, [&](Filter& own) {
        // The slower a particle, the more it loses, which widens the error of its momentum.
        own.scale_curvature_error(1. + sense * share * loss * loss_exponent(inverse_p2, particle));
        own.spread(spread2 *
                   own.cross({share * all.scattering, share * all.areal_density}, particle, curvature_per_q2pt, sense));
      });
      left -= share;
    }
    glide(crossing.behind * tangent, wanted, filter);
  }
};

}  // namespace track
