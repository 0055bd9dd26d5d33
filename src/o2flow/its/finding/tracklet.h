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

struct Tracklet {
  Floats score;
  Ints outer, middle, origin, outer_grid, middle_layer, gaps;

  O2FLOW_FN void add_gap(Mask has_gap) {
    gaps += to_int(has_gap);
    score = where(has_gap, score + kHoleScore, score);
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

  O2FLOW_FN static Ray between(const Origin& origin, const Hits& outer) {
    const Floats dx = outer.x - origin.x, dy = outer.y - origin.y;
    const Floats reach = bounded_root(dx * dx + dy * dy), inverse = reciprocal(reach);
    return {reach, inverse, dx * inverse, dy * inverse, (outer.z - origin.z) * inverse};
  }
};

// How well a ray foretells the z of a middle hit on one layer.
struct RayErrors {
  Floats of_origin, scattering, least_inverse_p2, inverse_p2_per_k2, of_outer_hit;

  // `stray` is the variance that the origin's size gives the curvature.
  O2FLOW_FN static RayErrors of(const Ray& ray, const Origin& origin, const Hits& outer, const Layer& layer,
                                Floats stray, const Model& model) {
    const Floats secant2 = 1.f + square(ray.slope), cosine = rough_inverse_root(secant2);
    return {origin.variance_z + origin.variance_xy * square(ray.slope),
            layer.scattering_to_origin * square(secant2) * (secant2 * cosine), model.inverse_p2(stray, square(cosine)),
            model.q2pt2_per_curvature2 * square(cosine), outer.variance_z()};
  }

  // Without the middle hit's own error, where the tracklet is `share` of the whole way.
  O2FLOW_FN Floats variance_z(Floats k2, Floats share) const {
    const Floats inverse_p2 = least_inverse_p2 + k2 * inverse_p2_per_k2;
    return share * share * (of_origin + scattering * track::inverse_beta_p2(inverse_p2, pion())) + of_outer_hit;
  }
};

// Where the middle hits of a ray's tracklets lie on one layer, up to some curvature.
struct TrackletWindow {
  Window window;
  Floats max_k;                    // With what the origin's size adds.
  Floats half_width, half_height;  // Around the ray.

  O2FLOW_FN static TrackletWindow of(const Ray& ray, const RayErrors& errors, const Origin& origin, const Layer& layer,
                                     Floats k, Floats k_error, float n_sigma) {
    const Floats aside = origin.x * ray.uy - origin.y * ray.ux;
    const Floats head_start = origin.x * ray.ux + origin.y * ray.uy + aside * aside * (0.5f * reciprocal(layer.radius));
    // The layer's faces, as distances from the origin.
    const Floats near = layer.r_min - head_start, far = layer.r_max - head_start, centre = layer.radius - head_start;
    const Floats max_k = at_most(k + n_sigma * k_error, kMaxCurvatureTimesReach * ray.per_reach);
    const Floats bend2 = square(max_k * ray.reach), secant = rough_inverse_root(1.f - 0.25f * bend2);
    const Floats least = arc_over_chord(near, max_k) * reciprocal(arc_per_chord(bend2));
    // The middle hit is taken to be like the outer one.
    const Floats spread =
        n_sigma * rough_root(errors.variance_z(k * k, 1.f - least * ray.per_reach) + errors.of_outer_hit);
    const Floats z = origin.z + 0.5f * ray.slope * (least + far),
                 half_z = 0.5f * magnitude(ray.slope) * (far - least) + spread;
    const Floats bend = 0.5f * max_k * (ray.reach - near) * secant;
    const Floats off_axis =
        (magnitude(origin.x) + magnitude(origin.y)) * layer.half_thickness() * reciprocal(square(near));
    // By so much, an arc is ahead of its shadow on the ray, or behind.
    const Floats lead = (1.f / 6) * far * bend * max_k * secant * (magnitude(ray.reach - 2.f * centre) + (far - near));
    const Window window{origin.x + ray.ux * centre, origin.y + ray.uy * centre, bend + off_axis, z - half_z,
                        z + half_z};
    return {window, max_k, far * bend, spread + magnitude(ray.slope) * lead};
  }
};

// Well above what the widest search expects by chance.
constexpr int kMostHitsInRowOfTracklets = 768;

// A window that holds too many chance hits is shrunk, in so many tries at most. Its area goes about as the square of
// the curvature, and each try aims this much lower, so that one mostly does.
constexpr int kWindowTries = 3;
constexpr float kShrinkMargin = 0.8f;

constexpr int kTrackletHits = 2;

// Takes outer hits of one frame and layer at a time, then each origin, and then each middle layer. So all lanes have
// the same of those. It stops wherever its caller has enough tracklets, and goes on from there.
class TrackletFinder {
 public:
  O2FLOW_FN TrackletFinder(const HitTable& table, const Model& model, const IterationCuts& cuts,
                           const OriginList& origins, const DeadParts& dead, StackRoom<SiftedHit>* room)
      : table(table), model(model), cuts(cuts), origins(origins), dead(dead), middles{{room}} {}

