// Encodes a whole column, block by block: one pass counts its values, and a second codes or packs them.
#pragma once

#include "ctf/kernels/frequencies.h"
#include "ctf/kernels/rans.h"

namespace ctf {

constexpr int kVectorStreams = 16;
constexpr int kSlackWords = 4;  // Stores reach so far past the words that count.

struct Encoding {
  int bits, state_bits, streams, literal_offset, literal_bits;
};

// Takes the values last first. A code has its start in the upper half, and its frequency in the lower.
class RansEncoder {
  alignas(32) u64 states[kMostStreams];
  const u64 *const codes, escape;
  u32* top;
  const int bits, state_bits, streams;

  void encode_singly(const u32* places, int first, int end) {
    u32* next = top;  // Copies stay in registers.
    int listed = escapes;
    for (int index = end - 1; index >= first; --index) {
      const u64 code = codes[places[index]], frequency = u32(code), start = code >> 32;
      if (code == escape) escaped[listed++] = index;
      u64& state = states[index & (streams - 1)];
      const u64 pushes = state >> (32 + state_bits - bits) >= frequency, kept = state >> 32 * pushes;
      *next = swapped(u32(state)), next += pushes;
      state = (kept / frequency << bits) + kept % frequency + start;
    }
    top = next, escapes = listed;
  }

#ifdef __AVX2__
  // By the set of four states that push nothing: the shuffle that stacks the others' words, the last state's first.
  struct Pushes {
    alignas(16) signed char by_set[16][16] = {};

    constexpr Pushes() {
      for (int set = 0; set < 16; ++set) {
        for (int lane = 3, filled = 0; lane >= 0; --lane) {
          for (int byte = 3; byte >= 0 && !(set >> lane & 1); --byte) by_set[set][filled++] = 4 * lane + byte;
        }
      }
    }
  };

  // Vectors divide only floats. A state of ANS 1.0 is below 2^52, so a double holds it exactly. A quotient that is no
  // integer is at least 2^-bits from the next, and is rounded by less than that.
  void encode_steps(const u32* places, int end) {
    static constexpr Pushes kPushes;
    constexpr int kVectors = kVectorStreams / 4;
    const __m256d two_to_52 = _mm256_set1_pd(0x1p52), slots = _mm256_set1_pd(1 << bits);
    const __m256i exponent = __m256i(two_to_52), limit_shift = _mm256_set1_epi64x(32 + kStateBits - bits);
    const __m256i low_words = _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0);
    __m256i vectors[kVectors];
    std::memcpy(vectors, states, sizeof vectors);
    u32* next = top;
    const u64* const by_place = codes;
    const __m256i escapes_four = _mm256_set1_epi64x(escape);
    for (int first = end - kVectorStreams; first >= 0; first -= kVectorStreams) {
      u32 escaping = 0;
      O2FLOW_UNROLL
      for (int vector = kVectors - 1; vector >= 0; --vector) {
        __m256i& state = vectors[vector];
        const auto code_of = [&](int lane) { return by_place[places[first + 4 * vector + lane]]; };
        const __m256i code = _mm256_setr_epi64x(code_of(0), code_of(1), code_of(2), code_of(3));
        escaping |= _mm256_movemask_pd(__m256d(_mm256_cmpeq_epi64(code, escapes_four))) << 4 * vector;

        const __m256i frequency = code & _mm256_set1_epi64x(~0u);
        const __m256i stays = _mm256_cmpgt_epi64(_mm256_sllv_epi64(frequency, limit_shift), state);
        const int set = _mm256_movemask_pd(__m256d(stays));
        const __m128i words = _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(state, low_words));
        const __m128i shuffle = *reinterpret_cast<const __m128i*>(kPushes.by_set[set]);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(next), _mm_shuffle_epi8(words, shuffle));
        next += 4 - __builtin_popcount(set);

        const __m256i kept = _mm256_srlv_epi64(state, ~stays & _mm256_set1_epi64x(32)) | exponent;
        const __m256d divisor = __m256d(frequency | exponent) - two_to_52;
        const __m256d quotient = _mm256_floor_pd((__m256d(kept) - two_to_52) / divisor);
        const __m256d started = __m256d(kept + _mm256_srli_epi64(code, 32));
        state = __m256i(quotient * (slots - divisor) + started) ^ exponent;
      }
      for (int lane; escaping; escaping ^= 1u << lane) escaped[escapes++] = first + (lane = bit_length(escaping) - 1);
    }
    std::memcpy(states, vectors, sizeof vectors);
    top = next;
  }
