// Decodes a whole column, block by block, into its one or two arrays. Whatever the words hold, it stays inside them.
#pragma once

#include "ctf/kernels/packing.h"
#include "ctf/kernels/rans.h"

namespace ctf {

template <class T>
O2FLOW_FN u32 narrow(T* __restrict array, int count, const u32* __restrict values, u32 mask, int shift) {
  u32 seen = 0;
  for (int index = 0; index < count; ++index) {
    const u32 part = (values[index] & mask) >> shift;
    array[index] = T(part), seen |= part;
  }
  return seen;
}

O2FLOW_FN u32 store_bits(Span<u8> array, int bytes, i64 start, int count, const u32* values, u32 mask, int shift) {
  u8* at = array.data + start * bytes;
  if (bytes == 1) return narrow(at, count, values, mask, shift);
  if (bytes == 2) return narrow(reinterpret_cast<u16*>(at), count, values, mask, shift);
  return narrow(reinterpret_cast<u32*>(at), count, values, mask, shift);
}

// Returns every bit that a value has, so that one too large for the first array is noticed.
O2FLOW_FN u32 store(const Target& target, i64 start, int count, const u32* values) {
  if (target.second_bits) store_bits(target.second, target.second_bytes, start, count, values, target.in_second(), 0);
  return store_bits(target.first, target.first_bytes, start, count, values, target.in_type(), target.second_bits);
}

struct ColumnFindings {
  u32 fault, bits_seen;
};

O2FLOW_KERNEL(decode_packed, int, PackedValues packed, Target target, Span<ColumnFindings> findings) {
  u32 values[kBlock], seen = 0;
  for (i64 start = 0; start < target.length(); start += kBlock) {
    unpack(packed, start, values);
    seen |= store(target, start, int(std::min<i64>(kBlock, target.length() - start)), values);
  }
  findings[0] = {kSoundStream, seen};
}

struct Coding {
  int bits, state_bits, streams, literals;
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

struct CodedColumn {
  Span<const u32> stack;
  Span<const Symbol> symbols;
  Span<const Bucket> buckets;
  Coding coding;
  PackedValues literals;
  Target target;
};

// A coded column on its way, block by block.
class ColumnRun {
  const CodedColumn& column;
  i64 start = 0;
  int literals_left = column.coding.literals;
  u32 seen = 0;

 public:
  RansDecoder decoder{{column.symbols.data, column.buckets.data, column.coding.bits},
                      column.stack,
                      column.coding.streams,
                      column.coding.state_bits};
  StreamFault fault = decoder.has_sound_states() ? kSoundStream : kBadStates;
  u32 values[kBlock];

  explicit ColumnRun(const CodedColumn& column) : column(column) {}

  // Of the next block; 0 at the end, and after a fault.
  int count() const { return fault ? 0 : int(std::min<i64>(kBlock, column.target.length() - start)); }

  // Its first `done` values are there already.
  void finish_block(int done) {
    const int size = count();
    decoder.decode(size - done, values + done);
    if (decoder.has_run_dry) {
      fault = kEndsEarly;
    } else if (!replace_escapes(values, size, column.coding.escape, column.literals, literals_left)) {
      fault = kTooFewLiterals;
    } else {
      seen |= store(column.target, start, size, values);
      start += size;
    }
  }

  ColumnFindings finish() {
    while (count()) finish_block(0);
    if (!fault) fault = !decoder.has_ended_cleanly() ? kUncleanEnd : literals_left ? kTooManyLiterals : kSoundStream;
    return {fault, seen};
  }
};

O2FLOW_KERNEL(decode_rans, int, CodedColumn column, Span<ColumnFindings> findings) {
  findings[0] = ColumnRun(column).finish();
}

constexpr int kMostInStep = 4;

// As many columns as there are findings, all of two streams.
O2FLOW_KERNEL(decode_rans_in_step, int, CodedColumn first, CodedColumn second, CodedColumn third, CodedColumn fourth,
              Span<ColumnFindings> findings) {
  using Step = int (*)(RansDecoder* const*, int, u32* const*);
  constexpr Step kSteps[] = {RansDecoder::decode_in_step<1>, RansDecoder::decode_in_step<2>,
                             RansDecoder::decode_in_step<3>, RansDecoder::decode_in_step<kMostInStep>};
  ColumnRun runs[] = {ColumnRun(first), ColumnRun(second), ColumnRun(third), ColumnRun(fourth)};
  for (int going = 1; going;) {
    RansDecoder* decoders[kMostInStep];
    u32* values[kMostInStep];
    int count = kBlock;
    going = 0;
    for (ColumnRun* run = runs; run < runs + findings.size; ++run) {
      if (!run->count()) continue;
      count = std::min(count, run->count());
      decoders[going] = &run->decoder, values[going++] = run->values;
    }
    const int done = going ? kSteps[going - 1](decoders, count, values) : 0;
    for (ColumnRun* run = runs; run < runs + findings.size; ++run) {
      if (run->count()) run->finish_block(done);
    }
  }
  for (int which = 0; which < findings.size; ++which) findings[which] = runs[which].finish();
}

}  // namespace ctf
