// Roads. The cells of one outermost hit grow inward together, layer by layer. A neighbour is a hit that continues a
// road, and so forms the next cell with its last two. The likeliest road becomes that hit's track candidate.
#pragma once

#include "its/finding/cells.h"

namespace its {

enum CandidateStatus { kUndecided, kRejected, kAccepted };

struct Candidate {
  float score;
  int status;
};

struct Candidates {
  Span<Candidate> all;
  Span<int> hits;  // [candidate, layer]: a place in the hit table, or -1.
  int n_layers;

  template <class Take>
  O2FLOW_FN void for_hits(int index, Take take) const {
    for (int layer = 0; layer < n_layers; ++layer) {
      const int hit = hits[i64(index) * n_layers + layer];
      if (hit >= 0) take(hit);
    }
  }
};

// Turns the bits of a float into an int that sorts as the float does, and back.
template <class I>
O2FLOW_FN I in_order(I bits) {
  return bits ^ (bits >> 31 & 0x7fffffff);
}

// A way on from one of an outermost hit's branches.
struct Step {
  static constexpr int kNoHit = -1, kHole = -2, kWait = -3, kHitBits = 29;
  Floats score;
  Ints parent, hit;

  // Of equal scores, the higher code wins.
  O2FLOW_FN Ints code() const { return (kBranches - 1 - parent) << kHitBits | (hit - kWait); }
  O2FLOW_FN static Step of(Floats score, Ints code) {
    return {score, kBranches - 1 - (code >> kHitBits), (code & ((1 << kHitBits) - 1)) + kWait};
  }
};

// The best steps of one outermost hit. A code and a score make one 64-bit key, so ranking them takes no branch.
template <class F>
struct alignas(16) alignas(F) BestStepsOf {
  struct {
    IntLike<F> code, score;
  } keys[kBranches];

  O2FLOW_FN void clear() {
    for (auto& key : keys) key = {0, in_order(int(bits_of(kNoScore)))};
  }

  O2FLOW_FN void offer(int score, int code) {
    i64 offered = i64(u64(score) << 32 | u32(code));
    O2FLOW_UNROLL
    for (auto& key : keys) {
      i64 held;
      memcpy(&held, &key, sizeof held);
      const i64 better = at_least(held, offered);
      memcpy(&key, &better, sizeof better);
      offered ^= held ^ better;
    }
  }
};

struct Branch {
  Road road;
  Floats score;
  Ints origin, layer, length, holes;
  Ints hits[kMaxLayers];
};

// Each lane has an outermost hit. Most have one branch and some have kBranches, so the lanes share out the branches.
struct RoadBuilder {
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const OriginList& origins;
  const Candidates& candidates;
  const Span<float> curvatures;
  BestStepsOf<float>* const best_steps;
  const DeadParts dead = table.dead_parts();
  int neighbours = 0, cut_short = 0;

  O2FLOW_FN void build(Mask is_real, Ints candidate, Ints outer, Span<const CellSlots> slots) {
    const Ints grid = table.grid_number(outer);
    const Cell* const cells = slots.data->cells;
    Floats scores[kBranches];
    Ints codes[kBranches] = {}, first_parent = 0;
    O2FLOW_UNROLL
    for (int slot = 0; slot < kBranches; ++slot) scores[slot] = gather(cells, kBranches * outer + slot).score;
    Ints count = where(is_real, count_hopeful(scores), 0);

    Branch generations[2][kBranches];
    for (int generation = 0; any_lane(count > 0); ++generation) {
      each_lane(true, [&](Own own) { best_steps[own.lane].clear(); });
      const Branch* const parents = generations[(generation + 1) % 2];
      Branch* child = generations[generation % 2];
      share_out(count, [&](Mask is_alive, Ints owner, Ints slot) {
        const Ints own_grid = from_lane(grid, owner), next_layer = layer_of_grid(own_grid) - kCellHits - generation;
        Branch branch{};
        Ints hit, layer = next_layer + 1;
        if (generation == 0) {
          const Ints own_outer = from_lane(outer, owner);
          const CellOf<Floats> cell = gather(cells, kBranches * own_outer + slot);
          hit = cell.inner, layer = layer_of_grid(table.grid_number(hit));
          start(own_outer, layer_of_grid(own_grid), cell, layer, branch);
        } else {
          const Step step = Step::of(pick(scores, owner, slot), pick(codes, owner, slot));
          inherit(parents, from_lane(first_parent, owner) + step.parent, branch);
          branch.score = step.score, branch.holes += to_int(step.hit == Step::kHole), hit = step.hit;
        }
        const Mask arrives = take(hit, layer, from_lane(candidate, owner), is_alive, branch);
        if (!any_lane(is_alive = is_alive && arrives && next_layer >= 0)) return void(++child);
        *child++ = branch;
        offer_steps(is_alive, branch, owner, slot, table.grid_beside(own_grid, next_layer), next_layer);
      });
      first_parent = running_sum(count) - count;
      const BestStepsOf<Floats> best = gather(best_steps, lane_numbers());
      O2FLOW_UNROLL
      for (int slot = 0; slot < kBranches; ++slot) {
        scores[slot] = float_of(in_order(best.keys[slot].score)), codes[slot] = best.keys[slot].code;
      }
      count = count_hopeful(scores);
    }
  }

