// What the stages of one tracking iteration share.
#pragma once

#include "its/finding/road_filter.h"
#include "its/seeding/vertices.h"

namespace its {

// iterations.py describes the members.
struct IterationCuts {
  float max_curvature, n_sigma, n_sigma_cell_z, max_chance_hits, min_tracklet_score, min_cell_score, min_score;
  float origin_sigma_xy, origin_sigma_z;
  int displaced, max_seed_gaps, max_holes, min_length, start_layers, upc;

  O2FLOW_FN bool may_start_on(int layer) const { return layer >= min_length - 1 && (start_layers >> layer & 1); }
};

// The logarithms of the chances that a working layer records no hit of its own for a track, and that a particle
// goes no further.
constexpr float kHoleScore = -3.5f, kStopScore = -3.f;

constexpr int kMinTrackLength = 4;

// The most cells kept per outermost hit, and the most roads followed from them at once.
constexpr int kBranches = 4;
// A branch this far behind the best one is given up.
constexpr float kHopelessScore = 7.f;
// That of an unused place among them.
constexpr float kNoScore = -1e30f;

// The scores are in falling order.
O2FLOW_FN Ints count_hopeful(const Floats (&scores)[kBranches]) {
  Ints count = 0;
  O2FLOW_UNROLL
  for (const Floats& score : scores) count += to_int(score > kNoScore && score >= scores[0] - kHopelessScore);
  return count;
}

struct OriginList {
  Span<const Origin> all;
  Span<const int> frame_starts;

  O2FLOW_FN Origins at(Ints index) const { return gather_alike(all.data, index); }
};

// The vertices of a crowded frame are too many to try and too close to tell apart, so its tracks come from the beam.
constexpr int kEffortInCrowd = 16;  // Multiplies the chance hits that a tracklet's window may hold.
constexpr float kLuminousSigmaZ = 6.f, kNSigmaInCrowd = 5.f;  // cm, and the widest window in units of that.
constexpr float kScoreInCrowd = 3.f;  // Lets seeds through that so wide an origin makes look like chance.

O2FLOW_FN Origin origin_on_line(const Beam& beam, float z, float sigma_z, const IterationCuts& cuts, int effort) {
  const float variance_xy = square(beam.sigma) + square(cuts.origin_sigma_xy);
  return {beam.x, beam.y, z, variance_xy, square(sigma_z), effort > 1 ? kScoreInCrowd : 0.f, 0.f, effort};
}

// A frame's vertices beyond its first `standard_counts` are UPC ones.
O2FLOW_KERNEL(origins_at_vertices, int index, Span<const Vertex> vertices, Span<const int> frame_starts,
              Span<const int> standard_counts, Span<const int> is_crowded, Span<const Beam> beams,
              const IterationCuts& cuts, Span<Origin> origins) {
  const Vertex vertex = vertices[index];
  const int own_rank = index - frame_starts[vertex.frame];
  const bool is_upc = own_rank >= standard_counts[vertex.frame];
  const bool is_used = is_upc == bool(cuts.upc);
  if (is_crowded[vertex.frame]) {
    const float sigma_z = kLuminousSigmaZ * at_most(kNSigmaInCrowd / cuts.n_sigma, 1.f);
    origins[index] = origin_on_line(beams[0], 0.f, sigma_z, cuts, (is_used && own_rank == 0) * kEffortInCrowd);
    return;
  }
  int in_frame = 0;
  for (int other = frame_starts[vertex.frame]; other < frame_starts[vertex.frame + 1]; ++other) {
    in_frame += vertices[other].contributors;
  }
  const float variance_xy = 0.5f * (vertex.cov[0] + vertex.cov[2]) + square(cuts.origin_sigma_xy);
  const float variance_z = vertex.cov[5] + square(cuts.origin_sigma_z);
  const float score = logarithm(float(vertex.contributors) / float(in_frame));
  origins[index] = {vertex.x, vertex.y, vertex.z, variance_xy, variance_z, score, 0.f, is_used};
}

// One origin per frame, on a beam. `is_crowded` is empty if the table's frames are pairs.
O2FLOW_KERNEL(origins_on_line, int frame, Span<const Beam> beams, float z, int anywhere, Span<const int> is_crowded,
              const IterationCuts& cuts, Span<Origin> origins, Span<int> frame_starts) {
  const int effort = is_crowded.size && is_crowded[frame] ? kEffortInCrowd : 1;
  origins[frame] = origin_on_line(beams[0], z, cuts.origin_sigma_z, cuts, effort);
  constexpr float kSigmasToMaxCurvature = 3.f;
  if (anywhere) origins[frame].curvature_variance = square(cuts.max_curvature * (1.f / kSigmasToMaxCurvature));
  frame_starts[frame + 1] = frame + 1;
}

}  // namespace its
