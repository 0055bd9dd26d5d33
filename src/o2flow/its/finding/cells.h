// Seeds. A tracklet gives a narrow window for a third hit further in, which makes a cell. Few of the pairs that are
// tried are tracklets, so those wait in a queue until they fill the lanes. Each outermost hit keeps its best few cells.
#pragma once

#include "its/finding/tracklet.h"

namespace its {

template <class F>
struct alignas(16) alignas(F) CellOf {
  F score;
  IntLike<F> middle, inner, origin;
};
using Cell = CellOf<float>;

O2FLOW_FN bool is_better(const Cell& cell, const Cell& other) {
  if (cell.score != other.score) return cell.score > other.score;
  if (cell.origin != other.origin) return cell.origin < other.origin;
  return cell.middle != other.middle ? cell.middle < other.middle : cell.inner < other.inner;
}

// Best first.
struct CellSlots {
  Cell cells[kBranches];

  O2FLOW_FN void start(const Cell& cell) {
    for (int place = 0; place < kBranches; ++place) cells[place] = place == 0 ? cell : Cell{kNoScore, -1, -1, -1};
  }

  O2FLOW_FN void offer(const Cell& cell) {
    int place = kBranches;
    for (; place > 0 && is_better(cell, cells[place - 1]); --place) {
      if (place < kBranches) cells[place] = cells[place - 1];
    }
    if (place < kBranches) cells[place] = cell;
  }
};

// Well above what the widest search expects by chance.
constexpr int kMostHitsInRowOfTracklets = 768;

// A window that holds too many chance hits is shrunk, in so many tries at most. Its area goes about as the square of
// the curvature, and each try aims this much lower, so that one mostly does.
constexpr int kWindowTries = 3;
constexpr float kShrinkMargin = 0.8f;

// A cosmic ray's tracklet is at most so steep, in dz/dr, and strays so far in azimuth, in rad, from a straight line.
constexpr float kSteepestCosmicSlope = 3.f, kCosmicBendMargin = 0.1f;

constexpr int kTrackletHits = 2, kCellHits = 3;

struct Tracklet {
  Floats score;
  Ints outer, middle, origin, outer_grid, middle_layer, gaps;
};

struct CellFinder {
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const OriginList& origins;
  const Span<CellSlots> slots;
  const Span<int> has_cell;
  const DeadParts dead = table.dead_parts();
  Queue<Tracklet> queue{};
  int tracklets = 0, cells = 0, cut_short = 0;

  // The seed has its outer hit and its origin.
  O2FLOW_FN void try_origin(Mask wanted, Tracklet seed) {
    const Origins origin = origins.at(seed.origin);
    if (!any_lane(wanted = wanted && origin.effort != 0)) return;
    const Hits outer = table.hit(seed.outer);
    const Ints outer_layer = layer_of_grid(seed.outer_grid);
    const Floats reach = distance_between(outer, origin), slope = (outer.z - origin.z) / reach;
    const auto expects_hit_on = [&](Ints number, const auto& layer) {
      return dead.expect_hit(number, layer, outer.x, outer.y, origin.z + slope * layer.radius, slope);
    };
    Mask has_stopped = false;
    for (int number = model.n_layers - 1; any_lane(outer_layer < number); --number) {
      const Mask expects_hit = expects_hit_on(number, model.layers[number]);
      has_stopped = has_stopped || (outer_layer < number && expects_hit);
    }
    // Lacking all the layers outside is one gap: a particle that has stopped misses every one of them.
    seed.gaps = to_int(has_stopped);
    seed.score = origin.score + to_float(seed.gaps) * kStopScore;
    for (seed.middle_layer = outer_layer - 1;; seed.middle_layer -= 1) {
      wanted = wanted && may_search(seed);
      if (!any_lane(wanted)) return;
      const Layers layer = model.layer(seed.middle_layer);
      const Mask expects_hit = expects_hit_on(seed.middle_layer, layer);
      find_tracklets(wanted, seed, outer, OriginRay::to(outer, origin, reach, layer, model), layer);
      add_gap(expects_hit, seed);
    }
  }