  O2FLOW_FN int cut_short() const { return middles.all.cut_short; }

  // Does a step, which pushes at most a tracklet for each lane. False if none is left. `next_run` gives further hits,
  // or none.
  template <class NextRun>
  O2FLOW_FN bool find_some(Stack<Tracklet>& found, NextRun next_run) {
    const auto is_near = [&](const Visit& at) {
      const Floats dx = at.hit.x - origin.x, dy = at.hit.y - origin.y, ux = at.owners(ray.ux), uy = at.owners(ray.uy);
      const Floats miss_z = at.hit.z - origin.z - at.owners(ray.slope) * (dx * ux + dy * uy);
      const Mask is_beside = magnitude(dy * ux - dx * uy) < at.owners(half_width);
      const Mask is_level = magnitude(miss_z) < at.owners(half_height);
      return is_beside && is_level;
    };
    // Nested loops would hide from a GPU's compiler that the lanes stay in step.
    if (Visit at; middles.next(table, kMostHitsInRowOfTracklets, at, is_near)) {
      judge(at, found);
    } else if (next_layer()) {
      open_windows();
    } else if (!next_origin()) {
      return next_outer_hits(next_run);
    }
    return true;
  }

 private:
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const OriginList& origins;
  const DeadParts& dead;
  SiftedHits middles;
  Run run{0, 0};
  int first_outer = 0, outer_count = 0, outer_grid = 0, origin_number = 0, origins_end = 0, middle_layer = 0;
  Origin origin{};
  Hits outer{};
  Ray ray{};
  RayErrors errors{};
  Ints gaps = 0;
  Floats score = 0.f, density = 0.f, max_k = 0.f, half_width = 0.f, half_height = 0.f;

  O2FLOW_FN int outer_layer() const { return outer_grid & (kGridsPerFrame - 1); }
  O2FLOW_FN Mask is_wanted() const { return lane_numbers() < outer_count && gaps <= cuts.max_seed_gaps; }

  O2FLOW_FN Mask expects_hit_on(int number) const {
    const Layer& layer = model.layers[number];
    return dead.expect_hit(number, layer, outer.x, outer.y, origin.z + ray.slope * layer.radius, ray.slope);
  }

  template <class NextRun>
  O2FLOW_FN bool next_outer_hits(NextRun next_run) {
    for (;;) {
      if (run.first == run.end && (run = next_run()).first == run.end) return false;
      const Ints items = at_most(run.first + lane_numbers(), run.end - 1), grids = table.grid_number(items);
      first_outer = run.first, outer_grid = of_lane(grids, 0);
      run.first += outer_count = at_most(count_lanes(grids == outer_grid), run.end - run.first);
      const int frame = u32(outer_grid) / kGridsPerFrame;
      if (cuts.may_start_on(outer_layer())) {
        origin_number = origins.frame_starts[frame] - 1, origins_end = origins.frame_starts[frame + 1];
        outer = table.hit(items);
        if (origin_number + 1 < origins_end) return true;
      }
      if (run.first < run.end) run.first = at_most(table.end_hit(table.grids[outer_grid]), run.end);
    }
  }

