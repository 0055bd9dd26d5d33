// The first half of decoding on a GPU: one warp follows each stream of 16 states, and notes only its slots. A step
// cannot begin before the last has ended, so all that counts is its latency. long_columns.h does the rest in parallel.
#pragma once

#include "compute/kernels/lanes.h"
#include "ctf/kernels/column.h"

namespace ctf {

constexpr int kStates = 16;
constexpr int kSlotsPerLine = 64, kBytesPerLine = 13, kMostTableBytes = kBytesPerLine * 16384;

// Where its parts lie in the arrays that all streams of a timeframe share.
struct LongStream {
  i64 first_word, first_symbol, first_bucket, first_slot;
  int words, length, bits;
};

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

// One look-up in the team's local memory, for any number of symbols. Each line of slots has a bit for those that end a
// symbol, and 20 bits each for the first slot of its first symbol and the last slot of its last.
class LocalTable {
  u64* ends;
  u32* first_and_last_low;
  u8* last_high;

  O2FLOW_FN static int lines_of(int bits) { return ((1 << bits) + kSlotsPerLine - 1) / kSlotsPerLine; }

 public:
  O2FLOW_FN static int bytes_for(int bits) { return kBytesPerLine * lines_of(bits); }

  O2FLOW_FN LocalTable(Team team, DecodingTable table, u64* room) : ends(room) {
    const int lines = lines_of(table.bits);
    first_and_last_low = reinterpret_cast<u32*>(ends + lines);
    last_high = reinterpret_cast<u8*>(first_and_last_low + lines);
    for (int line = team.rank(); line < lines; line += team.size()) {
      const u32 first = line * kSlotsPerLine, end = at_most(int(first) + kSlotsPerLine, 1 << table.bits);
      const Symbol* symbol = table.symbol_of(first);
      const u32 start = symbol->start;
      u64 own = 0;
      while ((++symbol)->start < end) own |= 1ull << (symbol->start - 1 - first);
      const u32 last = symbol->start - 1;
      ends[line] = own, first_and_last_low[line] = start | last << 20, last_high[line] = u8(last >> 12);
    }
    team.sync();
  }

  O2FLOW_FN Step step_of(u32 slot) const {
    const u32 line = slot / kSlotsPerLine, place = slot % kSlotsPerLine, both = first_and_last_low[line];
    const u64 ahead = ends[line] >> place, behind = ends[line] << 1 << (63 - place);
    const u32 far_into = slot - (both & 0xFFFFF), far_left = (both >> 20 | u32(last_high[line]) << 12) - slot;
    // Counting bits is slow, so only the half that has the nearest one is counted.
    const u32 ahead_half = u32(ahead) ? u32(ahead) : u32(ahead >> 32);
    const u32 behind_half = u32(behind >> 32) ? u32(behind >> 32) : u32(behind);
    const u32 near_left = count_bits(~ahead_half & (ahead_half - 1)) + (u32(ahead) ? 0 : 32);
    const u32 near_into = leading_zeros(u64(behind_half) << 32 | 1) + (u32(behind >> 32) ? 0 : 32);
    const u32 into = behind_half ? near_into : far_into;
    return {into + (ahead_half ? near_left : far_left) + 1, into};
  }
};

struct Stack {
  const u32* words;
  int size;

