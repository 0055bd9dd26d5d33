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
  return 4.f * origin.variance_xy / square(outer_reach * middle_reach);
}

O2FLOW_FN Road road_from_tracklet(const Hit& outer, int outer_layer, const Hit& middle, int middle_layer,
                                  const Origin& origin, const Model& model) {
  const float k = curvature_through(outer.x, outer.y, middle.x, middle.y, origin.x, origin.y);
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

class CellFinder {
 public:
  Best<Cell> best;
  Budget budget;
  int tracklets = 0, cells = 0;

  O2FLOW_FN CellFinder(const HitTable& table, const Model& model, const IterationCuts& cuts, int outer_index)
      : table(table), model(model), cuts(cuts), outer(table.hits[outer_index]), source(table.sources[outer_index]) {}

  O2FLOW_FN void try_origin(const Origin& origin, int origin_index) {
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

 private:
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const Hit outer;
  const Source source;

  O2FLOW_FN void find_tracklets(const Origin& origin, float reach, int middle_layer, int gaps, const Cell& seed) {
    const Layer& layer = model.layers[middle_layer];
    const Grid grid = table.grid(source.frame(), middle_layer);
    const float ux = (outer.x - origin.x) / reach, uy = (outer.y - origin.y) / reach, rise = outer.z - origin.z;
    const float head_start = origin.x * ux + origin.y * uy;
    const float near = layer.r_min - head_start, far = layer.r_max - head_start, centre = 0.5f * (near + far);
    const float stray = curvature_variance(origin, reach, centre);
    const float max_k = at_most(cuts.max_curvature + cuts.n_sigma * square_root(stray), 1.6f / reach);

    // The variance of the middle hit's z, where the tracklet is `share` of the whole way.
    const float slope = rise / reach, secant2 = 1.f + slope * slope;
    const float lever = (layer.inner_scattering + layer.scattering * square(layer.radius)) * square(secant2) *
                        square_root(secant2);
    const float origin_variance = origin.variance_z + origin.variance_xy * slope * slope;
    const auto variance_z = [&](float k2, float share, float hit_variance) {
      const float scattered = lever * softness(model.inverse_momentum2(k2 + stray, secant2));
      return share * share * (origin_variance + scattered) + outer.variance_z() + hit_variance;
    };

    const float least_way = arc_over_chord(near, max_k) / arc_over_chord(reach, max_k), most_way = far / reach;
    const float spread_z =
        cuts.n_sigma * square_root(variance_z(square(cuts.max_curvature), 1.f - least_way, outer.variance_z()));
    const float z_centre = origin.z + 0.5f * rise * (least_way + most_way);
    const float half_z = 0.5f * magnitude(rise) * (most_way - least_way) + spread_z;
    const float bend = 0.5f * max_k * (reach - near) / square_root(1.f - square(0.5f * max_k * reach));
    const float off_axis = (magnitude(origin.x) + magnitude(origin.y)) * layer.half_thickness() / square(near);
    const Window window{origin.x + ux * centre, origin.y + uy * centre, bend + off_axis, z_centre - half_z,
                        z_centre + half_z};

    table.search(grid, layer, window, budget, [&](int index, const Hit& middle) {
      if (!(magnitude(middle.z - z_centre) < half_z)) return;
      const float chord = square_root(square(outer.x - middle.x) + square(outer.y - middle.y));
      const float middle_reach = distance_between(middle, origin);
      const float k_per_offset = 2.f / (chord * middle_reach);
      const float k = k_per_offset * ((middle.y - origin.y) * ux - (middle.x - origin.x) * uy);
      if (!(magnitude(k) < max_k)) return;
      const float share = arc_over_chord(chord, k) / arc_over_chord(reach, k);
      const float variance = variance_z(k * k, share, middle.variance_z());
      const float chi2 = square(middle.z - outer.z + rise * share) / variance;
      if (!(chi2 < square(cuts.n_sigma))) return;
      ++tracklets;
      const float chance = square_root(2.f * kPi * variance) * table.density(grid, layer, middle.z) * heavy_tail(chi2);
      const float gain = logarithm(curvature_density(k, model) * k_per_offset / chance);
      find_third_hits(origin, middle, middle_layer, gaps, {seed.score + gain, index, -1, seed.origin});
    });
  }

  O2FLOW_FN void find_third_hits(const Origin& origin, const Hit& middle, int middle_layer, int gaps, Cell seed) {
    Road road = road_from_tracklet(outer, source.layer(), middle, middle_layer, origin, model);
    for (int inner_layer = middle_layer - 1; inner_layer >= cuts.min_length - 3; --inner_layer) {
      const Layer& layer = model.layers[inner_layer];
      Forecast forecast;
      if (!forecast.make(road, origin, layer)) return;
      forecast.search(table, table.grid(source.frame(), inner_layer), layer, cuts.n_sigma, budget,
                      [&](int index, float gain) {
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

O2FLOW_KERNEL(find_cells, int index, const HitTable& table, const Model& model, const IterationCuts& cuts,
              const Origins& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  has_cell[index] = 0;
  const Source source = table.sources[index];
  if (source.layer() < cuts.min_length - 1) return;
  CellFinder finder(table, model, cuts, index);
  for (int origin = origins.frame_starts[source.frame()]; origin < origins.frame_starts[source.frame() + 1]; ++origin) {
    finder.try_origin(Origin(origins.all[origin]), origin);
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
