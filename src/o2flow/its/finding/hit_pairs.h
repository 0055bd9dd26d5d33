// Finds the pairs of hits that may be tracklets. Most of the time goes into opening windows that hold none, so one
// window serves all origins of a frame wherever it is hardly larger than that of one.
#pragma once

#include "its/finding/tracklet.h"

namespace its {

// Stands for several origins: they lie within `half_length` of it in z, and its errors include their scatter in x and
// y.
struct Bundle {
  float x, y, z, half_length, sigma_xy, variance_z;
  int effort, count;

  O2FLOW_FN static Bundle of(const OriginList& origins, Run numbers, float n_sigma) {
    constexpr float kFar = 1e30f;
    float low[] = {kFar, kFar, kFar}, high[] = {-kFar, -kFar, -kFar}, variance_xy = 0.f, variance_z = 0.f;
    int effort = 0, count = 0;
    O2FLOW_KEEP_LOOP
    for (int number = numbers.first; number < numbers.end; ++number) {
      const Origin origin = origins.all[number];
      if (origin.effort == 0) continue;
      const float place[] = {origin.x, origin.y, origin.z};
      O2FLOW_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        low[axis] = at_most(low[axis], place[axis]), high[axis] = at_least(high[axis], place[axis]);
      }
      variance_xy = at_least(variance_xy, origin.variance_xy), variance_z = at_least(variance_z, origin.variance_z);
      effort = at_least(effort, origin.effort), ++count;
    }
    const float scatter = 0.5f * (high[0] - low[0] + high[1] - low[1]);
    const float x = 0.5f * (low[0] + high[0]), y = 0.5f * (low[1] + high[1]), z = 0.5f * (low[2] + high[2]);
    return {x, y, z, high[2] - z, rough_root(variance_xy) + scatter * reciprocal(n_sigma), variance_z, effort, count};
  }
};

// How far from a ray a middle hit may lie. The nearer it is to the side, the stiffer is its track and the surer its z.
struct BowTie {
  Floats half_width, half_height, waist, flare;

  O2FLOW_FN Floats half_height_at(Floats left) const { return at_most(waist + flare * magnitude(left), half_height); }
};

// Where the middle hits of a ray's tracklets lie on one layer, up to some curvature.
struct TrackletWindow {
  Window window;
  BowTie around_ray;
  Floats most_share;  // Of the whole way, between the two hits.

  O2FLOW_FN static TrackletWindow of(const Ray& ray, const RayErrors& errors, const Bundle& origin, const Hits& outer,
                                     const Layer& layer, Floats k, Floats k_error, float n_sigma) {
    const Floats aside = origin.x * ray.uy - origin.y * ray.ux;
    const Floats head_start = origin.x * ray.ux + origin.y * ray.uy + aside * aside * (0.5f * reciprocal(layer.radius));
    // The layer's faces, as distances from the origin.
    const Floats near = layer.r_min - head_start, far = layer.r_max - head_start, centre = layer.radius - head_start;
    const Floats max_k = ray.widened(k, n_sigma * k_error);
    const Floats bend2 = square(max_k * ray.reach), secant = rough_inverse_root(1.f - 0.25f * bend2);
    const Floats least = arc_over_chord(near, max_k) * reciprocal(arc_per_chord(bend2)),
                 share = 1.f - least * ray.per_reach;
    // The middle hit is taken to be like the outer one.
    const auto spread_at = [&](Floats own_k) {
      return n_sigma * rough_root(errors.variance_z(square(own_k), share) + 2.f * outer.variance_z());
    };
    const Floats spread = spread_at(k), waist = spread_at(at_most(n_sigma * k_error, k));
    const Floats z = origin.z + 0.5f * ray.slope * (least + far),
                 half_z = 0.5f * magnitude(ray.slope) * (far - least) + spread;
    const Floats bend = 0.5f * max_k * (ray.reach - near) * secant;
    const Floats off_axis =
        (magnitude(origin.x) + magnitude(origin.y)) * layer.half_thickness() * reciprocal(square(near));
    // By so much, an arc is ahead of its shadow on the ray, or behind.
    const Floats lead = (1.f / 6) * far * bend * max_k * secant * (magnitude(ray.reach - 2.f * centre) + (far - near));
    const Floats steepest = magnitude(ray.slope) + origin.half_length * ray.per_reach;
    const Window window{origin.x + ray.ux * centre, origin.y + ray.uy * centre, bend + off_axis, z - half_z,
                        z + half_z};
    constexpr float kLeastGap = 0.01f;  // cm
    const Floats half_height = spread + steepest * lead,
                 least_width = 0.5f * k * near * at_least(ray.reach - far, kLeastGap);
    return {window, {far * bend, half_height, waist, (half_height - waist) * reciprocal(least_width)}, share};
  }
};

// Well above what the widest search expects by chance.
constexpr int kMostHitsInRowOfTracklets = 768;

