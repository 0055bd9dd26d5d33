// Arrays as they lie in memory, and how they become a file's bytes.
#pragma once

#include <algorithm>
#include <vector>

#include "io/root/native/bytes.h"

namespace records {

// As pieces.py packs it. Steps are in bytes, and a row has at most a few KiB.
struct Piece {
  const u8* values;
  i64 rows, row_step, columns = 1, column_step = 0, value_bytes = 1, is_swapped = false;

  i64 row_bytes() const { return columns * value_bytes; }
  i64 size() const { return rows * row_bytes(); }
  Piece part(i64 first, i64 count) const {
    Piece own = *this;
    own.values += first * row_step, own.rows = std::min(count, rows - first);
    return own;
  }
};

inline Piece raw_piece(const u8* bytes, i64 size) { return {bytes, size, 1}; }

template <class T, bool is_swapped>
__attribute__((always_inline)) inline void copy_values(const Piece piece, u8* __restrict target) {
  constexpr i64 kBytes = sizeof(T), kRowsAtOnce = 64, kLineBytes = 64;
  const i64 row_bytes = piece.row_bytes(), step = piece.row_step;
  // The processor's own prefetching stops at the end of each page.
  const i64 ahead = std::max<i64>(4096 / piece.columns, 512),
            fetched = step > 0 && step < kLineBytes ? kRowsAtOnce * step : 0;
  const auto value = [](const u8* place) { return is_swapped ? swapped(load<T>(place)) : load<T>(place); };
  for (i64 first = 0; first < piece.rows; first += kRowsAtOnce) {
    const i64 rows = std::min(kRowsAtOnce, piece.rows - first);
    for (i64 column = 0; column < piece.columns; ++column) {
      const u8* from = piece.values + first * step + column * piece.column_step;
      u8* to = target + first * row_bytes + column * kBytes;
      for (i64 line = 0; line < fetched; line += kLineBytes) __builtin_prefetch(from + ahead + line, 0, 2);
      if (row_bytes == kBytes && step == kBytes) {
        for (i64 row = 0; row < rows; ++row) store(to + row * kBytes, value(from + row * kBytes));
      } else {
#pragma GCC unroll 8
        for (i64 row = 0; row < rows; ++row) store(to + row * row_bytes, value(from + row * step));
      }
    }
  }
}

O2FLOW_WIDE_VECTORS static void copy(const Piece& piece, u8* target) {
  switch (piece.value_bytes) {
    case 2:
      return piece.is_swapped ? copy_values<u16, true>(piece, target) : copy_values<u16, false>(piece, target);
    case 4:
      return piece.is_swapped ? copy_values<u32, true>(piece, target) : copy_values<u32, false>(piece, target);
    case 8:
      return piece.is_swapped ? copy_values<u64, true>(piece, target) : copy_values<u64, false>(piece, target);
    default:
      return copy_values<u8, false>(piece, target);
  }
}

// Pieces that follow each other.
struct Run {
  std::vector<Piece> pieces;
  i64 size = 0;

  void add(const Piece& piece) {
    if (piece.size()) pieces.push_back(piece), size += piece.size();
  }
  void add(const Run& other) {
    for (const Piece& piece : other.pieces) add(piece);
  }
  void copy_to(u8* target) const {
    for (const Piece& piece : pieces) copy(piece, target), target += piece.size();
  }

  // Into parts of about the same size, of which none exceeds `most` by a row.
  std::vector<Run> divided(i64 most) const {
    const i64 count = size / most + 1, share = size / count + 1;
    std::vector<Run> parts(1);
    for (const Piece& piece : pieces) {
      for (i64 first = 0; first < piece.rows; first += parts.back().pieces.back().rows) {
        if (parts.back().size >= share) parts.emplace_back();
        parts.back().add(piece.part(first, (share - parts.back().size - 1) / piece.row_bytes() + 1));
      }
    }
    return parts;
  }
};

}  // namespace records
