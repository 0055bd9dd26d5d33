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

  // The next 64 bits, with zeros beyond the end.
  u64 peek() const {
    const auto word = [&](i64 index) -> u64 { return index >= 0 && index < words.size ? swapped(words[index]) : 0; };
    const i64 top = left / 32;
    const int above = int(left % 32);
    return word(top) << 32 << (32 - above) | (word(top - 1) << 32 | word(top - 2)) >> above;
  }

 public:
  bool is_broken = false;

  explicit DeltaCodes(Span<const u32> table) : words(table), left(32 * table.size) {
    while (left && !words[left / 32 - 1]) left -= 32;
    if (left) left -= __builtin_clz(swapped(words[left / 32 - 1]));
  }

  bool has_more() const { return left && !is_broken; }

  u32 next() {
    const u64 bits = peek();
    const int zeros = std::min(leading_zeros(bits | 1), 6), head = 2 * zeros + 1, length = int(bits >> (64 - head));
    is_broken |= zeros > 5 || length > 32 || head + length - 1 > left;
    if (is_broken) return 1;
    left -= head + length - 1;
    return u32((1ull << 63 | bits << head >> 1) >> (64 - length));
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
