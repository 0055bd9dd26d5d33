// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit.
#pragma once

#include "its/kernels/search.h"
#include "its/kernels/tally.h"

// settings.py describes the members.
struct VertexerCuts {
  float phi_cut, tan_lambda_cut, pair_cut, max_z, cluster_cut, low_multiplicity_distance, max_beam_distance;
  float extra_sigma;  // Of a collision about the beam.
  int contributors_cut, min_contributors, max_pairs, delta_frames;
  int max_lines;             // Per frame. A frame with more middle hits is sampled evenly.
  int max_earlier_hits;      // Frames that begin later are left out.
  int max_earlier_vertices;  // A second pass searches only the frames with so few.

  O2FLOW_FN bool leaves_out(const HitTable& table, int frame) const {
    return table.first_hit(table.grid(frame, 0)) > max_earlier_hits;
  }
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

template <class F>
struct Segment {
  F ux, uy, slope;
};

template <class F>
O2FLOW_FN Segment<F> segment_between(const HitOf<F>& inner, const HitOf<F>& outer) {
  const F dx = outer.x - inner.x, dy = outer.y - inner.y, inverse = 1.f / square_root(dx * dx + dy * dy);
  return {dx * inverse, dy * inverse, (outer.z - inner.z) * inverse};
}

// The momentum is unknown, but a line that is kinked at its middle hit is likely soft, and so points less well.
O2FLOW_FN Line line_through(const Hit& inner, const Hit& outer, float kink2, const Beam& beam, int frames_back) {
  const Segment<float> way = segment_between(inner, outer);
  const float dx = beam.x - inner.x, dy = beam.y - inner.y, along = dx * way.ux + dy * way.uy;
  const float scattered = along * along * (4e-6f + kink2), secant2 = 1.f + way.slope * way.slope;
  return {way.ux,          way.uy,              way.slope,   dy * way.ux - dx * way.uy, inner.z + way.slope * along,
          4.f * scattered, scattered * secant2, Line::kFree, short(frames_back)};
}

// The straightest line so far through a middle hit, and the pairs that have been tried for it.
struct Straightest {
  float kink2;
  int inner, outer, pairs;

  O2FLOW_FN void offer(float its_kink2, int its_inner, int its_outer) {
    const bool wins_tie = its_inner != inner ? its_inner < inner : its_outer < outer;
    if (its_kink2 < kink2 || (its_kink2 == kink2 && wins_tie)) kink2 = its_kink2, inner = its_inner, outer = its_outer;
  }
};
using StraightestByLane = Straightest[kMostLanes];

// Each lane has a middle hit.
class LineFinder {
 public:
  int pairs = 0, cut_short = 0;

  O2FLOW_FN LineFinder(const HitTable& table, const Model& model, const VertexerCuts& cuts, const Beam& beam,
                       int frames, Ints index, Ints frame, Straightest* best)
      : table(table), first(model.layers[0]), third(model.layers[2]), cuts(cuts), beam(beam), frames(frames),
        middles{table.hit(index), 0.f, frame}, best(best) {
    middles.radius = square_root(square(middles.hit.x) + square(middles.hit.y));
  }

  O2FLOW_FN void find(Mask wanted) {
    const auto confirm_all = [&](Mask is_real, const Pair& pair) { confirm(is_real, pair); };
    const Hits& middle = middles.hit;
    const Floats mx = middle.x - beam.x, my = middle.y - beam.y, reach = square_root(mx * mx + my * my);
    const float off_axis = magnitude(beam.x) + magnitude(beam.y);
    const Floats max_turn = at_most(cuts.phi_cut, kWidestTurn) + beam.tolerance * (1.f / first.radius - 1.f / reach);
    const Floats back = (middles.radius - first.radius) / reach, furthest_back = (middles.radius - first.r_min) / reach;
    const Window inward{middle.x - mx * back, middle.y - my * back,
                        max_turn + off_axis * (first.half_thickness() + max_turn) / square(first.r_min),
                        middle.z - furthest_back * at_least(middle.z + cuts.max_z, 0.f),
                        middle.z + furthest_back * at_least(cuts.max_z - middle.z, 0.f)};
    const Floats limit2 = square(max_turn * reach);
    Queue<Pair> queue;
    for (int shift = -cuts.delta_frames; shift <= cuts.delta_frames; ++shift) {
      const Grids grid = grid_of(middles.frame + shift, 0);
      const Mask exists = wanted && is_frame(middles.frame + shift);
      cut_short += search(table, exists, grid, first, inward, kMostHitsInRow, [&](const Visit& at) {
        const Floats ix = at.hit.x - beam.x, iy = at.hit.y - beam.y, turn = ix * at.owners(my) - iy * at.owners(mx);
        const Mask strays = square(turn) > at.owners(limit2) * (ix * ix + iy * iy);
        queue.push(at.is_real && !strays, {at.owner, at.index, shift}, confirm_all);
      });
    }
    queue.flush(confirm_all);
  }