 private:
  template <class T>
  O2FLOW_FN static T pick(const T (&by_slot)[kBranches], Ints owner, Ints slot) {
    T picked = from_lane(by_slot[0], owner);
    O2FLOW_UNROLL
    for (int other = 1; other < kBranches; ++other)
      picked = where(slot == other, from_lane(by_slot[other], owner), picked);
    return picked;
  }

  // Place p of a generation is lane p % lane_count() of its entry p / lane_count().
  O2FLOW_FN static void inherit(const Branch* parents, Ints place, Branch& branch) {
    for (; any_lane(place >= 0); place -= lane_count(), ++parents) {
      const Mask is_here = place >= 0 && place < lane_count();
      if (any_lane(is_here)) assign_where(is_here, branch, from_lane(*parents, place));
    }
  }

  O2FLOW_FN static void note(Mask has_hit, Ints hit, Ints layer, Branch& branch) {
    O2FLOW_UNROLL
    for (int other = 0; other < kMaxLayers; ++other) {
      branch.hits[other] = where(has_hit && layer == other, hit, branch.hits[other]);
    }
    branch.layer = where(has_hit, layer, branch.layer);
    branch.length += to_int(has_hit);
  }

  // Up to the cell's inner hit.
  O2FLOW_FN void start(Ints outer, Ints outer_layer, const CellOf<Floats>& cell, Ints inner_layer, Branch& branch) {
    const Ints middle_layer = layer_of_grid(table.grid_number(cell.middle));
    branch.road = road_from_tracklet(table.hit(outer), outer_layer, table.hit(cell.middle), middle_layer,
                                     origins.at(cell.origin), model);
    for (Ints layer = middle_layer - 1; any_lane(layer > inner_layer); layer -= 1) {
      change_where(layer > inner_layer, branch.road, [&](Road& road) { road.skip(model.layer(layer), model); });
    }
    branch.score = cell.score, branch.origin = cell.origin;
    O2FLOW_UNROLL
    for (Ints& hit : branch.hits) hit = -1;
    note(true, outer, outer_layer, branch);
    note(true, cell.middle, middle_layer, branch);
  }

  // False if the road turns back before the layer.
  O2FLOW_FN Mask take(Ints hit, Ints number, Ints candidate, Mask is_real, Branch& branch) {
    const Layers layer = model.layer(number);
    const Mask skips = hit == Step::kNoHit || hit == Step::kHole;
    Mask arrives = true;
    change_where(skips, branch.road, [&](Road& road) { arrives = road.skip(layer, model); });
    change_where(hit >= 0 && number > 0, branch.road,
                 [&](Road& road) { road.attach(table.hit(at_least(hit, 0)), layer, model); });
    note(hit >= 0, hit, number, branch);
    consider_ending(is_real && hit >= 0, candidate, layer, branch);
    return arrives || !skips;
  }

  O2FLOW_FN void offer(Mask wanted, Ints owner, const Step& step) {
    const Ints score = in_order<Ints>(bits_of(step.score)), code = step.code();
    in_turn(wanted && step.score > kNoScore, owner,
            [&](Own own) { best_steps[own(owner)].offer(own(score), own(code)); });
  }

