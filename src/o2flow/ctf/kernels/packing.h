// Values of a fixed width, side by side: bit k is bit k % 32 of word k / 32.
#pragma once

#include "ctf/kernels/table.h"

namespace ctf {

constexpr int kBlock = 2048;  // Values at a time, which stay in the first cache. A multiple of any number of streams.

struct PackedValues {
  Span<const u32> words;
  int width;
  u32 offset;

  u32 word(i64 index) const { return index < words.size ? swapped(words[index]) : 0; }
  u32 mask() const { return u32((1ull << width) - 1); }
  u32 added() const { return offset + (width ? 0 : word(0)); }

  u32 operator[](i64 index) const {
    const i64 bit = index * width;
    return (u32((u64(word(bit / 32 + 1)) << 32 | word(bit / 32)) >> bit % 32) & mask()) + added();
  }

  // A whole block, with zeros for bits past the end. `first` is a multiple of kBlock.
  void unpack(i64 first, u32* __restrict values) const {
    const int width = this->width, needed = kBlock / 32 * width;  // A copy stays in a register.
    const i64 start = first / 32 * width;
    const int present = int(std::clamp<i64>(words.size - start, 0, needed));
    u32 native[kBlock + 8];
    for (int index = 0; index < present; ++index) native[index] = swapped(words[start + index]);
    std::fill(native + present, native + needed + 8, 0);
    const u8* bytes = reinterpret_cast<const u8*>(native);
    const u32 low_bits = mask(), base = added();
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
};

O2FLOW_KERNEL(pack, int, Span<const u32> values, int width, int offset, Span<u32> words) {
  u64 pending = 0;
  i64 written = 0;
  for (i64 index = 0, bits = 0; index < values.size; ++index) {
    pending |= u64(values[index] - u32(offset)) << bits;
    if ((bits += width) < 32) continue;
    words[written++] = swapped(u32(pending));
    pending >>= 32, bits -= 32;
  }
  if (written < words.size) words[written] = swapped(u32(pending));
}

}  // namespace ctf
