// The second half of decoding on a GPU, in parallel: from a stream's slots, or from packed words, to a column's arrays.
#pragma once

#include "compute/kernels/math.h"
#include "ctf/kernels/column.h"

namespace ctf {

constexpr int kTile = 4096;  // Values that one team takes.

struct LongFindings {
  u32 fault, most_first, most_second;
};

O2FLOW_FN void store_value(Span<u8> array, int bytes, int index, u32 value) {
  if (bytes == 1) array[index] = u8(value);
  if (bytes == 2) reinterpret_cast<u16*>(array.data)[index] = u16(value);
  if (bytes == 4) reinterpret_cast<u32*>(array.data)[index] = value;
}

// All ranks call value_of(index, is_real) together.
template <class ValueOf>
O2FLOW_FN void store_tile(Team team, const Target& target, int length, LongFindings& findings, ValueOf value_of) {
  const int end = at_most(team.item * kTile + kTile, length);
  u32 most_first = 0, most_second = 0;
  for (int start = team.item * kTile; start < end; start += team.size()) {
    const int index = start + team.rank();
    const u32 value = value_of(at_most(index, end - 1), index < end);
    if (index >= end) continue;
    const u32 first = (value & target.in_type()) >> target.second_bits, second = value & target.in_second();
    store_value(target.first, target.first_bytes, index, first);
    if (target.second_bits) store_value(target.second, target.second_bytes, index, second);
    most_first = first > most_first ? first : most_first, most_second = second > most_second ? second : most_second;
  }
  most_first = u32(team.max(most_first)), most_second = u32(team.max(most_second));
  if (team.rank() == 0) atomic_max(findings.most_first, most_first), atomic_max(findings.most_second, most_second);
}

O2FLOW_KERNEL(store_packed, Team team, PackedValues packed, int length, Target target, Span<LongFindings> findings) {
  store_tile(team, target, length, findings[0], [&](int index, bool) { return packed[index]; });
}

// The escape has the last slots of a table.
O2FLOW_KERNEL(count_escapes, Team team, Span<const u32> slots, u32 first_escape, Span<int> escapes) {
  const int end = at_most(team.item * kTile + kTile, int(slots.size));
  int count = 0;
  for (int index = team.item * kTile + team.rank(); index < end; index += team.size()) {
    count += slots[index] >= first_escape;
  }
  count = int(team.sum(count));
  if (team.rank() == 0) escapes[team.item] = count;
}

struct NotedColumn {
  Span<const u32> slots;
  Span<const Symbol> symbols;
  Span<const Bucket> buckets;
  PackedValues literals;
  int bits, literal_count;
  u32 first_escape;
};

// `escapes_before` has an entry for each tile, and then the total.
O2FLOW_KERNEL(store_symbols, Team team, NotedColumn column, Span<const int> escapes_before, Target target,
              Span<LongFindings> findings) {
  const int escapes = escapes_before[escapes_before.size - 1];
  if (escapes != column.literal_count) {
    if (team.item + team.rank() == 0) {
      findings[0].fault = escapes > column.literal_count ? kTooFewLiterals : kTooManyLiterals;
    }
    return;
  }
  const DecodingTable table{column.symbols.data, column.buckets.data, column.bits};
  const int end = escapes_before[team.item + 1];
  int taken = escapes_before[team.item];
  store_tile(team, target, int(column.slots.size), findings[0], [&](int index, bool is_real) {
    const u32 slot = column.slots[index], value = table.symbol_of(slot)->value;
    if (taken == end) return value;
    const bool is_escape = is_real && slot >= column.first_escape;
    int together;
    const int number = taken + team.sum_of_lower_ranks(int(is_escape), together);
    taken += together;
    return is_escape ? column.literals[escapes - 1 - number] : value;
  });
}

}  // namespace ctf
