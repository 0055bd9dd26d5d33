// The lines of a frame that no vertex has taken yet. A team keeps a list of them, since most hits have no line, and the
// first vertex takes most of the others.
#pragma once

#include "its/seeding/line.h"

namespace its {

// The list has no fixed order.
class FreeLines {
 public:
  // `lists` has room for twice the hits of the frames that the lines may lie in.
  O2FLOW_FN FreeLines(Team team, const HitTable& table, Span<Line> lines, Span<const int> last_road_layers,
                      int frames_ahead, Span<int> lists, int& counter)
      : team(team),
        table(table),
        lines(lines),
        last_road_layers(last_road_layers),
        frames_ahead(frames_ahead),
        list(lists.data),
        spare(lists.data + lists.size / 2),
        counter(counter) {
    relist([&] { in_order(team.rank(), team.size(), [&](int index) { keep(index); }); });
  }

  // Calls visit(index) for every so many of the table's, whether they are listed or not.
  template <class Visit>
  O2FLOW_FN void in_order(int rank, int ranks, Visit visit) const {
    for (int ahead = 0; ahead <= frames_ahead; ++ahead) {
      const auto [first, end] = hits_with_lines(table, team.item + ahead, last_road_layers[team.item + ahead]);
      for (int index = first + rank; index < end; index += ranks) {
        if (lines[index].vertex_and_frame == 2 * kFreeLine + ahead) visit(index);
      }
    }
  }

  // Calls visit(is_real, index, line) for this thread's share, in step with its other lanes.
  template <class Visit>
  O2FLOW_FN void each(Visit visit) const {
    for (Run places = team.share({0, count}); places.first < places.end;) {
      Ints indices[kLoadsInFlight];
      Lines loaded[kLoadsInFlight];
      O2FLOW_UNROLL
      for (int next = 0; next < kLoadsInFlight; ++next) {
        indices[next] = gather(list, at_most(places.first + next * lane_count() + lane_numbers(), places.end - 1));
        loaded[next] = gather(lines.data, indices[next]);
      }
      O2FLOW_UNROLL
      for (int next = 0; next < kLoadsInFlight; ++next, places.first += lane_count()) {
        if (places.first < places.end) visit(places.first + lane_numbers() < places.end, indices[next], loaded[next]);
      }
    }
  }

  // Gives those that takes(is_real, line) picks to the vertex of this rank.
  template <class Takes>
  O2FLOW_FN void retire(int rank, Takes takes) {
    relist([&] {
      each([&](Mask is_real, Ints index, const Lines& line) {
        const Mask is_taken = takes(is_real, line);
        each_lane(is_taken, [&](Own own) { lines[own(index)].set_vertex(rank); });
        each_lane(is_real && !is_taken, [&](Own own) { keep(own(index)); });
      });
    });
  }

 private:
  const Team team;
  const HitTable& table;
  const Span<Line> lines;
  const Span<const int> last_road_layers;
  const int frames_ahead;
  int *list, *spare, &counter, count = 0;

  O2FLOW_FN void keep(int index) const { spare[team.add(counter, 1)] = index; }

  template <class Fill>
  O2FLOW_FN void relist(Fill fill) {
    team.sync();
    if (team.rank() == 0) counter = 0;
    team.sync();
    fill();
    team.sync();
    int* const filled = spare;
    spare = list, list = filled, count = counter;
  }
};

}  // namespace its