  // For cosmic rays. Any hit that a straight line can reach makes a tracklet, weighted as for isotropic particles.
  O2FLOW_FN void try_anywhere(Mask wanted, Tracklet seed) {
    const Hits outer = table.hit(seed.outer);
    const Ints outer_layer = layer_of_grid(seed.outer_grid);
    const Floats outer_radius = square_root(outer.x * outer.x + outer.y * outer.y);
    seed.score = where(outer_layer + 1 < model.n_layers, Floats(kStopScore), 0.f);
    for (seed.middle_layer = outer_layer - 1; any_lane(wanted = wanted && may_search(seed)); seed.middle_layer -= 1) {
      const Layers layer = model.layer(seed.middle_layer);
      const Grids grid = table.grid_beside(seed.outer_grid, seed.middle_layer);
      const Floats tangent = square_root(square(outer_radius) - square(layer.r_min)),
                   half_z = kSteepestCosmicSlope * tangent;
      const Window window{outer.x, outer.y, 2.f * kPi * turns_of(layer.r_min, tangent) + kCosmicBendMargin,
                          outer.z - half_z, outer.z + half_z};
      const int cut = search(table, wanted, grid, layer, window, kMostHitsInRowIfNested, [&](const Visit& at) {
        const Hits from = at.owners(outer);
        const Floats distance2 = square(from.x - at.hit.x) + square(from.y - at.hit.y) + square(from.z - at.hit.z);
        const Floats likelihood = square(at.owners(outer_radius - layer.radius) / distance2) / kPi;
        const Floats density = table.density(at.owners(grid), at.owners(layer), at.hit.z);
        keep_likely(at.is_real, at, seed, logarithm(likelihood / density));
      });
      cut_short += cut;
      add_gap(!dead.hold(seed.middle_layer, layer, outer.x, outer.y, outer.z), seed);
    }
  }

  O2FLOW_FN void finish() {
    queue.flush([&](Mask is_real, const Tracklet& tracklet) { find_third_hits(is_real, tracklet); });
  }

 private:
  // Enough layers must be left for the rest of the shortest candidate.
  O2FLOW_FN Mask may_search(const Tracklet& seed) const {
    return seed.middle_layer >= cuts.min_length - kTrackletHits && seed.gaps <= cuts.max_seed_gaps;
  }

  O2FLOW_FN static void add_gap(Mask has_gap, Tracklet& seed) {
    seed.gaps += to_int(has_gap);
    seed.score = where(has_gap, seed.score + kHoleScore, seed.score);
  }

  O2FLOW_FN void find_tracklets(Mask wanted, const Tracklet& seed, const Hits& outers, const OriginRay& lines,
                                const Layers& layer) {
    const Grids grid = table.grid_beside(seed.outer_grid, seed.middle_layer);
    const Floats density = table.density(grid, layer, lines.origin.z + lines.rise * layer.radius / lines.reach);

    // In a crowd, soft seeds would be mostly chance, and cost the most. They are given up, softest first.
    const Floats max_chance_hits = cuts.max_chance_hits * to_float(at_least(lines.origin.effort, 1));
    const Floats of_both_hits = 2.f * outers.variance_z();  // The middle one is taken to be like the outer one.
    Floats max_k = cuts.max_curvature;
    Window window;
    for (int tries = 1;; ++tries) {
      window = lines.window(layer, max_k, cuts.n_sigma, of_both_hits);
      const Floats crowding = window.area(layer) * density / max_chance_hits;
      const Mask is_crowded = wanted && crowding > 1.f;
      if (tries == kWindowTries) wanted = wanted && !is_crowded;
      if (tries == kWindowTries || !any_lane(is_crowded)) break;
      max_k = where(is_crowded, max_k * (kShrinkMargin / square_root(crowding)), max_k);
    }

    // Most hits fail, so the test is multiplied out as far as it goes, and the odds are squared to spare their roots.
    const Floats max_k2 = square(lines.widened(max_k, cuts.n_sigma));
    const int cut = search(table, wanted, grid, layer, window, kMostHitsInRowOfTracklets, [&](const Visit& at) {
      const Hits &middle = at.hit, outer = at.owners(outers);
      const OriginRay line = at.owners(lines);
      const Floats z_low = at.owners(window.z_low), z_high = at.owners(window.z_high), limit = at.owners(max_k2);
      const Floats dx = middle.x - line.origin.x, dy = middle.y - line.origin.y;
      const Floats chord2 = square(outer.x - middle.x) + square(outer.y - middle.y);
      // The circle through origin and both hits has k = 2 offset / (the product of the middle hit's two chords).
      const Floats k2_per_offset2 = 4.f / (chord2 * (dx * dx + dy * dy));
      const Floats k2 = k2_per_offset2 * square(dy * line.ux - dx * line.uy);
      const Floats share =
          square_root(chord2) * arc_per_chord(k2 * chord2) / (line.reach * arc_per_chord(k2 * square(line.reach)));
      const Floats variance = line.variance_z(k2, share) + outer.variance_z() + middle.variance_z();
      const Floats miss2 = square(middle.z - outer.z + line.rise * share);
      const Mask fits =
          at.is_real && middle.z > z_low && middle.z < z_high && k2 < limit && miss2 < square(cuts.n_sigma) * variance;
      if (!any_lane(fits)) return;
      const Floats chance2 = 2.f * kPi * variance * square(at.owners(density) * heavy_tail(miss2 / variance));
      keep_likely(fits, at, seed, 0.5f * logarithm(k2_per_offset2 / (chance2 * inverse_prior2(k2, model))));
    });
    cut_short += cut;
  }

