// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit. In a frame
// where those are blind or too busy, each line is the inner end of a road (road_ends.h), and belongs to its innermost
// hit.
#pragma once

#include "its/kernels/bits.h"
#include "its/kernels/tally.h"
#include "its/seeding/rings.h"

namespace its {

// settings.py and vertexer.py describe the members.
struct VertexerCuts {
  float max_turn, max_bend, max_tilt, pair_cut, max_z, cluster_cut, low_multiplicity_distance, max_beam_distance;
  float extra_sigma;       // Of a collision about the beam.
  float extra_tolerance;   // Added to the beam's.
  float lines_per_root;    // A survey samples a frame with n middle hits evenly, at √n times so many.
  float survey_bin_width;  // Of the misses.
  float sag_share;         // How far a survey trusts the curvature through a line's hits.
  int contributors_cut, min_contributors, max_pairs, delta_frames;
  int max_earlier_vertices;  // A second pass searches only the frames with so few.
  int zoom;                  // How many times finer a crowded frame's histogram is.
};

// By frame, the last layer whose hits may have a line from a road, or kNoRoads.
constexpr int kNoRoads = -1;

// Whether the hits of this layer may have a line.
O2FLOW_FN bool has_lines(int layer, int last_road_layer) {
  return layer <= last_road_layer || (layer == 1 && last_road_layer == kNoRoads);
}

O2FLOW_FN Run hits_with_lines(const HitTable& table, int frame, int last_road_layer) {
  const bool has_roads = last_road_layer != kNoRoads;
  return {table.first_hit(table.grid(frame, has_roads ? 0 : 1)),
          table.end_hit(table.grid(frame, has_roads ? last_road_layer : 1))};
}

constexpr int kFreeLine = -1, kNoLine = -2;

template <class F>
struct alignas(16) alignas(F) LineOf {
  F ux, uy, slope;
  F miss;  // How far the beam lies to its left.
  F z;     // Where it passes the beam.
  F variance_miss, variance_z;
  IntLike<F> vertex_and_frame;

  // Its rank in the frame, or one of the two constants.
  O2FLOW_FN int vertex() const { return vertex_and_frame >> 1; }
  // A line belongs to the earliest frame of its hits, which may be the one before the middle hit's.
  O2FLOW_FN int frames_back() const { return vertex_and_frame & 1; }
  O2FLOW_FN void set_vertex(int rank) { vertex_and_frame = 2 * rank + frames_back(); }
  O2FLOW_FN static LineOf none() { return {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 2 * kNoLine}; }
};
using Line = LineOf<float>;
using Lines = LineOf<Floats>;

// What the misalignment of two layers adds at `along` from the inner one, if the outer one lies at `length`.
template <class F>
O2FLOW_FN F extrapolated_variance(F inner, F outer, F along, float length) {
  const F share = along * (1.f / length);
  return inner * square(1.f - share) + outer * square(share);
}

// The momentum is unknown, but a line that is kinked at its middle hit is likely soft, and so points less well.
O2FLOW_FN Lines line_through(const Hits& inner, const Hits& outer, Floats kink2, const Beam& beam, const Model& model) {
  constexpr float kLeastKink2 = 4e-6f;   // rad²; the hits' errors alone make so much.
  constexpr float kBendInflation = 4.f;  // Of the variance across the line, where the field bends it too.
  const Floats inverse = reciprocal(bounded_root(square(outer.x - inner.x) + square(outer.y - inner.y)));
  const Floats ux = (outer.x - inner.x) * inverse, uy = (outer.y - inner.y) * inverse,
               slope = (outer.z - inner.z) * inverse;
  const Floats dx = beam.x - inner.x, dy = beam.y - inner.y, along = dx * ux + dy * uy;
  const Floats scattered = along * along * (kLeastKink2 + kink2);
  const Layer &first = model.layers[0], &third = model.layers[2];
  const float length = third.radius - first.radius;
  const Floats measured_y =
      extrapolated_variance<Floats>(first.extra_variance_y, third.extra_variance_y, along, length);
  const Floats measured_z =
      extrapolated_variance<Floats>(first.extra_variance_z, third.extra_variance_z, along, length);
  const Floats variance_miss = kBendInflation * scattered + measured_y;
  const Floats variance_z = scattered * (1.f + slope * slope) + measured_z;
  return {ux, uy, slope, dy * ux - dx * uy, inner.z + slope * along, variance_miss, variance_z, 2 * kFreeLine};
}

// How far to the left of such a line the circle through its three hits passes the beam. A vertex averages this out
// over both charges, but the beam's histogram would have two peaks.
O2FLOW_FN Floats sag_at(const Beam& beam, const Lines& line, const Hits& inner, const Hits& middle, const Hits& outer) {
  const auto along = [&](const Hits& hit) { return (beam.x - hit.x) * line.ux + (beam.y - hit.y) * line.uy; };
  return 0.5f * curvature_through(inner.x, inner.y, middle.x, middle.y, outer.x, outer.y) * along(inner) * along(outer);
}

// A road's score, curvature and second cluster, in one number that rises with the score. It is 0 without a road.
struct RoadEnd {
  u64 bits;

