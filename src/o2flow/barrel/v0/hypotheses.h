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
  v0.phi = where(v0.phi < 2.f * kPi, v0.phi, 0.f);
  v0.radius = bounded_root(v0.x * v0.x + v0.y * v0.y), v0.decay_length = bounded_root(flight.dot(flight));
  v0.armenteros_alpha = 2.f * part - 1.f, v0.armenteros_qt = bounded_root(across.dot(across));
}

// The part of Tracks that a fit needs.
struct V0Tracks {
  Table<const track::State> states;
  Table<const TrackInfo> info;
};

// A fit with the daughters of one hypothesis. Its `type` is 0 if it fails a cut, and its `fitted_as` if it has failed.
struct V0Attempt {
  V0Of<Floats> v0;
  Floats mass, off_mass;  // The second is in half widths of the window.
};

// A pair of tracks for each lane, with its primary vertex.
class V0Candidate {
 public:
  O2FLOW_FN V0Candidate(const V0Setup& setup, const V0Tracks& tracks, Ints positive, Ints negative,
                        const OriginOf<Floats>& origin, const Beam& beam, Floats daughters_score)
      : setup(setup), origin(origin), beam(beam), daughters_score(daughters_score) {
    O2FLOW_UNROLL
    for (int side = 0; side < 2; ++side) {
      const Ints row = side ? negative : positive, layers = gathered_member(tracks.info, &TrackInfo::its_layers, row);
      measured[side] = {gathered_rows<track::StateOf<Floats>>(tracks.states, row), setup.shells.curvature_per_q2pt};
      starts[side] = rough_helix(measured[side].helix);
      fitted_through[side] = gather(setup.fitted_through.data, layers & int(setup.fitted_through.size - 1));
    }
  }

  // One that passes the cuts comes first, then a photon, and then the one that lies nearer its mass.
  O2FLOW_FN V0Of<Floats> likeliest() const {
    const CircleCrossings line(starts[0], starts[1]);
    const Floats likelier = likelier_way(line, starts, origin);
    const Mask may_be_photon = line.cosine > 1.f - 0.5f * square(kWidestConversion) &&
                               magnitude(starts[0].slope - starts[1].slope) < kWidestConversion;
    // The proton of a Λ is the harder daughter, unless it is too soft to leave a track.
    const Mask is_matter = square(starts[1].k) * starts[0].secant2() > square(starts[0].k) * starts[1].secant2();
    V0Of<Floats> best{}, all{};
    Floats least = 3e38f;
    O2FLOW_KEEP_LOOP
    for (int turn = 0; turn < 2 + any_lane(may_be_photon); ++turn) {
      const int kind = turn == 0 ? kK0Short : turn == 1 ? kLambda : kPhoton;
      const Floats way = kind == kPhoton ? 0.5f * (line.ways[0] + line.ways[1]) : likelier;
      const V0Attempt own = attempt(kind, is_matter, line.x_at(way), line.y_at(way));
      const V0Of<Floats>& v0 = own.v0;
      const Mask counts = v0.fitted_as != 0 && (turn == 0 || best.fitted_as != 0) && (kind != kPhoton || may_be_photon);
      if (turn == 0) {
        const SpaceVector<Floats> a{v0.positive_px, v0.positive_py, v0.positive_pz},
            b{v0.negative_px, v0.negative_py, v0.negative_pz};
        all.mass_k0s = own.mass, all.mass_photon = pair_mass(a, kElectronMass, b, kElectronMass);
        all.mass_lambda = pair_mass(a, kProtonMass, b, kChargedPionMass);
        all.mass_antilambda = pair_mass(a, kChargedPionMass, b, kProtonMass);
      }
      all.mass_photon = where(counts && v0.fitted_as == kPhoton, own.mass, all.mass_photon);
      all.mass_lambda = where(counts && v0.fitted_as == kLambda, own.mass, all.mass_lambda);
      all.mass_antilambda = where(counts && v0.fitted_as == kAntiLambda, own.mass, all.mass_antilambda);
      all.hypotheses |= where(counts && v0.type != 0 && own.off_mass <= 1.f, v0.fitted_as, 0);
      const Floats misfit =
          where(v0.type != 0, 0.f, Floats(1e3f)) + (kind == kPhoton ? 0.f : at_most(own.off_mass, 999.f));
      assign_where(counts && misfit < least, best, v0);
      least = where(counts, at_most(misfit, least), least);
    }
    best.hypotheses = all.hypotheses, best.mass_photon = all.mass_photon, best.mass_k0s = all.mass_k0s;
    best.mass_lambda = all.mass_lambda, best.mass_antilambda = all.mass_antilambda;
    // O2Physics' search for strange particles skips a V0 that has this bit.
    best.type |= where(all.hypotheses == kPhoton, Ints(kCollinearV0), 0);
    derive_kinematics(best, origin);
    return best;
  }

