// Seeds. A tracklet gives a narrow window for a third hit further in, which makes a cell. Few of the pairs that are
// tried are tracklets, so those wait until they fill the lanes. Each outermost hit keeps its best few cells.
#pragma once

#include "its/finding/hit_pairs.h"

namespace its {

template <class F>
struct alignas(16) alignas(F) CellOf {
  F score;
  IntLike<F> middle, inner, origin;
};
using Cell = CellOf<float>;

template <class F>
O2FLOW_FN MaskLike<F> is_better(const CellOf<F>& cell, const CellOf<F>& other) {
  const auto by_hits = cell.middle < other.middle || (cell.middle == other.middle && cell.inner < other.inner);
  const auto by_origin = cell.origin < other.origin || (cell.origin == other.origin && by_hits);
  return cell.score > other.score || (cell.score == other.score && by_origin);
}

struct Cells {
  Span<Cell> best;    // [outer hit, kBranches], in no fixed order.
  Span<int> offered;  // By outer hit, if it has any.
  Span<int> has_any;
  Span<int> hits_taken;  // One counter, which starts at 0.

  O2FLOW_FN Run take_hits(const HitTable& table) const {
    const Run run = take_run(hits_taken[0], table.size());
    fill(run, has_any.data, 0);
    fill(run, offered.data, 0);
    return run;
  }

  O2FLOW_FN void offer(Mask wanted, Ints outer, const CellOf<Floats>& cell) const {
    Ints place = 0;
    each_lane(wanted, [&](Own own) {
      const int earlier = atomic_add(offered[own(outer)], 1);
      if (earlier < kBranches) best[i64(own(outer)) * kBranches + earlier] = own(cell);
      has_any[own(outer)] = 1;
      own.set(place, earlier);
    });
    in_turn(place >= kBranches, outer, [&](Own own) {
      Cell* const cells = &best[i64(own(outer)) * kBranches];
      Cell worst = cells[0];
      int worst_place = 0;
      O2FLOW_UNROLL
      for (int other = 1; other < kBranches; ++other) {
        if (const Cell held = cells[other]; is_better(worst, held)) worst = held, worst_place = other;
      }
      if (is_better(own(cell), worst)) cells[worst_place] = own(cell);
    });
  }
};

constexpr int kCellHits = 3;

struct CellFinder {
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const OriginList& origins;
  const Cells& cells;
  const DeadParts dead = table.dead_parts();
  int tracklets = 0, found = 0, cut_short = 0;

  O2FLOW_SHARED_FN void find_third_hits(Stack<Tracklet>& waiting) {
    Mask wanted;
    Tracklet seed = waiting.pop(wanted);
    tracklets += count_lanes(wanted);
    prefetch(cells.best.data, kBranches * seed.outer);
    const Origins origin = origins.at(seed.origin);
    Road road = road_from_tracklet(table.hit(seed.outer), layer_of_grid(seed.outer_grid), table.hit(seed.middle),
                                   seed.middle_layer, origin, model);
    O2FLOW_KEEP_LOOP
    for (Ints inner_layer = seed.middle_layer - 1;; inner_layer -= 1) {
      const Layers layer = model.layer(inner_layer);
      const Prediction prediction(road, origin, layer);
      const Grids grid = table.grid_beside(seed.outer_grid, inner_layer);
      cut_short +=
          prediction.search(table, wanted, grid, layer, cuts.n_sigma, cuts.n_sigma_cell_z, kMostHitsInRowIfNested,
                            [&](const Visit& at, Floats gain) { keep_cell(at, seed, gain); });
      seed.add_gap(prediction.expects_hit(dead, inner_layer, layer));
      wanted =
          wanted && prediction.arrives && seed.gaps <= cuts.max_seed_gaps && inner_layer > cuts.min_length - kCellHits;
      if (!any_lane(wanted)) return;
      road.skip(layer);
    }
  }

  O2FLOW_FN void report(Run run, const Tally& tally) const {
    tally.add(run, kTracklets, tracklets);
    tally.add(run, kCells, found);
    tally.add(run, kCutShort, cut_short);
  }