  O2FLOW_FN static RoadEnd of(float score, float curvature, int second) {
    constexpr float kStepsPerScore = 64.f;  // In the upper 16 bits.
    return {u64(clamped(kStepsPerScore * score, 1.f, 65535.f)) << 48 | u64(bits_of(curvature) >> 16) << 32 |
            u32(second)};
  }
  O2FLOW_FN float curvature() const { return float_of(u32(bits >> 32) << 16); }
  O2FLOW_FN int second() const { return int(u32(bits)); }
};

struct RoadEnds {
  Span<const int> last_layers;
  Span<const RoadEnd> by_cluster;
  Span<const SpacePoint> points;

  // The tangent where the road passes the beam.
  O2FLOW_FN Line line(int cluster, const Beam& beam, const Model& model) const {
    constexpr float kCurvatureResolution = 0.1f;  // Relative.
    constexpr float kScatteringInflation = 2.f;   // Over a pion's: heavier particles and thick spots make long tails.
    const RoadEnd road_end = by_cluster[cluster];
    if (!road_end.bits) return Line::none();
    const SpacePoint &inner = points[cluster], &outer = points[road_end.second()];
    const Layer &first = model.layers[inner.layer()], &second = model.layers[outer.layer()];
    Helix<float> helix = helix_between(inner.x, inner.y, inner.z, outer.x, outer.y, outer.z, road_end.curvature());
    const Arc<float> arc = helix.arc_to(beam.x, beam.y);
    helix.advance(arc);
    const float length = second.radius - first.radius, secant2 = helix.secant2();
    const float scattered = kScatteringInflation * first.scattering_to_origin * secant2 * square_root(secant2) *
                            track::inverse_beta_p2(model.inverse_momentum2(square(helix.k), secant2), pion());
    const float bent = square(0.5f * kCurvatureResolution * helix.k * first.radius * second.radius);
    const float measured_y = extrapolated_variance(inner.variance_y + first.extra_variance_y,
                                                   outer.variance_y + second.extra_variance_y, arc.length, length);
    const float measured_z = extrapolated_variance(inner.variance_z + first.extra_variance_z,
                                                   outer.variance_z + second.extra_variance_z, arc.length, length);
    const float variance_miss = scattered + bent + measured_y, variance_z = scattered * secant2 + measured_z;
    return {helix.ux, helix.uy, helix.slope, arc.miss, helix.z, variance_miss, variance_z, 2 * kFreeLine};
  }
};

// The straightest line so far through a middle hit, and the pairs that have been tried for it.
template <class F>
struct alignas(16) alignas(F) StraightestOf {
  F kink2;
  IntLike<F> inner, outer, pairs;

