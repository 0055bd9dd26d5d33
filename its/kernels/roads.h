// Roads. The cells of one outermost hit grow inward together, layer by layer. A neighbour is a hit that continues a
// road, and so forms the next cell with its last two. The likeliest road becomes that hit's track candidate.
#pragma once

#include "its/kernels/cells.h"

enum Standing { kUndecided, kRejected, kAccepted };

struct Candidate {
  float score;
  int standing;
};
O2FLOW_RECORD(Candidate)

struct Candidates {
  Span<Candidate> all;
  Span<int> hits;  // [candidate, layer]: a place in the hit table, or -1.
};

struct Branch {
  Road road;
  float score;
  int origin, layer, length, holes;
  int hits[kMaxLayers];
};

struct Step {
  static constexpr int kNoHit = -1, kHole = -2, kWait = -3;
  float score;
  int parent, hit;
};

class RoadBuilder {
 public:
  Budget budget;
  int neighbours = 0;
  float best_score, best_curvature = 0.f;
  bool found = false;

  O2FLOW_FN RoadBuilder(const HitTable& table, const Model& model, const IterationCuts& cuts, const Origins& origins,
                        int outer, int* best_hits)
      : best_score(cuts.min_score),
        table(table),
        model(model),
        cuts(cuts),
        origins(origins),
        outer(outer),
        source(table.sources[outer]),
        best_hits(best_hits) {}

  O2FLOW_FN void build(const CellSlots& slots) {
    Branch generations[2][kBranches];
    Branch *parents = generations[0], *children = generations[1];
    int count = 0;
    for (int slot = 0; slot < kBranches && slots.cells[slot].middle >= 0; ++slot) {
      start(slots.cells[slot], parents[count++]);
    }
    for (int layer = source.layer() - 3; layer >= 0 && count > 0; --layer) {
      Best<Step> steps;
      for (int parent = 0; parent < count; ++parent) offer_steps(parents[parent], parent, layer, steps);
      steps.drop_hopeless();
      count = 0;
      for (int choice = 0; choice < steps.count; ++choice) {
        children[count] = parents[steps.choices[choice].parent];
        count += take(steps.choices[choice], layer, children[count]);
      }
      Branch* const spent = parents;
      parents = children;
      children = spent;
    }
  }

 private:
  const HitTable& table;
  const Model& model;
  const IterationCuts& cuts;
  const Origins& origins;
  const int outer;
  const Source source;
  int* const best_hits;

  O2FLOW_FN void start(const Cell& cell, Branch& branch) {
    const int middle_layer = table.sources[cell.middle].layer(), inner_layer = table.sources[cell.inner].layer();
    branch.road = road_from_tracklet(table.hits[outer], source.layer(), table.hits[cell.middle], middle_layer,
                                     origins.all[cell.origin], model);
    for (int layer = middle_layer - 1; layer > inner_layer; --layer) branch.road.skip(model.layers[layer], model);
    branch.score = cell.score;
    branch.origin = cell.origin;
    branch.length = 2;
    branch.holes = 0;
    for (int layer = 0; layer < kMaxLayers; ++layer) branch.hits[layer] = -1;
    branch.hits[source.layer()] = outer;
    branch.hits[middle_layer] = cell.middle;
    attach(cell.inner, inner_layer, branch);
  }

  O2FLOW_FN void offer_steps(const Branch& branch, int parent, int layer_number, Best<Step>& steps) {
    if (branch.layer <= layer_number) return steps.offer({branch.score, parent, Step::kWait});
    const Layer& layer = model.layers[layer_number];
    Forecast forecast;
    if (!forecast.make(branch.road, origins.all[branch.origin], layer)) return;
    forecast.search(table, table.grid(source.frame(), layer_number), layer, cuts.n_sigma, cuts.n_sigma, budget,
                    [&](int hit, float gain) {
                      ++neighbours;
                      steps.offer({branch.score + gain, parent, hit});
                    });
    if (layer_number == 0 || branch.length + layer_number < cuts.min_length) return;
    if (!forecast.expects_hit(layer)) return steps.offer({branch.score, parent, Step::kNoHit});
    if (branch.holes < cuts.max_holes) steps.offer({branch.score + kHoleScore, parent, Step::kHole});
  }

  O2FLOW_FN bool take(const Step& step, int layer, Branch& branch) {
    branch.score = step.score;
    branch.holes += step.hit == Step::kHole;
    if (step.hit >= 0) attach(step.hit, layer, branch);
    return step.hit >= 0 || step.hit == Step::kWait || branch.road.skip(model.layers[layer], model);
  }

  O2FLOW_FN void attach(int hit, int layer, Branch& branch) {
    if (layer > 0) branch.road.attach(table.hits[hit], model.layers[layer], model);
    branch.hits[layer] = hit;
    branch.layer = layer;
    ++branch.length;
    consider_ending(branch);
  }

  // A primary that ends here has a hole on every layer further in. A displaced particle may be born outside them.
  O2FLOW_FN void consider_ending(const Branch& branch) {
    if (branch.length < cuts.min_length || (!cuts.displaced && branch.holes + branch.layer > cuts.max_holes)) return;
    float ending = cuts.displaced ? model.layers[branch.layer].birth_score : float(branch.layer) * kHoleScore;
    // A stub has paid for stopping. But by now, most that are left have stopped, or are too soft to be followed.
    if (branch.length < kMinTrackLength) ending -= kStopScore;
    if (!(branch.score + ending > best_score)) return;
    best_score = branch.score + ending;
    best_curvature = -branch.road.filter.helix.k;  // The road runs inward.
    found = true;
    for (int layer = 0; layer < model.n_layers; ++layer) best_hits[layer] = branch.hits[layer];
  }
};

O2FLOW_KERNEL(build_roads, int index, const HitTable& table, const Model& model, const IterationCuts& cuts,
              const Origins& origins, Span<const int> outer_hits, Span<const CellSlots> slots,
              const Candidates& candidates, Span<float> curvatures, const Tally& tally) {
  RoadBuilder builder(table, model, cuts, origins, outer_hits[index], &candidates.hits[i64(index) * model.n_layers]);
  builder.build(slots[outer_hits[index]]);
  candidates.all[index] = {builder.best_score, builder.found ? kUndecided : kRejected};
  curvatures[index] = builder.best_curvature;
  tally.add(index, kNeighbours, builder.neighbours);
  tally.add(index, kRoads, builder.found);
  tally.add(index, kCutShort, builder.budget.exceeded());
}
