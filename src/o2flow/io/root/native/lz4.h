// A greedy encoder of LZ4's block format, and ROOT's frame around such a block.
#pragma once

#include <algorithm>

#include "io/root/native/checksums.h"

namespace records {

constexpr int kFrameHeaderBytes = 9, kFrameChecksumBytes = 8;

constexpr i64 most_frame_bytes(i64 size) { return size + size / 128 + 64; }

// Returns the block's size. The target needs room for most_frame_bytes.
inline i64 lz4_block(const u8* source, i64 size, u8* target) {
  constexpr int kHashBits = 12, kLeastMatch = 4, kFarthest = 65535, kLongLength = 15;
  constexpr int kLastLiterals = 5, kUnmatchedEnd = 12;  // as the format demands
  u32 last_places[1 << kHashBits] = {};
  u8* out = target;
  i64 done = 0;
  const auto continue_length = [&](i64 length) {
    if ((length -= kLongLength) < 0) return;
    for (; length >= 255; length -= 255) *out++ = 255;
    *out++ = length;
  };
  const auto begin_sequence = [&](i64 literals, i64 extra_match) {
    *out++ = std::min<i64>(literals, kLongLength) << 4 | std::min<i64>(extra_match, kLongLength);
    continue_length(literals);
    literals <= 8 && done + 8 <= size ? memcpy(out, source + done, 8) : memcpy(out, source + done, literals);
    out += literals;
  };
  for (i64 at = 1, misses = 0; at + kUnmatchedEnd < size;) {
    const u32 word = load<u32>(source + at);
    u32& last_place = last_places[word * u32(kSmallPrime1) >> (32 - kHashBits)];
    const i64 distance = at - last_place;
    last_place = at;
    if (distance > kFarthest || load<u32>(source + at - distance) != word) {
      at += 1 + misses++ / 32;  // It hurries through noise.
      continue;
    }
    i64 end = at + kLeastMatch;
    for (u64 difference = 0; !difference && end + 8 + kLastLiterals <= size;) {
      difference = load<u64>(source + end) ^ load<u64>(source + end - distance);
      end += difference ? __builtin_ctzll(difference) / 8 : 8;
    }
    begin_sequence(at - done, end - at - kLeastMatch);
    store<u16>(out, distance), out += 2;
    continue_length(end - at - kLeastMatch);
    at = done = end, misses = 0;
  }
  begin_sequence(size - done, 0);
  return out - target;
}

inline i64 lz4_frame(const u8* source, i64 size, u8* target) {
  u8* block = target + kFrameHeaderBytes + kFrameChecksumBytes;
  const i64 block_size = lz4_block(source, size, block), stored = kFrameChecksumBytes + block_size;
  memcpy(target, "L4\1", 3), memcpy(target + 3, &stored, 3), memcpy(target + 6, &size, 3);
  store(target + kFrameHeaderBytes, swapped(xxh64(block, block_size)));
  return kFrameHeaderBytes + stored;
}

}  // namespace records
