// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit.
#pragma once

#include "its/kernels/hit_table.h"
#include "its/kernels/tally.h"

// settings.py describes the members.
struct VertexerCuts {
  float phi_cut, tan_lambda_cut, pair_cut, max_z, cluster_cut, low_multiplicity_distance, max_beam_distance;
  float extra_sigma;  // Of a collision about the beam.
  int contributors_cut, min_contributors, max_pairs, delta_frames;
  int max_lines;             // Per frame. A frame with more middle hits is sampled evenly.
  int max_earlier_vertices;  // A second pass searches only the frames with so few.
};

// Where collisions are looked for.
struct Beam {
  float x, y;
  float sigma;      // Of a collision about (x, y).
  float tolerance;  // How much wider than the cuts to search, since the beam may be this far off.

  O2FLOW_FN Beam widened(float extra_sigma) const {
    return {x, y, at_least(sigma, extra_sigma), at_least(tolerance, extra_sigma)};
  }
};

struct alignas(16) Line {
  static constexpr short kFree = -1, kNone = -2;
  float ux, uy, slope;
  float miss;  // How far the beam lies to its left.
  float z;     // Where it passes the beam.
  float variance_miss, variance_z;
  short vertex;       // Its rank in the frame, or one of the constants.
  short frames_back;  // A line belongs to the earliest frame of its hits, which may be the one before the middle hit's.
};
O2FLOW_RECORD(Line)

// No particle that can cross the detector bends or scatters more, so looser cuts would add only chance lines.
constexpr float kWidestTurn = 0.03f, kWidestKink = 0.05f;

struct Segment {
  float ux, uy, slope;
};

O2FLOW_FN Segment segment_between(const Hit& inner, const Hit& outer) {
  const float dx = outer.x - inner.x, dy = outer.y - inner.y, inverse = 1.f / square_root(dx * dx + dy * dy);
  return {dx * inverse, dy * inverse, (outer.z - inner.z) * inverse};
}

// The momentum is unknown, but a line that is kinked at its middle hit is likely soft, and so points less well.
O2FLOW_FN Line line_through(const Hit& inner, const Hit& outer, float kink2, const Beam& beam, int frames_back) {
  const Segment way = segment_between(inner, outer);
  const float dx = beam.x - inner.x, dy = beam.y - inner.y, along = dx * way.ux + dy * way.uy;
  const float scattered = along * along * (4e-6f + kink2), secant2 = 1.f + way.slope * way.slope;
  return {way.ux,          way.uy,              way.slope,   dy * way.ux - dx * way.uy, inner.z + way.slope * along,
          4.f * scattered, scattered * secant2, Line::kFree, short(frames_back)};
}

// The straightest line through one middle hit.
class LineFinder {
 public:
  Budget budget;
  float least_kink2 = 1.f;
  int best_inner = -1, best_outer = -1, pairs = 0;

  O2FLOW_FN LineFinder(const HitTable& table, const Model& model, const VertexerCuts& cuts, const Beam& beam, int index)
      : table(table), first(model.layers[0]), third(model.layers[2]), cuts(cuts), beam(beam), middle(table.hits[index]),
        radius(square_root(middle.x * middle.x + middle.y * middle.y)) {}

  // The inner hit is from `frame`, and the outer one from a range of frames.
  O2FLOW_FN void search(int frame, int first_outer_frame, int last_outer_frame) {
    const float mx = middle.x - beam.x, my = middle.y - beam.y, reach = square_root(mx * mx + my * my);
    const float off_axis = magnitude(beam.x) + magnitude(beam.y);
    const float max_turn = at_most(cuts.phi_cut, kWidestTurn) + beam.tolerance * (1.f / first.radius - 1.f / reach);
    const float back = (radius - first.radius) / reach, furthest_back = (radius - first.r_min) / reach;
    const Window inward{middle.x - mx * back, middle.y - my * back,
                        max_turn + off_axis * (first.half_thickness() + max_turn) / square(first.r_min),
                        middle.z - furthest_back * at_least(middle.z + cuts.max_z, 0.f),
                        middle.z + furthest_back * at_least(cuts.max_z - middle.z, 0.f)};
    table.search(table.grid(frame, 0), first, inward, budget, [&](int index, const Hit& inner) {
      const float ix = inner.x - beam.x, iy = inner.y - beam.y;
      if (square(ix * my - iy * mx) > square(max_turn * reach) * (ix * ix + iy * iy) || pairs == cuts.max_pairs) return;
      ++pairs;
      for (int outer = first_outer_frame; outer <= last_outer_frame; ++outer) confirm(index, inner, outer);
    });
  }