  O2FLOW_FN void offer(float its_kink2, int its_inner, int its_outer) {
    const bool wins_tie = its_inner != inner ? its_inner < inner : its_outer < outer;
    if (its_kink2 < kink2 || (its_kink2 == kink2 && wins_tie)) kink2 = its_kink2, inner = its_inner, outer = its_outer;
  }
};
using Straightest = StraightestOf<float>;

// Each lane has a middle hit. The others are seen from there, along the way from the beam: as a sideways step and a
// step in z, both for each cm of that way. Few pairs of an inner and an outer hit agree in the second.
class LineFinder {
 public:
  int pairs = 0, cut_short = 0;

  O2FLOW_FN LineFinder(const HitTable& table, const Rings& rings, const VertexerCuts& cuts, Straightest* best)
      : table(table), rings(rings), cuts(cuts), best(best) {}

  O2FLOW_FN void find(Mask wanted, const Hits& hit, Ints frame, const Model& model, const Beam& beam) {
    // Shares of a layer's radius, which keep the windows finite for a beam that lies close to it.
    constexpr float kLeastHalfChord = 0.2f, kLeastClearance = 0.05f;
    constexpr float kDepthMargin = 0.1f;  // Of the way to the third layer, for lines that are not radial.
    const Floats x = hit.x - beam.x, y = hit.y - beam.y, reach = bounded_root(x * x + y * y);
    const Floats inverse_reach = reciprocal(reach), ux = x * inverse_reach, uy = y * inverse_reach;
    const Floats head_start = beam.x * ux + beam.y * uy, aside = beam.x * uy - beam.y * ux;
    const auto way_to = [&](float radius) {
      const Floats half_chord =
          bounded_root(at_least(square(radius) - square(aside), square(kLeastHalfChord * radius)));
      return at_least(half_chord - head_start, kLeastClearance * radius);
    };
    const Floats inverse_parallax = magnitude(reciprocal(way_to(model.layers[0].radius)) - inverse_reach);
    const Middle middles{ux,
                         uy,
                         hit.z,
                         reach,
                         turns_of(x, y),
                         at_most(cuts.max_turn + (beam.tolerance + cuts.extra_tolerance) * inverse_parallax, 1.f),
                         at_least((1.f - kDepthMargin) * (way_to(model.layers[2].r_min) - reach), 0.f),
                         at_least((1.f + kDepthMargin) * (way_to(model.layers[2].r_max) - reach), 0.f),
                         frame};
    const Floats half_width = middles.max_turn * kTurnsPerRadian;
    for (int shift = -cuts.delta_frames; shift <= cuts.delta_frames; ++shift) {
      const Ring inner = ring_of(wanted, frame + shift, 0);
      const RingWindow window = bounded(rings.window(inner, middles.turns - half_width, middles.turns + half_width));
      share_out((window.size + (kBatch - 1)) >> kBatchBits, [&](Mask is_real, Ints owner, Ints number) {
        const RingWindow all = from_lane(window, owner);
        const Ints size = where(is_real, at_most(all.size - number * kBatch, kBatch), 0);
        try_batch(owner, from_lane(middles, owner), from_lane(inner, owner), {all.first + number * kBatch, size},
                  shift);
      });
    }
  }

 private:
  // So many neighbours among the inner hits share a window of outer ones.
  static constexpr int kBatchBits = 3, kBatch = 1 << kBatchBits;
  // A pile of clusters then costs a bounded time, and is refused.
  static constexpr int kMostHitsInWindow = 2048;
  static constexpr int kNotedAtOnce = 16;  // Outer hits.
  static constexpr float kTurnsPerRadian = 0.5f / kPi, kFarOff = 1e15f;

  struct Middle {
    Floats ux, uy, z, reach, turns;  // From the beam.
    Floats max_turn, near, far;      // The last two bound the way on to the third layer.
    Ints frame;

    O2FLOW_FN Floats along(const RingHitOf<Floats>& hit) const { return hit.x * ux + hit.y * uy - reach; }
    O2FLOW_FN Floats left(const RingHitOf<Floats>& hit) const { return hit.y * ux - hit.x * uy; }
  };

  struct Batch {
    Floats angles[kBatch], slopes[kBatch];
    Ints indices[kBatch];
  };

