// Reads a column's frequency table.
#pragma once

#include "ctf/kernels/column.h"

namespace ctf {

enum TableFault { kSoundTable, kBadCode, kNoMarker, kTooFrequent };

struct TableFindings {
  i64 fault, first, total, span, most_frequent;
  i64 escape;  // Stands for the escape symbol: a value that no other has.
};

// Elias delta codes, from the highest set bit downward.
class DeltaCodes {
  Span<const u32> words;
  i64 left;  // bits

  u64 take(int count) {
    if (count > left) return is_broken = true, 0;
    left -= count;
    const i64 word = left / 32;
    const u64 high = word + 1 < words.size ? swapped(words[word + 1]) : 0;
    return count ? (high << 32 | swapped(words[word])) >> left % 32 & ((1ull << count) - 1) : 0;
  }

 public:
  bool is_broken = false;

  explicit DeltaCodes(Span<const u32> table) : words(table), left(32 * table.size) {
    while (left && !words[left / 32 - 1]) left -= 32;
    if (left) left -= __builtin_clz(swapped(words[left / 32 - 1]));
  }

  bool has_more() const { return left && !is_broken; }

  u32 next() {
    int zeros = 0;
    while (zeros <= 5 && !take(1)) ++zeros;
    const int length = int(1 << zeros | take(zeros));
    if (length > 32) is_broken = true;
    return is_broken ? 1 : u32(1u << (length - 1) | take(length - 1));
  }
};

// Fills `symbols` from the end, as the table lists them from the top.
O2FLOW_KERNEL(read_table, int, Span<const u32> words, int bits, int max, Span<Symbol> symbols,
              Span<TableFindings> findings) {
  TableFindings& found = findings[0] = {kSoundTable, symbols.size - 1, 0, 0, 0, u32(max) + 1};
  const i64 slots = 1ll << bits;
  symbols[found.first] = {u32(slots), 0};
  const auto add = [&](i64 frequency, u32 value) {
    found.total += frequency;
    found.most_frequent = std::max(found.most_frequent, frequency);
    if (found.total > slots || !found.first) {
      found.fault = kTooFrequent;
    } else {
      symbols[--found.first] = {u32(slots - found.total), value};
    }
  };
  DeltaCodes codes(words);
  if (codes.next() != 1) found.fault = kNoMarker;
  const u32 escapes = codes.next() - 1;
  if (escapes) add(escapes, 0);
  if (codes.has_more()) add(codes.next(), max);
  while (codes.has_more() && !found.fault) {
    const u32 step = codes.next();
    found.span += step;
    if (step > 1) found.escape = u32(max - found.span + 1);
    add(codes.next(), u32(max - found.span));
  }
  if (codes.is_broken) found.fault = kBadCode;
  if (escapes && !found.fault) symbols[symbols.size - 2].value = u32(found.escape);
}

O2FLOW_KERNEL(fill_buckets, int, Span<const Symbol> symbols, Span<Bucket> buckets) {
  for (u32 bucket = 0, next = 1; bucket < buckets.size; ++bucket) {
    u32 ends = 0;
    for (; next + 1 < symbols.size && symbols[next].start < 32 * bucket + 32; ++next) {
      ends |= 1u << symbols[next].start % 32 >> 1;
    }
    buckets[bucket] = {ends, next - 1};
  }
}

}  // namespace ctf