  O2FLOW_FN void offer_steps(Mask is_alive, const Branch& branch, Ints owner, Ints slot, const Grids& grid,
                             Ints number) {
    const Mask waits = branch.layer <= number;
    const Layers layer = model.layer(number);
    const Prediction prediction(branch.road, origins.at(branch.origin), layer);
    const Mask is_expected = prediction.expects_hit(dead, number, layer), is_hole = is_expected && !waits;
    const Mask may_miss = prediction.arrives && number > 0 && branch.length + number >= cuts.min_length &&
                          (!is_expected || branch.holes < cuts.max_holes);
    const Ints without_hit = where(waits, Step::kWait, where(is_hole, Ints(Step::kHole), Step::kNoHit));
    offer(is_alive && (waits || may_miss), owner,
          {where(is_hole, branch.score + kHoleScore, branch.score), slot, without_hit});
    cut_short += prediction.search(table, is_alive && !waits, grid, layer, cuts.n_sigma, cuts.n_sigma, kMostHitsInRow,
                                   [&](const Visit& at, Floats gain) {
                                     neighbours += count_lanes(at.is_real);
                                     const Step step{at.owners(branch.score) + gain, at.owners(slot), at.index};
                                     offer(at.is_real, at.owners(owner), step);
                                   });
  }

  O2FLOW_SHARED_FN Ints dead_layers_inside(const Branch& branch) const {
    Ints count = 0;
    for (int number = 0; any_lane(number < branch.layer); ++number) {
      if (!dead.are_on(number)) continue;
      const Layer& layer = model.layers[number];
      Helix<Floats> helix = branch.road.filter.helix;
      Arc<Floats> arc;
      const Mask arrives = helix.arc_to_radius(layer.radius, arc);
      helix.advance(arc);
      const Mask is_dead = dead.hold(number, layer, helix.x, helix.y, helix.z);
      count += to_int(number < branch.layer && arrives && is_dead);
    }
    return count;
  }

  // A primary that ends here has a hole on every live layer further in. A displaced particle may be born outside them.
  O2FLOW_FN void consider_ending(Mask wanted, Ints candidate, const Layers& layer, const Branch& branch) {
    const Ints missed = dead.exist ? branch.layer - dead_layers_inside(branch) : branch.layer;
    Floats ending = cuts.displaced ? where(missed > 0, layer.birth_score, 0.f) : to_float(missed) * kHoleScore;
    // A short candidate has paid for stopping. But by now, most that are left have stopped, or are too soft to be
    // followed.
    ending = where(branch.length < kMinTrackLength, ending - kStopScore, ending);
    const Floats score = branch.score + ending;
    wanted = wanted && branch.length >= cuts.min_length && score > cuts.min_score;
    if (!cuts.displaced) wanted = wanted && branch.holes + missed <= cuts.max_holes;
    in_turn(wanted, candidate, [&](Own own) {
      const int index = own(candidate);
      if (!(own(score) > candidates.all[index].score)) return;
      candidates.all[index] = {own(score), kUndecided};
      curvatures[index] = -own(branch.road.filter.helix.k);  // The road runs inward.
      O2FLOW_UNROLL
      for (int number = 0; number < kMaxLayers; ++number) {
        if (number < model.n_layers) candidates.hits[i64(index) * model.n_layers + number] = own(branch.hits[number]);
      }
    });
  }
};

O2FLOW_KERNEL_ON_LANES(build_roads, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                       const OriginList& origins, Span<const int> outer_hits, Span<const CellSlots> slots,
                       const Candidates& candidates, Span<float> curvatures, const Tally& tally) {
  O2FLOW_LANES_LOCAL(BestStepsOf<float>, best_steps);
  fill(run, candidates.all.data, {cuts.min_score, kRejected});
  RoadBuilder builder{table, model, cuts, origins, candidates, curvatures, best_steps};
  int roads = 0;
  for_each_item(run, [&](Mask is_real, Ints index) {
    builder.build(is_real, index, gather(outer_hits.data, index), slots);
    roads += count_lanes(is_real && gather(&candidates.all.data->status, 2 * index) == kUndecided);
  });
  tally.add(run, kNeighbours, builder.neighbours);
  tally.add(run, kRoads, roads);
  tally.add(run, kCutShort, builder.cut_short);
}

}  // namespace its
