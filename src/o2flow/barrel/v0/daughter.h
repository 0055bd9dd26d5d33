// A track as the daughter of a V0: followed back from its innermost cluster to where it may have begun.
#pragma once

#include "barrel/kernels/shells.h"
#include "barrel/v0/records.h"

namespace barrel {

constexpr float kElectronMass = 0.000511f, kChargedPionMass = 0.13957f, kProtonMass = 0.93827f;
constexpr float kStaveDepth = 0.35f;  // A layer's sensors and most of its material lie within so much of its radius.

// The first members of a PrimaryVertex.
template <class F>
struct OriginOf {
  F x, y, z;
  F cov[6];
};

// One row for each lane, or as many of its first numbers as InLanes has.
template <class InLanes, class Row>
O2FLOW_FN InLanes gathered_rows(const Table<const Row>& table, Ints rows) {
  constexpr int kWords = sizeof(InLanes) / sizeof(Floats);
  Floats words[kWords];
  O2FLOW_UNROLL_LONG
  for (int word = 0; word < kWords; ++word) {
    words[word] = gather(table.template column<const float>(4 * word), rows);
  }
  InLanes record;
  memcpy(static_cast<void*>(&record), words, sizeof record);
  return record;
}

template <class Number, class Row>
O2FLOW_FN auto gathered_member(const Table<const Row>& table, Number Row::* member, Ints rows) {
  return gather(table.template column<const Number>(table.offset_of(member)), rows);
}

O2FLOW_FN track::Helix<Floats> rough_helix(const track::Helix<Doubles>& helix) {
  return {to_float(helix.x),  to_float(helix.y), to_float(helix.z),    to_float(helix.ux),
          to_float(helix.uy), to_float(helix.k), to_float(helix.slope)};
}

O2FLOW_FN Floats inverse_beta2_of(Floats inverse_p2, Floats mass) { return 1.f + mass * mass * inverse_p2; }

// By what factor its momentum was greater before it crossed so many g/cm².
O2FLOW_FN Floats earlier_momentum_factor(Floats inverse_p2, Floats mass, Floats areal_density) {
  constexpr int kSteps = 3;
  const Floats per_step = areal_density * float(track::kLossUnit / kSteps);
  Floats factor = 1.f;
  O2FLOW_KEEP_LOOP
  for (int step = 0; step < kSteps; ++step) {
    const Floats slowness = inverse_beta2_of(inverse_p2, mass);
    const Floats bracket = float(track::kLossOverBeta2) * slowness + float(track::kLossPlateau);
    const Floats gain =
        1.f + at_most(per_step * bracket * bounded_root(inverse_p2 * slowness), float(track::kMostLoss));
    factor *= gain, inverse_p2 *= reciprocal(gain * gain);
  }
  return factor;
}

// What lies between a point and a track's innermost cluster.
struct MaterialOnTheWay {
  Floats areal_density = 0.f;
  Floats scattering[3] = {0.f, 0.f, 0.f};  // Its sum, times the way from the point to the power 0, 1 and 2.

