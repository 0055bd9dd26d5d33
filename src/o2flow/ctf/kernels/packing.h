// Packs and unpacks values of a fixed width, a block at a time.
#pragma once

#include "ctf/kernels/table.h"

namespace ctf {

constexpr int kBlock = 2048;  // Values at a time, which stay in the first cache. A multiple of any number of streams.

// A whole block, with zeros for bits past the end. `first` is a multiple of kBlock.
O2FLOW_FN void unpack(const PackedValues& packed, i64 first, u32* __restrict values) {
  const Span<const u32> words = packed.words;
  const int width = packed.width, needed = kBlock / 32 * width;
  const i64 start = first / 32 * width;
  const int present = int(std::clamp<i64>(words.size - start, 0, needed));
  u32 native[kBlock + 8];
  for (int index = 0; index < present; ++index) native[index] = swapped(words[start + index]);
  std::fill(native + present, native + needed + 8, 0);
  const u8* bytes = reinterpret_cast<const u8*>(native);
  const u32 low_bits = packed.mask(), base = packed.added();
#ifdef __AVX2__
  // Eight values fill `width` bytes, so each eight lie alike.
  using Eight = u32 __attribute__((vector_size(32)));
  const Eight bit = Eight{0, 1, 2, 3, 4, 5, 6, 7} * width, word = bit / 32, shift = bit % 32;
  for (int index = 0; index < kBlock; index += 8, bytes += width) {
    const __m256i in = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
    const __m256i low = _mm256_srlv_epi32(_mm256_permutevar8x32_epi32(in, __m256i(word)), __m256i(shift));
    const __m256i high = _mm256_sllv_epi32(_mm256_permutevar8x32_epi32(in, __m256i(word + 1)), __m256i(32 - shift));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + index), __m256i((Eight(low | high) & low_bits) + base));
  }
#else
  for (int index = 0, bit = 0; index < kBlock; ++index, bit += width) {
    u64 in;
    std::memcpy(&in, bytes + bit / 8, sizeof in);
    values[index] = (u32(in >> bit % 8) & low_bits) + base;
  }
#endif
}

// Appends values, block by block. It may write one word past the last that it fills.
class Packer {
  u32* next;
  const int width;
  u64 pending = 0;
  int bits = 0;

 public:
  Packer(u32* words, int width) : next(words), width(width) {}

  // Takes the low bits of each value less `offset`.
  void add(const u32* values, int count, u32 offset) {
    u32 one[kBlock], other[kBlock / 2], *items = one, *spare = other;
    const u32 mask = u32((1ull << width) - 1);
    for (int index = 0; index < count; ++index) items[index] = (values[index] - offset) & mask;
    // The last loop is one chain of dependent steps, so vectors first join neighbours as far as a word holds them.
    int size = width;
    for (; size <= 16 && count > 1 && count % 2 == 0; size *= 2, std::swap(items, spare)) {
      count /= 2;
      for (int index = 0; index < count; ++index) spare[index] = items[2 * index] | items[2 * index + 1] << size;
    }
    u32* word = next;
    u64 held = pending;
    int used = bits;
    for (int index = 0; index < count; ++index) {
      held |= u64(items[index]) << used, used += size;
      *word = swapped(u32(held));
      word += used / 32u, held >>= used & 32, used &= 31;
    }
    *word = swapped(u32(held));
    next = word, pending = held, bits = used;
  }
};

}  // namespace ctf
