// Fits a pair of tracks as a K0S, a Λ and a photon, judges each fit, and keeps the likeliest.
#pragma once

#include "barrel/v0/pair_fit.h"
#include "barrel/v0/score.h"
#include "barrel/v0/setup.h"

namespace barrel {

constexpr float kWidestConversion = 0.3f;  // In tgl, and in rad where the circles cross. No wider pair is a photon's.
constexpr double kConversionAngle = 2.;    // Its daughters part by so many electron masses over their momentum.
constexpr float kPhotonChi2Factor = 1.6f;  // For the same chance at three degrees of freedom as at one.

constexpr float kMostParallelChi2 = 16.f, kMostOriginChi2 = 16.f;  // Beyond, a fit is no photon's, or not from there.
constexpr float kConversionError = 0.4f;  // A photon converts in the beam pipe or beyond, to within so many cm.

O2FLOW_FN Floats pair_mass(const SpaceVector<Floats>& a, Floats mass_a, const SpaceVector<Floats>& b, Floats mass_b) {
  const Floats a2 = a.dot(a), b2 = b.dot(b), ma2 = mass_a * mass_a, mb2 = mass_b * mass_b;
  // The product of the energies less that of the momenta, in terms that do not cancel.
  const Floats lengths = bounded_root(a2 * b2), energies = bounded_root((a2 + ma2) * (b2 + mb2));
  const Floats ratio = bounded_root(a2 * reciprocal(b2));
  const SpaceVector<Floats> apart{a.x - ratio * b.x, a.y - ratio * b.y, a.z - ratio * b.z};
  const Floats of_masses = (ma2 * b2 + mb2 * a2 + ma2 * mb2) * reciprocal(energies + lengths);
  return bounded_root(ma2 + mb2 + 2.f * of_masses + apart.dot(apart) * reciprocal(ratio));
}

O2FLOW_FN SpaceVector<Floats> rough_vector(const SpaceVector<Doubles>& v) {
  return {to_float(v.x), to_float(v.y), to_float(v.z)};
}

// Of the two places where the circles cross, the one that suits the tracks' z and the origin better.
O2FLOW_FN Floats likelier_way(const CircleCrossings& line, const track::Helix<Floats> (&starts)[2],
                              const OriginOf<Floats>& origin) {
  const Floats origin_way = origin.x * line.ux + origin.y * line.uy;
  Floats best = 0.f, least = 3e38f;
  O2FLOW_KEEP_LOOP
  for (int which = 0; which < 2; ++which) {
    const Floats way = which ? line.ways[1] : line.ways[0], flight = way - origin_way;
    const track::Arc<Floats> a = starts[0].arc_to(line.x_at(way), line.y_at(way));
    const track::Arc<Floats> b = starts[1].arc_to(line.x_at(way), line.y_at(way));
    const Floats za = starts[0].z + starts[0].slope * a.length, zb = starts[1].z + starts[1].slope * b.length;
    const Floats astray = zb + line.share * (za - zb) - line.slope * flight - origin.z;
    const Floats too_late = at_least(at_least(a.length, b.length), 0.f), too_early = at_most(flight, 0.f);
    const Floats misfit = square(za - zb) + square(astray) + square(too_late) + square(too_early);
    best = where(misfit < least, way, best), least = at_most(misfit, least);
  }
  return best;
}

// Sets what follows from the point and the momenta.
O2FLOW_FN void derive_kinematics(V0Of<Floats>& v0, const OriginOf<Floats>& origin) {
  const SpaceVector<Floats> a{v0.positive_px, v0.positive_py, v0.positive_pz};
  const SpaceVector<Floats> sum = a + SpaceVector<Floats>{v0.negative_px, v0.negative_py, v0.negative_pz};
  const SpaceVector<Floats> flight{v0.x - origin.x, v0.y - origin.y, v0.z - origin.z};
  const Floats p2 = sum.dot(sum), part = a.dot(sum) * reciprocal(p2);
  const SpaceVector<Floats> across{a.x - part * sum.x, a.y - part * sum.y, a.z - part * sum.z};
  v0.pt = bounded_root(sum.x * sum.x + sum.y * sum.y);
  const Floats eta = logarithm((bounded_root(p2) + magnitude(sum.z)) * reciprocal(v0.pt));
  v0.eta = where(sum.z < 0.f, -eta, eta), v0.phi = 2.f * kPi * turns_of(sum.x, sum.y);
  v0.radius = bounded_root(v0.x * v0.x + v0.y * v0.y), v0.decay_length = bounded_root(flight.dot(flight));
  v0.armenteros_alpha = 2.f * part - 1.f, v0.armenteros_qt = bounded_root(across.dot(across));
}

// A pair for each lane.
struct V0Candidates {
  const V0Setup& setup;
  const Table<const track::State>& states;
  Ints rows[2];
  Floats fitted_through[2];
  OriginOf<Floats> origin;
  Floats beam_x, beam_y, daughters_score;