// A window that holds too many chance hits is shrunk, in so many tries at most. Its area goes about as the square of
// the curvature, and each try aims this much lower, so that one mostly does.
constexpr int kWindowTries = 3;
constexpr float kShrinkMargin = 0.8f;

// Another window costs about as much as one that is taller by so many rows of the table.
constexpr float kRowsPerWindow = 2.5f;

// Takes outer hits of one frame and layer at a time, then each middle layer, and then each bundle of origins. So all
// lanes have the same of those. It stops wherever its caller has enough pairs, and goes on from there.
class PairFinder {
 public:
  O2FLOW_FN PairFinder(const HitTable& table, const Model& model, const IterationCuts& cuts, const OriginList& origins,
                       const DeadParts& dead, StackRoom<SiftedHit>* room)
      : table(table), model(model), cuts(cuts), origins(origins), dead(dead), middles{{room}} {}

  O2FLOW_FN int cut_short() const { return middles.all.cut_short; }

  // Pushes at most a pair for each lane. False if none is left. `next_run` gives further hits, or none.
  // Nested loops would hide from a GPU's compiler that the lanes stay in step.
  template <class NextRun>
  O2FLOW_FN bool step(Stack<HitPair>& pairs, NextRun next_run) {
    if (next_origin < in_bundle.end || next_middle_hits()) {
      pair_with(next_origin++, pairs);
    } else if (in_bundle.end < in_frame.end || next_layer()) {
      open_windows();
    } else {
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

  // Of the outer hits.
  Run run{0, 0}, in_frame{0, 0};
  int first_outer = 0, outer_grid = 0;
  Lookahead lookahead;
  Hits outer{};
  Bundle all{};
  Floats per_reach = 0.f, turns = 0.f;
  // Of the middle layer. The gaps are the fewest for any origin.
  int middle_layer = 0;
  Ints gaps = 0;
  // Of the windows.
  Run in_bundle{0, 0};
  Bundle bundle{};
  Ray ray{};
  BowTie around_ray{};
  Floats max_curvature = 0.f, density = 0.f, extra_height = 0.f;
  SiftedHits middles;
  // Of the middle hits.
  int next_origin = 0;
  Ints owner = 0, middle = 0;
  Floats miss_z = 0.f, share = 0.f, tolerance = 0.f;

  O2FLOW_FN int outer_layer() const { return outer_grid & (kGridsPerFrame - 1); }
  O2FLOW_FN Mask is_wanted() const { return gaps <= cuts.max_seed_gaps; }

  O2FLOW_FN Mask all_expect_hit_on(int number) const {
    const Layer& layer = model.layers[number];
    Mask expects_hit = true;
    O2FLOW_KEEP_LOOP
    for (int one = in_frame.first; one < in_frame.end; ++one) {
      const Origin& origin = origins.all[one];
      if (origin.effort == 0) continue;
      const Floats slope = (outer.z - origin.z) * per_reach;
      const Mask from_here = dead.expect_hit(number, layer, turns, origin.z + slope * layer.radius, slope);
      expects_hit = expects_hit && from_here;
    }
    return expects_hit;
  }

  O2FLOW_FN bool skip_grid() {
    if (run.first < run.end) run.first = at_most(table.end_hit(table.grids[outer_grid]), run.end);
    return true;
  }

  template <class NextRun>
  O2FLOW_FN bool next_outer_hits(NextRun next_run) {
    if (run.first == run.end && (run = next_run()).first == run.end) return false;
    int end = at_most(run.first + lane_count(), run.end);
    const Ints items = at_most(run.first + lane_numbers(), end - 1);
    outer = table.hit(items);
    first_outer = run.first, outer_grid = table.sources[first_outer].grid, middle_layer = 0;
    if (table.sources[end - 1].grid != outer_grid)
      end = first_outer + count_lanes(table.grid_number(items) == outer_grid);
    const int frame = u32(outer_grid) / kGridsPerFrame;
    run.first = end;
    lookahead.advance(table, frame);
    if (!cuts.may_start_on(outer_layer())) return skip_grid();
    in_frame = {origins.frame_starts[frame], origins.frame_starts[frame + 1]};
    next_origin = in_bundle.end = in_frame.end;
    all = Bundle::of(origins, in_frame, cuts.n_sigma);
    if (all.count == 0) return skip_grid();
    middle_layer = outer_layer();
    per_reach = rough_inverse_root(square(outer.x - all.x) + square(outer.y - all.y));
    turns = dead.turns_at(outer.x, outer.y);
    Mask has_stopped = false;
    O2FLOW_KEEP_LOOP
    for (int number = outer_layer() + 1; number < model.n_layers && any_lane(!has_stopped); ++number) {
      const Mask expects_hit = all_expect_hit_on(number);
      has_stopped = has_stopped || expects_hit;
    }
    gaps = where(first_outer + lane_numbers() < end, to_int(has_stopped), kMaxLayers);
    return true;
  }

  O2FLOW_FN bool next_layer() {
    // Enough layers must be left for the rest of the shortest candidate.
    if (middle_layer <= cuts.min_length - kTrackletHits) return false;
    if (middle_layer < outer_layer()) gaps += to_int(all_expect_hit_on(middle_layer));
    if (!any_lane(is_wanted())) return false;
    --middle_layer, in_bundle.end = in_frame.first;
    return true;
  }

  O2FLOW_FN void open_windows() {
    const Layer& layer = model.layers[middle_layer];
    const Grid grid = table.grids[outer_grid - outer_layer() + middle_layer];
    const float outer_radius = model.layers[outer_layer()].radius;
    const float extra_rows = 2.f * all.half_length * (outer_radius - layer.radius) * grid.rows_per_cm;
    if (extra_rows <= kRowsPerWindow * float(all.count - 1) * outer_radius) {
      in_bundle = in_frame, bundle = all;
    } else {
      in_bundle = {in_bundle.end, in_bundle.end + 1};
      const Origin one = origins.all[in_bundle.first];
      bundle = {one.x, one.y, one.z, 0.f, rough_root(one.variance_xy), one.variance_z, one.effort, 1};
    }
    next_origin = in_bundle.end;
    if (bundle.effort == 0) return;

    ray = Ray::between(bundle, outer);
    const Floats k_error = ray.curvature_error(bundle.sigma_xy, layer.radius);
    const RayErrors errors =
        RayErrors::of(magnitude(ray.slope) + bundle.half_length * ray.per_reach, square(bundle.sigma_xy),
                      bundle.variance_z, layer.scattering_to_origin, k_error, model);
    density = table.density(grid, layer, bundle.z + ray.slope * layer.radius);
    // In a crowd, soft seeds would be mostly chance, and cost the most. They are given up, softest first.
    const float per_chance_hit = reciprocal(cuts.max_chance_hits * float(bundle.effort));
    max_curvature = cuts.max_curvature;
    O2FLOW_KEEP_LOOP
    for (int tries = 1;; ++tries) {
      TrackletWindow own = TrackletWindow::of(ray, errors, bundle, outer, layer, max_curvature, k_error, cuts.n_sigma);
      const Floats crowding = own.window.area(layer) * density * per_chance_hit;
      const Mask is_crowded = is_wanted() && crowding > 1.f;
      if (tries == kWindowTries || !any_lane(is_crowded)) {
        around_ray = own.around_ray, extra_height = bundle.half_length * own.most_share;
        own.window.z_low -= extra_height, own.window.z_high += extra_height;
        return middles.all.open(is_wanted() && !is_crowded, grid, layer, own.window);
      }
      max_curvature = where(is_crowded, max_curvature * kShrinkMargin * rough_inverse_root(crowding), max_curvature);
    }
  }

  struct Offset {
    Floats along, left, z;
  };

  O2FLOW_FN Offset offset_from_ray(const Visit& at) const {
    const Floats dx = at.hit.x - bundle.x, dy = at.hit.y - bundle.y, ux = at.owners(ray.ux), uy = at.owners(ray.uy);
    const Floats along = dx * ux + dy * uy;
    return {along, dy * ux - dx * uy, at.hit.z - bundle.z - at.owners(ray.slope) * along};
  }

  O2FLOW_FN bool next_middle_hits() {
    const auto is_near = [&](const Visit& at) {
      const Offset offset = offset_from_ray(at);
      const BowTie own = at.owners(around_ray);
      const Mask is_beside = magnitude(offset.left) < own.half_width;
      const Mask is_level = magnitude(offset.z) < own.half_height_at(offset.left) + at.owners(extra_height);
      return is_beside && is_level;
    };
    Visit at;
    if (!middles.next(table, kMostHitsInRowOfTracklets, at, is_near)) return false;
    owner = at.owner, middle = at.index, next_origin = in_bundle.first;
    miss_z = share = 0.f, tolerance = 1.f;  // A single origin has had its test.
    if (bundle.count > 1) {
      const Offset offset = offset_from_ray(at);
      miss_z = offset.z, share = 1.f - offset.along * at.owners(ray.per_reach);
      tolerance = at.owners(around_ray).half_height_at(offset.left);
    }
    tolerance = where(at.is_real, tolerance, 0.f);
    return true;
  }

  O2FLOW_FN void pair_with(int number, Stack<HitPair>& pairs) const {
    const Origin origin = origins.all[number];
    const Mask points_at_it = magnitude(miss_z - (origin.z - bundle.z) * share) < tolerance;
    if (!any_lane(points_at_it && origin.effort != 0)) return;
    pairs.push(points_at_it, {first_outer + owner, middle, number, outer_grid, middle_layer,
                              from_lane(max_curvature, owner), from_lane(density, owner)});
  }
};

}  // namespace its
