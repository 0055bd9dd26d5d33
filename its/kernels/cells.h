// Seeds. A tracklet is two hits that point at an origin; with it they give a curvature, and so a narrow window for a
// third hit further in, which makes a cell. Only the best few cells of each outermost hit are stored.
#pragma once

#include "its/kernels/iteration.h"

struct alignas(16) Cell {
  float score;
  int middle, inner, origin;  // middle is -1 in an unused slot.
};

struct CellSlots {
  Cell cells[kBranches];
};
O2FLOW_RECORD(CellSlots)

O2FLOW_FN float distance_between(const Hit& hit, const Origin& origin) {
  return square_root(square(hit.x - origin.x) + square(hit.y - origin.y));
}

// How far the origin's size lets the curvature through it and two hits at these distances stray.
O2FLOW_FN float curvature_variance(const Origin& origin, float outer_reach, float middle_reach) {
  if (origin.is_anywhere()) return origin.curvature_variance;
  return 4.f * origin.variance_xy / square(outer_reach * middle_reach);
}

O2FLOW_FN Road road_from_tracklet(const Hit& outer, int outer_layer, const Hit& middle, int middle_layer,
                                  const Origin& origin, const Model& model) {
  const float k =
      origin.is_anywhere() ? 0.f : curvature_through(outer.x, outer.y, middle.x, middle.y, origin.x, origin.y);
  Helix<float> helix = helix_between(middle.x, middle.y, middle.z, outer.x, outer.y, outer.z, -k);
  helix = {helix.x, helix.y, helix.z, -helix.ux, -helix.uy, k, -helix.slope};
  const float length = arc_over_chord(square_root(square(outer.x - middle.x) + square(outer.y - middle.y)), k);
  const float inverse = 1.f / length;
  const float stray = curvature_variance(origin, model.layers[outer_layer].radius, model.layers[middle_layer].radius);
  // The origin has only chosen where to linearise. This variance is wide enough to forget it, and narrow enough
  // for float32.
  const float kk = k * k + 9.f * stray + 1e-6f + 400.f * middle.variance_y() * square(inverse * inverse);
  Road road{{helix, middle.variance_y(), middle.variance_y() * inverse,
             (outer.variance_y() + middle.variance_y()) * inverse * inverse + 0.25f * length * length * kk, 0.f,
             0.5f * length * kk, kk, middle.variance_z(), middle.variance_z() * inverse,
             (outer.variance_z() + middle.variance_z()) * inverse * inverse},
            0.f};
  road.scattering_scale = road.filter.scattering_scale(model, k * k + stray);
  for (int skipped = middle_layer + 1; skipped < outer_layer; ++skipped) {
    const Layer& layer = model.layers[skipped];
    const float share = (model.layers[outer_layer].radius - layer.radius) * inverse;
    road.filter.aa += road.scattering_scale * layer.scattering * share * share;
    road.filter.tt += road.scattering_scale * layer.scattering * share * share * helix.secant2();
  }
  road.filter.cross(model.layers[middle_layer], model, road.scattering_scale);
  return road;
}

// The density of curvatures among particles: flat in q/pT up to about 1/(0.4 GeV), then falling.
O2FLOW_FN float curvature_density(float k, const Model& model) {
  const float typical = 2.5f * at_least(magnitude(model.curvature_per_q2pt), 1e-4f), fall = 1.f + square(k / typical);
  return 0.5f / (typical * fall * square_root(fall));
}

// The way from an origin to an outer hit, and what it says about a middle hit on one layer.
struct Sightline {
  const Origin& origin;
  const Layer& layer;
  const Model& model;
  float reach, ux, uy, rise, secant2;
  float near, far;  // The layer's faces, as distances from the origin.
  float stray, origin_variance, scattering;

  O2FLOW_FN Sightline(const Origin& origin, const Hit& outer, float reach, const Layer& layer, const Model& model)
      : origin(origin), layer(layer), model(model), reach(reach) {
    const float inverse = 1.f / reach;
    ux = (outer.x - origin.x) * inverse, uy = (outer.y - origin.y) * inverse, rise = outer.z - origin.z;
    secant2 = 1.f + square(rise * inverse);
    const float head_start = origin.x * ux + origin.y * uy;
    near = layer.r_min - head_start, far = layer.r_max - head_start;
    stray = curvature_variance(origin, reach, layer.radius);
    origin_variance = origin.variance_z + origin.variance_xy * square(rise * inverse);
    scattering = layer.scattering_to_origin * square(secant2) * square_root(secant2);
  }

  // Of the middle hit's z, without the hits' own errors, where the tracklet is `share` of the whole way.
  O2FLOW_FN float variance_z(float k, float share) const {
    return share * share * (origin_variance + scattering * softness(model.inverse_momentum2(k * k + stray, secant2)));
  }