 private:
  const V0Setup& setup;
  const OriginOf<Floats> origin;
  const Beam beam;
  const Floats daughters_score;
  track::Filter measured[2];
  track::Helix<Floats> starts[2];
  Floats fitted_through[2];

  // From a first guess of the point. `kind` is kLambda for either Λ.
  O2FLOW_FN V0Attempt attempt(int kind, Mask is_matter, Floats x, Floats y) const {
    const V0Cuts& cuts = setup.cuts;
    const bool is_photon = kind == kPhoton, is_lambda = kind == kLambda;
    const float light = is_photon ? kElectronMass : kChargedPionMass, heavy = is_lambda ? kProtonMass : light;
    const Floats masses[2] = {where(is_matter, Floats(heavy), light), where(is_matter, Floats(light), heavy)};
    track::Filter filters[2] = {measured[0], measured[1]};
    Doubles misses[2];
    O2FLOW_UNROLL
    for (int side = 0; side < 2; ++side) {
      misses[side] = follow_back(filters[side], setup.shells, masses[side], fitted_through[side], x, y);
    }
    PairFit fit(filters, misses, to_double(x), to_double(y), is_photon);
    const auto momentum = [&](int side) { return rough_vector(fit.momentum(side, setup.radius_per_pt())); };
    V0Attempt result{};
    V0Of<Floats>& v0 = result.v0;
    if (is_photon) {
      const SpaceVector<Floats> a = momentum(0), b = momentum(1);
      result.mass = pair_mass(a, light, b, light);
      const Floats inverse_p2 = reciprocal(a.dot(a)) + reciprocal(b.dot(b));
      fit.chi2 += fit.make_parallel(square(kConversionAngle * kElectronMass) * to_double(inverse_p2));
    }
    v0.chi2 = to_float(fit.chi2), v0.daughter_distance = bounded_root(to_float(fit.distance2));
    const Floats chi2 = v0.chi2 * (is_photon ? 1.f / kPhotonChi2Factor : 1.f), sigmas2 = decay_sigmas2(fit);
    Mask passes = is_well_placed(fit, v0.cos_pointing) && v0.daughter_distance <= cuts.max_daughter_distance &&
                  chi2 <= cuts.max_chi2 && sigmas2 >= square(cuts.min_decay_sigmas);

    // One that comes from elsewhere, such as the Λ of a Ξ, is left as it is.
    PairFit pointed = fit;
    v0.pointing_chi2 = to_float(pointed.make_come_from(origin));
    fit.take_where(v0.pointing_chi2 <= kMostOriginChi2 && pointed.has_opposite_charges(), pointed);
    const SpaceVector<Floats> a = momentum(0), b = momentum(1), sum = a + b;
    v0.x = to_float(fit.point.x), v0.y = to_float(fit.point.y), v0.z = to_float(fit.point.z);
    O2FLOW_UNROLL
    for (int entry = 0; entry < 6; ++entry) v0.cov[entry] = to_float(fit.point_cov(entry));
    v0.positive_px = a.x, v0.positive_py = a.y, v0.positive_pz = a.z;
    v0.negative_px = b.x, v0.negative_py = b.y, v0.negative_pz = b.z;
    if (!is_photon) result.mass = pair_mass(a, masses[0], b, masses[1]);

    const Floats pt = bounded_root(sum.x * sum.x + sum.y * sum.y);
    const MassWindow& window = is_photon ? cuts.photon : is_lambda ? cuts.lambdas : cuts.k0s;
    const float nominal = is_photon ? 0.f : is_lambda ? kLambdaMass : kK0ShortMass;
    result.off_mass = magnitude(result.mass - nominal) * reciprocal(window.at(pt));
    const Floats score =
        daughters_score + pair_score(sigmas2, chi2, v0.pointing_chi2) + (is_photon ? kParallelScore : 0.f);
    const float least_radius = is_photon ? at_least(setup.shells.shells[0].radius - kConversionError, 0.f) : 0.f;
    passes = passes && v0.pointing_chi2 <= cuts.max_pointing_chi2 && score >= cuts.min_score && pt >= cuts.min_pt &&
             magnitude(sum.z) <= cuts.max_tgl * pt && v0.x * v0.x + v0.y * v0.y >= square(least_radius) &&
             (result.off_mass <= 1.f || !cuts.checks_mass);
    // Their sum is finite only if each is.
    const Floats numbers =
        v0.chi2 + v0.pointing_chi2 + v0.x + v0.y + v0.z + v0.cov[0] + v0.cov[2] + v0.cov[5] + sum.dot(sum);
    const Mask has_fit = magnitude(numbers) < 1e30f && v0.chi2 >= 0.f && v0.pointing_chi2 >= 0.f &&
                         fit.has_opposite_charges() && (!is_photon || v0.chi2 <= kMostParallelChi2);
    v0.fitted_as = where(has_fit, where(is_lambda && !is_matter, Ints(kAntiLambda), kind), 0);
    v0.type = where(has_fit && passes, Ints(kStandardV0), 0);
    return result;
  }

