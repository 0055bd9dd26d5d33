// Finds the pairs of tracks that are worth a fit.
//
// In a uniform field, each particle keeps its canonical angular momentum about the beam. A neutral one from the beam
// has none, so that of its daughters adds up to 0, wherever it decays. That one sum discards most pairs. For the rest,
// the crossings of their circles must suit their z, and the z of a vertex.
#pragma once

#include "barrel/primary/lines.h"
#include "barrel/v0/hypotheses.h"

namespace barrel {

constexpr float kSieveSigmas = 4.5f;
constexpr float kSieveChi2 = 40.f;
constexpr float kParallelSlopes = 0.06f;
constexpr int kOuterLayers = 0x78;
constexpr int kPairsPerRoom = 4;  // So many pairs may be fitted for each V0 that there is room for.

// The limits of work for a timeframe. A trial is that of a pair with a vertex.
constexpr int kMostV0Trials = 1 << 26, kMoreV0TrialsPerTrack = 1 << 12;
constexpr int kMostV0Fits = 1 << 18, kMoreV0FitsPerTrack = 8;
constexpr int kTooMuchV0Work = 0x7fffffff;  // As the room that is needed.

// A displaced track, seen from the beam. Its errors grow with the square of the way back from its innermost cluster.
template <class F>
struct alignas(16) alignas(F) DaughterOf {
  F x, y, z, ux, uy, k, slope;
  F variance, left_growth, z_growth;
  F z_variance_at_beam, curvature_variance;  // The second is relative.
  IntLike<F> row, first_vertex, end_vertex, is_contributor;