  O2FLOW_FN float widened(float k, float n_sigma) const {
    return at_most(k + n_sigma * square_root(stray), 1.6f / reach);
  }

  // Holds the middle hits of all tracks up to this curvature.
  O2FLOW_FN Window window(float k, float n_sigma, float hit_variance) const {
    const float max_k = widened(k, n_sigma), centre = 0.5f * (near + far);
    const float least = arc_over_chord(near, max_k) / arc_over_chord(reach, max_k), most = far / reach;
    const float z = origin.z + 0.5f * rise * (least + most);
    const float half_z =
        0.5f * magnitude(rise) * (most - least) + n_sigma * square_root(variance_z(k, 1.f - least) + hit_variance);
    const float bend = 0.5f * max_k * (reach - near) / square_root(1.f - square(0.5f * max_k * reach));
    const float off_axis = (magnitude(origin.x) + magnitude(origin.y)) * layer.half_thickness() / square(near);
    return {origin.x + ux * centre, origin.y + uy * centre, bend + off_axis, z - half_z, z + half_z};
  }
};

class CellFinder {
 public:
  Best<Cell> best;
  Budget budget;
  int tracklets = 0, cells = 0;

  O2FLOW_FN CellFinder(const HitTable& table, const Model& model, const IterationCuts& cuts, int outer_index)
      : table(table), model(model), cuts(cuts), outer(table.hits[outer_index]), source(table.sources[outer_index]) {}

  O2FLOW_FN void try_origin(const Origin& origin, int origin_index) {
    if (!origin.is_used) return;
    const float reach = distance_between(outer, origin), slope = (outer.z - origin.z) / reach;
    const auto expects_hit = [&](int layer) {
      return model.layers[layer].surely_covers(origin.z + slope * model.layers[layer].radius, slope);
    };
    int missed_outside = 0;
    for (int layer = source.layer() + 1; layer < model.n_layers; ++layer) missed_outside += expects_hit(layer);
    // Lacking all the layers outside is one gap: a particle that has stopped misses every one of them.
    int gaps = missed_outside > 0;
    float score = origin.score + float(gaps) * kStopScore;
    for (int layer = source.layer() - 1; layer >= cuts.min_length - 2 && gaps <= cuts.max_seed_gaps; --layer) {
      find_tracklets(origin, reach, layer, gaps, {score, -1, -1, origin_index});
      if (!expects_hit(layer)) continue;
      ++gaps;
      score += kHoleScore;
    }
  }

  // For cosmic rays. Any hit that a straight line can reach makes a tracklet, weighted as for isotropic particles.
  O2FLOW_FN void try_anywhere(const Origin& origin, int origin_index) {
    constexpr float kSteepestSlope = 3.f, kBendMargin = 0.1f;
    const float outer_radius = square_root(outer.x * outer.x + outer.y * outer.y);
    const float start = source.layer() + 1 < model.n_layers ? kStopScore : 0.f;
    for (int gaps = 0; gaps <= cuts.max_seed_gaps && source.layer() - 1 - gaps >= cuts.min_length - 2; ++gaps) {
      const int middle_layer = source.layer() - 1 - gaps;
      const Layer& layer = model.layers[middle_layer];
      const Grid grid = table.grid(source.frame(), middle_layer);
      const float tangent = square_root(square(outer_radius) - square(layer.r_min)), half_z = kSteepestSlope * tangent;
      const Window window{outer.x, outer.y, 2.f * kPi * turns_of(layer.r_min, tangent) + kBendMargin, outer.z - half_z,
                          outer.z + half_z};
      table.search(grid, layer, window, budget, [&](int index, const Hit& middle) {
        const float distance2 = square(outer.x - middle.x) + square(outer.y - middle.y) + square(outer.z - middle.z);
        const float likelihood = square((outer_radius - layer.radius) / distance2) / kPi;
        const float odds = likelihood / table.density(grid, layer, middle.z);
        const float score = start + float(gaps) * kHoleScore + logarithm(odds);
        if (!(score > cuts.min_tracklet_score)) return;
        ++tracklets;
        find_third_hits(origin, middle, middle_layer, gaps, {score, index, -1, origin_index});
      });
    }
  }

 private:
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const Hit outer;
  const Source source;

