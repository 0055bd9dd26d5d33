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

// Where windows hold more hits than fill the lanes so often, it pays to sort out first those that cannot rank.
constexpr int kBatchesOfFewHits = 2;

struct Branch {
  Road road;
  Ints origin, layer, length, holes;
};

// The best place so far at which a road of an outermost hit may end.
struct Ending {
  Floats score, curvature;
  Ints generation, slot;
};

// Each lane has an outermost hit. Most have one branch and some have kBranches, so the lanes share out the branches.
// A generation is a layer further in than the one before.
struct RoadBuilder {
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const OriginList& origins;
  const Cells& cells;
  BestStepsOf<float>* const best_steps;
  const DeadParts dead = table.dead_parts();
  int roads = 0, neighbours = 0, cut_short = 0;
  Lookahead lookahead{};

  O2FLOW_FN void build(Mask is_real, Ints candidate, Ints outer, const Candidates& candidates, Span<float> curvatures) {
    const Ints grid = table.grid_number(outer);
    const int last_frame = of_lane(frame_of_grid(grid), lane_count() - 1);
    Floats scores[kBranches];
    Ints codes[kBranches], first_parent = 0;
    rank_cells(outer, scores, codes);
    Ints count = where(is_real, count_hopeful(scores), 0);

    Branch generations[2][kBranches];
    Ints trail[kMaxLayers][kBranches];  // The codes of each generation's steps.
    Ending ending{cuts.min_score, 0.f, -1, 0};
    int generation = 0;
    for (; any_lane(count > 0); ++generation) {
      O2FLOW_UNROLL
      for (int slot = 0; slot < kBranches; ++slot) trail[generation][slot] = codes[slot];
      each_lane(true, [&](Own own) { best_steps[own.lane].clear(); });
      const Branch* const parents = generations[(generation + 1) % 2];
      Tasks tasks = Tasks::of(count);
      for (Branch* child = generations[generation % 2]; tasks.are_left(); ++child) {
        lookahead.advance(table, last_frame);
        const Ints first_lane = tasks.starts - tasks.done;
        auto [is_alive, owner, place] = tasks.next();
        const Ints slot = place - from_lane(tasks.starts, owner);
        const Ints own_grid = from_lane(grid, owner), next_layer = layer_of_grid(own_grid) - kCellHits - generation;
        Step step = Step::of(pick(scores, owner, slot), pick(codes, owner, slot));
        Branch branch;
        Ints number = next_layer + 1;
        if (generation == 0) {
          const Ints own_outer = from_lane(outer, owner);
          const CellOf<Floats> cell = gather(cells.best.data, kBranches * own_outer + step.parent);
          step.hit = cell.inner, number = layer_of_grid(table.grid_number(cell.inner));
          start(own_outer, layer_of_grid(own_grid), cell, number, branch);
        } else {
          inherit(parents, from_lane(first_parent, owner) + step.parent, branch);
        }
        const Layers layer = model.layer(number);
        take(step.hit, number, layer, branch);
        const Floats final_score = score_at_end(is_alive && step.hit >= 0, step.score, layer, branch);
        keep_best_ending(final_score, branch, first_lane, count, generation, ending);
        if (!any_lane(is_alive = is_alive && next_layer >= 0)) continue;
        *child = branch;
        offer_steps(is_alive, branch, step.score, owner, slot, table.grid_beside(own_grid, next_layer), next_layer);
      }
      first_parent = tasks.starts;
      sync_lanes();
      const BestStepsOf<Floats> best = gather(best_steps, lane_numbers());
      O2FLOW_UNROLL
      for (int slot = 0; slot < kBranches; ++slot) {
        scores[slot] = float_of(in_order(best.keys[slot].score)), codes[slot] = best.keys[slot].code;
      }
      // Roads end on the innermost layer, so only the best step there counts.
      count = at_most(count_hopeful(scores), where(layer_of_grid(grid) - kCellHits > generation, Ints(kBranches), 1));
    }

    const Mask has_road = ending.generation >= 0;
    roads += count_lanes(has_road);
    const auto note = [&](Mask wanted, Ints layer, Ints hit) {
      each_lane(wanted,
                [&](Own own) { candidates.hits[i64(own(candidate)) * model.n_layers + own(layer)] = own(hit); });
    };
    each_lane(is_real, [&](Own own) {
      candidates.all[own(candidate)] = {own(ending.score), own(ending.generation) >= 0 ? kUndecided : kRejected};
      curvatures[own(candidate)] = own(ending.curvature);
    });
    Ints slot = ending.slot;
    while (generation-- > 0) {
      Ints code = trail[generation][0];
      O2FLOW_UNROLL
      for (int other = 1; other < kBranches; ++other) code = where(slot == other, trail[generation][other], code);
      const Step step = Step::of(0.f, code);
      const Mask is_on_road = generation <= ending.generation;
      note(is_on_road && step.hit >= 0, layer_of_grid(grid) - (kCellHits - 1) - generation, step.hit);
      slot = where(is_on_road, step.parent, slot);
    }
    const CellOf<Floats> cell = gather(cells.best.data, kBranches * outer + slot);
    note(has_road, layer_of_grid(grid), outer);
    note(has_road, layer_of_grid(table.grid_number(cell.middle)), cell.middle);
    note(has_road, layer_of_grid(table.grid_number(cell.inner)), cell.inner);
  }

