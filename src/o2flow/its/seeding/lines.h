// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit. In a frame
// where those are blind or too busy, each line is the inner end of a road (road_ends.h), and belongs to its innermost
// hit.
#pragma once

#include "its/seeding/beam.h"
#include "its/kernels/search.h"
#include "its/kernels/tally.h"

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

  O2FLOW_FN bool samples(const HitTable& table, int index, int frame) const {
    const int stride = int(square_root(float(table.hits_on(frame, 1))) / lines_per_root) + 1;
    return (index - table.first_hit(table.grid(frame, 1))) % stride == 0;
  }
};

// By frame, the last layer whose hits may have a line from a road, or kNoRoads.
constexpr int kNoRoads = -1;

// Whether the hits of this layer may have a line.
template <class I>
O2FLOW_FN auto has_lines(I layer, I last_road_layer) {
  return layer <= last_road_layer || (layer == 1 && last_road_layer == kNoRoads);
}

struct alignas(16) Line {
  static constexpr short kFree = -1, kNone = -2;
  float ux, uy, slope;
  float miss;  // How far the beam lies to its left.
  float z;     // Where it passes the beam.
  float variance_miss, variance_z;
  short vertex;       // Its rank in the frame, or one of the constants.
  short frames_back;  // A line belongs to the earliest frame of its hits, which may be the one before the middle hit's.

  O2FLOW_FN static Line none() { return {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, kNone, 0}; }
};

template <class F>
struct Segment {
  F ux, uy, slope;
};

template <class F>
O2FLOW_FN Segment<F> segment_between(const HitOf<F>& inner, const HitOf<F>& outer) {
  const F dx = outer.x - inner.x, dy = outer.y - inner.y, inverse = 1.f / square_root(dx * dx + dy * dy);
  return {dx * inverse, dy * inverse, (outer.z - inner.z) * inverse};
}

// What the misalignment of two layers adds at `along` from the inner one, if the outer one lies at `length`.
O2FLOW_FN float extrapolated_variance(float inner, float outer, float along, float length) {
  return inner * square(1.f - along / length) + outer * square(along / length);
}

// The momentum is unknown, but a line that is kinked at its middle hit is likely soft, and so points less well.
O2FLOW_FN Line line_through(const Hit& inner, const Hit& outer, float kink2, const Beam& beam, const Model& model,
                            int frames_back) {
  constexpr float kLeastKink2 = 4e-6f;   // rad²; the hits' errors alone make so much.
  constexpr float kBendInflation = 4.f;  // Of the variance across the line, where the field bends it too.
  const Segment<float> way = segment_between(inner, outer);
  const float dx = beam.x - inner.x, dy = beam.y - inner.y, along = dx * way.ux + dy * way.uy;
  const float scattered = along * along * (kLeastKink2 + kink2), secant2 = 1.f + way.slope * way.slope;
  const Layer &first = model.layers[0], &third = model.layers[2];
  const float length = third.radius - first.radius;
  const float measured_y = extrapolated_variance(first.extra_variance_y, third.extra_variance_y, along, length);
  const float measured_z = extrapolated_variance(first.extra_variance_z, third.extra_variance_z, along, length);
  const float variance_miss = kBendInflation * scattered + measured_y, variance_z = scattered * secant2 + measured_z;
  const float miss = dy * way.ux - dx * way.uy, z = inner.z + way.slope * along;
  return {way.ux, way.uy, way.slope, miss, z, variance_miss, variance_z, Line::kFree, short(frames_back)};
}

// How far to the left of such a line the circle through its three hits passes the beam. A vertex averages this out
// over both charges, but the beam's histogram would have two peaks.
O2FLOW_FN float sag_at(const Beam& beam, const Line& line, const Hit& inner, const Hit& middle, const Hit& outer) {
  const auto along = [&](const Hit& hit) { return (beam.x - hit.x) * line.ux + (beam.y - hit.y) * line.uy; };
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
    return {helix.ux, helix.uy, helix.slope, arc.miss, helix.z, variance_miss, variance_z, Line::kFree, 0};
  }
};

// The straightest line so far through a middle hit, and the pairs that have been tried for it.
struct Straightest {
  float kink2;
  int inner, outer, pairs;

  O2FLOW_FN void offer(float its_kink2, int its_inner, int its_outer) {
    const bool wins_tie = its_inner != inner ? its_inner < inner : its_outer < outer;
    if (its_kink2 < kink2 || (its_kink2 == kink2 && wins_tie)) kink2 = its_kink2, inner = its_inner, outer = its_outer;
  }
};

// Each lane has a middle hit.
struct LineFinder {
  const HitTable& table;
  const Layer &first, &third;
  const VertexerCuts& cuts;
  const Beam beam;
  const Hits middles;
  const Ints middle_frames;
  Straightest* const best;
  const Floats middle_radii = square_root(square(middles.x) + square(middles.y));
  const int frames = int(table.frame_starts.size) - 1;
  int pairs = 0, cut_short = 0;

