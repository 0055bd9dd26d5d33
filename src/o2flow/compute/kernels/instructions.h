// What differs between the CPUs' vector instructions. The package has a build for each set (CMakeLists.txt).
#pragma once

#ifdef __x86_64__
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns of its own header.
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#if defined(__AVX512F__)
constexpr int kMostLanes = 16;
#elif defined(__AVX2__)
constexpr int kMostLanes = 8;
#else
constexpr int kMostLanes = 4;
#endif

namespace instructions {

// One register. It holds the doubles of half the lanes.
template <class T>
struct Register {
  typedef T type __attribute__((vector_size(4 * kMostLanes)));
};
using F32 = Register<float>::type;
using F64 = Register<double>::type;
using I32 = Register<int>::type;
using I64 = Register<i64>::type;

enum Relation { kEqual, kLess, kAtMost };  // As x86 numbers them.

#if defined(__AVX512F__)

using Flags = __mmask16;

template <Relation relation>
O2FLOW_FN Flags compare(F32 a, F32 b) {
  return _mm512_cmp_ps_mask(a, b, relation);
}
template <Relation relation>
O2FLOW_FN Flags compare(I32 a, I32 b) {
  return _mm512_cmp_epi32_mask(__m512i(a), __m512i(b), relation);
}
template <Relation relation>
O2FLOW_FN Flags compare(F64 low_a, F64 low_b, F64 high_a, F64 high_b) {
  return _mm512_kunpackb(_mm512_cmp_pd_mask(high_a, high_b, relation), _mm512_cmp_pd_mask(low_a, low_b, relation));
}
O2FLOW_FN Flags all_flags(bool value) { return Flags(-int(value)); }
O2FLOW_FN u32 flag_bits(Flags flags) { return flags; }
O2FLOW_FN F32 blend(Flags flags, F32 a, F32 b, int) { return _mm512_mask_blend_ps(flags, b, a); }
O2FLOW_FN I32 blend(Flags flags, I32 a, I32 b, int) {
  return I32(_mm512_mask_blend_epi32(flags, __m512i(b), __m512i(a)));
}
O2FLOW_FN F64 blend(Flags flags, F64 a, F64 b, int half) {
  return _mm512_mask_blend_pd(__mmask8(flags >> 8 * half), b, a);
}
O2FLOW_FN F32 root(F32 value) { return _mm512_sqrt_ps(value); }
O2FLOW_FN F64 root(F64 value) { return _mm512_sqrt_pd(value); }
O2FLOW_FN F64 widen(F32 value, int half) {
  return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(value, 1) : _mm512_castps512_ps256(value));
}
O2FLOW_FN F32 narrow(F64 low, F64 high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}
O2FLOW_FN F32 permute(F32 value, I32 lanes) { return _mm512_permutexvar_ps(__m512i(lanes), value); }
O2FLOW_FN I32 gather_words(const void* array, I32 indices) {
  return I32(_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), all_flags(true), __m512i(indices), array, 4));
}
O2FLOW_FN F32 pack_flagged(Flags flags, F32 values) { return _mm512_mask_compress_ps(values, flags, values); }
O2FLOW_FN F32 low_pairs(F32 a, F32 b) { return _mm512_unpacklo_ps(a, b); }
O2FLOW_FN F32 high_pairs(F32 a, F32 b) { return _mm512_unpackhi_ps(a, b); }
template <class Address>
O2FLOW_FN F32 load_quads(Address address) {
  F32 quads = _mm512_castps128_ps512(_mm_loadu_ps(address(0)));
  quads = _mm512_insertf32x4(quads, _mm_loadu_ps(address(1)), 1);
  quads = _mm512_insertf32x4(quads, _mm_loadu_ps(address(2)), 2);
  return _mm512_insertf32x4(quads, _mm_loadu_ps(address(3)), 3);
}

#else

using Flags = I32;

template <Relation relation, class Vector>
O2FLOW_FN auto compare(Vector a, Vector b) {
  return relation == kEqual ? a == b : relation == kLess ? a < b : a <= b;
}
O2FLOW_FN Flags all_flags(bool value) { return Flags{} - int(value); }
template <class Vector>
O2FLOW_FN Vector blend(Flags flags, Vector a, Vector b, int) {
  return flags < 0 ? a : b;
}

#if defined(__AVX2__)

