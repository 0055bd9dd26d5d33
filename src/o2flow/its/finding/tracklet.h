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

O2FLOW_FN Floats distance_between(const Hits& hit, const Origins& origin) {
  return square_root(square(hit.x - origin.x) + square(hit.y - origin.y));
}

// How far the origin's size lets the curvature through it and two hits at these distances stray.
O2FLOW_FN Floats curvature_variance(const Origins& origin, Floats outer_reach, Floats middle_reach) {
  if (origin.is_anywhere()) return origin.curvature_variance;
  return 4.f * origin.variance_xy / square(outer_reach * middle_reach);
}

O2FLOW_FN Road road_from_tracklet(const Hits& outer, Ints outer_layer, const Hits& middle, Ints middle_layer,
                                  const Origins& origin, const Model& model) {
  const Floats k =
      origin.is_anywhere() ? 0.f : curvature_through(outer.x, outer.y, middle.x, middle.y, origin.x, origin.y);
  Helix<Floats> helix = helix_between(middle.x, middle.y, middle.z, outer.x, outer.y, outer.z, -k);
  helix = {helix.x, helix.y, helix.z, -helix.ux, -helix.uy, k, -helix.slope};
  const Floats length = arc_over_chord(square_root(square(outer.x - middle.x) + square(outer.y - middle.y)), k);
  const Floats inverse = 1.f / length, outer_radius = model.layer(outer_layer).radius;
  const Layers crossed = model.layer(middle_layer);
  const Floats stray = curvature_variance(origin, outer_radius, crossed.radius);
  const Floats kk = k * k + kOriginInflation * stray + kLeastCurvatureVariance +
                    kHitInflation * middle.variance_y() * square(inverse * inverse);
  Road road{{helix, middle.variance_y(), middle.variance_y() * inverse,
             (outer.variance_y() + middle.variance_y()) * inverse * inverse + 0.25f * length * length * kk, 0.f,
             0.5f * length * kk, kk, middle.variance_z(), middle.variance_z() * inverse,
             (outer.variance_z() + middle.variance_z()) * inverse * inverse},
            0.f};
  road.scattering_scale = road.filter.scattering_scale(model, k * k + stray);
  for (Ints skipped = middle_layer + 1; any_lane(skipped < outer_layer); skipped += 1) {
    const Layers layer = model.layer(at_most(skipped, outer_layer));
    const Floats share = (outer_radius - layer.radius) * inverse;
    const Floats added = where(skipped < outer_layer, road.scattering_scale * layer.scattering * share * share, 0.f);
    road.filter.aa += added;
    road.filter.tt += added * helix.secant2();
  }
  road.filter.cross(crossed, model, road.scattering_scale);
  return road;
}

// The density of curvatures among particles, to the power of -2.
O2FLOW_FN Floats inverse_prior2(Floats k2, const Model& model) {
  const float typical2 = square(kTypicalQ2pt * at_least(magnitude(model.curvature_per_q2pt), kLeastCurvaturePerQ2pt));
  const Floats fall = 1.f + k2 * (1.f / typical2);
  return 4.f * typical2 * fall * fall * fall;
}

// The way from an origin to an outer hit, and what it says about a middle hit on one layer.
struct OriginRay {
  Origins origin;
  Floats reach, ux, uy, rise;
  Floats near, far;  // The layer's faces, as distances from the origin.
  Floats stray, origin_variance, scattering;
  Floats least_inverse_momentum2, inverse_momentum2_per_k2;

  O2FLOW_FN static OriginRay to(const Hits& outer, const Origins& origin, Floats reach, const Layers& layer,
                                const Model& model) {
    const Floats inverse = 1.f / reach, ux = (outer.x - origin.x) * inverse, uy = (outer.y - origin.y) * inverse;
    const Floats rise = outer.z - origin.z, secant2 = 1.f + square(rise * inverse);
    const Floats aside = origin.x * uy - origin.y * ux;
    const Floats head_start = origin.x * ux + origin.y * uy + 0.5f * aside * aside / layer.radius;
    const Floats near = layer.r_min - head_start, far = layer.r_max - head_start;
    const Floats stray = curvature_variance(origin, reach, layer.radius);
    const Floats origin_variance = origin.variance_z + origin.variance_xy * square(rise * inverse);
    const Floats scattering = layer.scattering_to_origin * square(secant2) * square_root(secant2);
    const Floats of_unit = model.inverse_momentum2<Floats>(1.f, secant2);
    const Floats least = model.has_field() ? stray * of_unit : of_unit, per_k2 = model.has_field() ? of_unit : 0.f;
    return {origin, reach, ux, uy, rise, near, far, stray, origin_variance, scattering, least, per_k2};
  }

  // Of the middle hit's z, without the hits' own errors, where the tracklet is `share` of the whole way.
  O2FLOW_FN Floats variance_z(Floats k2, Floats share) const {
    const Floats inverse_momentum2 = least_inverse_momentum2 + k2 * inverse_momentum2_per_k2;
    return share * share * (origin_variance + scattering * track::inverse_beta_p2(inverse_momentum2, pion()));
  }

  O2FLOW_FN Floats widened(Floats k, float n_sigma) const {
    return at_most(k + n_sigma * square_root(stray), kMaxCurvatureTimesReach / reach);
  }

  // Holds the middle hits of all tracks up to this curvature.
  O2FLOW_FN Window window(const Layers& layer, Floats k, float n_sigma, Floats hit_variance) const {
    const Floats max_k = widened(k, n_sigma), centre = 0.5f * (near + far);
    const Floats least = arc_over_chord(near, max_k) / arc_over_chord(reach, max_k), most = far / reach;
    const Floats z = origin.z + 0.5f * rise * (least + most);
    const Floats half_z =
        0.5f * magnitude(rise) * (most - least) + n_sigma * square_root(variance_z(k * k, 1.f - least) + hit_variance);
    const Floats bend = 0.5f * max_k * (reach - near) / square_root(1.f - square(0.5f * max_k * reach));
    const Floats off_axis = (magnitude(origin.x) + magnitude(origin.y)) * layer.half_thickness() / square(near);
    return {origin.x + ux * centre, origin.y + uy * centre, bend + off_axis, z - half_z, z + half_z};
  }
};

}  // namespace its
