// What the finder searches: each cluster in 4 bytes, and where each stretch of time begins in each row.
#pragma once

#include "tpc/tracking/rows.h"

namespace tpc {

constexpr int kTicksPerUnit = 16;   // A hit holds its time and its pad in 16ths.
constexpr int kTickShift = 2;       // From a cluster's 64ths.
constexpr int kBlockShift = 10;     // From ticks to blocks of time.
constexpr int kWidestSearch = 500;  // Ticks to either side. With a block beyond it, a hit's time is still unambiguous.
constexpr int kHitsAtOnce = 28;     // Of a window's search.
constexpr int kSpareHits = 48;      // It may read so far beyond the last.

// From the top: the time's lowest 12 bits, the pad in 12, the faintness in 5, and three flags.
template <class I>
struct HitOf {
  I bits;

  static constexpr float kFaintnessSteps = 13.f;

  // From a cluster's three words.
  O2FLOW_FN static HitOf of(I time_flags, I pad_widths, I charges) {
    const I faintness = to_int(faintness_of(charges & 0xffff) * kFaintnessSteps + 0.4f),
            flags = time_flags >> kTimeBits;
    return {time_flags >> kTickShift << 20 | at_most((pad_widths & kPadMask) >> kTickShift, 4095) << 8 |
            faintness << 3 | (flags & (kEdgeFlag | kSingleFlag)) >> 1 | to_int((flags & kSplitFlags) != 0)};
  }

  O2FLOW_FN I ticks_after(I time) const { return (((bits >> 20) - time + 2048) & 4095) - 2048; }
  O2FLOW_FN I pad() const { return bits >> 8 & 4095; }
  O2FLOW_FN Floats faintness() const { return to_float(bits >> 3 & 31) * (1.f / kFaintnessSteps); }
  O2FLOW_FN Variances variances(const ErrorModel& errors) const {
    return errors.of(faintness(), (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0);
  }
};
using Hit = HitOf<Ints>;

// So many ticks and one more, from these on.
template <class I>
struct WindowOf {
  I first_time, times, first_pad, pads;
};

// A bit for each of so many hits that lies in the window. There are at most kHitsAtOnce.
O2FLOW_FN int hits_in(const WindowOf<int>& window, const int* hits, int first, int count) {
  u32 found = 0;
#ifdef O2FLOW_GPU  // Four words in one load, since it is the number of loads that costs.
  struct alignas(16) Quad {
    u32 words[4];
  };
  const u32 low_time = u32(window.first_time) << 20, low_pad = u32(window.first_pad) << 20;
  const u32 times = u32(window.times) << 20 | 0xfffff, pads = u32(window.pads) << 20 | 0xfffff;
  const Quad* const quads = reinterpret_cast<const Quad*>(hits) + first / 4;
  O2FLOW_KEEP_LOOP
  for (int quad = 0; 4 * quad < first % 4 + count; quad += 2) {
    const Quad both[2] = {quads[quad], quads[quad + 1]};
    u32 own = 0;
    O2FLOW_UNROLL
    for (int word = 0; word < 8; ++word) {
      const u32 bits = both[word / 4].words[word % 4];
      if (bits - low_time <= times && (bits << 12) - low_pad <= pads) own |= 1 << word;
    }
    found |= own << 4 * quad;
  }
  found >>= first % 4;
#else
  for (int done = 0; done < count; done += lane_count()) {
    const Ints bits = consecutive(hits + first + done);
    const Mask is_in = (((bits >> 20) - window.first_time) & 4095) <= window.times &&
                       (((bits >> 8) - window.first_pad) & 4095) <= window.pads;
    found |= instructions::flag_bits(is_in.flags) << done;
  }
#endif
  return int(found & ((1u << count) - 1));
}

// No result depends on the origin, which is a whole number of blocks, or on the size of a cell.
struct HitTable {
  Span<int> hits;
  Span<const int> first_hit;  // Of each row.
  Span<int> cell_starts;      // [row, cell], with one more cell for the end.
  Span<int> owners;           // For each hit, the highest priority among the candidates that have it, or 0.
  Span<float> crowding;       // [row, block]: the logarithm of the hits per cm². Its lowest bit is set in a dead row.
  int origin, cell_shift, cells, blocks;

