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
void copy_values(const Piece piece, u8* __restrict target) {
  constexpr i64 kBytes = sizeof(T), kRowsInCache = 256;
  const auto value = [](const u8* place) { return is_swapped ? swapped(load<T>(place)) : load<T>(place); };
  if (piece.columns == 1 && piece.row_step == kBytes) {
    for (i64 row = 0; row < piece.rows; ++row) store(target + row * kBytes, value(piece.values + row * kBytes));
    return;
  }
  for (i64 first = 0; first < piece.rows; first += kRowsInCache) {
    const i64 end = std::min(first + kRowsInCache, piece.rows);
    for (i64 column = 0; column < piece.columns; ++column) {
      const u8* values = piece.values + column * piece.column_step;
#pragma GCC unroll 4
      for (i64 row = first; row < end; ++row)
        store(target + (row * piece.columns + column) * kBytes, value(values + row * piece.row_step));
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