  O2FLOW_FN void find(Mask wanted) {
    // Shares of the first layer's radius, which keep the window finite for a beam that lies close to that layer.
    constexpr float kLeastHalfChord = 0.2f, kLeastClearance = 0.05f;
    const auto confirm_all = [&](Mask is_real, const Pair& pair) { confirm(is_real, pair); };
    const Floats mx = middles.x - beam.x, my = middles.y - beam.y, reach = square_root(mx * mx + my * my);
    const Floats ux = mx / reach, uy = my / reach, head_start = beam.x * ux + beam.y * uy;
    const Floats aside = magnitude(beam.x * uy - beam.y * ux);
    // From the middle of the chord that the way from the beam cuts out of a cylinder.
    const auto half_chord = [&](float radius) {
      return square_root(at_least(square(radius) - square(aside), square(kLeastHalfChord * radius)));
    };
    const Floats near = at_least(half_chord(first.r_min) - head_start, kLeastClearance * first.r_min);
    const Floats far = half_chord(first.r_max) - head_start, centre = 0.5f * (near + far);
    const Floats max_turn = cuts.max_turn + (beam.tolerance + cuts.extra_tolerance) * (1.f / centre - 1.f / reach);
    const Floats furthest_back = 1.f - near / reach;
    const Window inward{beam.x + ux * centre, beam.y + uy * centre,
                        max_turn * far / half_chord(first.r_max) + 0.5f * aside * (far - near) / square(first.r_min),
                        middles.z - furthest_back * at_least(middles.z + cuts.max_z, 0.f),
                        middles.z + furthest_back * at_least(cuts.max_z - middles.z, 0.f)};
    const Floats limit2 = square(max_turn * reach);
    Queue<Pair> queue;
    for (int shift = -cuts.delta_frames; shift <= cuts.delta_frames; ++shift) {
      const Grids grid = grid_of(middle_frames + shift, 0);
      const Mask exists = wanted && is_frame(middle_frames + shift);
      cut_short += search(table, exists, grid, first, inward, kMostHitsInRow, [&](const Visit& at) {
        const Floats ix = at.hit.x - beam.x, iy = at.hit.y - beam.y, turn = ix * at.owners(my) - iy * at.owners(mx);
        const Mask strays = square(turn) > at.owners(limit2) * (ix * ix + iy * iy);
        queue.push(at.is_real && !strays, {at.owner, at.index, shift}, confirm_all);
      });
    }
    queue.flush(confirm_all);
  }

 private:
  struct Pair {
    Ints owner, inner, shift;  // From the middle hit's frame to the inner one's.
  };

  O2FLOW_FN Mask is_frame(Ints frame) const { return frame >= 0 && frame < frames; }
  O2FLOW_FN Grids grid_of(Ints frame, int layer) const {
    return gather_alike(table.grids.data, clamped(frame, 0, frames - 1) * kGridsPerFrame + layer);
  }

  O2FLOW_SHARED_FN void confirm(Mask is_real, const Pair& pair) {
    constexpr float kSlantTerm = 0.6f;     // 1/cos is 1 + sin²/2, and a little more.
    constexpr float kDepthMargin = 0.01f;  // cm
    Ints earlier = cuts.max_pairs;
    in_turn(is_real, pair.owner, [&](Own own) { own.set(earlier, best[own(pair.owner)].pairs++); });
    is_real = earlier < cuts.max_pairs;
    pairs += count_lanes(is_real);
    const float max_bend = cuts.max_bend, max_tilt = cuts.max_tilt;
    const Hits middle = from_lane(middles, pair.owner);
    const Floats radius = from_lane(middle_radii, pair.owner);
    const Ints frame = from_lane(middle_frames, pair.owner);
    const Segment<Floats> ways = segment_between(table.hit(pair.inner), middle);
    const Floats sideways = magnitude(ways.ux * middle.y - ways.uy * middle.x) / radius;
    const Floats near = third.r_min - radius, far = (third.r_max - radius) * (1.f + kSlantTerm * square(sideways));
    const Floats centre = 0.5f * (near + far), depth = 0.5f * (far - near), z_centre = middle.z + ways.slope * centre;
    const Floats z_spread = magnitude(ways.slope) * (depth + kDepthMargin) + max_tilt * far;
    const Window outward{middle.x + ways.ux * centre, middle.y + ways.uy * centre,
                         (max_bend * far + sideways * depth) / third.r_min, z_centre - z_spread, z_centre + z_spread};
    for (int shift = -cuts.delta_frames; shift <= cuts.delta_frames; ++shift) {
      // The three hits lie in at most two frames.
      const Mask wanted = is_real && is_frame(frame + shift) && pair.shift * shift >= 0;
      const Grids grid = grid_of(frame + shift, 2);
      cut_short += search(table, wanted, grid, third, outward, kMostHitsInRowIfNested, [&](const Visit& at) {
        const Hits from = at.owners(middle);
        const Segment<Floats> way = at.owners(ways);
        const Floats dx = at.hit.x - from.x, dy = at.hit.y - from.y, along = dx * way.ux + dy * way.uy;
        const Floats bend = dy * way.ux - dx * way.uy, tilt = at.hit.z - from.z - way.slope * along;
        const Mask fits = at.is_real && magnitude(bend) < max_bend * along && magnitude(tilt) < max_tilt * along;
        if (!any_lane(fits)) return;
        const Floats kink2 = (bend * bend + tilt * tilt / (1.f + way.slope * way.slope)) / (along * along);
        const Ints owner = at.owners(pair.owner), inner = at.owners(pair.inner);
        in_turn(fits, owner, [&](Own own) { best[own(owner)].offer(own(kink2), own(inner), own(at.index)); });
      });
    }
  }
};

