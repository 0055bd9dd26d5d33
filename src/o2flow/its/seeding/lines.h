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
    const Floats x = hit.x - beam.x, y = hit.y - beam.y, reach = square_root(x * x + y * y);
    const Floats ux = x / reach, uy = y / reach;
    const Floats head_start = beam.x * ux + beam.y * uy, aside = beam.x * uy - beam.y * ux;
    const auto way_to = [&](float radius) {
      const Floats half_chord = square_root(at_least(square(radius) - square(aside), square(kLeastHalfChord * radius)));
      return at_least(half_chord - head_start, kLeastClearance * radius);
    };
    const Floats inverse_parallax = magnitude(1.f / way_to(model.layers[0].radius) - 1.f / reach);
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
      const Floats along = middle.along(hit), left = middle.left(hit), inverse = 1.f / along;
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
    const Floats near = middle.near / (middle.reach + middle.near), far = middle.far / (middle.reach + middle.far);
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
        const Floats slope = (hit.z - middle.z) * (1.f / middle.along(hit));
        Mask agrees = false;
        O2FLOW_UNROLL
        for (const Floats& other : batch.slopes) agrees = agrees || magnitude(slope - other) < max_tilt;
        noted = where(agrees && place < window.size, noted | 1 << (place - first), noted);
      }
      for (; any_lane(noted != 0); noted &= noted - 1) {
        const RingHitOf<Floats> hit = rings.at(noted != 0, outer, window.first + first + lowest_bit(noted));
        const Floats along = middle.along(hit), inverse = 1.f / along;
        const Floats angle = middle.left(hit) * inverse, slope = (hit.z - middle.z) * inverse;
        const Floats cosine2 = 1.f / (1.f + slope * slope);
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

// Calls keep(index, line) for those hits of the run that have a line, among those that wants(index, frame) picks.
class LineSource {
 public:
  int pairs = 0, cut_short = 0, found = 0;

  template <class Wants, class Keep>
  O2FLOW_FN LineSource(Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts, const Beam& beam,
                       const Rings& rings, const RoadEnds& road_ends, Straightest* best, Wants wants, Keep keep) {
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
        LineFinder finder(table, rings, cuts, best);
        finder.find(is_searched != 0, table.hit(indices), frames, model, beam);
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
                       Span<const Beam> beams, const Rings& rings, const RoadEnds& road_ends, Span<const int> counts,
                       int is_second_pass, Span<Line> lines, const Tally& tally) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  const auto wants = [&](int index, int frame) {
    if (is_second_pass && lines[index].vertex >= 0) return false;
    lines[index] = Line::none();
    return counts[frame] <= cuts.max_earlier_vertices;
  };
  const LineSource source(run, table, model, cuts, beams[0].widened(cuts.extra_sigma), rings, road_ends, best, wants,
                          [&](int index, const Line& line) { lines[index] = line; });
  tally.add(run, kTracklets, source.pairs);
  tally.add(run, kCutShort, source.cut_short);
  tally.add(run, kLines, source.found);
}

// Takes the frames that begin among the first so many hits.
O2FLOW_KERNEL_ON_LANES(survey_lines, Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts,
                       Span<const Beam> beams, const Rings& rings, const RoadEnds& road_ends, int hits,
                       Span<Survey> surveys) {
  O2FLOW_LANES_LOCAL(Straightest, best);
  if (table.hits_before(table.sources[run.first].frame()) >= hits) return;
  const auto wants = [&](int index, int frame) {
    if (table.hits_before(frame) >= hits) return false;
    return road_ends.last_layers[frame] != kNoRoads || cuts.samples(table, index, frame);
  };
  LineSource(run, table, model, cuts, beams[0], rings, road_ends, best, wants,
             [&](int, const Line& line) { surveys[0].add(line.ux, line.uy, line.miss / cuts.survey_bin_width); });
}

}  // namespace its
