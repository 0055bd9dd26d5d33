// A column table, laid out as messages/table.py says.
#pragma once

#include "compute/kernels/kernel.h"

template <class Row>
struct Table {
  u8* memory;
  i64 pitch;

  // For a Row that has `load`.
  O2FLOW_FN Row operator[](int row) const { return Row::load(*this, row); }

  // For rows of 4-byte numbers, and one of 8 bytes. The stores of neighbouring threads fill whole cache lines.
  O2FLOW_FN void store(int row, const Row& values, u64 Row::* wide) const {
    const u8* const bytes = reinterpret_cast<const u8*>(&values);
    const int wide_at = int(reinterpret_cast<const u8*>(&(values.*wide)) - bytes);
    const auto store_words = [&](int at, int end) {
      O2FLOW_UNROLL
      for (; at < end; at += 4) column<u32>(at)[row] = *reinterpret_cast<const u32*>(bytes + at);
    };
    store_words(0, wide_at);
    store_words(wide_at + 8, sizeof(Row));
    column<u64>(wide_at)[row] = values.*wide;
  }

  // The column of the number that lies `offset` bytes into a row.
  template <class Number>
  O2FLOW_FN Number* column(int offset) const {
    return reinterpret_cast<Number*>(memory + offset * pitch);
  }
};
