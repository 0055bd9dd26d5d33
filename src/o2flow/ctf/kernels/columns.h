// Decodes a whole column, block by block, into its one or two arrays. Whatever the words hold, it stays inside them.
#pragma once

#include "ctf/kernels/packing.h"
#include "ctf/kernels/rans.h"

namespace ctf {

struct Target {
  Span<u8> first, second;
  int value_bytes, first_bytes, second_bytes;
  int second_bits;  // The low bits of a value that go into the second array.

  i64 length() const { return first.size / first_bytes; }

  // Returns every bit that a value has, so that one too large for the first array is noticed.
  u32 store(i64 start, int count, const u32* values) const {
    const u32 in_type = u32((1ull << 8 * value_bytes) - 1);
    const u32 in_second = (1u << second_bits) - 1;
    if (in_second) store_bits(second, second_bytes, start, count, values, in_second, 0);
    return store_bits(first, first_bytes, start, count, values, in_type, second_bits);
  }

 private:
  template <class T>
  static u32 narrow(T* __restrict array, int count, const u32* __restrict values, u32 mask, int shift) {
    u32 seen = 0;
    for (int index = 0; index < count; ++index) {
      const u32 part = (values[index] & mask) >> shift;
      array[index] = T(part), seen |= part;
    }
    return seen;
  }

  static u32 store_bits(Span<u8> array, int bytes, i64 start, int count, const u32* values, u32 mask, int shift) {
    u8* at = array.data + start * bytes;
    if (bytes == 1) return narrow(at, count, values, mask, shift);
    if (bytes == 2) return narrow(reinterpret_cast<u16*>(at), count, values, mask, shift);
    return narrow(reinterpret_cast<u32*>(at), count, values, mask, shift);
  }
};

enum StreamFault { kSoundStream, kBadStates, kEndsEarly, kUncleanEnd, kTooFewLiterals, kTooManyLiterals };

struct ColumnFindings {
  u32 fault, bits_seen;
};

O2FLOW_KERNEL(decode_packed, int, PackedValues packed, Target target, Span<ColumnFindings> findings) {
  u32 values[kBlock], seen = 0;
  for (i64 start = 0; start < target.length(); start += kBlock) {
    packed.unpack(start, values);
    seen |= target.store(start, int(std::min<i64>(kBlock, target.length() - start)), values);
  }
  findings[0] = {kSoundStream, seen};
}

struct Coding {
  int bits, streams, literals;
  u32 escape;
};

// Escapes are rare, so it looks for them in groups. False if literals run out.
O2FLOW_FN bool replace_escapes(u32* values, int count, u32 escape, const PackedValues& literals, int& left) {
  constexpr int kGroup = 32;
  std::fill(values + count, values + kBlock, ~escape);
  for (u32* group = values; group < values + count; group += kGroup) {
    u32 escapes = 0;
#ifdef __AVX2__
    for (int first = 0; first < kGroup; first += 8) {
      const __m256i eight = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(group + first));
      escapes |= u32(_mm256_movemask_ps(__m256(_mm256_cmpeq_epi32(eight, _mm256_set1_epi32(escape))))) << first;
    }
#else
    for (int index = 0; index < kGroup; ++index) escapes |= u32(group[index] == escape) << index;
#endif
    for (; escapes; escapes &= escapes - 1) {
      if (!left) return false;
      group[__builtin_ctz(escapes)] = literals[--left];
    }
  }
  return true;
}

O2FLOW_KERNEL(decode_rans, int, Span<const u32> stack, Span<const Symbol> symbols, Span<Bucket> buckets, Coding coding,
              PackedValues literals, Target target, Span<ColumnFindings> findings) {
  fill_buckets(symbols, buckets);
  RansDecoder decoder({symbols.data, buckets.data, coding.bits}, stack, coding.streams);
  u32 values[kBlock], seen = 0;
  const auto decode_all = [&] {
    if (!decoder.has_sound_states()) return kBadStates;
    for (i64 start = 0; start < target.length(); start += kBlock) {
      const int count = int(std::min<i64>(kBlock, target.length() - start));
      decoder.decode(count, values);
      if (decoder.has_run_dry) return kEndsEarly;
      if (!replace_escapes(values, count, coding.escape, literals, coding.literals)) return kTooFewLiterals;
      seen |= target.store(start, count, values);
    }
    return !decoder.has_ended_cleanly() ? kUncleanEnd : coding.literals ? kTooManyLiterals : kSoundStream;
  };
  const StreamFault fault = decode_all();
  findings[0] = {fault, seen};
}

}  // namespace ctf