  // The cuts on where it lies and where it points, for a fit that does not yet know its origin.
  O2FLOW_FN Mask is_well_placed(const PairFit& fit, const track::Helix<Floats> (&starts)[2], V0Of<Floats>& v0) const {
    const V0Cuts& cuts = setup.cuts;
    const SpaceVector<Floats> p = rough_vector(fit.momentum(0, 1.) + fit.momentum(1, 1.));
    const SpaceVector<Floats> flight = rough_vector(fit.flight_from(origin));
    const Floats length2 = flight.dot(flight), pt = bounded_root(p.x * p.x + p.y * p.y);
    v0.cos_pointing = clamped(flight.dot(p) * reciprocal(bounded_root(length2) * bounded_root(p.dot(p))), -1.f, 1.f);
    const Floats x = to_float(fit.point.x) - beam_x, y = to_float(fit.point.y) - beam_y;
    const Floats radius = bounded_root(x * x + y * y);
    Mask is_good = v0.cos_pointing >= cuts.min_cos_pointing && radius >= cuts.min_radius && radius <= cuts.max_radius;
    is_good = is_good && x * p.x + y * p.y >= cuts.min_cos_pointing_xy * radius * pt;
    is_good = is_good && magnitude(x * p.y - y * p.x) <= cuts.max_dca_xy * pt;
    O2FLOW_UNROLL
    for (const track::Helix<Floats>& start : starts) {
      const Floats beyond = radius - bounded_root(square(start.x - beam_x) + square(start.y - beam_y));
      is_good = is_good && beyond <= cuts.max_beyond_cluster && -beyond <= cuts.max_before_cluster;
    }
    return is_good;
  }

  // The square of its distance from the origin, over the error of that.
  O2FLOW_FN Floats decay_sigmas2(const PairFit& fit) const {
    Floats cov[6];
    O2FLOW_UNROLL
    for (int entry = 0; entry < 6; ++entry) cov[entry] = to_float(fit.point_cov(entry)) + origin.cov[entry];
    const SpaceVector<Doubles> flight = fit.flight_from(origin);
    return to_float(square(flight.dot(flight)) / variance_along(flight, cov));
  }