#endif

 public:
  u32 escaped[kBlock];  // Where the last block has its escapes.
  int escapes = 0;

  RansEncoder(const u64* codes, u64 escape, u32* stack, Encoding encoding)
      : codes(codes),
        escape(escape),
        top(stack),
        bits(encoding.bits),
        state_bits(encoding.state_bits),
        streams(encoding.streams) {
    std::fill_n(states, streams, 1ull << state_bits);
  }

  // By the places of their codes. `count` is a multiple of the streams, but in the first call.
  void encode_block(const u32* places, int count) {
    escapes = 0;
#ifdef __AVX2__
    if (streams == kVectorStreams && state_bits == kStateBits) {
      const int in_steps = count - count % kVectorStreams;
      encode_singly(places, in_steps, count);
      return encode_steps(places, in_steps);
    }
#endif
    encode_singly(places, 0, count);
  }

  u32* finish() {
    for (int stream = streams - 1; stream >= 0; --stream) {
      *top++ = swapped(u32(states[stream] >> 32));
      *top++ = swapped(u32(states[stream]));
    }
    return top;
  }
};

struct ColumnPlan {
  int least, width;  // For packing.
  int bits, symbols, table_words;
  int literals, literal_offset, literal_bits;
  double data_bits;  // What the stream would take with unlimited states.
};

// `codes` has room for 2^most_bits + 1, and `table` for three words each.
O2FLOW_KERNEL(plan_column, int, Source source, Workspace space, int least_bits, int most_bits, Span<Code> codes,
              Span<u32> table, Span<ColumnPlan> plans) {
  const Histogram histogram(source, space);
  const TableChooser chooser(histogram, least_bits, most_bits);
  const TableChooser::Choice& best = chooser.best;
  ColumnPlan& plan = plans[0];
  plan.least = histogram.range.least + source.offset, plan.width = histogram.range.width(), plan.bits = best.bits;
  plan.symbols = int(chooser.fill_codes(source.offset, codes.data, plan.data_bits));
  plan.table_words = int(write_table(codes.data, plan.symbols, table.data));
  plan.literals = int(best.escaped), plan.literal_bits = best.literal_bits();
  plan.literal_offset = best.escaped ? best.literals.least + source.offset : 0;
}

O2FLOW_KERNEL(pack_column, int, Source source, int width, int offset, Span<u32> words) {
  Packer packer(words.data, width);
  u32 keys[kBlock];
  for (i64 start = 0; start < source.length(); start += kBlock) {
    packer.add(keys, source.load(start, keys), offset - source.offset);
  }
}

// A value without a code is escaped. Leaves the numbers of words on the stack and of literals in `counts`.
O2FLOW_KERNEL(encode_column, int, Source source, Workspace space, Span<const Code> codes, Encoding encoding,
              Span<u32> stack, Span<u32> literals, Span<i64> counts) {
  const auto joined = [](const Code& code) { return u64(code.start) << 32 | code.frequency; };
  const u64 escape = joined(codes[codes.size - 1]);
  u64* const by_place = space.places.data;
  const bool is_paged = !is_dense(source);
  const i64 keys_of_type = 1ll << 8 * source.value_bytes;
  Pages pages(source, space);
  std::fill_n(by_place, is_paged ? kPageKeys : keys_of_type, escape);
  for (i64 index = 0; index + 1 < codes.size; ++index) {
    u32 place = (codes[index].value - source.offset) & u32(keys_of_type - 1);
    if (is_paged)
      place = pages.place_opening(place, [=](u32 first) { std::fill_n(by_place + first, kPageKeys, escape); });
    if (!is_paged || place >= kPageKeys) by_place[place] = joined(codes[index]);
  }

  RansEncoder encoder(by_place, escape, stack.data, encoding);
  Packer packer(literals.data, encoding.literal_bits);
  u32 keys[kBlock], places[kBlock];
  counts[1] = 0;
  for (i64 start = (source.length() - 1) / kBlock * kBlock; start >= 0; start -= kBlock) {
    const int count = source.load(start, keys);
    if (is_paged) pages.place(keys, count, places);
    encoder.encode_block(is_paged ? places : keys, count);
    for (int index = 0; index < encoder.escapes; ++index) encoder.escaped[index] = keys[encoder.escaped[index]];
    packer.add(encoder.escaped, encoder.escapes, encoding.literal_offset - source.offset);
    counts[1] += encoder.escapes;
  }
  counts[0] = encoder.finish() - stack.data;
}

}  // namespace ctf
