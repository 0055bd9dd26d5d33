// Interleaved rANS: 64-bit states that share one stack of 32-bit words.
#pragma once

#include "ctf/kernels/table.h"

namespace ctf {

constexpr int kMostStreams = 128;

#ifdef __AVX2__
// By the set of four states that pop: the shuffle that hands them their words, in native byte order. Each `sharing`
// neighbours have a stack in common, of which they see as many top words.
struct Pops {
  alignas(32) signed char by_set[16][32] = {};

  constexpr explicit Pops(int sharing) {
    for (int set = 0; set < 16; ++set) {
      for (int lane = 0, popped = 0; lane < 4; ++lane) {
        if (lane % sharing == 0) popped = 0;
        for (int byte = 0; byte < 8; ++byte) {
          by_set[set][8 * lane + byte] = set >> lane & 1 && byte < 4 ? 4 * (sharing - popped) - 1 - byte : -1;
        }
        popped += set >> lane & 1;
      }
    }
  }
};

// Four states in step. The lower and the upper two may belong to different columns.
struct FourStates {
  __m256i bits, slot_mask, least;

  FourStates(const DecodingTable& low, u64 low_least, const DecodingTable& high, u64 high_least)
      : bits(halves(low.bits, high.bits)),
        slot_mask(halves(low.slot_mask(), high.slot_mask())),
        least(halves(low_least, high_least)) {}

  static __m256i halves(u64 low, u64 high) { return _mm256_setr_epi64x(low, low, high, high); }

  // Gives their values, and returns the set of those that have taken a word.
  // Plain loads do the look-ups: gather instructions are slower on Intel and AMD alike, also those of AVX-512.
  int advance(u64* states, const DecodingTable& low_table, const DecodingTable& high_table, __m256i stack,
              const Pops& shuffles, __m128i& values) const {
    using Four = u64 __attribute__((vector_size(32)));
    // Volatile, since loading a state again costs less than taking it out of the vector.
    const volatile u64* four = states;
    const auto bounds = [&](const DecodingTable& table, int lane) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(table.symbol_of(u32(four[lane]))));
    };
    const __m256i even = _mm256_set_m128i(bounds(high_table, 2), bounds(low_table, 0));
    const __m256i odd = _mm256_set_m128i(bounds(high_table, 3), bounds(low_table, 1));
    const __m256i symbol = _mm256_unpacklo_epi64(even, odd);
    values = _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(symbol, _mm256_setr_epi32(1, 3, 5, 7, 0, 0, 0, 0)));

    __m256i& state = *reinterpret_cast<__m256i*>(states);
    const __m256i frequency = _mm256_sub_epi32(_mm256_unpackhi_epi64(even, odd), symbol);
    const __m256i quotient = _mm256_srlv_epi64(state, bits);
    const Four low = Four(_mm256_mul_epu32(quotient, frequency));
    const Four high = Four(_mm256_mul_epu32(_mm256_srli_epi64(quotient, 32), frequency));
    const Four shrunk = low + Four(_mm256_sub_epi32(state, symbol) & slot_mask) + (high << 32);

    const __m256i pops = _mm256_cmpgt_epi64(least, __m256i(shrunk));
    const int set = _mm256_movemask_pd(__m256d(pops));
    const __m256i popped = _mm256_shuffle_epi8(stack, *reinterpret_cast<const __m256i*>(shuffles.by_set[set]));
    state = _mm256_sllv_epi64(__m256i(shrunk), pops & _mm256_set1_epi64x(32)) | popped;
    return set;
  }
};
#endif

class RansDecoder {
  alignas(32) u64 states[kMostStreams];
  const DecodingTable table;
  const u32 *const bottom, *top;
  const int streams;
  const u64 least_state;

  u32 pop() {
    if (top > bottom) return swapped(*--top);
    has_run_dry = true;
    return 0;
  }

  // Whether a state pops cannot be predicted, so that takes no branch. Returns 1 if it has taken the word.
  static u64 advance(const DecodingTable& table, u64 least, u64& state, u32 word, u32& value) {
    const Symbol* symbol = table.symbol_of(u32(state));
    value = symbol->value;
    const u64 frequency = symbol[1].start - symbol->start;
    const u64 shrunk = frequency * (state >> table.bits) + ((state & table.slot_mask()) - symbol->start);
    const u64 pops = shrunk < least;
    state = shrunk << (pops << 5) | (-pops & word);
    return pops;
  }

