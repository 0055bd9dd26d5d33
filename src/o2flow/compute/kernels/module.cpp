// Device-wide scan and sort. primitives.py gives the order of the steps.
#include "compute/kernels/lanes.h"
#include "compute/kernels/scan.h"
#include "compute/kernels/sort.h"

// These two let a CPU use all its threads.
O2FLOW_KERNEL(clear_bytes, int item, int tile, Span<u8> bytes) {
  const i64 first = i64(item) * tile;
  memset(&bytes[first], 0, at_most<i64>(tile, bytes.size - first));
}

// `from` and `to` are the first of several columns. Each has `tiles` items, and the next lies a pitch further on.
O2FLOW_KERNEL(copy_bytes, int item, int tile, int tiles, Span<const u8> from, int from_pitch, Span<u8> to,
              int to_pitch) {
  const i64 column = item / tiles, first = i64(item % tiles) * tile;
  memcpy(to.data + column * to_pitch + first, from.data + column * from_pitch + first,
         at_most<i64>(tile, from.size - first));
}

O2FLOW_KERNEL(sum_tiles, Team team, Span<const int> values, const Extent& length, int tile, Span<int> sums) {
  const int end = at_most(length.items(), (team.item + 1) * tile);
  if (team.item * tile > end) return;
  int sum = 0;
  for (int index = team.item * tile + team.rank(); index < end; index += team.size()) sum += values[index];
  sum = int(team.sum(sum));
  if (team.rank() == 0) sums[team.item] = sum;
}

// Each team adds up the tiles before its own, which spares a launch. There is a tile for the total, too.
template <class Visit>
O2FLOW_FN void scan_tile(Team team, Span<int> values, const Extent& length, int tile, Span<const int> sums,
                         Span<int> total, Visit visit) {
  const int first = team.item * tile, end = at_most(length.items(), first + tile);
  if (first > end) return;
  int before = 0;
  for (int other = team.rank(); other < team.item; other += team.size()) before += sums[other];
  const int sum =
      scan_with(team, values.data, {first, end}, int(team.sum(before)), [&](Run items, Ints own, Ints sums) {
        store_items(values.data, items, sums);
        visit(items, own, sums);
      });
  if (team.rank() == 0 && end < first + tile) values[end] = total[0] = sum;
}

O2FLOW_KERNEL(scan_tiles, Team team, Span<int> values, const Extent& length, int tile, Span<const int> sums,
              Span<int> total) {
  scan_tile(team, values, length, tile, sums, total, [](Run, Ints, Ints) {});
}

O2FLOW_KERNEL(list_flagged, Team team, Span<int> flags, const Extent& length, int tile, Span<const int> sums,
              Span<int> total, Span<int> list) {
  scan_tile(team, flags, length, tile, sums, total, [&](Run items, Ints own_flags, Ints places) {
    each_lane(own_flags != 0, [&](Own own) { list[own(places)] = items.first + own.lane; });
  });
}

O2FLOW_KERNEL(count_keys, int item, Span<const int> keys, Span<int> counts, Span<int> arrival) {
  if (keys[item] >= 0) arrival[item] = atomic_add(counts[keys[item]], 1);
}

O2FLOW_KERNEL(place_by_key, int item, Span<const int> keys, Span<const int> offsets, Span<const int> arrival,
              Span<int> order) {
  if (keys[item] >= 0) order[offsets[keys[item]] + arrival[item]] = item;
}

// Puts the items of one key in rising order, whatever the order of their arrival.
O2FLOW_KERNEL(order_equal_keys, int key, Span<const int> offsets, Span<int> order) {
  if (offsets[key + 1] - offsets[key] > 1)
    sort_range(order, offsets[key], offsets[key + 1], [](int item) { return item; });
}
