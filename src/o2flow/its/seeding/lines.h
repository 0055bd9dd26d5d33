// The vertexer's first step: straight lines through the three innermost layers, at most one per middle hit. In a frame
// where those are blind or too busy, each line is the inner end of a road (road_ends.h), and belongs to its innermost
// hit.
#pragma once

#include "its/kernels/tally.h"
#include "its/seeding/line_finder.h"

namespace its {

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