template <Relation relation>
O2FLOW_FN Flags compare(F64 low_a, F64 low_b, F64 high_a, F64 high_b) {
  const F32 low = F32(compare<relation>(low_a, low_b)), high = F32(compare<relation>(high_a, high_b));
  return Flags(_mm256_permute4x64_pd(F64(_mm256_shuffle_ps(low, high, 0x88)), 0xd8));
}
O2FLOW_FN u32 flag_bits(Flags flags) { return u32(_mm256_movemask_ps(F32(flags))); }
O2FLOW_FN F64 blend(Flags flags, F64 a, F64 b, int half) {
  const __m128i own = half ? _mm256_extracti128_si256(__m256i(flags), 1) : _mm256_castsi256_si128(__m256i(flags));
  return _mm256_blendv_pd(b, a, F64(_mm256_cvtepi32_epi64(own)));
}
O2FLOW_FN F32 root(F32 value) { return _mm256_sqrt_ps(value); }
O2FLOW_FN F64 root(F64 value) { return _mm256_sqrt_pd(value); }
O2FLOW_FN F64 widen(F32 value, int half) {
  return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(value, 1) : _mm256_castps256_ps128(value));
}
O2FLOW_FN F32 narrow(F64 low, F64 high) { return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low)); }
O2FLOW_FN F32 permute(F32 value, I32 lanes) { return _mm256_permutevar8x32_ps(value, __m256i(lanes)); }
O2FLOW_FN F32 low_pairs(F32 a, F32 b) { return _mm256_unpacklo_ps(a, b); }
O2FLOW_FN F32 high_pairs(F32 a, F32 b) { return _mm256_unpackhi_ps(a, b); }
template <class Address>
O2FLOW_FN F32 load_quads(Address address) {
  return _mm256_set_m128(_mm_loadu_ps(address(1)), _mm_loadu_ps(address(0)));
}

#else  // Any processor, such as an AArch64.

template <Relation relation>
O2FLOW_FN Flags compare(F64 low_a, F64 low_b, F64 high_a, F64 high_b) {
  const auto low = compare<relation>(low_a, low_b), high = compare<relation>(high_a, high_b);
  return Flags{int(low[0]), int(low[1]), int(high[0]), int(high[1])};
}
O2FLOW_FN u32 flag_bits(Flags flags) { return (flags[0] & 1) | (flags[1] & 2) | (flags[2] & 4) | (flags[3] & 8); }
O2FLOW_FN F64 blend(Flags flags, F64 a, F64 b, int half) {
  const I64 own{flags[2 * half], flags[2 * half + 1]};
  return F64((own & I64(a)) | (~own & I64(b)));
}
O2FLOW_FN F32 root(F32 v) {
  return F32{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}
O2FLOW_FN F64 root(F64 value) { return F64{__builtin_sqrt(value[0]), __builtin_sqrt(value[1])}; }
O2FLOW_FN F64 widen(F32 value, int half) { return F64{value[2 * half], value[2 * half + 1]}; }
O2FLOW_FN F32 narrow(F64 low, F64 high) {
  F32 rounded{float(low[0]), float(low[1]), float(high[0]), float(high[1])};
  asm("" : "+m"(rounded));  // Or GCC 12 skips the rounding where the result is widened again.
  return rounded;
}
O2FLOW_FN F32 permute(F32 value, I32 lanes) {
  lanes &= 3;
  return F32{value[lanes[0]], value[lanes[1]], value[lanes[2]], value[lanes[3]]};
}
O2FLOW_FN F32 low_pairs(F32 a, F32 b) { return F32{a[0], b[0], a[1], b[1]}; }
O2FLOW_FN F32 high_pairs(F32 a, F32 b) { return F32{a[2], b[2], a[3], b[3]}; }
template <class Address>
O2FLOW_FN F32 load_quads(Address address) {
  F32 quad;
  __builtin_memcpy(&quad, address(0), sizeof quad);
  return quad;
}

#endif

struct FlaggedLanes {
  int by_bits[1 << kMostLanes][kMostLanes] = {};

  constexpr FlaggedLanes() {
    for (int bits = 0; bits < 1 << kMostLanes; ++bits) {
      for (int lane = 0, count = 0; lane < kMostLanes; ++lane) {
        if (bits >> lane & 1) by_bits[bits][count++] = lane;
      }
    }
  }
};

O2FLOW_FN F32 pack_flagged(Flags flags, F32 values) {
  static constexpr FlaggedLanes kTable;
  I32 lanes;
  __builtin_memcpy(&lanes, kTable.by_bits[flag_bits(flags)], sizeof lanes);
  return permute(values, lanes);
}

#endif

}  // namespace instructions
