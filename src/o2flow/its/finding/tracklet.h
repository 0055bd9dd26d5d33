// A tracklet is two hits that point at an origin. With it they give a curvature, and so start a road.
#pragma once

#include "its/finding/iteration.h"

namespace its {

// The variance of a road's first curvature is wide enough to forget the origin, which has only chosen where to
// linearise, and narrow enough for float32: 3 sigma of the origin's size, 20 of the hit's error, and a floor in 1/cm².
constexpr float kOriginInflation = 9.f, kHitInflation = 400.f, kLeastCurvatureVariance = 1e-6f;
constexpr float kTypicalQ2pt = 2.5f;             // 1/GeV; the spectrum is flat in q/pT up to here, and then falls.
constexpr float kLeastCurvaturePerQ2pt = 1e-4f;  // GeV/cm; it keeps that spectrum of some width without a field.
constexpr float kMaxCurvatureTimesReach = 1.6f;  // At 2, a track only grazes the outer hit's radius.

constexpr int kTrackletHits = 2;

struct Tracklet {
  Floats score;
  Ints outer, middle, origin, outer_grid, middle_layer, gaps;

  O2FLOW_FN void add_gap(Mask has_gap, float penalty = kHoleScore) {
    gaps += to_int(has_gap);
    score = where(has_gap, score + penalty, score);
  }
};

O2FLOW_FN Road road_from_tracklet(const Hits& outer, Ints outer_layer, const Hits& middle, Ints middle_layer,
                                  const Origins& origin, const Model& model) {
  const Floats dx = middle.x - outer.x, dy = middle.y - outer.y, chord2 = dx * dx + dy * dy;
  const Floats on_x = origin.x - middle.x, on_y = origin.y - middle.y;
  const Floats reaches2 = (square(on_x) + square(on_y)) * (square(dx + on_x) + square(dy + on_y));
  const Floats chord = bounded_root(chord2), per_chord = reciprocal(chord), per_reaches = rough_inverse_root(reaches2);
  const bool is_anywhere = origin.is_anywhere();
  const Floats k = is_anywhere ? 0.f : 2.f * (dx * on_y - dy * on_x) * per_reaches * per_chord;
  const Floats stray = is_anywhere ? origin.curvature_variance : 4.f * origin.variance_xy * square(per_reaches);
  const Floats sine = clamped(0.5f * k * chord, -1.f, 1.f), length = arc_over_chord(chord, k),
               inverse = reciprocal(length);
  Helix<Floats> helix{middle.x, middle.y, middle.z, dx * per_chord, dy * per_chord, k, (middle.z - outer.z) * inverse};
  helix.turn(bounded_root(1.f - sine * sine), sine);
  const Floats kk = k * k + kOriginInflation * stray + kLeastCurvatureVariance +
                    kHitInflation * middle.variance_y() * square(inverse * inverse);
  Road road{{helix, middle.variance_y(), middle.variance_y() * inverse,
             (outer.variance_y() + middle.variance_y()) * inverse * inverse + 0.25f * length * length * kk, 0.f,
             0.5f * length * kk, kk, middle.variance_z(), middle.variance_z() * inverse,
             (outer.variance_z() + middle.variance_z()) * inverse * inverse},
            0.f};
  road.cross(model.layer(middle_layer), model, stray);
  for (Ints skipped = middle_layer + 1; any_lane(skipped < outer_layer); skipped += 1) {
    const Layers layer = model.layer(at_most(skipped, outer_layer));
    const Floats share = (model.layer(outer_layer).radius - layer.radius) * inverse;
    const Floats added = where(skipped < outer_layer, road.scattering_scale * layer.scattering * share * share, 0.f);
    road.filter.aa += added;
    road.filter.tt += added * helix.secant2();
  }
  return road;
}

// The density of curvatures among particles, to the power of -2.
O2FLOW_FN Floats inverse_prior2(Floats k2, const Model& model) {
  const float typical2 = square(kTypicalQ2pt * at_least(magnitude(model.curvature_per_q2pt), kLeastCurvaturePerQ2pt));
  const Floats fall = 1.f + k2 * reciprocal(typical2);
  return 4.f * typical2 * fall * fall * fall;
}

// The way from an origin to an outer hit.
struct Ray {
  Floats reach, per_reach, ux, uy, slope;

  template <class From>
  O2FLOW_FN static Ray between(const From& origin, const Hits& outer) {
    const Floats dx = outer.x - origin.x, dy = outer.y - origin.y;
    const Floats reach = bounded_root(dx * dx + dy * dy), inverse = reciprocal(reach);
    return {reach, inverse, dx * inverse, dy * inverse, (outer.z - origin.z) * inverse};
  }

  // How far the origin's size lets the curvature stray.
  O2FLOW_FN Floats curvature_error(Floats sigma_xy, Floats middle_radius) const {
    return 2.f * sigma_xy * reciprocal(middle_radius) * per_reach;
  }

