// The first half of decoding on a GPU: one warp follows each stream of 16 states, and notes only its slots. A step
// cannot begin before the last has ended, so all that counts is its latency. long_columns.h does the rest in parallel.
#pragma once

#include "compute/kernels/lanes.h"
#include "ctf/kernels/column.h"

namespace ctf {

constexpr int kStates = 16;
constexpr int kSlotsPerLine = 64, kBytesPerLine = 13, kMostTeamBytes = 224 * 1024;
constexpr int kStreamsPerTeam = 4;  // A multiprocessor has so many schedulers.

// Where its parts lie in the arrays that all streams of a timeframe share. One without a length is none.
struct LongStream {
  i64 first_word, first_symbol, first_bucket, first_slot;
  int words, length, bits, number;
  int table_place;  // In the team's local memory, in bytes, or -1 if that has no room.
};

// The threads that work on one stream: a warp, or one CPU thread.
#ifdef O2FLOW_GPU
O2FLOW_FN int crew_size() { return lane_count(); }
O2FLOW_FN void sync_crew() { sync_lanes(); }
#else
O2FLOW_FN int crew_size() { return 1; }
O2FLOW_FN void sync_crew() {}
#endif

// The zeros above the highest bit, and below the lowest. Both give 2^32 - 1 if no bit is set.
#ifdef __CUDACC__
O2FLOW_FN u32 zeros_above(u32 bits) {
  asm("bfind.shiftamt.u32 %0, %0;" : "+r"(bits));
  return bits;
}
O2FLOW_FN u32 zeros_below(u32 bits) {
  asm("bfind.u32 %0, %1;" : "=r"(bits) : "r"(bits & -bits));
  return bits;
}
#else
O2FLOW_FN u32 zeros_above(u32 bits) { return bits ? __builtin_clz(bits) : ~0u; }
O2FLOW_FN u32 zeros_below(u32 bits) { return bits ? __builtin_ctz(bits) : ~0u; }
#endif

struct Step {
  u32 frequency, into;  // Of the slot's symbol, and how far into that the slot lies.
};

// For a GPU that has too little local memory for a LocalTable. It takes two look-ups, which may miss the cache.
struct FarTable {
  DecodingTable table;

  O2FLOW_FN Step step_of(u32 slot) const {
    const Symbol* symbol = table.symbol_of(slot);
    return {symbol[1].start - symbol->start, slot - symbol->start};
  }
};

// One look-up in the team's local memory, for any number of symbols. Each line of slots has a bit for those that start
// a symbol, and 20 bits each for the first slot of its first symbol and the last slot of its last.
class LocalTable {
  u64* starts;
  u32* first_and_last_low;
  u8* last_high;

 public:
  O2FLOW_FN LocalTable(int rank, DecodingTable table, u64* room) : starts(room) {
    const int lines = ((1 << table.bits) + kSlotsPerLine - 1) / kSlotsPerLine;
    first_and_last_low = reinterpret_cast<u32*>(starts + lines);
    last_high = reinterpret_cast<u8*>(first_and_last_low + lines);
    for (int line = rank; line < lines; line += crew_size()) {
      const u32 first = line * kSlotsPerLine, end = at_most(int(first) + kSlotsPerLine, 1 << table.bits);
      const Symbol* symbol = table.symbol_of(first);
      const u32 start = symbol->start;
      u64 own = 0;
      while ((++symbol)->start < end) own |= 1ull << (symbol->start - first);
      const u32 last = symbol->start - 1;
      starts[line] = own, first_and_last_low[line] = start | last << 20, last_high[line] = u8(last >> 12);
    }
    sync_crew();
  }

  // The nearest of three bounds on either side counts. A comparison that steers a choice would take three times as
  // long.
  O2FLOW_FN Step step_of(u32 slot) const {
    const u32 line = slot / kSlotsPerLine, place = slot % kSlotsPerLine, both = first_and_last_low[line];
    const u64 behind = starts[line] << (63 - place), ahead = starts[line] >> place & ~1ull;
    const u32 first = both & 0xFFFFF, last = both >> 20 | u32(last_high[line]) << 12;
    const u32 into = least(zeros_above(u32(behind >> 32)), zeros_above(u32(behind)) | 32, slot - first);
    return {into + least(zeros_below(u32(ahead)), zeros_below(u32(ahead >> 32)) | 32, last + 1 - slot), into};
  }

 private:
  O2FLOW_FN static u32 least(u32 one, u32 other, u32 third) { return at_most(at_most(one, third), other); }
};

struct Stack {
  const u32* words;
  int size;

