// The clusterer's input as patches: boxes of pixels in one frame of one chip. A digit is one, and so is a stored
// cluster. Patches may overlap, touch or fall apart. Bad input is noted, and gives a harmless patch.
#pragma once

#include "compute/kernels/sort.h"
#include "its/clustering/decode.h"
#include "its/clustering/dictionary.h"
#include "its/clustering/digit.h"

namespace its {

constexpr int kLoneDigit = 2048;  // In place of a pattern ID.

struct Patch {
  PixelKey corner;
  int source;  // A digit's index, or where the pattern starts in the stream.
  u16 id;      // kNoTopology if it has a pattern.
  u8 rows, columns;

  O2FLOW_FN int right() const { return corner.column() + columns - 1; }
  O2FLOW_FN int bottom() const { return corner.row() + rows - 1; }
};

// Counted from 1, so that 0 means none.
struct PatchCheck {
  DecodeCheck decoding;
  int stream_size, last_off_chip;
  int frames_to_sort;  // All, if the chips of any are out of order.
};

// A frame's patches follow those of the frame before, wherever their sources lie.
struct PatchSources {
  Span<const int> frame_starts, firsts;

  template <class Visit>
  O2FLOW_FN void each(Run run, Visit visit) const {
    const int frames = int(firsts.size), earliest = frame_of(run.first, frame_starts, 0, frames);
    const int latest = frame_of(run.end - 1, frame_starts, earliest, frames);
    each_item(run, [&](int index) {
      const int frame = frame_of(index, frame_starts, earliest, latest + 1);
      visit(index, frame, firsts[frame] + index - frame_starts[frame], index == frame_starts[frame]);
    });
  }
};

struct PatchPixels {
  Outlines outlines;
  Span<const u8> stream;

  // Not for a digit.
  O2FLOW_FN Bitmap bitmap(const Patch& patch) const {
    const bool is_listed = patch.id != kNoTopology;
    return Bitmap::in_stream(is_listed ? outlines.patterns : stream,
                             is_listed ? outlines.entries[patch.id].start : patch.source);
  }

  // From the patch's corner. It must fit.
  O2FLOW_FN u64 window(const Patch& patch) const {
    if (patch.id < kNoTopology) return outlines.entries[patch.id].window;
    return patch.id == kLoneDigit ? kFirstPixel : bitmap(patch).window();
  }

  template <class Visit>
  O2FLOW_FN void each_pixel(const Patch& patch, Visit visit) const {
    if (patch.id == kLoneDigit) return visit(patch.corner);
    bitmap(patch).each_pixel([&](int row, int column) { visit(patch.corner.moved(0, column, row)); });
  }

  O2FLOW_FN int count(const Patch& patch) const { return patch.id == kLoneDigit ? 1 : bitmap(patch).sums().pixels; }
};

O2FLOW_KERNEL_ON_LANES(patch_digits, Run run, Table<const Digit> digits, const PatchSources& sources, int chips,
                       Span<Patch> patches, Span<PatchCheck> check) {
  sources.each(run, [&](int index, int frame, int source, bool is_first) {
    const u16* const chip = digits.column<u16>(0) + source;
    const int row = digits.column<u16>(2)[source], column = digits.column<u16>(4)[source];
    if (*chip >= chips || row >= kChipRows || column >= kChipColumns) atomic_max(check[0].last_off_chip, source + 1);
    if (!is_first && *chip < chip[-1]) check[0].frames_to_sort = int(sources.firsts.size);
    patches[index] = {PixelKey::of(frame, *chip, column % kChipColumns, row % kChipRows), source, kLoneDigit, 1, 1};
  });
}

// For the host. Each pattern's place follows from the one before, which a GPU would have to work around.
O2FLOW_KERNEL(walk_patterns, int, Span<const u8> stream, Span<int> starts, Span<PatchCheck> check) {
  int patterns = 0, position = 0;
  for (; position < stream.size; position = end_of_pattern(stream, position)) starts[patterns++] = position;
  check[0].decoding.patterns_given = patterns, check[0].decoding.stream_end = position;
  check[0].stream_size = int(stream.size);
}

O2FLOW_KERNEL(flag_patterns, int index, Table<const CompactCluster> clusters, const Outlines& outlines,
              Span<int> needs_pattern) {
  needs_pattern[index] = outlines.needs_pattern(clusters[index].topology());
}

// `numbers` is the scan of those flags, `needed` their total, and `starts` has the patterns' places.
O2FLOW_KERNEL_ON_LANES(patch_clusters, Run run, Table<const CompactCluster> clusters, const PatchSources& sources,
                       int chips, const PatchPixels& pixels, Span<const int> numbers, Span<const int> needed,
                       Span<const int> starts, Span<Patch> patches, Span<PatchCheck> check) {
  DecodeCheck& found = check[0].decoding;
  const bool has_patterns = found.patterns_given == needed[0] && found.stream_end == check[0].stream_size;
  sources.each(run, [&](int index, int frame, int source, bool is_first) {
    const CompactCluster cluster = clusters[source];
    const int id = cluster.topology();
    int row = cluster.row(), column = cluster.column();
    const Patch harmless{{}, 0, kLoneDigit, 1, 1};
    Patch patch = harmless;
    if (!pixels.outlines.needs_pattern(id)) {
      patch = {{}, 0, u16(id), pixels.outlines.entries[id].rows, pixels.outlines.entries[id].columns};
    } else if (id != kNoTopology && id >= pixels.outlines.entries.size) {
      atomic_max(found.last_bad_topology, source + 1);
    } else if (has_patterns) {
      const Bitmap bitmap = Bitmap::in_stream(pixels.stream, starts[numbers[source]]);
      const PixelSums sums = bitmap.sums();
      if (id != kNoTopology) row -= sums.mean_row(), column -= sums.mean_column();
      if (sums.pixels) patch = {{}, starts[numbers[source]], kNoTopology, u8(bitmap.rows), u8(bitmap.columns)};
      if (!sums.pixels) atomic_max(found.last_empty_pattern, source + 1);
    }
    if (cluster.chip >= chips) atomic_max(found.last_bad_chip, source + 1);
    if (!is_first && cluster.chip < clusters[source - 1].chip) check[0].frames_to_sort = int(sources.firsts.size);
    if ((row | column) < 0 || row + patch.rows > kChipRows || column + patch.columns > kChipColumns) {
      atomic_max(check[0].last_off_chip, source + 1);
      patch = harmless, row = column = 0;
    }
    patch.corner = PixelKey::of(frame, cluster.chip, column, row);
    patches[index] = patch;
  });
}

O2FLOW_FN void sort_patches(Span<Patch> patches, int first, int end) {
  sort_range(patches, first, end, [](const Patch& patch) { return patch.corner.bits >> 9; });
}

O2FLOW_KERNEL(sort_frames_patches, int frame, Span<const int> frame_starts, Span<Patch> patches) {
  sort_patches(patches, frame_starts[frame], frame_starts[frame + 1]);
}

// These two turn patches into pixels, for those who want digits.
O2FLOW_KERNEL(count_patch_pixels, int index, Span<const Patch> patches, const PatchPixels& pixels, Span<int> counts) {
  counts[index] = pixels.count(patches[index]);
}

O2FLOW_KERNEL(list_patch_pixels, int index, Span<const Patch> patches, const PatchPixels& pixels,
              Span<const i64> starts, Span<u64> keys) {
  i64 place = starts[index];
  pixels.each_pixel(patches[index], [&](PixelKey key) { keys[place++] = key.bits; });
}

}  // namespace its
