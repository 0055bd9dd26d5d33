// XXH64, which ROOT wants for LZ4, and the XXH3 of the seal, both without a seed. The readers use the xxhash package,
// which threads cannot call without the interpreter's lock.
#pragma once

#ifdef __x86_64__
#include <emmintrin.h>
#endif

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

using Pair = u64 __attribute__((vector_size(16)));

inline Pair product_of_halves(Pair words) {
#ifdef __x86_64__
  return Pair(_mm_mul_epu32(__m128i(words), __m128i(words >> 32)));
#else
  return (words & 0xFFFFFFFF) * (words >> 32);
#endif
}

// For up to 240 bytes XXH3 has other methods. This gives 0 then.
O2FLOW_WIDE_VECTORS static u64 long_xxh3(const u8* bytes, i64 size) {
  constexpr int kStripeBytes = 64, kStripesPerBlock = 16;
  if (size <= 240) return 0;
  const u8* secret = reinterpret_cast<const u8*>(kSecret);
  Pair sums[] = {{kSmallPrime3, kPrime1}, {kPrime2, kPrime3}, {kPrime4, kSmallPrime2}, {kPrime5, kSmallPrime1}};
  const auto add_stripe = [&](const u8* stripe, const u8* key) {
    for (int pair = 0; pair < 4; ++pair) {
      const Pair words = load<Pair>(stripe + 16 * pair);
      sums[pair] += Pair{words[1], words[0]} + product_of_halves(words ^ load<Pair>(key + 16 * pair));
    }
  };
  const u8* last_key = secret + sizeof kSecret - kStripeBytes;
  for (u64 stripe = 0; stripe < u64(size - 1) / kStripeBytes; ++stripe) {
    add_stripe(bytes + kStripeBytes * stripe, secret + 8 * (stripe % kStripesPerBlock));
    if ((stripe + 1) % kStripesPerBlock) continue;
    for (int pair = 0; pair < 4; ++pair)
      sums[pair] = (sums[pair] ^ sums[pair] >> 47 ^ load<Pair>(last_key + 16 * pair)) * kSmallPrime1;
  }
  add_stripe(bytes + size - kStripeBytes, last_key - 7);
  u64 hash = size * kPrime1;
  for (int pair = 0; pair < 4; ++pair) {
    const Pair keyed = sums[pair] ^ load<Pair>(secret + 11 + 16 * pair);
    const __uint128_t product = __uint128_t(keyed[0]) * keyed[1];
    hash += u64(product) ^ u64(product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}

}  // namespace records