 private:
  // Best first, as steps whose parents are the cells' places.
  O2FLOW_FN void rank_cells(Ints outer, Floats (&scores)[kBranches], Ints (&codes)[kBranches]) const {
    const Ints count = gather(cells.offered.data, outer);
    CellOf<Floats> own[kBranches];
    Ints ranks[kBranches] = {};
    O2FLOW_UNROLL
    for (int place = 0; place < kBranches; ++place) {
      own[place] = gather(cells.best.data, kBranches * outer + where(place < count, Ints(place), 0));
      own[place].score = where(place < count, own[place].score, kNoScore);
      O2FLOW_UNROLL
      for (int earlier = 0; earlier < place; ++earlier) {
        const Ints wins = to_int(is_better(own[place], own[earlier]));
        ranks[earlier] += wins, ranks[place] += 1 - wins;
      }
    }
    O2FLOW_UNROLL
    for (int slot = 0; slot < kBranches; ++slot) {
      Step step{own[0].score, 0, Step::kWait};
      O2FLOW_UNROLL
      for (int place = 1; place < kBranches; ++place) {
        assign_where(ranks[place] == slot, step, {own[place].score, place, Step::kWait});
      }
      scores[slot] = step.score, codes[slot] = step.code();
    }
  }

  template <class T>
  O2FLOW_FN static T pick(const T (&by_slot)[kBranches], Ints owner, Ints slot) {
    T picked = from_lane(by_slot[0], owner);
    O2FLOW_UNROLL
    for (int other = 1; other < kBranches; ++other)
      picked = where(slot == other, from_lane(by_slot[other], owner), picked);
    return picked;
  }

  // Place p of a generation is lane p % lane_count() of its entry p / lane_count(). The places rise with the owners.
  O2FLOW_FN static void inherit(const Branch* parents, Ints place, Branch& branch) {
    while (!any_lane(place < lane_count())) place -= lane_count(), ++parents;
    branch = from_lane(*parents, place);
    O2FLOW_KEEP_LOOP
    while (any_lane((place -= lane_count()) >= 0)) assign_where(place >= 0, branch, from_lane(*++parents, place));
  }

  // Up to the cell's inner hit.
  O2FLOW_FN void start(Ints outer, Ints outer_layer, const CellOf<Floats>& cell, Ints inner_layer, Branch& branch) {
    const Ints middle_layer = layer_of_grid(table.grid_number(cell.middle));
    Road road = road_from_tracklet(table.hit(outer), outer_layer, table.hit(cell.middle), middle_layer,
                                   origins.at(cell.origin), model);
    for (Ints layer = middle_layer - 1; any_lane(layer > inner_layer); layer -= 1) {
      change_where(layer > inner_layer, road, [&](Road& own) { own.skip(model.layer(layer)); });
    }
    branch = {road, cell.origin, middle_layer, kTrackletHits, 0};
  }

  O2FLOW_FN void take(Ints hit, Ints number, const Layers& layer, Branch& branch) {
    change_where(hit == Step::kNoHit || hit == Step::kHole, branch.road, [&](Road& road) { road.skip(layer); });
    change_where(hit >= 0 && number > 0, branch.road,
                 [&](Road& road) { road.attach(table.hit(at_least(hit, 0)), layer, model); });
    branch.layer = where(hit >= 0, number, branch.layer);
    branch.length += to_int(hit >= 0), branch.holes += to_int(hit == Step::kHole);
  }

  O2FLOW_FN void offer(Mask wanted, Ints owner, const Step& step) {
    const Ints score = in_order<Ints>(bits_of(step.score)), code = step.code();
    in_turn(wanted && step.score > kNoScore, owner,
            [&](Own own) { best_steps[own(owner)].offer(own(score), own(code)); });
  }