  O2FLOW_FN void keep_likely(Mask fits, const Visit& at, const Tracklet& seeds, Floats gain) {
    Tracklet tracklet = at.owners(seeds);
    tracklet.score += gain, tracklet.middle = at.index;
    queue.push(fits && tracklet.score > cuts.min_tracklet_score, tracklet,
               [&](Mask is_real, const Tracklet& full) { find_third_hits(is_real, full); });
  }

  O2FLOW_SHARED_FN void find_third_hits(Mask wanted, const Tracklet& tracklet) {
    tracklets += count_lanes(wanted);
    Tracklet seed = tracklet;
    const Origins origin = origins.at(seed.origin);
    Road road = road_from_tracklet(table.hit(seed.outer), layer_of_grid(seed.outer_grid), table.hit(seed.middle),
                                   seed.middle_layer, origin, model);
    for (Ints inner_layer = seed.middle_layer - 1;; inner_layer -= 1) {
      const Layers layer = model.layer(inner_layer);
      const Prediction prediction(road, origin, layer);
      const Grids grid = table.grid_beside(seed.outer_grid, inner_layer);
      cut_short +=
          prediction.search(table, wanted, grid, layer, cuts.n_sigma, cuts.n_sigma_cell_z, kMostHitsInRowIfNested,
                            [&](const Visit& at, Floats gain) { keep_cell(at, seed, gain); });
      add_gap(prediction.expects_hit(dead, inner_layer, layer), seed);
      wanted =
          wanted && prediction.arrives && seed.gaps <= cuts.max_seed_gaps && inner_layer > cuts.min_length - kCellHits;
      if (!any_lane(wanted)) return;
      const Mask arrives = road.skip(layer, model);
      wanted = wanted && arrives;
    }
  }

  O2FLOW_FN void keep_cell(const Visit& at, const Tracklet& seeds, Floats gain) {
    const Tracklet seed = at.owners(seeds);
    const CellOf<Floats> cell{seed.score + gain, seed.middle, at.index, seed.origin};
    const Mask is_likely = at.is_real && cell.score > cuts.min_cell_score;
    cells += count_lanes(is_likely);
    in_turn(is_likely, seed.outer, [&](Own own) {
      const int outer = own(seed.outer);
      has_cell[outer] ? slots[outer].offer(own(cell)) : slots[outer].start(own(cell));
      has_cell[outer] = 1;
    });
  }
};

template <bool kAnywhere>
O2FLOW_FN void find_cells_of(Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                             const OriginList& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  fill(run, has_cell.data, 0);
  CellFinder finder{table, model, cuts, origins, slots, has_cell};
  for_each_item(run, [&](Mask is_real, Ints outer) {
    const Ints grid = table.grid_number(outer), layer = layer_of_grid(grid), frame = frame_of_grid(grid);
    const Mask may_start = is_real && layer >= cuts.min_length - 1 && (cuts.start_layers >> layer & 1) != 0;
    if (!any_lane(may_start)) return;
    const Ints first = gather(origins.frame_starts.data, frame), end = gather(origins.frame_starts.data, frame + 1);
    share_out(where(may_start, end - first, 0), [&](Mask wanted, Ints owner, Ints number) {
      const Ints origin = from_lane(first, owner) + number;
      const Tracklet seed{0.f, from_lane(outer, owner), -1, origin, from_lane(grid, owner), 0, 0};
      kAnywhere ? finder.try_anywhere(wanted, seed) : finder.try_origin(wanted, seed);
    });
  });
  finder.finish();
  tally.add(run, kTracklets, finder.tracklets);
  tally.add(run, kCells, finder.cells);
  tally.add(run, kCutShort, finder.cut_short);
}

// Two kernels, so that collisions do not pay for the registers of cosmic rays.
O2FLOW_KERNEL_ON_LANES(find_cells, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                       const OriginList& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  find_cells_of<false>(run, table, model, cuts, origins, slots, has_cell, tally);
}

O2FLOW_KERNEL_ON_LANES(find_cosmic_cells, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                       const OriginList& origins, Span<CellSlots> slots, Span<int> has_cell, const Tally& tally) {
  find_cells_of<true>(run, table, model, cuts, origins, slots, has_cell, tally);
}

}  // namespace its
