// Picks the tracks that may be a V0's daughters, and notes what the sieve needs of each.
#pragma once

#include "barrel/v0/daughter.h"
#include "barrel/v0/score.h"
#include "barrel/v0/setup.h"

namespace barrel {

constexpr int kOuterLayers = 0x78;
constexpr int kFewTracks = 64;  // So few may all lack a layer that works.

// A displaced track, seen from the beam. Its errors grow with the square of the way back from its innermost cluster.
template <class F>
struct alignas(16) alignas(F) DaughterOf {
  F x, y, z, ux, uy, k, slope;
  F variance, left_growth, z_growth;
  F curvature_variance;  // Relative.
  F score;
  IntLike<F> row, first_vertex, end_vertex, is_contributor;

  O2FLOW_FN track::Helix<F> helix() const { return {x, y, z, ux, uy, k, slope}; }
};

// The negative daughters that may come from a vertex. Both numbers start at 0, and only grow.
struct DaughterRange {
  int from_last, end;  // The first is how far the range begins before the end of all daughters.
};

// What the first test of a pair needs of each daughter.
template <class F>
struct GlanceOf {
  F moment, moment_variance;  // In units in which pT is a radius.
  F dca_chi2;
  F least_sigmas2;  // With less, the square of a decay's distance over its error gives it too low a score.
  F ux, uy, slope;  // At the beam.
};
using Glance = GlanceOf<float>;

// The positive ones come first, each kind in order of its rows.
struct Daughters {
  Span<DaughterOf<float>> all;
  Table<Glance> glances;
  Span<DaughterRange> ranges;  // For each vertex.
  Span<const int> count;
};

// The vertices whose time a track may share, from the first to the last.
O2FLOW_FN Run vertices_in_time(const Tracks& tracks, const Collisions& collisions, int row) {
  const int frame = tracks.info.get(&TrackInfo::frame, row), frames = int(collisions.frame_starts.size) - 1;
  const float time = tracks.info.get(&TrackInfo::time, row), range = tracks.info.get(&TrackInfo::time_range, row);
  const int own = collisions.associations.get(&Association::vertex, row);
  Run result{0, 0};
  const int end = collisions.frame_starts[at_most(frame + 2, frames)];
  for (int vertex = collisions.frame_starts[at_least(frame - 1, 0)]; vertex < end; ++vertex) {
    const float reach = range + 1.732f * collisions.vertices.get(&PrimaryVertex::time_error, vertex);
    if (vertex != own && !(magnitude(collisions.vertices.get(&PrimaryVertex::time, vertex) - time) < 0.9f * reach))
      continue;
    result = {result.end ? result.first : vertex, vertex + 1};
  }
  return result;
}

// Of a track's miss of its own vertex. One without a vertex misses them all by far.
O2FLOW_FN float dca_chi2_of(const Association& own) {
  const float* const cov = own.dca_cov;
  const float sum = own.dca_xy * (own.dca_xy * cov[2] - 2.f * own.dca_z * cov[1]) + own.dca_z * own.dca_z * cov[0];
  return own.vertex < 0 ? 1e9f : at_least(sum / (cov[0] * cov[2] - cov[1] * cov[1]), 0.f);
}

// For each frame, the bit of the innermost layer that works: one that a quarter of the tracks have, or more.
O2FLOW_KERNEL(find_first_layers, Team team, const Tracks& tracks, Span<int> first_layers) {
  const int first = tracks.frame_starts[team.item], end = tracks.frame_starts[team.item + 1];
  for (int bit = 1;; bit *= 2) {
    int own = 0;
    for (int row = first + team.rank(); row < end; row += team.size()) {
      own += (tracks.info.get(&TrackInfo::its_layers, row) & bit) != 0;
    }
    if (4 * team.sum(own) + kFewTracks < end - first && bit < 1 << kMostShells) continue;
    if (team.rank() == 0) first_layers[team.item] = bit;
    return;
  }
}

// A daughter misses its vertex, or lacks that layer: those of a photon seldom miss by more than their errors.
// `flags` has a half for each charge.
O2FLOW_KERNEL(flag_daughters, int row, const Tracks& tracks, const Extent& rows, const Collisions& collisions,
              const V0Cuts& cuts, Span<const int> first_layers, Span<int> flags, Span<int> sizes) {
  const Association own = collisions.associations.load_row(row);
  const int layers = tracks.info.get(&TrackInfo::its_layers, row);
  const bool is_long = layers == kOuterLayers ? cuts.takes_outer_tracks : count_bits(u64(layers)) >= cuts.min_clusters;
  const bool starts_late = !(layers & first_layers[tracks.info.get(&TrackInfo::frame, row)]);
  const bool is_taken = (starts_late || dca_chi2_of(own) >= cuts.min_daughter_chi2) &&
                        magnitude(own.dca_xy) >= cuts.min_daughter_dca && is_long;
  const float q2pt = tracks.states.get(&track::State::q2pt, row);
  flags[row] = is_taken && q2pt > 0.f, flags[rows.items() + row] = is_taken && q2pt < 0.f;
  if (row == 0) sizes[0] = 2 * rows.items();
}

// `places` are the scanned flags, and `listed` the flagged ones.
O2FLOW_KERNEL_ON_LANES(describe_daughters, Run run, const Tracks& tracks, const Extent& rows,
                       const Collisions& collisions, const V0Setup& setup, Span<const int> listed,
                       const Daughters& daughters, Span<int> positives, Span<const int> places) {
  using track::kLeft, track::kZ, track::kCurvature;
  const Beam beam = collisions.beam[0];
  const Shells& shells = setup.shells;
  if (run.first == 0) add_once(positives[0], places[rows.items()]);
  for (Run items = run; items.first < items.end; items.first += lane_count()) {
    const Ints item = at_most(items.first + lane_numbers(), items.end - 1), flag = gather(listed.data, item);
    const Mask is_negative = flag >= rows.items();
    const Ints row = where(is_negative, flag - rows.items(), flag);
    track::Filter filter(gathered_rows<track::StateOf<Floats>>(tracks.states, row), shells.curvature_per_q2pt);
    const track::Helix<Floats> start = rough_helix(filter.helix);
    const auto cov = [&](int i, int j) { return to_float(filter.cov(i, j)); };
    const Floats at_start = at_least(cov(kLeft, kLeft), cov(kZ, kZ));
    follow_back(filter, shells, kChargedPionMass, 0.f, beam.x, beam.y);

    const track::Arc<Floats> arc = start.arc_to(beam.x, beam.y);
    const Floats radius = reciprocal(magnitude(start.k)), per_way2 = reciprocal(at_least(square(arc.length), 0.01f));
    const Floats by_left = 1.f - start.k * arc.miss, by_curvature = arc.miss * reciprocal(start.k);
    const Floats variance = by_left * (by_left * cov(kLeft, kLeft) + 2.f * by_curvature * cov(kCurvature, kLeft)) +
                            by_curvature * by_curvature * cov(kCurvature, kCurvature);

    Ints first_vertex = 0, end_vertex = 0, tracks_in_frame = 1;
    Floats dca_chi2 = 0.f;
    each_lane(items.first + lane_numbers() < items.end, [&](Own own) {
      const int frame = tracks.info.get(&TrackInfo::frame, own(row));
      own.set(tracks_in_frame, tracks.frame_starts[frame + 1] - tracks.frame_starts[frame]);
      own.set(dca_chi2, dca_chi2_of(collisions.associations.load_row(own(row))));
      const Run vertices = vertices_in_time(tracks, collisions, own(row));
      own.set(first_vertex, vertices.first), own.set(end_vertex, vertices.end);
      for (int vertex = vertices.first; vertex < vertices.end && own(flag) >= rows.items(); ++vertex) {
        atomic_max(daughters.ranges[vertex].from_last, daughters.count[0] - own(item));
        atomic_max(daughters.ranges[vertex].end, own(item) + 1);
      }
    });
    const Floats score = daughter_score(dca_chi2, to_float(tracks_in_frame));
    const Floats glance[] = {radius * arc.miss * (1.f - 0.5f * start.k * arc.miss),
                             radius * radius * (variance + 2.f * at_least(beam.variance_x, beam.variance_y)),
                             dca_chi2,
                             least_decay_sigmas2(setup.cuts.min_score - score),
                             to_float(filter.helix.ux),
                             to_float(filter.helix.uy),
                             start.slope};
    O2FLOW_UNROLL
    for (int word = 0; word < 7; ++word) store_items(daughters.glances.column<float>(4 * word), items, glance[word]);
    const Ints flags = gathered_member(collisions.associations, &Association::flags, row);
    store_records(daughters.all.data, items,
                  DaughterOf<Floats>{start.x - beam.x, start.y - beam.y, start.z, start.ux, start.uy, start.k,
                                     start.slope, at_start, cov(kLeft, kLeft) * per_way2, cov(kZ, kZ) * per_way2,
                                     cov(kCurvature, kCurvature) * radius * radius, score, row, first_vertex,
                                     end_vertex, to_int((flags & kContributor) != 0)});
  }
}

}  // namespace barrel