  O2FLOW_FN void offer_steps(Mask is_alive, const Branch& branch, Floats score, Ints owner, Ints slot,
                             const Grids& grid, Ints number) {
    const Mask waits = branch.layer <= number;
    const Layers layer = model.layer(number);
    const Prediction prediction(branch.road, origins.at(branch.origin), layer);
    const Mask is_expected = prediction.expects_hit(dead, number, layer), is_hole = is_expected && !waits;
    const Mask may_miss = prediction.arrives && branch.length + number >= cuts.min_length &&
                          (!is_expected || branch.holes < cuts.max_holes);
    const Ints without_hit = where(waits, Step::kWait, where(is_hole, Ints(Step::kHole), Step::kNoHit));
    offer(is_alive && number > 0 && (waits || may_miss), owner,
          {where(is_hole, score + kHoleScore, score), slot, without_hit});
    int batches = 0;
    const auto offer_hits = [&](const Visit& at, Floats gain) {
      neighbours += count_lanes(at.is_real);
      const Step step{at.owners(score) + gain, at.owners(slot), at.index};
      const Ints own_owner = at.owners(owner);
      Mask may_rank = at.is_real;
      if (++batches > kBatchesOfFewHits) {
        sync_lanes();
        const Ints worst = gather(&best_steps->keys[kBranches - 1].score, 2 * kBranches * own_owner);
        may_rank = may_rank && in_order<Ints>(bits_of(step.score)) >= worst;
      }
      offer(may_rank, own_owner, step);
    };
    cut_short += prediction.search(table, is_alive && !waits, grid, layer, cuts.n_sigma, cuts.n_sigma, kMostHitsInRow,
                                   offer_hits);
  }

  O2FLOW_SHARED_FN Ints dead_layers_inside(const Branch& branch) const {
    Ints count = 0;
    for (int number = 0; any_lane(number < branch.layer); ++number) {
      if (!dead.are_on(number)) continue;
      const Layer& layer = model.layers[number];
      Helix<Floats> helix = branch.road.filter.helix;
      Arc<Floats> arc;
      const Mask arrives = arc_inward(helix, layer.radius, arc);
      helix.advance(arc);
      const Mask is_dead = dead.hold(number, layer, helix.x, helix.y, helix.z);
      count += to_int(number < branch.layer && arrives && is_dead);
    }
    return count;
  }

  // A primary that ends here has a hole on every live layer further in. A displaced particle may be born outside them.
  O2FLOW_FN Floats score_at_end(Mask wanted, Floats score, const Layers& layer, const Branch& branch) const {
    wanted = wanted && branch.length >= cuts.min_length;
    const Ints missed = dead.exist && any_lane(wanted) ? branch.layer - dead_layers_inside(branch) : branch.layer;
    Floats ending = cuts.displaced ? where(missed > 0, layer.birth_score, 0.f) : to_float(missed) * kHoleScore;
    // A short candidate has paid for stopping. But by now, most that are left have stopped, or are too soft to be
    // followed.
    ending = where(branch.length < kMinTrackLength, ending - kStopScore, ending);
    if (!cuts.displaced) wanted = wanted && branch.holes + missed <= cuts.max_holes;
    return where(wanted, score + ending, kNoScore);
  }

  // An outermost hit's branches lie in the lanes from `first_lane` on, as far as there are such lanes.
  O2FLOW_FN void keep_best_ending(Floats score, const Branch& branch, Ints first_lane, Ints count, int generation,
                                  Ending& ending) const {
    if (!any_lane(score > cuts.min_score)) return;
    O2FLOW_KEEP_LOOP
    for (int slot = 0; any_lane(slot < count); ++slot) {
      const Ints lane = first_lane + slot;
      const Ending own{from_lane(score, lane), -from_lane(branch.road.filter.helix.k, lane), generation,
                       slot};  // The road runs inward.
      assign_where(slot < count && lane >= 0 && lane < lane_count() && own.score > ending.score, ending, own);
    }
  }
};

O2FLOW_KERNEL_ON_LANES_BY(build_roads, 3, Run run, const HitTable& table, const Model& model, const IterationCuts& cuts,
                          const OriginList& origins, Span<const int> outer_hits, const Cells& cells,
                          const Candidates& candidates, Span<float> curvatures, const Tally& tally) {
  O2FLOW_LANES_LOCAL(BestStepsOf<float>, best_steps);
  fill({0, (run.end - run.first) * model.n_layers}, &candidates.hits[i64(run.first) * model.n_layers], -1);
  RoadBuilder builder{table, model, cuts, origins, cells, best_steps};
  for_each_item(run, [&](Mask is_real, Ints index) {
    const Ints later = gather(outer_hits.data, at_most(index + lane_count(), run.end - 1));
    prefetch(cells.best.data, kBranches * later), prefetch(cells.offered.data, later),
        prefetch(table.sources.data, later);
    builder.build(is_real, index, gather(outer_hits.data, index), candidates, curvatures);
  });
  tally.add(run, kNeighbours, builder.neighbours);
  tally.add(run, kRoads, builder.roads);
  tally.add(run, kCutShort, builder.cut_short);
}

}  // namespace its