// Calls keep(index, line) for those hits of the run that have a line, among those that wants(index, frame) picks.
class LineSource {
 public:
  int pairs = 0, cut_short = 0, found = 0;

  template <class Wants, class Keep>
  O2FLOW_FN LineSource(Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts, const Beam& beam,
                       const RoadEnds& road_ends, Straightest* best, Wants wants, Keep keep) {
    const auto offer = [&](int index, const Line& line) {
      const bool is_good = line.vertex == Line::kFree && magnitude(line.z) < cuts.max_z;
      if (is_good) keep(index, line);
      return int(is_good);
    };
    for_each_item(run, [&](Mask is_real, Ints indices) {
      const Ints grid = table.grid_number(indices), frames = frame_of_grid(grid), layer = layer_of_grid(grid);
      const Mask may_have_line = is_real && has_lines(layer, gather(road_ends.last_layers.data, frames));
      if (!any_lane(may_have_line)) return;
      Ints is_searched = 0, has_line = 0;
      each_lane(may_have_line, [&](Own own) {
        const int index = own(indices);
        if (!wants(index, own(frames))) return;
        best[own.lane] = {1.f, -1, -1, 0};
        if (road_ends.last_layers[own(frames)] == kNoRoads) return own.set(is_searched, 1);
        own.set(has_line, offer(index, road_ends.line(table.sources[index].cluster, beam, model)));
      });
      if (any_lane(is_searched != 0)) {
        LineFinder finder{table, model.layers[0], model.layers[2], cuts, beam, table.hit(indices), frames, best};
        finder.find(is_searched != 0);
        each_lane(is_searched != 0, [&](Own own) {
          const auto [kink2, inner, outer, tried] = best[own.lane];
          if (inner < 0) return;
          const int frames_back = cuts.delta_frames && table.sources[at_most(inner, outer)].frame() < own(frames);
          const Hit &first = table.hits[inner], &middle = table.hits[own(indices)], &last = table.hits[outer];
          Line line = line_through(first, last, kink2, beam, model, frames_back);
          if (cuts.sag_share > 0.f) line.miss -= cuts.sag_share * sag_at(beam, line, first, middle, last);
          own.set(has_line, offer(own(indices), line));
        });
        pairs += finder.pairs, cut_short += finder.cut_short;
      }
      found += count_lanes(has_line != 0);
    });
  }
};

// `counts` has the vertices so far of each frame. A second pass keeps the lines of those vertices.
O2FLOW_KERNEL_ON_LANES(find_lines, Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts,
                       Span<const Beam> beams, const RoadEnds& road_ends, Span<const int> counts, int is_second_pass,
                       Span<Line> lines, const Tally& tally) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  const auto wants = [&](int index, int frame) {
    if (is_second_pass && lines[index].vertex >= 0) return false;
    lines[index] = Line::none();
    return counts[frame] <= cuts.max_earlier_vertices;
  };
  const LineSource source(run, table, model, cuts, beams[0].widened(cuts.extra_sigma), road_ends, best, wants,
                          [&](int index, const Line& line) { lines[index] = line; });
  tally.add(run, kTracklets, source.pairs);
  tally.add(run, kCutShort, source.cut_short);
  tally.add(run, kLines, source.found);
}

// Takes the frames that begin among the first so many hits.
O2FLOW_KERNEL_ON_LANES(survey_lines, Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts,
                       Span<const Beam> beams, const RoadEnds& road_ends, int hits, Span<Survey> surveys) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  if (table.hits_before(table.sources[run.first].frame()) >= hits) return;
  const auto wants = [&](int index, int frame) {
    if (table.hits_before(frame) >= hits) return false;
    return road_ends.last_layers[frame] != kNoRoads || cuts.samples(table, index, frame);
  };
  LineSource(run, table, model, cuts, beams[0], road_ends, best, wants,
             [&](int, const Line& line) { surveys[0].add(line.ux, line.uy, line.miss / cuts.survey_bin_width); });
}

}  // namespace its