  // In the order of popping. A stream that runs dry gets its last word again, and a fault at its end.
  O2FLOW_FN u32 stored(int number) const { return words[at_least(size - 1 - number, 0)]; }
  O2FLOW_FN u32 operator[](int number) const { return swapped(stored(number)); }
};

constexpr int kStepsAtOnce = 8, kWordsAtOnce = kStepsAtOnce * kStates, kRingWords = 2 * kWordsAtOnce;

struct Progress {
  u64 states[kStates];
  int popped, done;
  u32 ring[kRingWords];  // The next words of the stack.
};

#ifdef O2FLOW_GPU
// The lower 16 lanes hold the states. The upper ones look up the next 16 words meanwhile, as if each were popped. So a
// look-up need not wait until it is known which states pop.
template <class Table>
O2FLOW_FN void follow_in_step(const Table& table, Stack stack, int bits, int length, u32* slots, Progress& progress) {
  u32* const ring = progress.ring;
  const int lane = lane_numbers() % 32;  // A wider warp repeats the work.
  const bool has_state = lane < kStates;
  const u32 slot_mask = (1u << bits) - 1, lower_lanes = (1u << lane) - 1;
  int popped = progress.popped, first_coming;
  u32 coming[kWordsAtOnce / 32];  // They are asked for a round before they go into the ring, which hides the wait.
  const auto ask_from = [&](int first) {
    first_coming = first + lane;
    O2FLOW_UNROLL
    for (int part = 0; part < kWordsAtOnce / 32; ++part) coming[part] = stack.stored(first_coming + 32 * part);
  };
  ask_from(popped);

  u64 state = progress.states[lane % kStates];
  Step step = table.step_of(u32(state) & slot_mask);
  int done = 0;
  for (u32* noted = slots + lane; done + kWordsAtOnce <= length; done += kWordsAtOnce, noted += kWordsAtOnce) {
    sync_lanes();
    O2FLOW_UNROLL
    for (int part = 0; part < kWordsAtOnce / 32; ++part) {
      ring[(first_coming + 32 * part) & (kRingWords - 1)] = swapped(coming[part]);
    }
    ask_from(popped + kWordsAtOnce);
    sync_lanes();
    O2FLOW_UNROLL
    for (int number = 0; number < kStepsAtOnce; ++number) {
      const u32 word = ring[(popped + lane % kStates) & (kRingWords - 1)];
      if (has_state) noted[number * kStates] = u32(state) & slot_mask;
      const u64 quotient = state >> bits, shrunk = step.frequency * quotient + step.into;
      const u32 low = has_state ? step.frequency * u32(quotient) + step.into : word;
      const Step own = table.step_of(low & slot_mask);
      const bool pops = has_state && shrunk < 1u << kStateBits;
      const u32 popping = u32(lane_bits(pops));
      const int source = pops ? kStates + count_bits(popping & lower_lanes) : lane;
      popped += count_bits(popping);
      state = u64(pops ? low : u32(shrunk >> 32)) << 32 | u32(word_from_lane(low, source));
      step = from_lane(own, source);
    }
  }
  sync_lanes();
  if (lane_numbers() < kStates) progress.states[lane] = state;
  if (lane_numbers() == 0) progress.popped = popped, progress.done = done;
}
#endif

// Whatever the words hold, it notes a slot of the table for each value.
template <class Table>
O2FLOW_FN void follow(int rank, const Table& table, Stack stack, const LongStream& stream, u32* slots,
                      Progress& progress, int& fault) {
  constexpr u64 kLeast = 1u << kStateBits;
  bool is_sound = true;
  if (rank == 0) {
    progress.popped = 2 * kStates, progress.done = 0;
    for (int number = 0; number < kStates; ++number) {
      const u64 state = progress.states[number] = u64(stack[2 * number + 1]) << 32 | stack[2 * number];
      is_sound &= state >= kLeast && state >> 32 < kLeast;
    }
  }
#ifdef O2FLOW_GPU
  sync_crew();
  follow_in_step(table, stack, stream.bits, stream.length, slots, progress);
  sync_crew();
#endif
  if (rank) return;
  int popped = progress.popped;
  for (int index = progress.done; index < stream.length; ++index) {
    u64& state = progress.states[index % kStates];
    const Step step = table.step_of(slots[index] = u32(state) & ((1u << stream.bits) - 1));
    state = step.frequency * (state >> stream.bits) + step.into;
    if (state < kLeast) state = state << 32 | stack[popped++];
  }
  bool is_clean = popped == stack.size;
  for (const u64 state : progress.states) is_clean &= state == kLeast;
  fault = !is_sound ? kBadStates : popped > stack.size ? kEndsEarly : is_clean ? kSoundStream : kUncleanEnd;
}

// Streams share a team as far as their tables fit its local memory, which leaves the other multiprocessors free.
// The launch must be exclusive.
O2FLOW_KERNEL_ON_LANES(follow_streams, Team team, Span<const LongStream> streams, Span<const u32> words,
                       Span<const Symbol> symbols, Span<const Bucket> buckets, Span<u32> slots, Span<int> faults) {
#ifdef O2FLOW_GPU
  extern __shared__ u64 room[];
#else
  u64 room[kMostTeamBytes / 8];
#endif
  O2FLOW_TEAM_LOCAL Progress progress[kStreamsPerTeam];
  const int rank = team.rank() % crew_size();
  for (int seat = team.rank() / crew_size(); seat < kStreamsPerTeam; seat += team.size() / crew_size()) {
    const LongStream own = streams[team.item * kStreamsPerTeam + seat];
    if (!own.length) continue;
    const DecodingTable table{&symbols[own.first_symbol], &buckets[own.first_bucket], own.bits};
    const auto follow_with = [&](const auto& steps) {
      const Stack stack{&words[own.first_word], own.words};
      follow(rank, steps, stack, own, &slots[own.first_slot], progress[seat], faults[own.number]);
    };
    if (own.table_place < 0) {
      follow_with(FarTable{table});
    } else {
      follow_with(LocalTable(rank, table, room + own.table_place / 8));
    }
    sync_crew();
  }
}

}  // namespace ctf