 private:
  const HitTable& table;
  const Layer &first, &third;
  const VertexerCuts& cuts;
  const Beam beam;
  const Hit middle;
  const float radius;

  O2FLOW_FN void confirm(int inner_index, const Hit& inner, int frame) {
    const float max_bend = at_most(cuts.phi_cut, kWidestKink), max_tilt = at_most(cuts.tan_lambda_cut, kWidestKink);
    const Segment way = segment_between(inner, middle);
    const float near = third.r_min - radius, far = third.r_max - radius, centre = 0.5f * (near + far);
    const float sideways = magnitude(way.ux * middle.y - way.uy * middle.x) / radius;
    const float z_centre = middle.z + way.slope * centre;
    const float z_spread = magnitude(way.slope) * (third.half_thickness() + 0.01f) + max_tilt * far;
    const Window outward{middle.x + way.ux * centre, middle.y + way.uy * centre,
                         (max_bend * far + sideways * third.half_thickness()) / third.r_min, z_centre - z_spread,
                         z_centre + z_spread};
    table.search(table.grid(frame, 2), third, outward, budget, [&](int outer_index, const Hit& outer) {
      const float dx = outer.x - middle.x, dy = outer.y - middle.y, along = dx * way.ux + dy * way.uy;
      const float bend = dy * way.ux - dx * way.uy, tilt = outer.z - middle.z - way.slope * along;
      if (!((magnitude(bend) < max_bend * along) & (magnitude(tilt) < max_tilt * along))) return;
      const float kink2 = (bend * bend + tilt * tilt / (1.f + way.slope * way.slope)) / (along * along);
      if (kink2 >= least_kink2) return;
      least_kink2 = kink2;
      best_inner = inner_index;
      best_outer = outer_index;
    });
  }
};

// `counts` has the vertices so far of each frame that is searched. A second pass keeps the lines of those vertices.
O2FLOW_KERNEL(find_lines, int index, const HitTable& table, const Model& model, const VertexerCuts& cuts,
              Span<const Beam> beams, Span<const int> counts, int is_second_pass, Span<Line> lines,
              const Tally& tally) {
  const Source source = table.sources[index];
  const int frame = source.frame();
  if (source.layer() != 1 || frame >= counts.size || (is_second_pass && lines[index].vertex >= 0)) return;
  lines[index] = {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, Line::kNone, 0};
  const Grid own = table.grid(frame, 1);
  const int stride = (table.end_hit(own) - table.first_hit(own) - 1) / cuts.max_lines + 1;
  if ((index - table.first_hit(own)) % stride != 0 || counts[frame] > cuts.max_earlier_vertices) return;

  const Beam beam = beams[0].widened(cuts.extra_sigma);
  LineFinder finder(table, model, cuts, beam, index);
  const int earliest = at_least(frame - cuts.delta_frames, 0);
  const int latest = at_most(frame + cuts.delta_frames, int(counts.size) - 1);
  for (int inner = earliest; inner <= latest; ++inner) {
    finder.search(inner, inner > frame ? frame : earliest, inner < frame ? frame : latest);
  }
  tally.add(index, kTracklets, finder.pairs);
  tally.add(index, kCutShort, finder.budget.exceeded());
  if (finder.best_inner < 0) return;
  const int frames_back =
      cuts.delta_frames && table.sources[at_most(finder.best_inner, finder.best_outer)].frame() < frame;
  const Line line =
      line_through(table.hits[finder.best_inner], table.hits[finder.best_outer], finder.least_kink2, beam, frames_back);
  if (!(magnitude(line.z) < cuts.max_z)) return;
  lines[index] = line;
  tally.add(index, kLines, 1);
}