  O2FLOW_FN void find_tracklets(const Origin& origin, float reach, int middle_layer, int gaps, const Cell& seed) {
    const Layer& layer = model.layers[middle_layer];
    const Grid grid = table.grid(source.frame(), middle_layer);
    const Sightline line(origin, outer, reach, layer, model);
    const float density = table.density(grid, layer, origin.z + line.rise * layer.radius / reach);

    // In a crowd, soft seeds would be mostly chance, and cost the most. They are given up, softest first.
    float softest = cuts.max_curvature;
    Window window;
    for (int tries = 1;; ++tries) {
      window = line.window(softest, cuts.n_sigma, 2.f * outer.variance_z());
      const float crowding = window.area(layer) * density / cuts.max_chance_hits;
      if (!(crowding > 1.f)) break;
      if (tries == 3) return;
      softest *= 0.8f / square_root(crowding);
    }

    const float max_k = line.widened(softest, cuts.n_sigma);
    table.search(grid, layer, window, budget, [&](int index, const Hit& middle) {
      if (!((middle.z > window.z_low) & (middle.z < window.z_high))) return;
      const float chord = square_root(square(outer.x - middle.x) + square(outer.y - middle.y));
      const float k_per_offset = 2.f / (chord * distance_between(middle, origin));
      const float k = k_per_offset * ((middle.y - origin.y) * line.ux - (middle.x - origin.x) * line.uy);
      if (!(magnitude(k) < max_k)) return;
      const float share = arc_over_chord(chord, k) / arc_over_chord(reach, k);
      const float variance = line.variance_z(k, share) + outer.variance_z() + middle.variance_z();
      const float chi2 = square(middle.z - outer.z + line.rise * share) / variance;
      if (!(chi2 < square(cuts.n_sigma))) return;
      const float chance = square_root(2.f * kPi * variance) * density * heavy_tail(chi2);
      const float score = seed.score + logarithm(curvature_density(k, model) * k_per_offset / chance);
      if (!(score > cuts.min_tracklet_score)) return;
      ++tracklets;
      find_third_hits(origin, middle, middle_layer, gaps, {score, index, -1, seed.origin});
    });
  }

  O2FLOW_FN void find_third_hits(const Origin& origin, const Hit& middle, int middle_layer, int gaps, Cell seed) {
    Road road = road_from_tracklet(outer, source.layer(), middle, middle_layer, origin, model);
    for (int inner_layer = middle_layer - 1; inner_layer >= cuts.min_length - 3; --inner_layer) {
      const Layer& layer = model.layers[inner_layer];
      Forecast forecast;
      if (!forecast.make(road, origin, layer)) return;
      forecast.search(table, table.grid(source.frame(), inner_layer), layer, cuts.n_sigma, cuts.n_sigma_cell_z, budget,
                      [&](int index, float gain) {
                        if (!(seed.score + gain > cuts.min_cell_score)) return;
                        ++cells;
                        best.offer({seed.score + gain, seed.middle, index, seed.origin});
                      });
      if (forecast.expects_hit(layer)) {
        if (++gaps > cuts.max_seed_gaps) return;
        seed.score += kHoleScore;
      }
      if (!road.skip(layer, model)) return;
    }
  }
};

template <bool kAnywhere>
O2FLOW_FN void find_cells_of(int index, const HitTable& table, const Model& model, const IterationCuts& cuts,
                             const Origins& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  has_cell[index] = 0;
  const Source source = table.sources[index];
  if (source.layer() < cuts.min_length - 1 || !(cuts.start_layers >> source.layer() & 1)) return;
  CellFinder finder(table, model, cuts, index);
  for (int origin = origins.frame_starts[source.frame()]; origin < origins.frame_starts[source.frame() + 1]; ++origin) {
    if (kAnywhere) finder.try_anywhere(Origin(origins.all[origin]), origin);
    if (!kAnywhere) finder.try_origin(Origin(origins.all[origin]), origin);
  }
  tally.add(index, kTracklets, finder.tracklets);
  tally.add(index, kCells, finder.cells);
  tally.add(index, kCutShort, finder.budget.exceeded());
  if (finder.best.count == 0) return;
  finder.best.drop_hopeless();
  has_cell[index] = 1;
  for (int slot = 0; slot < kBranches; ++slot) {
    slots[index].cells[slot] = slot < finder.best.count ? finder.best.choices[slot] : Cell{0.f, -1, -1, -1};
  }
}

// Two kernels, so that collisions do not pay for the registers of cosmic rays.
O2FLOW_KERNEL(find_cells, int index, const HitTable& table, const Model& model, const IterationCuts& cuts,
              const Origins& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  find_cells_of<false>(index, table, model, cuts, origins, slots, has_cell, tally);
}

O2FLOW_KERNEL(find_cosmic_cells, int index, const HitTable& table, const Model& model, const IterationCuts& cuts,
              const Origins& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  find_cells_of<true>(index, table, model, cuts, origins, slots, has_cell, tally);
}
