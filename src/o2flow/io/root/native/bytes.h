// Loads, stores and copies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

#ifdef __x86_64__
#include <immintrin.h>
#define O2FLOW_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define O2FLOW_WIDE_VECTORS
#endif

namespace records {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

template <class T>
T load(const u8* place) {
  T value;
  memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void store(u8* place, T value) {
  memcpy(place, &value, sizeof value);
}

inline u8 swapped(u8 value) { return value; }
inline u16 swapped(u16 value) { return __builtin_bswap16(value); }
inline u32 swapped(u32 value) { return __builtin_bswap32(value); }
inline u64 swapped(u64 value) { return __builtin_bswap64(value); }

inline void copy_past_the_cache(u8* target, const u8* source, i64 size) {
  i64 done = 0;
#ifdef __x86_64__
  memcpy(target, source, done = std::min<i64>(-uintptr_t(target) % 64, size));
#pragma GCC unroll 4
  for (; done + 16 <= size; done += 16)
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + done), load<__m128i>(source + done));
  _mm_sfence();
#endif
  memcpy(target + done, source + done, size - done);
}

}  // namespace records
