// A line as the vertexer takes it, and the two kinds that there are: through three hits, or the inner end of a road.
#pragma once

#include "its/kernels/hit_table.h"
#include "its/seeding/beam.h"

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

}  // namespace its