  // `way` is the length of the arc from the point to the helix's start. Only that much of the arc's bend matters.
  O2FLOW_FN MaterialOnTheWay(const Shells& shells, const track::Helix<Floats>& start, Floats x, Floats y, Floats way) {
    const Floats dx = start.x - x, dy = start.y - y, r2 = x * x + y * y, radius = bounded_root(r2);
    const Floats outward = (x * dx + y * dy) * reciprocal(bounded_root(dx * dx + dy * dy));
    const Floats start_radius = bounded_root(start.x * start.x + start.y * start.y);
    const Floats secant = where(way > 0.f, bounded_root(start.secant2()), 0.f);
    O2FLOW_KEEP_LOOP
    for (int number = 0; number < shells.count; ++number) {
      const Shell& shell = shells.shells[number];
      const Floats beyond = start_radius - shell.radius;
      if (!any_lane(beyond > -kStaveDepth)) break;
      // The fit has crossed half of the innermost cluster's own layer.
      const Floats most = where(beyond > kStaveDepth, 1.f, where(beyond > -kStaveDepth, Floats(0.5f), 0.f));
      const Floats middle = where(beyond > kStaveDepth, shell.radius, start_radius);
      const Floats share = clamped(most - 0.5f + (middle - radius) * (0.5f / kStaveDepth), 0.f, most);
      const Floats run = bounded_root(outward * outward + at_least(middle * middle - r2, 0.f));
      const Floats lever = clamped(run - outward, 0.f, at_least(way, 0.f));
      const Floats path = share * secant * clamped(middle * reciprocal(run), 1.f, 1.f / kLeastIncidence);
      const Floats own = path * shell.scattering;
      areal_density += path * shell.areal_density;
      scattering[0] += own, scattering[1] += own * lever, scattering[2] += own * lever * lever;
    }
  }
};

// Takes a filter from the innermost cluster to where it passes (x, y), which then lies so far to its left.
// `fitted_through` is the material, at normal incidence, behind which the ITS has measured the momentum of what it took
// for a pion. It is 0 for a track that was fitted with its own mass.
O2FLOW_FN Doubles follow_back(track::Filter& filter, const Shells& shells, Floats mass, Floats fitted_through, Floats x,
                              Floats y) {
  using track::kLeft, track::kZ, track::kAngle, track::kSlope, track::kCurvature;
  const track::Helix<Floats> start = rough_helix(filter.helix);
  const MaterialOnTheWay material(shells, start, x, y, -start.arc_to(x, y).length);
  const Floats secant2 = start.secant2(), inside = fitted_through * bounded_root(secant2);
  const Floats as_fitted = square(start.k) * reciprocal(square(shells.curvature_per_q2pt) * secant2);
  const Floats as_pion = earlier_momentum_factor(as_fitted, kChargedPionMass, inside);
  const Floats as_measured = as_fitted * as_pion * as_pion;
  const Floats gain = earlier_momentum_factor(as_measured, mass, inside + material.areal_density);
  filter.helix.k *= to_double(as_pion * reciprocal(gain));

  // The errors of direction and curvature come from scattering, which grows as a particle is slower.
  const Floats slower =
      inverse_beta2_of(as_measured, mass) * reciprocal(inverse_beta2_of(as_measured, kChargedPionMass));
  const Doubles wider = to_double(where(inside > 0.f, bounded_root(at_least(slower, 1.f)), 1.f));
  O2FLOW_UNROLL
  for (int row = kAngle; row <= kCurvature; ++row) {
    O2FLOW_UNROLL
    for (int column = 0; column <= kCurvature; ++column) {
      if (column <= row) filter.cov(row, column) *= column < kAngle ? wider : wider * wider;
    }
  }
  // A slow particle's loss also makes up for part of an error in its momentum.
  filter.scale_curvature_error(to_double(square(as_pion * reciprocal(gain))));

  const track::Arc<Doubles> arc = filter.helix.arc_to(to_double(x), to_double(y));
  filter.advance(arc, false);
  const Floats inverse_p2 = as_measured * reciprocal(gain * gain);
  const Floats across = inverse_p2 * inverse_beta2_of(inverse_p2, mass) * secant2;
  const auto scatter = [&](int place, int direction, Floats unit) {
    filter.cov(direction, direction) += to_double(unit * material.scattering[0]);
    filter.cov(direction, place) -= to_double(unit * material.scattering[1]);
    filter.cov(place, place) += to_double(unit * material.scattering[2]);
  };
  scatter(kLeft, kAngle, across), scatter(kZ, kSlope, across * secant2);
  return arc.miss;
}

// Where the circles of a positive and a negative track cross. Both points lie on one line, which runs along the sum of
// the two transverse momenta there: that sum is the same at either. Circles that do not cross give the point between.
struct CircleCrossings {
  Floats x, y;     // The line's point that is nearest the origin.
  Floats ux, uy;   // Its direction.
  Floats ways[2];  // From that point to the two crossings.
  Floats cosine;   // Of the angle between the two tracks there.
  Floats spread;   // The two transverse momenta over their vector sum.
  Floats slope;    // Of the sum of the momenta.
  Floats share;    // The positive track's part in the sum of the two radii.

  // A circle is the points p at which -k p²/2 + normal·p + offset is 0. No centre enters, which may be far away.
  O2FLOW_FN CircleCrossings(const track::Helix<Floats>& positive, const track::Helix<Floats>& negative) {
    struct Circle {
      Floats radius, normal_x, normal_y, offset;
    };
    const auto circle_of = [](const track::Helix<Floats>& h) {
      return Circle{reciprocal(magnitude(h.k)), h.k * h.x - h.uy, h.k * h.y + h.ux,
                    h.x * h.uy - h.y * h.ux - 0.5f * h.k * (h.x * h.x + h.y * h.y)};
    };
    const Circle a = circle_of(positive), b = circle_of(negative);
    const Floats left_x = a.radius * a.normal_x + b.radius * b.normal_x;
    const Floats left_y = a.radius * a.normal_y + b.radius * b.normal_y;
    const Floats inverse = reciprocal(bounded_root(left_x * left_x + left_y * left_y));
    const Floats aside = -(a.radius * a.offset + b.radius * b.offset) * inverse;
    ux = left_y * inverse, uy = -left_x * inverse, x = -aside * uy, y = aside * ux;
    slope = (a.radius * positive.slope + b.radius * negative.slope) * inverse;
    share = a.radius * reciprocal(a.radius + b.radius), spread = (a.radius + b.radius) * inverse;
    const Floats other = 1.f - share;
    cosine = clamped((reciprocal(spread * spread) - share * share - other * other) * reciprocal(2.f * share * other),
                     -1.f, 1.f);
    const Floats signed_radius = where(positive.k > 0.f, a.radius, -a.radius);
    const Floats middle = (a.normal_x * ux + a.normal_y * uy) * signed_radius;
    const Floats product = aside * aside - 2.f * (a.normal_x * x + a.normal_y * y + a.offset) * signed_radius;
    const Floats half2 = middle * middle - product, half = bounded_root(half2);
    ways[1] = where(middle < 0.f, middle - half, middle + half);
    ways[0] = where(half2 > 0.f, product * reciprocal(ways[1]), middle);
  }

  O2FLOW_FN Floats x_at(Floats way) const { return x + way * ux; }
  O2FLOW_FN Floats y_at(Floats way) const { return y + way * uy; }
};

}  // namespace barrel