  // In the order of popping, with zeros beyond the bottom.
  O2FLOW_FN u32 stored(int number) const { return number < size ? words[size - 1 - number] : 0; }
  O2FLOW_FN u32 operator[](int number) const { return swapped(stored(number)); }
};

struct Progress {
  u64 states[kStates];
  int popped, done;
};

#ifdef O2FLOW_GPU
constexpr int kStepsAtOnce = 8, kWordsAtOnce = kStepsAtOnce * kStates, kRingWords = 2 * kWordsAtOnce;

// The lower 16 lanes hold the states. The upper ones look up the next 16 words meanwhile, as if each were popped. So a
// look-up need not wait until it is known which states pop.
template <class Table>
O2FLOW_FN void follow_in_step(const Table& table, Stack stack, int bits, int length, u32* slots, Progress& progress) {
  __shared__ u32 ring[kRingWords];
  const int lane = lane_numbers() % 32;  // A wider warp repeats the work.
  const bool has_state = lane < kStates;
  const u32 slot_mask = (1u << bits) - 1, lower_lanes = (1u << lane) - 1;
  int popped = progress.popped, loaded = 0;
  u32 coming[kWordsAtOnce / 32];  // They are asked for long before they are stored.
  const auto ask = [&] {
    O2FLOW_UNROLL
    for (int part = 0; part < kWordsAtOnce / 32; ++part) coming[part] = stack.stored(loaded + 32 * part + lane);
  };
  ask();

  u64 state = progress.states[lane % kStates];
  Step step = table.step_of(u32(state) & slot_mask);
  int done = 0;
  for (; done + kWordsAtOnce <= length; done += kWordsAtOnce) {
    while (loaded - popped < kWordsAtOnce) {
      sync_lanes();
      O2FLOW_UNROLL
      for (int part = 0; part < kWordsAtOnce / 32; ++part) {
        ring[(loaded + 32 * part + lane) & (kRingWords - 1)] = swapped(coming[part]);
      }
      loaded += kWordsAtOnce;
      ask();
      sync_lanes();
    }
    O2FLOW_UNROLL
    for (int number = 0; number < kStepsAtOnce; ++number) {
      const u32 word = ring[(popped + lane % kStates) & (kRingWords - 1)];
      if (has_state) slots[done + number * kStates + lane] = u32(state) & slot_mask;
      const u64 shrunk = step.frequency * (state >> bits) + step.into;
      const u32 low = has_state ? u32(shrunk) : word;
      const Step own = table.step_of(low & slot_mask);
      const bool pops = has_state && shrunk < 1u << kStateBits;
      const u32 popping = u32(lane_bits(pops));
      const int source = pops ? kStates + count_bits(popping & lower_lanes) : lane;
      popped += count_bits(popping);
      state = u64(pops ? u32(shrunk) : u32(shrunk >> 32)) << 32 | u32(word_from_lane(low, source));
      step = from_lane(own, source);
    }
  }
  sync_lanes();
  if (lane_numbers() < kStates) progress.states[lane] = state;
  if (lane_numbers() == 0) progress.popped = popped, progress.done = done;
}
#endif

// Whatever the words hold, it notes `length` slots of the table.
template <class Table>
O2FLOW_FN void follow(Team team, const Table& table, Stack stack, int bits, int length, u32* slots, int& fault) {
  O2FLOW_TEAM_LOCAL Progress progress;
  constexpr u64 kLeast = 1u << kStateBits;
  bool is_sound = true;
  if (team.rank() == 0) {
    progress.popped = 2 * kStates, progress.done = 0;
    for (int number = 0; number < kStates; ++number) {
      const u64 state = progress.states[number] = u64(stack[2 * number + 1]) << 32 | stack[2 * number];
      is_sound &= state >= kLeast && state >> 32 < kLeast;
    }
  }
#ifdef O2FLOW_GPU
  team.sync();
  if (team.rank() < lane_count()) follow_in_step(table, stack, bits, length, slots, progress);
  team.sync();
#endif
  if (team.rank()) return;
  int popped = progress.popped;
  for (int index = progress.done; index < length; ++index) {
    u64& state = progress.states[index % kStates];
    const Step step = table.step_of(slots[index] = u32(state) & ((1u << bits) - 1));
    state = step.frequency * (state >> bits) + step.into;
    if (state < kLeast) state = state << 32 | stack[popped++];
  }
  bool is_clean = popped == stack.size;
  for (const u64 state : progress.states) is_clean &= state == kLeast;
  fault = !is_sound ? kBadStates : popped > stack.size ? kEndsEarly : is_clean ? kSoundStream : kUncleanEnd;
}

// The launch gives each team `team_bytes` of local memory.
O2FLOW_KERNEL(follow_streams, Team team, Span<const LongStream> streams, Span<const u32> words,
              Span<const Symbol> symbols, Span<const Bucket> buckets, int team_bytes, Span<u32> slots,
              Span<int> faults) {
#ifdef O2FLOW_GPU
  extern __shared__ u64 room[];
#else
  u64 room[kMostTableBytes / 8];
#endif
  const LongStream own = streams[team.item];
  const DecodingTable table{&symbols[own.first_symbol], &buckets[own.first_bucket], own.bits};
  const Stack stack{&words[own.first_word], own.words};
  u32* noted = &slots[own.first_slot];
  if (LocalTable::bytes_for(own.bits) <= team_bytes) {
    follow(team, LocalTable(team, table, room), stack, own.bits, own.length, noted, faults[team.item]);
  } else {
    follow(team, FarTable{table}, stack, own.bits, own.length, noted, faults[team.item]);
  }
}

}  // namespace ctf
