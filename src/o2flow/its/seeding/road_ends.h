// Where the first three layers are blind, or so busy that most of their lines would be chance, the vertexer takes its
// lines from the inner ends of roads. If no frame is like that, the kernels run on a count of 0, so the host need not
// know.
#pragma once

#include "its/finding/roads.h"

namespace its {

// `max_pairs` bounds the product of a frame's hits on layers 0 and 2. `counts` gets the hits to search, and a 0 for
// list_cell_owners.
O2FLOW_KERNEL(prepare_road_ends, Team team, const HitTable& table, int n_layers, float max_pairs, const Beam& beam,
              const IterationCuts& cuts, Span<int> last_layers, Span<Origin> origins, Span<int> frame_starts,
              Span<int> counts) {
  int is_needed = 0;
  for (int frame = team.rank(); frame < origins.size; frame += team.size()) {
    const bool is_busy = float(table.hits_on(frame, 0)) * float(table.hits_on(frame, 2)) > max_pairs;
    const int effort = is_busy ? kEffortInCrowd : table.coverage().is_blind;
    origins[frame] = origin_on_line(beam, 0.f, cuts.origin_sigma_z, cuts, effort);
    last_layers[frame] = effort ? n_layers - kMinTrackLength : kNoRoads;
    frame_starts[frame + 1] = frame + 1;
    is_needed |= effort;
  }
  is_needed = int(team.max(is_needed));
  if (team.rank() != 0) return;
  frame_starts[0] = counts[1] = 0;
  counts[0] = is_needed ? table.bins[table.bins.size - 1] : 0;
}

O2FLOW_KERNEL(list_cell_owners, int index, Span<const Source> sources, Span<const int> has_cell, Span<int> list,
              Span<int> count, Span<RoadEnd> road_ends) {
  road_ends[sources[index].cluster] = {};
  if (has_cell[index]) list[atomic_add(count[0], 1)] = index;
}

// Of the roads that end on one cluster, the best is kept.
O2FLOW_KERNEL(keep_road_ends, int index, const Candidates& candidates, Span<const float> curvatures,
              Span<const Source> sources, Span<RoadEnd> road_ends) {
  if (candidates.all[index].status != kUndecided) return;
  int first = -1, second = -1;
  candidates.for_hits(index, [&](int hit) {
    if (second < 0) (first < 0 ? first : second) = sources[hit].cluster;
  });
  atomic_max(road_ends[first].bits, RoadEnd::of(candidates.all[index].score, curvatures[index], second).bits);
}

}  // namespace its