  // The cuts on where it lies and where it points, for a fit that does not yet know its origin.
  O2FLOW_FN Mask is_well_placed(const PairFit& fit, Floats& cos_pointing) const {
    const V0Cuts& cuts = setup.cuts;
    const SpaceVector<Floats> p =
        rough_vector(fit.momentum(0, setup.radius_per_pt()) + fit.momentum(1, setup.radius_per_pt()));
    const SpaceVector<Floats> flight = rough_vector(fit.flight_from(origin));
    cos_pointing = clamped(flight.dot(p) * reciprocal(bounded_root(flight.dot(flight) * p.dot(p))), -1.f, 1.f);
    const Floats x = to_float(fit.point.x) - beam.x, y = to_float(fit.point.y) - beam.y;
    const Floats radius = bounded_root(x * x + y * y), pt = bounded_root(p.x * p.x + p.y * p.y);
    Mask is_good = cos_pointing >= cuts.min_cos_pointing && radius >= cuts.min_radius && radius <= cuts.max_radius;
    is_good = is_good && x * p.x + y * p.y >= cuts.min_cos_pointing_xy * radius * pt;
    is_good = is_good && magnitude(x * p.y - y * p.x) <= cuts.max_dca_xy * pt;
    O2FLOW_UNROLL
    for (const track::Helix<Floats>& start : starts) {
      const Floats beyond = radius - bounded_root(square(start.x - beam.x) + square(start.y - beam.y));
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
};

// Stores those that pass the cuts, in any order, as far as there is room, and counts them. For given pairs, `scores`
// and `count` are empty: then no score is too low, and it stores all in their order.
O2FLOW_KERNEL_ON_LANES_BY(fit_v0s, 1, Run run, Span<const V0Pair> pairs, Span<const float> scores,
                          const V0Tracks& tracks, Table<const PrimaryVertex> vertices, Span<const Beam> beam,
                          const V0Setup& setup, Span<V0> v0s, Span<int> count) {
  for_each_item(run, [&](Mask is_real, Ints item) {
    const Ints vertex = gather(&pairs.data->vertex, 3 * item), positive = gather(&pairs.data->positive, 3 * item),
               negative = gather(&pairs.data->negative, 3 * item);
    const Floats score = scores.size ? gather(scores.data, item) : 1e9f;
    V0Of<Floats> v0 = V0Candidate(setup, tracks, positive, negative, gathered_rows<OriginOf<Floats>>(vertices, vertex),
                                  beam[0], score)
                          .likeliest();
    v0.vertex = vertex, v0.positive = positive, v0.negative = negative;
    Ints place = item;
    if (count.size) {
      is_real = is_real && v0.type != 0;
      place = add_once(count[0], count_lanes(is_real)) - 1 + running_sum(to_int(is_real));
    }
    each_lane(is_real && place < int(v0s.size), [&](Own own) { v0s[own(place)] = own(v0); });
  });
}

}  // namespace barrel