  O2FLOW_FN bool next_origin() {
    do {
      if (origin_number + 1 >= origins_end) return false;
      origin = origins.all[++origin_number];
    } while (origin.effort == 0);
    ray = Ray::between(origin, outer);
    Mask has_stopped = false;
    O2FLOW_KEEP_LOOP
    for (int number = outer_layer() + 1; number < model.n_layers; ++number) {
      const Mask expects_hit = expects_hit_on(number);
      has_stopped = has_stopped || expects_hit;
    }
    // Lacking all the layers outside is one gap: a particle that has stopped misses every one of them.
    gaps = to_int(has_stopped);
    score = where(has_stopped, Floats(origin.score + kStopScore), origin.score);
    middle_layer = outer_layer();
    return true;
  }

  O2FLOW_FN bool next_layer() {
    // Enough layers must be left for the rest of the shortest candidate.
    if (middle_layer <= cuts.min_length - kTrackletHits) return false;
    if (middle_layer < outer_layer()) {
      const Mask has_gap = expects_hit_on(middle_layer);
      gaps += to_int(has_gap), score = where(has_gap, score + kHoleScore, score);
    }
    middle_layer = any_lane(is_wanted()) ? middle_layer - 1 : 0;
    return middle_layer > 0;
  }

  O2FLOW_FN void open_windows() {
    const Layer& layer = model.layers[middle_layer];
    const Grid grid = table.grids[outer_grid - outer_layer() + middle_layer];
    const Floats k_error = 2.f * rough_root(origin.variance_xy) * reciprocal(layer.radius) * ray.per_reach;
    errors = RayErrors::of(ray, origin, outer, layer, square(k_error), model);
    density = table.density(grid, layer, origin.z + ray.slope * layer.radius);

    // In a crowd, soft seeds would be mostly chance, and cost the most. They are given up, softest first.
    const float per_chance_hit = reciprocal(cuts.max_chance_hits * float(origin.effort));
    Floats k = cuts.max_curvature;
    O2FLOW_KEEP_LOOP
    for (int tries = 1;; ++tries) {
      const TrackletWindow own = TrackletWindow::of(ray, errors, origin, layer, k, k_error, cuts.n_sigma);
      const Floats crowding = own.window.area(layer) * density * per_chance_hit;
      const Mask is_crowded = is_wanted() && crowding > 1.f;
      if (tries == kWindowTries || !any_lane(is_crowded)) {
        max_k = own.max_k, half_width = own.half_width, half_height = own.half_height;
        return middles.all.open(is_wanted() && !is_crowded, grid, layer, own.window);
      }
      k = where(is_crowded, k * kShrinkMargin * rough_inverse_root(crowding), k);
    }
  }

  // The odds are squared to spare their roots.
  O2FLOW_FN void judge(const Visit& at, Stack<Tracklet>& found) const {
    const Hits& middle = at.hit;
    const Floats reach = at.owners(ray.reach), ux = at.owners(ray.ux), uy = at.owners(ray.uy);
    const Floats dx = middle.x - origin.x, dy = middle.y - origin.y, offset2 = square(dy * ux - dx * uy);
    const Floats chord2 = square(reach - (dx * ux + dy * uy)) + offset2;
    // The circle through origin and both hits has k = 2 offset / (the product of the middle hit's two chords).
    const Floats offset2_per_k2 = 0.25f * chord2 * (dx * dx + dy * dy), k2 = offset2 * reciprocal(offset2_per_k2);
    const Floats share =
        bounded_root(chord2) * arc_per_chord(k2 * chord2) * reciprocal(reach * arc_per_chord(k2 * square(reach)));
    const Floats variance = at.owners(errors).variance_z(k2, share) + middle.variance_z();
    const Floats miss_z = middle.z - origin.z - at.owners(ray.slope) * reach * (1.f - share);
    const Floats chi2 = square(miss_z) * reciprocal(variance), limit = square(at.owners(max_k));
    const Floats chance2 = 2.f * kPi * variance * square(at.owners(density) * heavy_tail(chi2));
    const Floats total = at.owners(score) - 0.5f * logarithm(offset2_per_k2 * inverse_prior2(k2, model) * chance2);
    const Mask fits = at.is_real && k2 < limit && chi2 < square(cuts.n_sigma) && total > cuts.min_tracklet_score;
    found.push(fits,
               {total, first_outer + at.owner, at.index, origin_number, outer_grid, middle_layer, at.owners(gaps)});
  }
};

}  // namespace its
