// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit.
#pragma once

#include "its/kernels/hit_table.h"
#include "its/kernels/tally.h"

struct VertexerCuts {
  float phi_cut, tan_lambda_cut, max_z, cluster_cut, low_multiplicity_distance;
  int contributors_cut;
  int max_lines;  // Per frame. A frame with more middle hits is sampled evenly.
};

// Where collisions are looked for.
struct Beam {
  float x, y;
  float sigma;      // Of a collision about (x, y).
  float tolerance;  // How much wider than the cuts to search, since the beam may be this far off.
};

struct alignas(16) Line {
  float ux, uy, slope;
  float miss;  // How far the beam lies to its left.
  float z;     // Where it passes the beam.
  float variance_miss, variance_z;
  int is_free;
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
O2FLOW_FN Line line_through(const Hit& inner, const Hit& outer, float kink2, const Beam& beam) {
  const Segment way = segment_between(inner, outer);
  const float dx = beam.x - inner.x, dy = beam.y - inner.y, along = dx * way.ux + dy * way.uy;
  const float scattered = along * along * (4e-6f + kink2), secant2 = 1.f + way.slope * way.slope;
  return {way.ux,          way.uy, way.slope, dy * way.ux - dx * way.uy, inner.z + way.slope * along, 4.f * scattered,
          scattered * secant2, 1};
}

O2FLOW_KERNEL(find_lines, int index, const HitTable& table, const Model& model, const VertexerCuts& cuts,
              Span<const Beam> beams, Span<Line> lines, const Tally& tally) {
  const Source source = table.sources[index];
  if (source.layer() != 1) return;
  lines[index] = {};
  const Grid own = table.grid(source.frame(), 1);
  const int stride = (table.end_hit(own) - table.first_hit(own) - 1) / cuts.max_lines + 1;
  if ((index - table.first_hit(own)) % stride != 0) return;

  const Layer &first = model.layers[0], &third = model.layers[2];
  const Grid first_grid = table.grid(source.frame(), 0), third_grid = table.grid(source.frame(), 2);
  const Beam beam = beams[0];
  const Hit middle = table.hits[index];
  const float mx = middle.x - beam.x, my = middle.y - beam.y, reach = square_root(mx * mx + my * my);
  const float radius = square_root(middle.x * middle.x + middle.y * middle.y);
  const float off_axis = magnitude(beam.x) + magnitude(beam.y);
  const float max_turn = at_most(cuts.phi_cut, kWidestTurn) + beam.tolerance * (1.f / first.radius - 1.f / reach);
  const float max_bend = at_most(cuts.phi_cut, kWidestKink), max_tilt = at_most(cuts.tan_lambda_cut, kWidestKink);

  const float back = (radius - first.radius) / reach, furthest_back = (radius - first.r_min) / reach;
  const Window inward{middle.x - mx * back, middle.y - my * back,
                      max_turn + off_axis * (first.half_thickness() + max_turn) / square(first.r_min),
                      middle.z - furthest_back * at_least(middle.z + cuts.max_z, 0.f),
                      middle.z + furthest_back * at_least(cuts.max_z - middle.z, 0.f)};
  Budget budget;
  float least_kink2 = 1.f;
  int best_inner = -1, best_outer = -1, pairs = 0;
  table.search(first_grid, first, inward, budget, [&](int inner_index, const Hit& inner) {
    const float ix = inner.x - beam.x, iy = inner.y - beam.y;
    if (square(ix * my - iy * mx) > square(max_turn * reach) * (ix * ix + iy * iy)) return;
    ++pairs;
    const Segment way = segment_between(inner, middle);
    const float near = third.r_min - radius, far = third.r_max - radius, centre = 0.5f * (near + far);
    const float sideways = magnitude(way.ux * middle.y - way.uy * middle.x) / radius;
    const float z_centre = middle.z + way.slope * centre;
    const float z_spread = magnitude(way.slope) * (third.half_thickness() + 0.01f) + max_tilt * far;
    const Window outward{middle.x + way.ux * centre, middle.y + way.uy * centre,
                         (max_bend * far + sideways * third.half_thickness()) / third.r_min, z_centre - z_spread,
                         z_centre + z_spread};
    table.search(third_grid, third, outward, budget, [&](int outer_index, const Hit& outer) {
      const float dx = outer.x - middle.x, dy = outer.y - middle.y, along = dx * way.ux + dy * way.uy;
      const float bend = dy * way.ux - dx * way.uy, tilt = outer.z - middle.z - way.slope * along;
      if (!((magnitude(bend) < max_bend * along) & (magnitude(tilt) < max_tilt * along))) return;
      const float kink2 = (bend * bend + tilt * tilt / (1.f + way.slope * way.slope)) / (along * along);
      if (kink2 >= least_kink2) return;
      least_kink2 = kink2;
      best_inner = inner_index;
      best_outer = outer_index;
    });
  });
  tally.add(index, kTracklets, pairs);
  tally.add(index, kCutShort, budget.exceeded());
  if (best_inner < 0) return;
  const Line line = line_through(table.hits[best_inner], table.hits[best_outer], least_kink2, beam);
  if (!(magnitude(line.z) < cuts.max_z)) return;
  lines[index] = line;
  tally.add(index, kLines, 1);
}