  void decode_singly(int count, u32* __restrict values) {
    const DecodingTable own = table;  // Copies stay in registers.
    const int last_stream = streams - 1;
    i64 left = top - bottom;
    for (int index = 0; index < count; ++index) {
      const u32 word = left > 0 ? swapped(bottom[left - 1]) : 0;
      left -= advance(own, least_state, states[index & last_stream], word, values[index]);
    }
    has_run_dry |= left < 0;
    top = bottom + std::max<i64>(left, 0);
  }

#ifdef __AVX2__
  // Four states at a time, while the stack is deep enough to need no checks. Returns how many values it has decoded.
  int decode_steps(int count, u32* __restrict values) {
    static constexpr Pops kPops(4);
    const DecodingTable own = table;
    const FourStates four(own, least_state, own, least_state);
    const u32* next = top;
    const int step = streams;
    int done = 0;
    for (; done + step <= count && next - bottom >= step; done += step) {
      for (int first = 0; first < step; first += 4) {
        const __m256i stack = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(next - 4)));
        __m128i found;
        next -= __builtin_popcount(four.advance(states + first, own, own, stack, kPops, found));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(values + done + first), found);
      }
    }
    top = next;
    return done;
  }
#endif

 public:
  bool has_run_dry = false;

  RansDecoder(DecodingTable table, Span<const u32> stack, int streams, int state_bits)
      : table(table),
        bottom(stack.data),
        top(stack.data + stack.size),
        streams(streams),
        least_state(1ull << state_bits) {
    for (int stream = 0; stream < streams; ++stream) {
      states[stream] = pop();
      states[stream] |= u64(pop()) << 32;
    }
  }

  // A state never grows past this limit, and the vector code compares states as signed numbers.
  bool has_sound_states() const {
    return std::all_of(states, states + streams,
                       [&](u64 state) { return state >= least_state && state >> 32 < least_state; });
  }

  bool has_ended_cleanly() const {
    return top == bottom && std::count(states, states + streams, least_state) == streams;
  }

  // Two states leave the processor waiting for its look-ups, so several such decoders take turns. It goes on while all
  // stacks are deep enough to need no checks, and returns how many values each has decoded.
  template <int kDecoders>
  static int decode_in_step(RansDecoder* const* decoders, int count, u32* const* values) {
    DecodingTable tables[kDecoders];
    alignas(32) u64 states[2 * kDecoders];
    u64 least[kDecoders];
    const u32* next[kDecoders];
    for (int which = 0; which < kDecoders; ++which) {
      const RansDecoder& own = *decoders[which];
      tables[which] = own.table, least[which] = own.least_state, next[which] = own.top;
      std::copy_n(own.states, 2, states + 2 * which);
      count = int(std::min<i64>(count, own.top - own.bottom));
    }
    count -= count % 2;
    for (int done = 0; done < count; done += 2) {
      int which = 0;
#ifdef __AVX2__
      // A vector takes half the instructions but longer, so it pays only with more to do meanwhile.
      O2FLOW_UNROLL
      for (; kDecoders > 2 && which + 1 < kDecoders; which += 2) {
        static constexpr Pops kPops(2);
        const int other = which + 1;
        const auto two_words = [&](int of) { return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(next[of] - 2)); };
        __m128i found;
        const int set = FourStates(tables[which], least[which], tables[other], least[other])
                            .advance(states + 2 * which, tables[which], tables[other],
                                     _mm256_set_m128i(two_words(other), two_words(which)), kPops, found);
        next[which] -= __builtin_popcount(set & 3), next[other] -= __builtin_popcount(set >> 2);
        std::memcpy(values[which] + done, &found, 8);
        std::memcpy(values[other] + done, reinterpret_cast<const u8*>(&found) + 8, 8);
      }
#endif
      O2FLOW_UNROLL
      for (int lane = 2 * which; lane < 2 * kDecoders; ++lane) {
        const int own = lane / 2;
        next[own] -=
            advance(tables[own], least[own], states[lane], swapped(next[own][-1]), values[own][done + lane % 2]);
      }
    }
    for (int which = 0; which < kDecoders; ++which) {
      std::copy_n(states + 2 * which, 2, decoders[which]->states);
      decoders[which]->top = next[which];
    }
    return count;
  }

  // `count` is a multiple of the streams, but in the last call.
  void decode(int count, u32* __restrict values) {
    int done = 0;
#ifdef __AVX2__
    if (streams >= 4) done = decode_steps(count, values);
#endif
    decode_singly(count - done, values + done);
  }
};

}  // namespace ctf