  O2FLOW_FN Floats widened(Floats k, Floats by) const { return at_most(k + by, kMaxCurvatureTimesReach * per_reach); }
};

// How well a ray foretells the z of a middle hit on one layer.
struct RayErrors {
  Floats of_origin, scattering, least_inverse_p2, inverse_p2_per_k2;

  O2FLOW_FN static RayErrors of(Floats slope, Floats variance_xy, Floats variance_z, Floats scattering_to_origin,
                                Floats k_error, const Model& model) {
    const Floats secant2 = 1.f + square(slope), cosine = rough_inverse_root(secant2);
    return {variance_z + variance_xy * square(slope), scattering_to_origin * square(secant2) * (secant2 * cosine),
            model.inverse_p2(square(k_error), square(cosine)), model.q2pt2_per_curvature2 * square(cosine)};
  }

  // Without the hits' own errors, where the tracklet is `share` of the whole way.
  O2FLOW_FN Floats variance_z(Floats k2, Floats share) const {
    const Floats inverse_p2 = least_inverse_p2 + k2 * inverse_p2_per_k2;
    return share * share * (of_origin + scattering * track::inverse_beta_p2(inverse_p2, pion()));
  }
};

// Two hits that roughly point at an origin.
struct HitPair {
  Ints outer, middle, origin, outer_grid, middle_layer;
  Floats max_curvature, density;  // Of the window.
};

// Pushes those pairs that are likely enough. The odds are squared to spare their roots.
O2FLOW_SHARED_FN void judge_pairs(Stack<HitPair>& pairs, const HitTable& table, const Model& model,
                                  const IterationCuts& cuts, const OriginList& origins, const DeadParts& dead,
                                  Stack<Tracklet>& tracklets) {
  Mask is_real;
  const HitPair pair = pairs.pop(is_real);
  const Hits outer = table.hit(pair.outer), middle = table.hit(pair.middle);
  const Origins origin = origins.at(pair.origin);
  const Ray ray = Ray::between(origin, outer);
  const Ints outer_layer = layer_of_grid(pair.outer_grid);
  Tracklet tracklet{origin.score, pair.outer, pair.middle, pair.origin, pair.outer_grid, pair.middle_layer, 0};
  const Floats turns = dead.turns_at(outer.x, outer.y);
  Mask has_stopped = false;
  O2FLOW_KEEP_LOOP
  for (int number = model.n_layers - 1; any_lane(number > pair.middle_layer); --number) {
    if (!any_lane(number > pair.middle_layer && number != outer_layer)) continue;
    const Layer& layer = model.layers[number];
    const Mask expects_hit = dead.expect_hit(number, layer, turns, origin.z + ray.slope * layer.radius, ray.slope);
    has_stopped = has_stopped || (number > outer_layer && expects_hit);
    tracklet.add_gap(number < outer_layer && number > pair.middle_layer && expects_hit);
  }
  // Lacking all the layers outside is one gap: a particle that has stopped misses every one of them.
  tracklet.add_gap(has_stopped, kStopScore);

  const Floats dx = middle.x - origin.x, dy = middle.y - origin.y;
  const Floats chord2 = square(outer.x - middle.x) + square(outer.y - middle.y);
  // The circle through origin and both hits has k = 2 offset / (the product of the middle hit's two chords).
  const Floats offset2_per_k2 = 0.25f * chord2 * (dx * dx + dy * dy);
  const Floats k2 = square(dy * ray.ux - dx * ray.uy) * reciprocal(offset2_per_k2);
  const Floats share =
      bounded_root(chord2) * arc_per_chord(k2 * chord2) * reciprocal(ray.reach * arc_per_chord(k2 * square(ray.reach)));
  const Layers layer = model.layer(pair.middle_layer);
  const Floats k_error = ray.curvature_error(rough_root(origin.variance_xy), layer.radius);
  const RayErrors errors =
      RayErrors::of(ray.slope, origin.variance_xy, origin.variance_z, layer.scattering_to_origin, k_error, model);
  const Floats variance = errors.variance_z(k2, share) + outer.variance_z() + middle.variance_z();
  const Floats chi2 = square(middle.z - outer.z + (outer.z - origin.z) * share) * reciprocal(variance);
  const Floats chance2 = 2.f * kPi * variance * square(pair.density * heavy_tail(chi2));
  tracklet.score -= 0.5f * logarithm(offset2_per_k2 * inverse_prior2(k2, model) * chance2);
  const Mask fits = k2 < square(ray.widened(pair.max_curvature, cuts.n_sigma * k_error)) && chi2 < square(cuts.n_sigma);
  const Mask is_likely = tracklet.gaps <= cuts.max_seed_gaps && tracklet.score > cuts.min_tracklet_score;
  tracklets.push(is_real && fits && is_likely, tracklet);
}

}  // namespace its
