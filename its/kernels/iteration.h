// What the stages of one tracking iteration share.
#pragma once

#include "its/kernels/road_filter.h"
#include "its/kernels/vertices.h"

// iterations.py describes the members.
struct IterationCuts {
  float max_curvature, n_sigma, n_sigma_cell_z, max_chance_hits, min_tracklet_score, min_cell_score, min_score;
  float origin_sigma_xy, origin_sigma_z;
  int displaced, max_seed_gaps, max_holes, min_length, start_layers, upc;
};

// The logarithms of the chances that a working layer records no hit of its own for a track, and that a particle
// goes no further.
constexpr float kHoleScore = -3.5f, kStopScore = -3.f;

constexpr int kMinTrackLength = 4;

// The most cells kept per outermost hit, and the most roads followed from them at once.
constexpr int kBranches = 4;
// A branch this far behind the best one is given up.
constexpr float kHopelessScore = 9.f;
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

// A frame's vertices beyond its first `standard_counts` are UPC ones. A negative rank takes all of the right kind.
O2FLOW_KERNEL(origins_at_vertices, int index, Span<const Vertex> vertices, Span<const int> frame_starts,
              Span<const int> standard_counts, const IterationCuts& cuts, int rank, Span<Origin> origins) {
  const Vertex vertex = vertices[index];
  int in_frame = 0;
  for (int other = frame_starts[vertex.frame]; other < frame_starts[vertex.frame + 1]; ++other) {
    in_frame += vertices[other].contributors;
  }
  const int own_rank = index - frame_starts[vertex.frame];
  const bool is_upc = own_rank >= standard_counts[vertex.frame];
  origins[index] = {vertex.x,
                    vertex.y,
                    vertex.z,
                    0.5f * (vertex.cov[0] + vertex.cov[2]) + square(cuts.origin_sigma_xy),
                    vertex.cov[5] + square(cuts.origin_sigma_z),
                    logarithm(float(vertex.contributors) / float(in_frame)),
                    0.f,
                    is_upc == bool(cuts.upc) && (rank < 0 || rank == own_rank)};
}

// One origin per frame, on a beam.
O2FLOW_KERNEL(origins_on_line, int frame, Span<const Beam> beams, float z, int anywhere, const IterationCuts& cuts,
              Span<Origin> origins, Span<int> frame_starts) {
  const Beam beam = beams[0];
  const float variance_xy = square(beam.sigma) + square(cuts.origin_sigma_xy);
  const float curvature_variance = anywhere ? square(cuts.max_curvature * (1.f / 3)) : 0.f;
  origins[frame] = {beam.x, beam.y, z, variance_xy, square(cuts.origin_sigma_z), 0.f, curvature_variance, 1};
  frame_starts[frame + 1] = frame + 1;
}
