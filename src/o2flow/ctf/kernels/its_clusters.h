// ITS columns to compact clusters. The clusters of a frame come in runs, each on one chip.
#pragma once

#include <utility>

#include "its/kernels/records.h"

namespace ctf {

using its::CompactCluster;

struct ItsColumns {
  Span<const u16> first_chips;
  Span<const u32> frame_sizes;
  Span<const u16> chip_steps, run_lengths, rows, column_steps, pattern_ids;
};

enum ClusterFault { kSoundClusters, kRunLeavesFrame, kBadChip, kBadColumn };

struct ClusterFindings {
  int fault, frame, value;
};

struct Place {
  u16 column, chip;
};

// Most runs have one or two clusters, so a loop over each run's clusters would mostly be mispredicted. Instead a run's
// first cluster gets a mark {1, chip}, and places are sums that begin anew at each mark.
class FrameAssembler {
  const ItsColumns& columns;
  u32* const words;
  u16* const chips;
  Place* mark;
  Place place{};

#ifdef __AVX2__
  // Lane i gets the value of lane i - distance, or `filler` if there is none.
  template <int distance>
  static __m256i earlier(__m256i values, __m256i filler) {
    const __m256i lanes = _mm256_sub_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(distance));
    return _mm256_blend_epi32(_mm256_permutevar8x32_epi32(values, lanes), filler, (1 << distance) - 1);
  }

  i64 add_eights(i64 first, i64 end) {
    const __m256i zeros = _mm256_setzero_si256(), ones = _mm256_set1_epi32(-1);
    const auto load = [](const u16* eight) {
      return _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(eight)));
    };
    const u16 *rows = columns.rows.data, *steps = columns.column_steps.data, *ids = columns.pattern_ids.data;
    __m256i *marks = reinterpret_cast<__m256i*>(mark), last = zeros, tops = zeros;
    for (; first + 8 <= end; first += 8, ++marks) {
      const __m256i marked = _mm256_loadu_si256(marks);
      _mm256_storeu_si256(marks, zeros);
      __m256i sums = _mm256_blend_epi16(marked, load(steps + first), 0x55), goes_on = _mm256_cmpeq_epi32(marked, zeros);
      sums = _mm256_add_epi16(sums, earlier<1>(sums, zeros) & goes_on), goes_on &= earlier<1>(goes_on, ones);
      sums = _mm256_add_epi16(sums, earlier<2>(sums, zeros) & goes_on), goes_on &= earlier<2>(goes_on, ones);
      sums = _mm256_add_epi16(sums, earlier<4>(sums, zeros) & goes_on), goes_on &= earlier<4>(goes_on, ones);
      sums = _mm256_add_epi16(sums, last & goes_on);
      last = _mm256_permutevar8x32_epi32(sums, _mm256_set1_epi32(7));
      tops = _mm256_max_epu16(tops, sums);

      const __m256i data = load(rows + first) | _mm256_slli_epi32(_mm256_blend_epi16(zeros, sums, 0x55), 9) |
                           _mm256_slli_epi32(load(ids + first), 19);
      const __m256i wide_chips = _mm256_srli_epi32(sums, 16);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(words + first), data);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(chips + first),
                       _mm_packus_epi32(_mm256_castsi256_si128(wide_chips), _mm256_extracti128_si256(wide_chips, 1)));
    }
    Place lanes[8];
    std::memcpy(lanes, &tops, sizeof lanes);
    for (const Place lane : lanes) note(lane);
    std::memcpy(&place, &last, sizeof place);
    mark = reinterpret_cast<Place*>(marks);
    return first;
  }
#endif

  void note(Place seen) { top = {std::max(top.column, seen.column), std::max(top.chip, seen.chip)}; }

 public:
  Place top{};

  // It leaves the marks zeroed.
  FrameAssembler(const ItsColumns& columns, Table<CompactCluster> clusters, Place* marks, i64 first, i64 end)
      : columns(columns), words(clusters.column<u32>(0)), chips(clusters.column<u16>(sizeof(u32))), mark(marks) {
#ifdef __AVX2__
    first = add_eights(first, end);
#endif
    for (; first < end; ++first) {
      const Place marked = std::exchange(*mark++, {});
      const u16 goes_on = marked.column - 1;
      place = {u16((place.column & goes_on) + columns.column_steps[first]), u16((place.chip & goes_on) + marked.chip)};
      note(place);
      words[first] = columns.rows[first] | u32(place.column) << 9 | u32(columns.pattern_ids[first]) << 19;
      chips[first] = place.chip;
    }
  }
};

// Frames and runs must each add up to the clusters, and no run may be empty. `marks` is zeroed, and fits any frame.
O2FLOW_KERNEL(assemble_clusters, int, ItsColumns columns, int chips, int chip_columns, Span<Place> marks,
              Table<CompactCluster> clusters, Span<ClusterFindings> findings) {
  findings[0] = {kSoundClusters, 0, 0};
  i64 run = 0, end = 0;
  for (int frame = 0; frame < columns.frame_sizes.size && !findings[0].fault; ++frame) {
    const i64 size = columns.frame_sizes[frame];
    if (!size) continue;
    u16 chip = columns.first_chips[frame] - columns.chip_steps[run];
    i64 next = 0;
    for (; next < size; next += columns.run_lengths[run++]) marks[next] = {1, chip += columns.chip_steps[run]};
    end += size;
    const Place top = FrameAssembler(columns, clusters, marks.data, end - size, end).top;
    if (top.column >= chip_columns) findings[0] = {kBadColumn, frame, top.column};
    if (top.chip >= chips) findings[0] = {kBadChip, frame, top.chip};
    if (next > size) findings[0] = {kRunLeavesFrame, frame, int(next - size)};
  }
}

}  // namespace ctf