  const HitTable& table;
  const Rings& rings;
  const VertexerCuts& cuts;
  Straightest* const best;

  O2FLOW_FN Ring ring_of(Mask wanted, Ints frame, int layer) const {
    const int frames = int(table.frame_starts.size) - 1;
    const Grids grid = gather_alike(table.grids.data, clamped(frame, 0, frames - 1) * kGridsPerFrame + layer);
    const Ints first = gather(table.bins.data, grid.first_bin);
    const Ints end = gather(table.bins.data, grid.first_bin + grid.rows * grid.columns);
    return {first, where(wanted && frame >= 0 && frame < frames, end - first, 0)};
  }

  O2FLOW_FN RingWindow bounded(const RingWindow& window) {
    cut_short += count_lanes(window.size > kMostHitsInWindow);
    return {window.first, where(window.size > kMostHitsInWindow, 0, window.size)};
  }

  O2FLOW_FN void try_batch(Ints owner, const Middle& middle, const Ring& inner, const RingWindow& window, int shift) {
    Batch batch;
    const int most = greatest(window.size);
    O2FLOW_UNROLL
    for (int place = 0; place < kBatch; ++place) {
      batch.angles[place] = 0.f, batch.slopes[place] = kFarOff, batch.indices[place] = 0;
      if (place >= most) continue;
      const RingHitOf<Floats> hit = rings.at(place < window.size, inner, window.first + place);
      const Floats along = middle.along(hit), left = middle.left(hit), inverse = reciprocal(along);
      const Floats slope = (hit.z - middle.z) * inverse;
      const Mask is_pair = place < window.size && along < 0.f &&
                           magnitude(left) < middle.max_turn * (middle.reach + along) &&
                           magnitude(middle.z - slope * middle.reach) < cuts.max_z;
      batch.angles[place] = left * inverse, batch.slopes[place] = where(is_pair, slope, kFarOff);
      batch.indices[place] = hit.index;
    }
    if (cuts.max_pairs < kMostHitsInWindow * (2 * cuts.delta_frames + 1)) limit_pairs(owner, batch);
    Floats least = kFarOff, greatest_angle = -kFarOff;
    O2FLOW_UNROLL
    for (int place = 0; place < kBatch; ++place) {
      const Mask is_pair = batch.slopes[place] < kFarOff;
      least = where(is_pair, at_most(batch.angles[place], least), least);
      greatest_angle = where(is_pair, at_least(batch.angles[place], greatest_angle), greatest_angle);
      pairs += count_lanes(is_pair);
    }
    // No further to the right than this can a hit be that lies at such an angle.
    const Floats near = middle.near * reciprocal(middle.reach + middle.near);
    const Floats far = middle.far * reciprocal(middle.reach + middle.far);
    const auto least_turns = [&](Floats angle) {
      const Floats tangent = clamped(angle * where(angle < 0.f, far, near), -2.f, 0.5f);
      return where(angle < 0.f, tangent, tangent * (1.f - square(tangent) * (1.f / 3))) * kTurnsPerRadian;
    };
    const Floats low = middle.turns + least_turns(least - cuts.max_bend);
    const Floats high = middle.turns - least_turns(-greatest_angle - cuts.max_bend);
    for (int onward = -cuts.delta_frames; onward <= cuts.delta_frames; ++onward) {
      if (shift * onward < 0) continue;  // The three hits lie in at most two frames.
      const Ring outer = ring_of(least < kFarOff, middle.frame + onward, 2);
      confirm(owner, middle, batch, outer, bounded(rings.window(outer, low, high)));
    }
  }

  O2FLOW_FN void limit_pairs(Ints owner, Batch& batch) const {
    Ints count = 0, earlier = 0;
    O2FLOW_UNROLL
    for (const Floats& slope : batch.slopes) count += to_int(slope < kFarOff);
    in_turn(count > 0, owner, [&](Own own) { own.set(earlier, (best[own(owner)].pairs += own(count)) - own(count)); });
    O2FLOW_UNROLL
    for (Floats& slope : batch.slopes) {
      earlier += to_int(slope < kFarOff);
      slope = where(earlier > cuts.max_pairs, kFarOff, slope);
    }
  }

