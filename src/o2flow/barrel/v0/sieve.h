// Finds the pairs of tracks that are worth a fit.
//
// In a uniform field, each particle keeps its canonical angular momentum about the beam. A neutral one from the beam
// has none, so that of its daughters adds up to 0, wherever it decays. That one sum discards most pairs. For the rest,
// the crossings of their circles must suit their z, and the z of a vertex.
#pragma once

#include "barrel/v0/selection.h"

namespace barrel {

// The sieve's cuts are wide, so that it loses few of the decays that the fit would keep.
constexpr float kSieveChi2 = 30.f;                                // Or the fit's own cut, if that is wider.
constexpr float kSieveSlack = 2.f;                                // Of the score.
constexpr float kSieveWindows = 1.6f;                             // Times the width of those of mass.
constexpr float kParallelSlopes = 0.06f, kParallelCosine = 0.8f;  // A photon's daughters are so alike at the beam.
constexpr int kPairsPerRoom = 8;  // So many pairs may be fitted for each V0 that there is room for.

// The limits of work for a timeframe. A trial is that of a pair with a vertex.
constexpr int kMostV0Trials = 1 << 26, kMoreV0TrialsPerTrack = 1 << 12;
constexpr int kMostV0Fits = 1 << 18, kMoreV0FitsPerTrack = 8;
constexpr int kTooMuchV0Work = 0x7fffffff;  // As the room that is needed.

struct PartnerRange {
  int first, end;
};

struct V0Tally {
  u64 trials;
  int pairs, v0s;
};

// The negative daughters that may share a vertex with a positive one.
O2FLOW_FN Run partners_of(const Daughters& daughters, int positive) {
  int from_last = 0, end = 0;
  for (int vertex = daughters.all[positive].first_vertex; vertex < daughters.all[positive].end_vertex; ++vertex) {
    from_last = at_least(from_last, daughters.ranges[vertex].from_last);
    end = at_least(end, daughters.ranges[vertex].end);
  }
  return {at_most(daughters.count[0] - from_last, end), end};
}

O2FLOW_KERNEL(count_v0_trials, int positive, const Daughters& daughters, Span<PartnerRange> partners,
              Span<V0Tally> tally) {
  const Run own = partners_of(daughters, positive);
  partners[positive] = {own.first, own.end};
  const int vertices = daughters.all[positive].end_vertex - daughters.all[positive].first_vertex;
  atomic_add(tally[0].trials, u64(own.end - own.first) * vertices);
}

O2FLOW_FN bool has_too_many_trials(const V0Tally& tally, const Extent& rows) {
  return tally.trials > kMostV0Trials + u64(kMoreV0TrialsPerTrack) * rows.items();
}

O2FLOW_FN int most_v0_fits(const Extent& rows) {
  return int(at_most<i64>(kMostV0Fits + i64(kMoreV0FitsPerTrack) * rows.items(), 1 << 28));
}

struct DaughterPair {
  Ints positive, negative;
  Floats imbalance;  // The chi² of the sum of their angular momenta.
  Ints is_parallel;
};

// Whether the masses of a pair come near enough to a window for its fit to lie inside.
O2FLOW_FN Mask may_have_mass(const DaughterOf<Floats>& a, const DaughterOf<Floats>& b, Floats cosine,
                             const V0Setup& setup) {
  const float pt_per_radius = magnitude(setup.shells.curvature_per_q2pt);
  const Floats pt_a = pt_per_radius * reciprocal(magnitude(a.k)), pt_b = pt_per_radius * reciprocal(magnitude(b.k));
  const Floats a2 = square(pt_a) * (1.f + square(a.slope)), b2 = square(pt_b) * (1.f + square(b.slope));
  const Floats product = pt_a * pt_b * (cosine + a.slope * b.slope);
  const Floats pt = bounded_root(square(pt_a) + square(pt_b) + 2.f * pt_a * pt_b * cosine);
  const auto is_near = [&](float heavy, float nominal, const MassWindow& window) {
    const float light2 = square(kChargedPionMass), heavy2 = square(heavy);
    const Floats energies = bounded_root((at_least(a2, b2) + heavy2) * (at_most(a2, b2) + light2));
    const Floats mass = bounded_root(light2 + heavy2 + 2.f * (energies - product));
    return magnitude(mass - nominal) < kSieveWindows * window.at(pt);
  };
  const V0Cuts& cuts = setup.cuts;
  return is_near(kChargedPionMass, kK0ShortMass, cuts.k0s) || is_near(kProtonMass, kLambdaMass, cuts.lambdas) ||
         !cuts.checks_mass;
}

// The vertex that a pair may come from, or -1. The errors here are rough, and rather too large.
O2FLOW_FN Ints origin_of(const DaughterOf<Floats>& a, const DaughterOf<Floats>& b, const DaughterPair& pair,
                         const Collisions& collisions, const V0Setup& setup) {
  const V0Cuts& cuts = setup.cuts;
  const CircleCrossings line(a.helix(), b.helix());
  const Floats share_a = line.share, share_b = 1.f - line.share, cosine = line.cosine;
  // Of each one's angle to the line, and how its z changes along that.
  const Floats cosine_a = (share_a + share_b * cosine) * line.spread,
               cosine_b = (share_b + share_a * cosine) * line.spread;
  const Floats rise_a = a.slope * cosine_a, rise_b = b.slope * cosine_b, tilt = rise_a - rise_b;
  const Floats sine2 = at_least(1.f - cosine * cosine, 0.f), bend = magnitude(a.k - cosine * b.k);
  // The variance of the line's slope, from the daughters' slopes, curvatures and azimuths.
  const auto slope_variance = [&](const DaughterOf<Floats>& own, Floats share, Floats own_cosine) {
    return square(share * line.spread) *
           (own.z_growth + square(own.slope - line.slope * own_cosine) * own.curvature_variance +
            square(line.slope) * at_least(1.f - own_cosine * own_cosine, 0.f) * own.left_growth);
  };
  const Floats aim_variance = slope_variance(a, share_a, cosine_a) + slope_variance(b, share_b, cosine_b);
  const Floats needed = cuts.min_score - kSieveSlack - at_most(a.score, b.score) -
                        (kParallelScore + kSieveSlack) * to_float(pair.is_parallel);
  const Ints first = at_least(a.first_vertex, b.first_vertex), end = at_most(a.end_vertex, b.end_vertex);
  Ints best = -1;
  Floats least = 3e38f;
  O2FLOW_KEEP_LOOP
  for (int which = 0; which < 2; ++which) {
    const Floats way = which ? line.ways[1] : line.ways[0], x = line.x_at(way), y = line.y_at(way);
    const track::Arc<Floats> to_a = a.helix().arc_to(x, y), to_b = b.helix().arc_to(x, y);
    const Floats a2 = square(to_a.length), b2 = square(to_b.length);
    const Floats across = a.variance + b.variance + a.left_growth * a2 + b.left_growth * b2;
    const Floats in_z_a = a.variance + a.z_growth * a2, in_z_b = b.variance + b.z_growth * b2;
    const Floats in_z = in_z_a + in_z_b + (square(a.slope) + square(b.slope)) * sine2 * across;
    // The variance of the way to the crossing, from the circles alone.
    const Floats along = across * reciprocal(sine2 + bend * rough_root(across)), slack = 3.f * rough_root(along);
    const Floats za = a.z + a.slope * to_a.length, zb = b.z + b.slope * to_b.length;
    const Floats per_z2 = reciprocal(in_z + tilt * tilt * along);
    const Floats chi2 = square(to_a.miss - cosine * to_b.miss) * reciprocal(across) + square(za - zb) * per_z2;
    // Where the slopes differ, the tracks' z tells the way better than their circles.
    const Floats step = -(za - zb) * tilt * along * per_z2, flight = way + step, surer = along * in_z * per_z2;
    const Mask fits = chi2 < at_least(cuts.max_chi2, kSieveChi2) && way + slack > 0.f &&
                      at_least(to_a.length, to_b.length) - slack < 2.f * cuts.max_beyond_cluster;
    if (!any_lane(fits)) continue;

    const Floats drift = share_a * rise_a + share_b * rise_b - line.slope;
    const Floats z = share_a * za + share_b * zb - line.slope * way + drift * step;
    const Floats variance = square(share_a) * in_z_a + square(share_b) * in_z_b + square(flight) * aim_variance +
                            square(drift) * surer + square(line.slope) * sine2 * across;
    const Floats sigmas2 = square(flight) * (1.f + square(line.slope)) * reciprocal(surer);
    O2FLOW_KEEP_LOOP
    for (Ints vertex = first; any_lane(fits && vertex < end); vertex += 1) {
      const auto origin = gathered_rows<OriginOf<Floats>>(collisions.vertices, where(vertex < end, vertex, 0));
      const Floats astray = square(z - origin.z) * reciprocal(variance + origin.cov[5]);
      const Mask is_nearest =
          fits && vertex < end && astray < at_least(cuts.max_pointing_chi2, kSieveChi2) && chi2 + astray < least;
      if (!any_lane(is_nearest)) continue;
      const Mask is_best = is_nearest && pair_score(sigmas2, chi2, astray + pair.imbalance) >= needed;
      best = where(is_best, vertex, best), least = where(is_best, chi2 + astray, least);
    }
  }
  if (!any_lane(best >= 0)) return best;
  const Mask has_mass = pair.is_parallel != 0 || may_have_mass(a, b, cosine, setup);
  return where(has_mass && a.is_contributor + b.is_contributor <= cuts.max_contributors, best, -1);
}

// Each item is a positive daughter. Pairs are counted even where there is no room for them.
O2FLOW_KERNEL_ON_LANES(sieve_v0_pairs, Run run, const Daughters& daughters, Span<const PartnerRange> partners,
                       const Extent& rows, const Collisions& collisions, const V0Setup& setup, Span<V0Pair> pairs,
                       Span<float> scores, Span<V0Tally> tally) {
  if (has_too_many_trials(tally[0], rows)) return;
  O2FLOW_LANES_LOCAL(StackRoom<DaughterPair>, room);
  Stack<DaughterPair> balanced{room};
  const DaughterOf<float>* const all = daughters.all.data;
  const Table<Glance>& glances = daughters.glances;
  const float most_imbalance = 2.f / 3 * at_least(setup.cuts.max_pointing_chi2, kSieveChi2);
  const auto partners_at = [&](int positive) { return Run{partners[positive].first, partners[positive].end}; };
  Run left = partners_at(run.first);
  for (int positive = run.first; positive < run.end || balanced.size;) {
    while (positive < run.end && !balanced.is_full()) {
      if (left.first >= left.end) {
        if (++positive < run.end) left = partners_at(positive);
        continue;
      }
      const Glance own = glances.load_row(positive);
      const auto other = glances.load_rows<GlanceOf<Floats>>(left);
      const Floats imbalance =
          square(own.moment + other.moment) * reciprocal(own.moment_variance + other.moment_variance);
      const Mask is_parallel = magnitude(own.slope - other.slope) < kParallelSlopes &&
                               own.ux * other.ux + own.uy * other.uy > kParallelCosine;
      // In a linear fit, the two chi² of the DCAs add up to those of the meeting, the pointing and the decay length.
      const Floats most_sigmas2 = 2.f * (own.dca_chi2 + other.dca_chi2);
      const Floats least_sigmas2 =
          at_least(other.least_sigmas2, own.least_sigmas2) * square(1.f + imbalance * (1.f / 6));
      const Ints negative = left.first + lane_numbers();
      balanced.push(negative < left.end && imbalance < most_imbalance && (is_parallel || most_sigmas2 >= least_sigmas2),
                    {positive, negative, imbalance, to_int(is_parallel)});
      left.first += lane_count();
    }
    if (!balanced.size) return;
    Mask is_real;
    const DaughterPair pair = balanced.pop(is_real);
    const DaughterOf<Floats> a = gather_alike(all, pair.positive), b = gather(all, pair.negative);
    const Ints vertex = origin_of(a, b, pair, collisions, setup);
    const Mask is_kept = is_real && vertex >= 0;
    if (!any_lane(is_kept)) continue;
    const int first = add_once(tally[0].pairs, count_lanes(is_kept));
    if (first > most_v0_fits(rows)) return;
    const Ints place = first - 1 + running_sum(to_int(is_kept));
    each_lane(is_kept && place < int(pairs.size), [&](Own own) {
      pairs[own(place)] = {own(vertex), own(a.row), own(b.row)};
      scores[own(place)] = at_most(own(a.score), own(b.score));
    });
  }
}

// If the pairs have had no room, each of them may yet be a V0.
O2FLOW_KERNEL(settle_v0_count, int, Span<const V0Tally> tally, const Extent& rows, int room, Span<int> count,
              Span<int> needed) {
  const V0Tally& all = tally[0];
  const bool is_too_much = has_too_many_trials(all, rows) || all.pairs > most_v0_fits(rows);
  needed[0] = is_too_much ? kTooMuchV0Work : all.pairs > i64(kPairsPerRoom) * room ? all.pairs : all.v0s;
  count[0] = needed[0] <= room ? all.v0s : 0;
}

}  // namespace barrel
