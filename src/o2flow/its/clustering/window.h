// Patterns of pixels, and windows: 8 by 8 pixels in one word, row by row from its highest bit.
#pragma once

#include "compute/kernels/math.h"

namespace its {

constexpr int kChipRows = 512, kChipColumns = 1024;
constexpr int kWindowSpan = 8;
constexpr u64 kFirstColumn = 0x8080808080808080ull, kLastColumn = 0x0101010101010101ull, kFirstPixel = 1ull << 63;

// A pixel of the timeframe. Keys rise with frame, chip, column and row.
struct PixelKey {
  u64 bits;

  O2FLOW_FN static PixelKey of(int frame, int chip, int column, int row) {
    return {u64(frame) << 35 | u64(chip) << 19 | u64(column << 9 | row)};
  }

  O2FLOW_FN int row() const { return bits & 511; }
  O2FLOW_FN int column() const { return bits >> 9 & 1023; }
  O2FLOW_FN int chip() const { return bits >> 19 & 0xffff; }
  O2FLOW_FN int frame() const { return int(bits >> 35); }
  O2FLOW_FN u64 frame_and_chip() const { return bits >> 19; }
  O2FLOW_FN u32 on_chip() const { return bits & (kChipRows * kChipColumns - 1); }
  O2FLOW_FN u64 in_detector() const { return bits & ((1ull << 35) - 1); }
  O2FLOW_FN PixelKey moved(int frames, int columns, int rows) const {
    return {bits + u64(i64(frames) * (1ll << 35) + columns * kChipRows + rows)};
  }
};

struct PixelSums {
  int pixels, rows, columns;

  O2FLOW_FN static PixelSums in_window(u64 window) {
    const auto weigh = [&](u64 ones, u64 twos, u64 fours) {
      return count_bits(window & ones) + 2 * count_bits(window & twos) + 4 * count_bits(window & fours);
    };
    return {count_bits(window), weigh(0x00ff00ff00ff00ffull, 0x0000ffff0000ffffull, 0xffffffffull),
            weigh(0x55 * kLastColumn, 0x33 * kLastColumn, 0x0f * kLastColumn)};
  }

  O2FLOW_FN void add(int row, int column) { ++pixels, rows += row, columns += column; }
  // Halves round up.
  O2FLOW_FN int mean_row() const { return (2 * rows + pixels) / (2 * at_least(pixels, 1)); }
  O2FLOW_FN int mean_column() const { return (2 * columns + pixels) / (2 * at_least(pixels, 1)); }
};

// As in the pattern stream: one bit for each pixel of a box, row by row, from the highest bit of the first byte.
struct Bitmap {
  const u8* bytes;
  int rows, columns;

  O2FLOW_FN static Bitmap in_stream(Span<const u8> stream, int start) {
    return {stream.data + start + 2, stream[start], stream[start + 1]};
  }

  O2FLOW_FN int size() const { return (rows * columns + 7) / 8; }
  O2FLOW_FN bool fits_window() const { return rows <= kWindowSpan && columns <= kWindowSpan; }

  template <class Visit>
  O2FLOW_FN void each_pixel(Visit visit) const {
    for (int byte = 0; byte < size(); ++byte) {
      for (u64 bits = u64(bytes[byte]) << 56; bits; bits ^= kFirstPixel >> leading_zeros(bits)) {
        const int bit = 8 * byte + leading_zeros(bits), row = bit / columns;
        if (row < rows) visit(row, bit - row * columns);
      }
    }
  }

  O2FLOW_FN PixelSums sums() const {
    if (rows && columns && fits_window()) return PixelSums::in_window(window());
    PixelSums sums{};
    each_pixel([&](int row, int column) { sums.add(row, column); });
    return sums;
  }

  // Its first eight bytes.
  O2FLOW_FN u64 head() const {
    u64 bits = 0;
    for (int byte = 0; byte < at_most(size(), 8); ++byte) bits |= u64(bytes[byte]) << (56 - 8 * byte);
    return bits;
  }

  O2FLOW_FN u64 window() const {
    const u64 bits = head(), first_row = ~(~0ull >> columns);
    u64 window = 0;
    for (int row = 0; row < rows; ++row) window |= (bits << (row * columns) & first_row) >> (8 * row);
    return window;
  }
};

// With all pixels whose row and column differ from one of its own by at most so much.
O2FLOW_FN u64 widened(u64 window, int distance = 1) {
  for (; distance > 0; --distance) {
    window |= (window >> 1 & ~kFirstColumn) | (window << 1 & ~kLastColumn);
    window |= window << 8 | window >> 8;
  }
  return window;
}

// Those of the pixels that steps of this distance reach from the seeds, which are among them.
O2FLOW_FN u64 flood(u64 seeds, u64 pixels, int distance = 1) {
  for (u64 earlier = 0; seeds != earlier && seeds != pixels;)
    earlier = seeds, seeds = widened(seeds, distance) & pixels;
  return seeds;
}

// In its highest byte, the columns that have pixels.
O2FLOW_FN u64 columns_of(u64 window) {
  window |= window << 32;
  window |= window << 16;
  return (window | window << 8) & 0xffull << 56;
}

// The top one in the left column.
O2FLOW_FN u64 first_pixel_of(u64 window) {
  return kFirstPixel >> leading_zeros(window & kFirstColumn >> leading_zeros(columns_of(window)));
}

// Where the pixels of a window lie. It must have some.
struct WindowBox {
  int top, left, rows, columns, first_row;  // The last is that of the first pixel in the left column.
  u64 bitmap;                               // As the head of a Bitmap.

  O2FLOW_FN static WindowBox around(u64 window) {
    const u64 used = columns_of(window);
    WindowBox box{leading_zeros(window) / 8, leading_zeros(used), 0, 0, 0, 0};
    box.rows = leading_zeros(window & -window) / 8 + 1 - box.top;
    box.columns = leading_zeros(used & -used) + 1 - box.left;
    box.first_row = leading_zeros(window & kFirstColumn >> box.left) / 8;
    window <<= 8 * box.top + box.left;
    O2FLOW_UNROLL
    for (int row = 0; row < kWindowSpan; ++row)
      box.bitmap |= (window << (8 * row) & 0xffull << 56) >> (row * box.columns);
    return box;
  }
};

}  // namespace its