  O2FLOW_FN void confirm(Ints owner, const Middle& middle, const Batch& batch, const Ring& outer,
                         const RingWindow& window) const {
    const float max_bend = cuts.max_bend, max_tilt = cuts.max_tilt;
    Floats least = 1.f;
    Ints inner_index = -1, outer_index = -1;
    const int most = greatest(window.size);
    for (int first = 0; first < most; first += kNotedAtOnce) {
      Ints noted = 0;
      for (int place = first; place < at_most(first + kNotedAtOnce, most); ++place) {
        const RingHitOf<Floats> hit = rings.at(place < window.size, outer, window.first + place);
        const Floats slope = (hit.z - middle.z) * reciprocal(middle.along(hit));
        Mask agrees = false;
        O2FLOW_UNROLL
        for (const Floats& other : batch.slopes) agrees = agrees || magnitude(slope - other) < max_tilt;
        noted = where(agrees && place < window.size, noted | 1 << (place - first), noted);
      }
      for (; any_lane(noted != 0); noted &= noted - 1) {
        const RingHitOf<Floats> hit = rings.at(noted != 0, outer, window.first + first + lowest_bit(noted));
        const Floats along = middle.along(hit), inverse = reciprocal(along);
        const Floats angle = middle.left(hit) * inverse, slope = (hit.z - middle.z) * inverse;
        const Floats cosine2 = reciprocal(1.f + slope * slope);
        const Mask is_real = noted != 0 && along > middle.near && along < middle.far;
        O2FLOW_UNROLL
        for (int place = 0; place < kBatch; ++place) {
          const Floats bend = angle - batch.angles[place], tilt = slope - batch.slopes[place];
          const Floats kink2 = bend * bend + tilt * tilt * cosine2;
          const Ints index = batch.indices[place];
          const Mask wins_tie = index < inner_index || (index == inner_index && hit.index < outer_index);
          const Mask wins = is_real && magnitude(bend) < max_bend && magnitude(tilt) < max_tilt &&
                            (kink2 < least || (kink2 == least && wins_tie));
          least = where(wins, kink2, least);
          inner_index = where(wins, index, inner_index), outer_index = where(wins, hit.index, outer_index);
        }
      }
    }
    in_turn(inner_index >= 0, owner,
            [&](Own own) { best[own(owner)].offer(own(least), own(inner_index), own(outer_index)); });
  }
};

// Lists the hits that may have a line, in the frames that begin among the first so many hits. Of a frame's middle hits,
// a survey takes a sample. They then lie apart, with -1 between them, since each is work enough for many lanes.
O2FLOW_KERNEL(list_line_hits, Team team, const HitTable& table, const VertexerCuts& cuts,
              Span<const int> last_road_layers, int hits, Span<int> list, Span<int> count) {
  constexpr int kHitsPerLane = 512;
  if (table.hits_before(team.item) >= hits) return;
  const Run all = hits_with_lines(table, team.item, last_road_layers[team.item]);
  const int size = all.end - all.first;
  if (size == 0) return;
  const bool is_sampled = cuts.lines_per_root > 0.f && last_road_layers[team.item] == kNoRoads;
  const int stride = is_sampled ? int(square_root(float(size)) / cuts.lines_per_root) + 1 : 1;
  const int spacing = at_most(stride, 1 + size / kHitsPerLane), taken = (size - 1) / stride + 1;
  const int length = (taken - 1) * spacing + 1;
  int* const own = &list[team.sum(team.rank() == 0 ? atomic_add(count[0], length) : 0)];
  for (int place = team.rank(); spacing > 1 && place < length; place += team.size()) own[place] = -1;
  team.sync();
  for (int number = team.rank(); number < taken; number += team.size())
    own[number * spacing] = all.first + number * stride;
}

// All that lines are sought in (line_search.py).
struct LineSearch {
  HitTable table;
  Model model;
  VertexerCuts cuts;
  Span<const Beam> beams;
  Rings rings;
  RoadEnds road_ends;
  Span<const int> listed;
};

// Calls keep(index, line) for those listed hits of the run that have a line, among those that wants(index, frame)
// picks.
class LineSource {
 public:
  int pairs = 0, cut_short = 0, found = 0;