  O2FLOW_FN track::Helix<F> helix() const { return {x, y, z, ux, uy, k, slope}; }
};

// The negative daughters that may come from a vertex. Both numbers start at 0, and only grow.
struct DaughterRange {
  int from_last, end;  // The first is how far the range begins before the end of all daughters.
};

struct PartnerRange {
  int first, end;
};

struct V0Tally {
  u64 trials;
  int pairs, v0s;
};

// The positive ones come first, each kind in order of its rows.
struct Daughters {
  Span<DaughterOf<float>> all;
  Span<float> moments, moment_variances;  // In units in which pT is a radius.
  Span<float> slopes;  // NaN, but for one that seems primary. Two such can only be a photon's, and so are parallel.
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

// Whether it comes from its primary vertex, as far as its errors tell.
O2FLOW_FN bool seems_primary(const Association& own, const V0Cuts& cuts) {
  const float* const cov = own.dca_cov;
  const float chi2_by_determinant =
      own.dca_xy * (own.dca_xy * cov[2] - 2.f * own.dca_z * cov[1]) + own.dca_z * own.dca_z * cov[0];
  return own.vertex >= 0 && chi2_by_determinant < cuts.min_daughter_chi2 * (cov[0] * cov[2] - cov[1] * cov[1]);
}

// A daughter misses its vertex, or lacks the first layer: those of a photon seldom miss by more than their errors.
// `flags` has a half for each charge.
O2FLOW_KERNEL(flag_daughters, int row, const Tracks& tracks, const Extent& rows, const Collisions& collisions,
              const V0Cuts& cuts, Span<int> flags, Span<int> sizes) {
  const Association own = collisions.associations.load_row(row);
  const int layers = tracks.info.get(&TrackInfo::its_layers, row);
  const bool is_long = layers == kOuterLayers ? cuts.takes_outer_tracks : count_bits(u64(layers)) >= cuts.min_clusters;
  const bool is_taken =
      !(layers & 1 && seems_primary(own, cuts)) && magnitude(own.dca_xy) >= cuts.min_daughter_dca && is_long;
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
    store_items(daughters.moments.data, items, radius * arc.miss * (1.f - 0.5f * start.k * arc.miss));
    store_items(daughters.moment_variances.data, items,
                radius * radius * (variance + 2.f * at_least(beam.variance_x, beam.variance_y)));
    Ints first_vertex = 0, end_vertex = 0;
    each_lane(items.first + lane_numbers() < items.end, [&](Own own) {
      daughters.slopes[own(item)] =
          seems_primary(collisions.associations.load_row(own(row)), setup.cuts) ? own(start.slope) : no_value();
      const Run vertices = vertices_in_time(tracks, collisions, own(row));
      own.set(first_vertex, vertices.first), own.set(end_vertex, vertices.end);
      for (int vertex = vertices.first; vertex < vertices.end && own(flag) >= rows.items(); ++vertex) {
        atomic_max(daughters.ranges[vertex].from_last, daughters.count[0] - own(item));
        atomic_max(daughters.ranges[vertex].end, own(item) + 1);
      }
    });
    const Ints flags = gathered_member(collisions.associations, &Association::flags, row);
    store_records(daughters.all.data, items,
                  DaughterOf<Floats>{start.x - beam.x, start.y - beam.y, start.z, start.ux, start.uy, start.k,
                                     start.slope, at_start, cov(kLeft, kLeft) * per_way2, cov(kZ, kZ) * per_way2,
                                     cov(kZ, kZ), cov(kCurvature, kCurvature) * radius * radius, row, first_vertex,
                                     end_vertex, to_int((flags & kContributor) != 0)});
  }
}

// The negative daughters that may share a vertex with a positive one.
O2FLOW_FN Run partners_of(const Daughters& daughters, int positive) {
  int from_last = 0, end = 0;
  for (int vertex = daughters.all[positive].first_vertex; vertex < daughters.all[positive].end_vertex; ++vertex) {
    from_last = at_least(from_last, daughters.ranges[vertex].from_last),
    end = at_least(end, daughters.ranges[vertex].end);
  }
  return {at_most(daughters.count[0] - from_last, end), end};
}

O2FLOW_KERNEL(count_v0_trials, int positive, const Daughters& daughters, Span<PartnerRange> partners,
              Span<V0Tally> tally) {
  const Run own = partners_of(daughters, positive);
  partners[positive] = {own.first, own.end};
  const int vertices = daughters.all[positive].end_vertex - daughters.all[positive].first_vertex;
  atomic_add(tally[0].trials, u64(own.end - own.first) * vertices);
}

O2FLOW_FN bool has_too_many_trials(const V0Tally& tally, const Extent& rows) {
  return tally.trials > kMostV0Trials + u64(kMoreV0TrialsPerTrack) * rows.items();
}

O2FLOW_FN int most_v0_fits(const Extent& rows) {
  return int(at_most<i64>(kMostV0Fits + i64(kMoreV0FitsPerTrack) * rows.items(), 1 << 28));
}

// The vertex that a pair may come from, or -1.
O2FLOW_FN Ints origin_of(const DaughterOf<Floats>& a, const DaughterOf<Floats>& b, const Collisions& collisions,
                         const V0Setup& setup) {
  const V0Cuts& cuts = setup.cuts;
  const CircleCrossings line(a.helix(), b.helix());
  const Floats bend = magnitude(a.k - b.k), tilt2 = square(a.slope - b.slope), other_share = 1.f - line.share;
  const Floats sine2 = square(0.5f * bend * (line.ways[1] - line.ways[0]));
  const Floats mean_slope = b.slope + line.share * (a.slope - b.slope);
  const Ints first = at_least(a.first_vertex, b.first_vertex), end = at_most(a.end_vertex, b.end_vertex);
  Ints best = -1;
  Floats least = kSieveChi2;
  O2FLOW_KEEP_LOOP
  for (int which = 0; which < 2; ++which) {
    const Floats way = which ? line.ways[1] : line.ways[0], x = line.x_at(way), y = line.y_at(way);
    const track::Arc<Floats> to_a = a.helix().arc_to(x, y), to_b = b.helix().arc_to(x, y);
    const Floats a2 = square(to_a.length), b2 = square(to_b.length);
    const Floats across = a.variance + b.variance + a.left_growth * a2 + b.left_growth * b2;
    const Floats along = across * reciprocal(sine2 + bend * rough_root(across));
    const Floats za = a.z + a.slope * to_a.length, zb = b.z + b.slope * to_b.length;
    const Floats in_z = a.variance + b.variance + a.z_growth * a2 + b.z_growth * b2 + tilt2 * along;
    const Floats slack = 3.f * rough_root(along);
    const Floats chi2 = square(to_a.miss - to_b.miss) * reciprocal(across) + square(za - zb) * reciprocal(in_z);
    Mask fits = chi2 < least && way + slack > 0.f;
    fits = fits && at_least(to_a.length, to_b.length) - slack < 2.f * cuts.max_beyond_cluster;
    if (!any_lane(fits)) continue;

    const Floats z = zb + line.share * (za - zb) - line.slope * way;
    const Floats by_momenta =
        tilt2 * square(way * line.share * other_share) * (a.curvature_variance + b.curvature_variance);
    const Floats by_tracks = square(line.share) * a.z_variance_at_beam + square(other_share) * b.z_variance_at_beam;
    const Floats by_angles = square(way) * (square(line.share) * a.z_growth + square(other_share) * b.z_growth);
    const Floats variance = by_momenta + by_tracks + by_angles + square(mean_slope - line.slope) * along;
    O2FLOW_KEEP_LOOP
    for (Ints vertex = first; any_lane(fits && vertex < end); vertex += 1) {
      const Ints safe = where(vertex < end, vertex, 0);
      const auto of_vertex = [&](int offset) { return gather(collisions.vertices.column<const float>(offset), safe); };
      const Floats astray = z - of_vertex(collisions.vertices.offset_of(&PrimaryVertex::z));
      const Floats own_variance = of_vertex(collisions.vertices.offset_of(&PrimaryVertex::cov) + 5 * 4);
      const Floats total = chi2 + square(astray) * reciprocal(variance + own_variance);
      const Mask is_best = fits && vertex < end && total < least;
      best = where(is_best, vertex, best), least = where(is_best, total, least);
    }
  }
  return where(a.is_contributor + b.is_contributor <= cuts.max_contributors, best, -1);
}

struct DaughterPair {
  Ints positive, negative;
};

// Each item is a positive daughter. Pairs are counted even where there is no room for them.
O2FLOW_KERNEL_ON_LANES(sieve_v0_pairs, Run run, const Daughters& daughters, Span<const PartnerRange> partners,
                       const Extent& rows, const Collisions& collisions, const V0Setup& setup, Span<V0Pair> pairs,
                       Span<V0Tally> tally) {
  if (has_too_many_trials(tally[0], rows)) return;
  O2FLOW_LANES_LOCAL(StackRoom<DaughterPair>, room);
  Stack<DaughterPair> balanced{room};
  const DaughterOf<float>* const all = daughters.all.data;
  const auto partners_at = [&](int positive) { return Run{partners[positive].first, partners[positive].end}; };
  Run left = partners_at(run.first);
  for (int positive = run.first; positive < run.end || balanced.size;) {
    while (positive < run.end && !balanced.is_full()) {
      if (left.first >= left.end) {
        if (++positive < run.end) left = partners_at(positive);
        continue;
      }
      const Floats sum = daughters.moments[positive] + load_items(daughters.moments.data, left);
      const Floats variance = daughters.moment_variances[positive] + load_items(daughters.moment_variances.data, left);
      const Ints negative = left.first + lane_numbers();
      const Mask diverge =
          magnitude(daughters.slopes[positive] - load_items(daughters.slopes.data, left)) > kParallelSlopes;
      balanced.push(negative < left.end && !diverge && sum * sum < square(kSieveSigmas) * variance,
                    {positive, negative});
      left.first += lane_count();
    }
    if (!balanced.size) return;
    Mask is_real;
    const DaughterPair pair = balanced.pop(is_real);
    const DaughterOf<Floats> a = gather_alike(all, pair.positive), b = gather(all, pair.negative);
    const Ints vertex = origin_of(a, b, collisions, setup);
    const Mask is_kept = is_real && vertex >= 0;
    if (!any_lane(is_kept)) continue;
    const int first = add_once(tally[0].pairs, count_lanes(is_kept));
    if (first > most_v0_fits(rows)) return;
    const Ints place = first - 1 + running_sum(to_int(is_kept));
    each_lane(is_kept && place < int(pairs.size),
              [&](Own own) { pairs[own(place)] = {own(vertex), own(a.row), own(b.row)}; });
  }
}

// If the pairs have had no room, each of them may yet be a V0.
O2FLOW_KERNEL(settle_v0_count, int, Span<const V0Tally> tally, const Extent& rows, int room, Span<int> count,
              Span<int> needed) {
  const V0Tally& all = tally[0];
  const bool is_too_much = has_too_many_trials(all, rows) || all.pairs > most_v0_fits(rows);
  needed[0] = is_too_much ? kTooMuchV0Work : all.pairs > i64(kPairsPerRoom) * room ? all.pairs : all.v0s;
  count[0] = needed[0] <= room ? all.v0s : 0;
}

}  // namespace barrel