  O2FLOW_FN V0Of<Floats> fit() const {
    const V0Cuts& cuts = setup.cuts;
    track::Filter measured[2];
    track::Helix<Floats> starts[2];
    O2FLOW_UNROLL
    for (int side = 0; side < 2; ++side) {
      measured[side] = {gathered_rows<track::StateOf<Floats>>(states, rows[side]), setup.shells.curvature_per_q2pt};
      starts[side] = rough_helix(measured[side].helix);
    }
    const CircleCrossings line(starts[0], starts[1]);
    const Floats likelier = likelier_way(line, starts, origin);

    const Mask may_be_photon = line.cosine > 1.f - 0.5f * square(kWidestConversion) &&
                               magnitude(starts[0].slope - starts[1].slope) < kWidestConversion;
    // The proton of a Λ is the harder daughter, unless it is too soft to leave a track.
    const Mask is_matter = square(starts[1].k) * starts[0].secant2() > square(starts[0].k) * starts[1].secant2();

    V0Of<Floats> best{};
    Floats least_misfit = 3e38f, masses[4] = {0.f, 0.f, 0.f, 0.f};
    Ints hypotheses = 0;
    O2FLOW_KEEP_LOOP
    for (int turn = 0; turn < 3; ++turn) {
      const bool is_lambda = turn == 1, is_photon = turn == 2;
      if (is_photon && !any_lane(may_be_photon)) break;
      const float light = is_photon ? kElectronMass : kChargedPionMass, heavy = is_lambda ? kProtonMass : light;
      const Floats own_masses[2] = {where(is_matter, Floats(heavy), light), where(is_matter, Floats(light), heavy)};
      const Floats way = is_photon ? 0.5f * (line.ways[0] + line.ways[1]) : likelier;
      track::Filter filters[2] = {measured[0], measured[1]};
      Doubles misses[2];
      O2FLOW_UNROLL
      for (int side = 0; side < 2; ++side) {
        misses[side] = follow_back(filters[side], setup.shells, own_masses[side], fitted_through[side], line.x_at(way),
                                   line.y_at(way));
      }
      PairFit fit(filters, misses, to_double(line.x_at(way)), to_double(line.y_at(way)), is_photon);
      const auto momentum = [&](int side) { return rough_vector(fit.momentum(side, setup.radius_per_pt())); };
      Floats mass = 0.f;
      if (is_photon) {
        const SpaceVector<Floats> a = momentum(0), b = momentum(1);
        mass = pair_mass(a, light, b, light);
        const Floats inverse_p2 = reciprocal(a.dot(a)) + reciprocal(b.dot(b));
        fit.chi2 += fit.make_parallel(square(kConversionAngle * kElectronMass) * to_double(inverse_p2));
      }
      V0Of<Floats> v0{};
      v0.chi2 = to_float(fit.chi2), v0.daughter_distance = bounded_root(to_float(fit.distance2));
      Mask passes = is_well_placed(fit, starts, v0) && v0.daughter_distance <= cuts.max_daughter_distance;
      const Floats chi2 = v0.chi2 * (is_photon ? 1.f / kPhotonChi2Factor : 1.f), sigmas2 = decay_sigmas2(fit);
      passes = passes && chi2 <= cuts.max_chi2 && sigmas2 >= square(cuts.min_decay_sigmas);

      // One that comes from elsewhere, such as the Λ of a Ξ, is left as it is.
      PairFit pointed = fit;
      v0.pointing_chi2 = to_float(pointed.make_come_from(origin));
      const Mask points = v0.pointing_chi2 <= kMostOriginChi2 && pointed.has_opposite_charges();
      fit.take_where(points, pointed);
      const SpaceVector<Floats> a = momentum(0), b = momentum(1), sum = a + b;
      v0.x = to_float(fit.point.x), v0.y = to_float(fit.point.y), v0.z = to_float(fit.point.z);
      O2FLOW_UNROLL
      for (int entry = 0; entry < 6; ++entry) v0.cov[entry] = to_float(fit.point_cov(entry));
      v0.positive_px = a.x, v0.positive_py = a.y, v0.positive_pz = a.z;
      v0.negative_px = b.x, v0.negative_py = b.y, v0.negative_pz = b.z;
      const Floats pt = bounded_root(sum.x * sum.x + sum.y * sum.y);
      passes = passes && v0.pointing_chi2 <= cuts.max_pointing_chi2 && pt >= cuts.min_pt &&
               magnitude(sum.z) <= cuts.max_tgl * pt;
      const Floats score = daughters_score + pair_score(sigmas2, chi2, v0.pointing_chi2);
      passes = passes && score + (is_photon ? kParallelScore : 0.f) >= cuts.min_score;

      // Sums and products of them all are finite only if each is.
      const Floats all =
          v0.chi2 + v0.pointing_chi2 + v0.x + v0.y + v0.z + v0.cov[0] + v0.cov[2] + v0.cov[5] + sum.dot(sum);
      const Mask has_fit = magnitude(all) < 1e30f && v0.chi2 >= 0.f && v0.pointing_chi2 >= 0.f &&
                           fit.has_opposite_charges() &&
                           (!is_photon || (may_be_photon && v0.chi2 <= kMostParallelChi2));
      if (!is_photon) mass = pair_mass(a, own_masses[0], b, own_masses[1]);
      if (turn == 0) {
        masses[0] = pair_mass(a, kElectronMass, b, kElectronMass), masses[1] = mass;
        masses[2] = pair_mass(a, kProtonMass, b, light), masses[3] = pair_mass(a, light, b, kProtonMass);
      }
      masses[0] = where(has_fit && is_photon, mass, masses[0]);
      masses[2] = where(has_fit && is_lambda && is_matter, mass, masses[2]);
      masses[3] = where(has_fit && is_lambda && !is_matter, mass, masses[3]);

      const MassWindow& window = is_photon ? cuts.photon : is_lambda ? cuts.lambdas : cuts.k0s;
      const float nominal = is_photon ? 0.f : is_lambda ? kLambdaMass : kK0ShortMass;
      const Floats off = magnitude(mass - nominal) * reciprocal(window.at(pt));
      const float least_radius = is_photon ? at_least(setup.shells.shells[0].radius - kConversionError, 0.f) : 0.f;
      passes =
          passes && has_fit && v0.x * v0.x + v0.y * v0.y >= square(least_radius) && (off <= 1.f || !cuts.checks_mass);
      v0.fitted_as = is_lambda ? where(is_matter, Ints(kLambda), kAntiLambda) : Ints(is_photon ? kPhoton : kK0Short);
      hypotheses |= where(passes && off <= 1.f, v0.fitted_as, 0);
      v0.type = where(passes, Ints(kStandardV0), 0);
      // One that passes comes first, then a photon, and then the one that lies nearer its mass.
      const Floats misfit = where(passes, 0.f, Floats(1e3f)) + (is_photon ? 0.f : at_most(off, 999.f));
      const Mask is_best = has_fit && misfit < least_misfit && (turn == 0 || best.fitted_as != 0);
      assign_where(is_best, best, v0);
      least_misfit = where(is_best, misfit, least_misfit);
    }
    best.hypotheses = hypotheses;
    best.type |=
        where(hypotheses == kPhoton, Ints(kCollinearV0), 0);  // O2Physics' other tasks skip a V0 with this bit.
    best.mass_photon = masses[0], best.mass_k0s = masses[1], best.mass_lambda = masses[2];
    best.mass_antilambda = masses[3];
    derive_kinematics(best, origin);
    return best;
  }
};

O2FLOW_FN V0Of<Floats> fit_pairs(Span<const V0Pair> pairs, Ints item, const Table<const track::State>& states,
                                 Span<const int> its_layers, const Table<const PrimaryVertex>& vertices,
                                 const Beam& beam, Floats score, const V0Setup& setup) {
  const auto member = [&](int number) { return gather(reinterpret_cast<const int*>(pairs.data) + number, 3 * item); };
  const Ints vertex = member(0), positive = member(1), negative = member(2);
  const auto through = [&](Ints row) {
    return gather(setup.fitted_through.data, gather(its_layers.data, row) & int(setup.fitted_through.size - 1));
  };
  const auto of_vertex = [&](int word) { return gather(vertices.column<const float>(4 * word), vertex); };
  OriginOf<Floats> origin{of_vertex(0), of_vertex(1), of_vertex(2), {}};
  O2FLOW_UNROLL
  for (int entry = 0; entry < 6; ++entry) origin.cov[entry] = of_vertex(3 + entry);
  V0Of<Floats> v0 =
      V0Candidates{setup,  states, {positive, negative}, {through(positive), through(negative)}, origin, beam.x,
                   beam.y, score}
          .fit();
  v0.vertex = vertex, v0.positive = positive, v0.negative = negative;
  return v0;
}

// Stores those that pass the cuts, in any order, as far as there is room. With no `count`, it stores all in their
// order.
O2FLOW_KERNEL_ON_LANES_BY(fit_v0s, 1, Run run, Span<const V0Pair> pairs, Span<const float> scores,
                          Table<const track::State> states, Span<const int> its_layers,
                          Table<const PrimaryVertex> vertices, Span<const Beam> beam, const V0Setup& setup,
                          Span<V0> v0s, Span<int> count) {
  for_each_item(run, [&](Mask is_real, Ints item) {
    const Floats score = scores.size ? gather(scores.data, item) : 1e9f;
    const V0Of<Floats> v0 = fit_pairs(pairs, item, states, its_layers, vertices, beam[0], score, setup);
    Ints place = item;
    if (count.size) {
      is_real = is_real && v0.type != 0;
      place = add_once(count[0], count_lanes(is_real)) - 1 + running_sum(to_int(is_real));
    }
    each_lane(is_real && place < int(v0s.size), [&](Own own) { v0s[own(place)] = own(v0); });
  });
}

}  // namespace barrel
