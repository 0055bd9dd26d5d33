// XXH64, which ROOT wants for LZ4, and the XXH3 of the seal, both without a seed. The readers use the xxhash package,
// which threads cannot call without the interpreter's lock.
#pragma once

#include "io/root/native/bytes.h"

namespace records {

constexpr u64 kPrime1 = 0x9E3779B185EBCA87, kPrime2 = 0xC2B2AE3D27D4EB4F, kPrime3 = 0x165667B19E3779F9,
              kPrime4 = 0x85EBCA77C2B2AE63, kPrime5 = 0x27D4EB2F165667C5;
constexpr u64 kSmallPrime1 = 0x9E3779B1, kSmallPrime2 = 0x85EBCA77, kSmallPrime3 = 0xC2B2AE3D;

inline u64 rotated(u64 value, int bits) { return value << bits | value >> (64 - bits); }

inline u64 xxh64(const u8* bytes, i64 size) {
  const auto mixed = [](u64 sum, u64 word) { return rotated(sum + word * kPrime2, 31) * kPrime1; };
  u64 hash = kPrime5;
  i64 at = 0;
  if (size >= 32) {
    u64 sums[] = {kPrime1 + kPrime2, kPrime2, 0, -kPrime1};
    for (; at + 32 <= size; at += 32)
      for (int lane = 0; lane < 4; ++lane) sums[lane] = mixed(sums[lane], load<u64>(bytes + at + 8 * lane));
    hash = rotated(sums[0], 1) + rotated(sums[1], 7) + rotated(sums[2], 12) + rotated(sums[3], 18);
    for (const u64 sum : sums) hash = (hash ^ mixed(0, sum)) * kPrime1 + kPrime4;
  }
  hash += size;
  for (; at + 8 <= size; at += 8) hash = rotated(hash ^ mixed(0, load<u64>(bytes + at)), 27) * kPrime1 + kPrime4;
  for (; at + 4 <= size; at += 4) hash = rotated(hash ^ load<u32>(bytes + at) * kPrime1, 23) * kPrime2 + kPrime3;
  for (; at < size; ++at) hash = rotated(hash ^ bytes[at] * kPrime5, 11) * kPrime1;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

// XXH3's default secret, as little-endian words.
constexpr u64 kSecret[24] = {0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072,
                             0x78E5C0CC4EE679CB, 0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0,
                             0xCB00C391BB52283C, 0xA32E531B8B65D088, 0x4EF90DA297486471, 0xD8ACDEA946EF1938,
                             0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A, 0x647378D9C97E9FC8,
                             0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
                             0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF};

// Each stripe has eight words. Its key begins one word after that of the stripe before.
inline void add_stripes(u64* __restrict sums, const u8* stripe, const u8* key, int count) {
  for (; count--; stripe += 64, key += 8) {
    for (int lane = 0; lane < 8; ++lane) {
      const u64 keyed = load<u64>(stripe + 8 * lane) ^ load<u64>(key + 8 * lane);
      sums[lane] += load<u64>(stripe + 8 * (lane ^ 1)) + u32(keyed) * (keyed >> 32);
    }
  }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) inline void add_stripes_avx2(u64* sums, const u8* stripe, const u8* key, int count) {
  const auto vectors = [](const void* place) { return static_cast<const __m256i*>(place); };
  __m256i own[] = {_mm256_loadu_si256(vectors(sums)), _mm256_loadu_si256(vectors(sums) + 1)};
  for (; count--; stripe += 64, key += 8) {
    for (int half = 0; half < 2; ++half) {
      const __m256i words = _mm256_loadu_si256(vectors(stripe) + half);
      const __m256i keyed = words ^ _mm256_loadu_si256(vectors(key) + half);
      const __m256i product = _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32));
      own[half] = _mm256_add_epi64(own[half], _mm256_add_epi64(_mm256_shuffle_epi32(words, 0x4E), product));
    }
  }
  for (int half = 0; half < 2; ++half) _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums) + half, own[half]);
}
#endif

// For up to 240 bytes XXH3 has other methods. This gives 0 then.
O2FLOW_WIDE_VECTORS static u64 long_xxh3(const u8* bytes, i64 size) {
  if (size <= 240) return 0;
  auto add = add_stripes;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) add = add_stripes_avx2;
#endif
  constexpr int kStripeBytes = 64, kStripesPerBlock = 16, kBlockBytes = kStripeBytes * kStripesPerBlock;
  const u8 *secret = reinterpret_cast<const u8*>(kSecret), *last_key = secret + sizeof kSecret - kStripeBytes;
  u64 sums[] = {kSmallPrime3, kPrime1, kPrime2, kPrime3, kPrime4, kSmallPrime2, kPrime5, kSmallPrime1};
  i64 at = 0;
  for (; at + kBlockBytes < size; at += kBlockBytes) {
    add(sums, bytes + at, secret, kStripesPerBlock);
    for (int lane = 0; lane < 8; ++lane)
      sums[lane] = (sums[lane] ^ sums[lane] >> 47 ^ load<u64>(last_key + 8 * lane)) * kSmallPrime1;
  }
  add(sums, bytes + at, secret, (size - at - 1) / kStripeBytes);
  add(sums, bytes + size - kStripeBytes, last_key - 7, 1);
  u64 hash = size * kPrime1;
  for (int lane = 0; lane < 8; lane += 2) {
    const auto keyed = [&](int own) { return sums[own] ^ load<u64>(secret + 11 + 8 * own); };
    const __uint128_t product = __uint128_t(keyed(lane)) * keyed(lane + 1);
    hash += u64(product) ^ u64(product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}

}  // namespace records
