// The hits of layers 0 and 2 in order of their azimuth about the beam. Before any vertex is known, a line may have any
// slope, and the hits that it may begin or end on then lie side by side.
#pragma once

#include "compute/kernels/scan.h"
#include "compute/kernels/sort.h"
#include "its/kernels/hit_table.h"
#include "its/seeding/beam.h"

namespace its {

constexpr int kRingsPerFrame = 2, kMostRingColumns = 4096;

// Its x and y are taken from the beam.
template <class F>
struct alignas(16) alignas(F) RingHitOf {
  F x, y, z;
  IntLike<F> index;  // In the table.
};
using RingHit = RingHitOf<float>;

// The greatest power of two that is no more than the hits, so that a ring's columns fit where its hits lie.
template <class I>
O2FLOW_FN I ring_columns(I hits) {
  return to_int(float_of(bits_of(to_float(at_most(hits, I(kMostRingColumns)))) & 0x7f800000));
}

// One in each lane.
struct Ring {
  Ints first, size;
};

// The hits of a ring from `first` on, which may wrap round.
struct RingWindow {
  Ints first, size;
};

// Both arrays are laid out like the table's hits.
struct Rings {
  Span<RingHit> hits;
  Span<int> column_starts;  // Counted from the ring's first hit.

  // With every hit whose azimuth lies between so many turns, which are from -1 to 2.
  O2FLOW_FN RingWindow window(const Ring& ring, Floats low, Floats high) const {
    constexpr float kTurnsMargin = 1e-5f;  // For the error of turns_of.
    const Ints columns = ring_columns(at_least(ring.size, 1));
    const Ints first = to_int(clamped(low + (1.f - kTurnsMargin), 0.f, 3.f) * to_float(columns));
    const Ints width = to_int(clamped(high + (1.f + kTurnsMargin), 0.f, 3.f) * to_float(columns)) + 1 - first;
    const Ints from = first & (columns - 1), to = (first + width) & (columns - 1);
    const Ints begin = gather_where(ring.size > 0, column_starts.data, ring.first + from);
    const Ints end = gather_where(ring.size > 0, column_starts.data, ring.first + to);
    const Ints size = where(width >= columns, ring.size, end - begin + where(to < from, ring.size, 0));
    return {begin, where(ring.size > 0 && width > 0, size, 0)};
  }

  O2FLOW_FN RingHitOf<Floats> at(Mask wanted, const Ring& ring, Ints place) const {
    return gather_where(wanted, hits.data, ring.first + where(place < ring.size, place, place - ring.size));
  }
};

// Takes the frames that begin among the first so many hits. The order within a column has no say in a result, unless
// only `max_pairs` hits of a window are tried.
O2FLOW_KERNEL(fill_rings, Team team, const HitTable& table, Span<const Beam> beams, int hits, int max_pairs,
              const Rings& rings) {
  O2FLOW_TEAM_LOCAL int ends[kMostRingColumns];
  const int frame = team.item / kRingsPerFrame;
  const Grid grid = table.grid(frame, 2 * (team.item % kRingsPerFrame));
  const Run all{table.first_hit(grid), table.end_hit(grid)};
  if (all.first == all.end || table.hits_before(frame) >= hits) return;
  const int columns = ring_columns(all.end - all.first);
  const Beam beam = beams[0];
  const auto each_hit = [&](auto visit) {
    team.sync();
    for_each_item(team.share(all), [&](Mask is_real, Ints index) {
      const Hits hit = table.hit(index);
      const Floats turns = turns_of(hit.x - beam.x, hit.y - beam.y);
      const Ints column = to_int(clamped(turns * float(columns), 0.f, float(columns - 1)));
      each_lane(is_real, [&](Own own) { visit(own(index), team.add(ends[own(column)], 1)); });
    });
    team.sync();
  };
  for (int column = team.rank(); column < columns; column += team.size()) ends[column] = 0;
  each_hit([](int, int) {});
  int* const starts = &rings.column_starts[all.first];
  scan_with(team, ends, {0, columns}, 0, [&](Run items, Ints, Ints sums) {
    store_items(ends, items, sums);
    store_items(starts, items, sums);
  });
  each_hit([&](int index, int place) {
    const Hit hit = table.hits[index];
    rings.hits[all.first + place] = {hit.x - beam.x, hit.y - beam.y, hit.z, index};
  });
  if (all.end - all.first <= max_pairs) return;
  for (int column = team.rank(); column < columns; column += team.size()) {
    sort_range(rings.hits, all.first + starts[column], all.first + ends[column], [](RingHit hit) { return hit.index; });
  }
}

}  // namespace its