  template <class Wants, class Keep>
  O2FLOW_FN LineSource(Run run, const LineSearch& search, Straightest* best, Wants wants, Keep keep) {
    const HitTable& table = search.table;
    const VertexerCuts& cuts = search.cuts;
    const Beam beam = search.beams[0].widened(cuts.extra_sigma);
    const auto offer = [&](int index, const Line& line) {
      const bool is_good = line.vertex() == kFreeLine && magnitude(line.z) < cuts.max_z;
      if (is_good) keep(index, line);
      return int(is_good);
    };
    for (; run.first < run.end; run.first += lane_count()) {
      const Ints listed = load_items(search.listed.data, run), indices = at_least(listed, 0);
      const Ints frames = frame_of_grid(table.grid_number(indices));
      Ints is_searched = 0, has_line = 0;
      each_lane(listed >= 0 && run.first + lane_numbers() < run.end, [&](Own own) {
        const int index = own(indices);
        if (!wants(index, own(frames))) return;
        best[own.lane] = {1.f, -1, -1, 0};
        if (search.road_ends.last_layers[own(frames)] == kNoRoads) return own.set(is_searched, 1);
        own.set(has_line, offer(index, search.road_ends.line(table.sources[index].cluster, beam, search.model)));
      });
      if (any_lane(is_searched != 0)) {
        LineFinder finder(table, search.rings, cuts, best);
        finder.find(is_searched != 0, table.hit(indices), frames, search.model, beam);
        pairs += finder.pairs, cut_short += finder.cut_short;
        const StraightestOf<Floats> chosen = gather_where(is_searched != 0, best, lane_numbers());
        const Mask is_found = is_searched != 0 && chosen.inner >= 0;
        const Hits first = gather_where(is_found, table.hits.data, chosen.inner);
        const Hits last = gather_where(is_found, table.hits.data, chosen.outer);
        Lines lines = line_through(first, last, chosen.kink2, beam, search.model);
        if (cuts.sag_share > 0.f) lines.miss -= cuts.sag_share * sag_at(beam, lines, first, table.hit(indices), last);
        each_lane(is_found, [&](Own own) {
          const int earliest = at_most(own(chosen.inner), own(chosen.outer));
          Line line = own(lines);
          line.vertex_and_frame += cuts.delta_frames && table.sources[earliest].frame() < own(frames);
          own.set(has_line, offer(own(indices), line));
        });
      }
      found += count_lanes(has_line != 0);
    }
  }
};

// `counts` has the vertices so far of each frame. A second pass keeps the lines of those vertices.
O2FLOW_KERNEL_ON_LANES_BY(find_lines, 4, Run run, const LineSearch& search, Span<const int> counts, int is_second_pass,
                          Span<Line> lines, const Tally& tally) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  const auto wants = [&](int index, int frame) {
    if (is_second_pass && lines[index].vertex() >= 0) return false;
    lines[index] = Line::none();
    return counts[frame] <= search.cuts.max_earlier_vertices;
  };
  const LineSource source(run, search, best, wants, [&](int index, const Line& line) { lines[index] = line; });
  tally.add(run, kTracklets, source.pairs);
  tally.add(run, kCutShort, source.cut_short);
  tally.add(run, kLines, source.found);
}

O2FLOW_KERNEL_ON_LANES(survey_lines, Run run, const LineSearch& search, Span<Survey> surveys) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  LineSource(
      run, search, best, [](int, int) { return true; },
      [&](int, const Line& line) { surveys[0].add(line.ux, line.uy, line.miss / search.cuts.survey_bin_width); });
}

}  // namespace its