 private:
  struct Middle {
    Hits hit;
    Floats radius;
    Ints frame;
  };
  struct Pair {
    Ints owner, inner, shift;  // From the middle hit's frame to the inner one's.
  };

  const HitTable& table;
  const Layer &first, &third;
  const VertexerCuts& cuts;
  const Beam beam;
  const int frames;
  Middle middles;
  Straightest* const best;

  O2FLOW_FN Mask is_frame(Ints frame) const { return frame >= 0 && frame < frames; }
  O2FLOW_FN Grids grid_of(Ints frame, int layer) const {
    return gather_alike(table.grids.data, clamped(frame, 0, frames - 1) * kGridsPerFrame + layer);
  }

  O2FLOW_SHARED_FN void confirm(Mask is_real, const Pair& pair) {
    Ints earlier = cuts.max_pairs;
    in_turn(is_real, pair.owner, [&](Own own) { own.set(earlier, best[own(pair.owner)].pairs++); });
    is_real = earlier < cuts.max_pairs;
    pairs += count_lanes(is_real);
    const float max_bend = at_most(cuts.phi_cut, kWidestKink), max_tilt = at_most(cuts.tan_lambda_cut, kWidestKink);
    const Hits middle = from_lane(middles.hit, pair.owner);
    const Floats radius = from_lane(middles.radius, pair.owner);
    const Ints frame = from_lane(middles.frame, pair.owner);
    const Segment<Floats> ways = segment_between(table.hit(pair.inner), middle);
    const Floats near = third.r_min - radius, far = third.r_max - radius, centre = 0.5f * (near + far);
    const Floats sideways = magnitude(ways.ux * middle.y - ways.uy * middle.x) / radius;
    const Floats z_centre = middle.z + ways.slope * centre;
    const Floats z_spread = magnitude(ways.slope) * (third.half_thickness() + 0.01f) + max_tilt * far;
    const Window outward{middle.x + ways.ux * centre, middle.y + ways.uy * centre,
                         (max_bend * far + sideways * third.half_thickness()) / third.r_min, z_centre - z_spread,
                         z_centre + z_spread};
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

// `counts` has the vertices so far of each frame. A second pass keeps the lines of those vertices.
O2FLOW_KERNEL_ON_LANES(find_lines, Run run, const HitTable& table, const Model& model, const VertexerCuts& cuts,
                       Span<const Beam> beams, Span<const int> counts, int is_second_pass, Span<Line> lines,
                       const Tally& tally) {
  O2FLOW_LANES_LOCAL(StraightestByLane, best);
  if (cuts.leaves_out(table, table.sources[run.first].frame())) return;
  const Beam beam = beams[0].widened(cuts.extra_sigma);
  int pairs = 0, cut_short = 0, found = 0;
  for_each_item(run, [&](Mask is_real, Ints indices) {
    const Ints grid = table.grid_number(indices), frames = frame_of_grid(grid);
    const Mask is_middle = is_real && layer_of_grid(grid) == 1;
    if (!any_lane(is_middle)) return;
    Ints is_searched = 0, has_line = 0;
    each_lane(is_middle, [&](Own own) {
      const int index = own(indices), frame = own(frames);
      if (cuts.leaves_out(table, frame) || (is_second_pass && lines[index].vertex >= 0)) return;
      lines[index] = {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, Line::kNone, 0};
      best[own.lane] = {1.f, -1, -1, 0};
      const Grid middles = table.grid(frame, 1);
      const int first = table.first_hit(middles), stride = (table.end_hit(middles) - first - 1) / cuts.max_lines + 1;
      own.set(is_searched, int((index - first) % stride == 0 && counts[frame] <= cuts.max_earlier_vertices));
    });
    if (!any_lane(is_searched != 0)) return;

    LineFinder finder(table, model, cuts, beam, int(counts.size), indices, frames, best);
    finder.find(is_searched != 0);
    each_lane(is_searched != 0, [&](Own own) {
      const auto [kink2, inner, outer, tried] = best[own.lane];
      if (inner < 0) return;
      const int frames_back = cuts.delta_frames && table.sources[at_most(inner, outer)].frame() < own(frames);
      const Line line = line_through(table.hits[inner], table.hits[outer], kink2, beam, frames_back);
      if (!(magnitude(line.z) < cuts.max_z)) return;
      lines[own(indices)] = line;
      own.set(has_line, 1);
    });
    pairs += finder.pairs, cut_short += finder.cut_short, found += count_lanes(has_line != 0);
  });
  tally.add(run, kTracklets, pairs);
  tally.add(run, kCutShort, cut_short);
  tally.add(run, kLines, found);
}