 private:
  O2FLOW_FN void keep_cell(const Visit& at, const Tracklet& seed, Floats gain) {
    const CellOf<Floats> cell{at.owners(seed.score) + gain, at.owners(seed.middle), at.index, at.owners(seed.origin)};
    const Mask is_likely = at.is_real && cell.score > cuts.min_cell_score;
    found += count_lanes(is_likely);
    cells.offer(is_likely, at.owners(seed.outer), cell);
  }
};

// Whatever its own run, it takes hits for as long as any are left.
O2FLOW_KERNEL_ON_LANES(find_cells, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                       const OriginList& origins, const Cells& cells, const Tally& tally) {
  O2FLOW_LANES_LOCAL(StackRoom<Tracklet>, of_tracklets);
  O2FLOW_LANES_LOCAL(StackRoom<HitPair>, of_pairs);
  O2FLOW_LANES_LOCAL(StackRoom<SiftedHit>, of_middles);
  Stack<Tracklet> tracklets{of_tracklets};
  Stack<HitPair> pairs{of_pairs};
  CellFinder finder{table, model, cuts, origins, cells};
  PairFinder source(table, model, cuts, origins, finder.dead, of_middles);
  for (bool has_more = true; has_more || tracklets.size > 0;) {
    while (has_more && !pairs.is_full()) has_more = source.step(pairs, [&] { return cells.take_hits(table); });
    if (pairs.size > 0) judge_pairs(pairs, table, model, cuts, origins, finder.dead, tracklets);
    if (tracklets.is_full() || (!has_more && tracklets.size > 0)) finder.find_third_hits(tracklets);
  }
  finder.cut_short += source.cut_short();
  finder.report(run, tally);
}

// A cosmic ray's tracklet is at most so steep, in dz/dr, and strays so far in azimuth, in rad, from a straight line.
constexpr float kSteepestCosmicSlope = 3.f, kCosmicBendMargin = 0.1f;

// Any hit that a straight line can reach makes a tracklet, weighted as for isotropic particles. Each frame has one
// origin.
O2FLOW_KERNEL_ON_LANES(find_cosmic_cells, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                       const OriginList& origins, const Cells& cells, const Tally& tally) {
  O2FLOW_LANES_LOCAL(StackRoom<Tracklet>, of_tracklets);
  Stack<Tracklet> tracklets{of_tracklets};
  CellFinder finder{table, model, cuts, origins, cells};
  fill(run, cells.has_any.data, 0);
  fill(run, cells.offered.data, 0);
  for_each_item(run, [&](Mask wanted, Ints index) {
    const Ints outer_grid = table.grid_number(index), outer_layer = layer_of_grid(outer_grid);
    const Hits outer = table.hit(index);
    const Floats outer_radius = square_root(outer.x * outer.x + outer.y * outer.y);
    const Floats score = where(outer_layer + 1 < model.n_layers, Floats(kStopScore), 0.f);
    wanted = wanted && (cuts.start_layers >> outer_layer & 1) != 0;
    for (Tracklet seed{score, index, -1, frame_of_grid(outer_grid), outer_grid, outer_layer - 1, 0};;
         seed.middle_layer -= 1) {
      wanted = wanted && seed.middle_layer >= cuts.min_length - kTrackletHits && seed.gaps <= cuts.max_seed_gaps;
      if (!any_lane(wanted)) return;
      const Layers layer = model.layer(seed.middle_layer);
      const Grids grid = table.grid_beside(outer_grid, seed.middle_layer);
      const Floats tangent = square_root(square(outer_radius) - square(layer.r_min)),
                   half_z = kSteepestCosmicSlope * tangent;
      const Window window{outer.x, outer.y, 2.f * kPi * turns_of(layer.r_min, tangent) + kCosmicBendMargin,
                          outer.z - half_z, outer.z + half_z};
      const int cut = search(table, wanted, grid, layer, window, kMostHitsInRowIfNested, [&](const Visit& at) {
        const Hits from = at.owners(outer);
        const Floats distance2 = square(from.x - at.hit.x) + square(from.y - at.hit.y) + square(from.z - at.hit.z);
        const Floats likelihood = square(at.owners(outer_radius - layer.radius) / distance2) / kPi;
        Tracklet tracklet = at.owners(seed);
        tracklet.score += logarithm(likelihood / table.density(at.owners(grid), at.owners(layer), at.hit.z));
        tracklet.middle = at.index;
        tracklets.push(at.is_real && tracklet.score > cuts.min_tracklet_score, tracklet);
        if (tracklets.is_full()) finder.find_third_hits(tracklets);
      });
      finder.cut_short += cut;
      seed.add_gap(!finder.dead.hold(seed.middle_layer, layer, outer.x, outer.y, outer.z));
    }
  });
  if (tracklets.size > 0) finder.find_third_hits(tracklets);
  finder.report(run, tally);
}

}  // namespace its
