// The parts of a stored column, for the host's decoder and the GPU's alike.
#pragma once

#include "compute/kernels/kernel.h"

namespace ctf {

constexpr int kStateBits = 20;  // Of ANS 1.0.

// Words lie in memory as in the file, big-endian.
O2FLOW_FN u32 swapped(u32 word) {
#ifdef __CUDACC__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

// Its slots end where those of the next begin. A last one, with the start 2^bits, closes the list.
struct Symbol {
  u32 start, value;
};

// 32 slots. A table of all 2^20 slots would take 8 MB, and every look-up would miss the cache; these take 256 kB.
struct Bucket {
  u32 ends;  // Bit i says that slots i and i + 1 belong to different symbols, for i < 31.
  u32 last;  // The symbol of slot 31.
};

struct DecodingTable {
  const Symbol* symbols;
  const Bucket* buckets;
  int bits;

  O2FLOW_FN u32 slot_mask() const { return (1u << bits) - 1; }

  O2FLOW_FN const Symbol* symbol_of(u32 state) const {
    const u32 slot = state & slot_mask();
    const Bucket& bucket = buckets[slot / 32];
    return symbols + (bucket.last - count_bits(bucket.ends >> slot % 32));
  }
};

// Values of a fixed width, side by side: bit k is bit k % 32 of word k / 32.
struct PackedValues {
  Span<const u32> words;
  int width;
  u32 offset;

  O2FLOW_FN u32 word(i64 index) const { return index < words.size ? swapped(words[index]) : 0; }
  O2FLOW_FN u32 mask() const { return u32((1ull << width) - 1); }
  O2FLOW_FN u32 added() const { return offset + (width ? 0 : word(0)); }

  O2FLOW_FN u32 operator[](i64 index) const {
    const i64 bit = index * width;
    return (u32((u64(word(bit / 32 + 1)) << 32 | word(bit / 32)) >> bit % 32) & mask()) + added();
  }
};

// The one or two arrays that a column is decoded into.
struct Target {
  Span<u8> first, second;
  int value_bytes, first_bytes, second_bytes;
  int second_bits;  // The low bits of a value that go into the second array.

  O2FLOW_FN i64 length() const { return first.size / first_bytes; }
  O2FLOW_FN u32 in_type() const { return u32((1ull << 8 * value_bytes) - 1); }
  O2FLOW_FN u32 in_second() const { return (1u << second_bits) - 1; }
};

enum StreamFault { kSoundStream, kBadStates, kEndsEarly, kUncleanEnd, kTooFewLiterals, kTooManyLiterals };

}  // namespace ctf