  template <class I>
  O2FLOW_FN I start_of(I row, I cell) const {
    return load(cell_starts.data, row * (cells + 1) + clamped(cell, I(0), I(cells)));
  }

  O2FLOW_FN Floats crowding_at(Ints row, Ints time) const {
    return gather(crowding.data, row * blocks + clamped((time - origin) >> kBlockShift, 0, blocks - 1));
  }

  O2FLOW_FN static Mask is_dead(Floats crowding) { return (Ints(bits_of(crowding)) & 1) != 0; }

  // Calls visit(lanes, index) for the hits of each lane's window, in their order.
  template <class Visit>
  O2FLOW_FN void search(Mask wanted, Ints row, const WindowOf<Ints>& window, Visit visit) const {
    const Ints end = start_of(row, ((window.first_time + window.times - origin) >> cell_shift) + 1);
    Ints first = start_of(row, (window.first_time - origin) >> cell_shift);
    O2FLOW_KEEP_LOOP
    for (; any_lane(wanted = wanted && first < end); first += kHitsAtOnce) {
      const Ints count = at_most(end - first, kHitsAtOnce);
      Ints found = 0;
      each_lane(wanted, [&](Own own) {
        const WindowOf<int> its{own(window.first_time), own(window.times), own(window.first_pad), own(window.pads)};
        own.set(found, hits_in(its, hits.data, own(first), own(count)));
      });
      O2FLOW_KEEP_LOOP
      for (; any_lane(found != 0); found &= found - 1) {
        const Ints lowest_bit = (Ints(bits_of(to_float(found & -found))) >> 23) - 127;
        visit(found != 0, where(found != 0, first + lowest_bit, 0));
      }
    }
  }
};

// One team for each row.
O2FLOW_KERNEL(fill_hit_table, Team team, const ClusterRows& rows, const HitTable& table) {
  const int row = team.item, first = rows.first_hit[row], end = rows.first_hit[row + 1];
  int* const starts = &table.cell_starts[row * (table.cells + 1)];
  const auto cell_of = [&](int hit) {
    return hit < first ? -1
                       : (int(rows.of_row(row)[hit - first].time() >> kTickShift) - table.origin) >> table.cell_shift;
  };
  for (Run run = team.share({first, end}); run.first < run.end; run.first += lane_count()) {
    const Ints index = rows.first_cluster[row] - first + at_most(run.first + lane_numbers(), run.end - 1);
    const auto word = [&](u32 Cluster::* member) { return rows.word_of(index, member); };
    store_items(table.hits.data, run,
                Hit::of(word(&Cluster::time_flags), word(&Cluster::pad_widths), word(&Cluster::charges)).bits);
    store_items(table.owners.data, run, Ints(0));
  }
  for (int hit = first + team.rank(); hit < end; hit += team.size()) {
    for (int cell = cell_of(hit - 1) + 1, last = cell_of(hit); cell <= last; ++cell) starts[cell] = hit;
  }
  for (int cell = cell_of(end - 1) + 1 + team.rank(); cell <= table.cells; cell += team.size()) starts[cell] = end;
}

// One item for each row and block. The rows beside it steady the count.
O2FLOW_KERNEL(measure_crowding, int item, const Chamber& chamber, Span<const u8> is_dead, const HitTable& table) {
  const int sector_row = item / table.blocks, row = row_of(sector_row), cells = 1 << (kBlockShift - table.cell_shift);
  const int cell = item % table.blocks * cells;
  constexpr float kPrior = 2.f;  // An empty block is not taken to be quite empty.
  float count = 0.f, width = 0.f;
  for (int beside = at_least(-2, -row); beside <= at_most(2, kRowsPerSector - 1 - row); ++beside) {
    if (beside && is_dead[sector_row + beside]) continue;
    count +=
        float(table.start_of(sector_row + beside, cell + cells) - table.start_of(sector_row + beside, cell)) + kPrior;
    width += 2.f * chamber.rows[row + beside].half_width();
  }
  const float crowding = logarithm(count / (width * kBlockBins * chamber.cm_per_bin));
  table.crowding[item] = float_of((bits_of(crowding) & ~1u) | is_dead[sector_row]);
}

}  // namespace tpc
