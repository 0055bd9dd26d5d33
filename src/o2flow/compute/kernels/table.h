// A column table, laid out as messages/table.py says.
#pragma once

#include "compute/kernels/kernel.h"

template <class Row>
struct Table {
  u8* memory;
  i64 pitch;

  // For a Row that has `load`.
  O2FLOW_FN Row operator[](int row) const { return Row::load(*this, row); }

  template <class Member, class Of>
  O2FLOW_FN static int offset_of(Member Of::* member) {
    const Of row{};
    return int(reinterpret_cast<const u8*>(&(row.*member)) - reinterpret_cast<const u8*>(&row));
  }

  // One number of a row.
  template <class Number, class Of>
  O2FLOW_FN Number get(Number Of::* member, int row) const {
    return column<const Number>(offset_of(member))[row];
  }

  // A number of the run's first rows, one in each lane. Lanes beyond the run get 0, here and in the next.
  template <class Number, class Of>
  O2FLOW_FN auto load_lanes(Number Of::* member, Run rows) const {
    return load_items(column<const Number>(offset_of(member)), rows);
  }

  template <class InLanes>
  O2FLOW_FN InLanes load_rows(Run rows) const {
    Floats words[sizeof(Row) / 4];
    static_assert(sizeof words == sizeof(InLanes), "each number of the row needs its lanes");
    O2FLOW_UNROLL_LONG
    for (int word = 0; word < int(sizeof(Row) / 4); ++word)
      words[word] = load_items(column<const float>(4 * word), rows);
    InLanes values;
    memcpy(static_cast<void*>(&values), words, sizeof values);
    return values;
  }

  template <class InLanes>
  O2FLOW_FN void store_rows(Run rows, const InLanes& values) const {
    Floats words[sizeof(Row) / 4];
    static_assert(sizeof words == sizeof values, "each number of the row needs its lanes");
    memcpy(static_cast<void*>(words), &values, sizeof words);
    O2FLOW_UNROLL_LONG
    for (int word = 0; word < int(sizeof(Row) / 4); ++word) store_items(column<float>(4 * word), rows, words[word]);
  }

  // These two are for a Row of 4-byte numbers. The compiler drops the loads of members that nobody uses.
  O2FLOW_FN auto load_row(int row) const {
    u32 words[sizeof(Row) / 4];
    O2FLOW_UNROLL_LONG
    for (int word = 0; word < int(sizeof(Row) / 4); ++word) words[word] = column<const u32>(4 * word)[row];
    typename ByValue<const Row&>::type whole;
    memcpy(static_cast<void*>(&whole), words, sizeof whole);
    return whole;
  }

  O2FLOW_FN void store_row(int row, const Row& whole) const {
    u32 words[sizeof(Row) / 4];
    memcpy(words, &whole, sizeof whole);
    O2FLOW_UNROLL_LONG
    for (int word = 0; word < int(sizeof(Row) / 4); ++word) column<u32>(4 * word)[row] = words[word];
  }

  // A member of 4-byte numbers, for the first rows of the run, one from each lane.
  template <class Member, class Of, class InLanes>
  O2FLOW_FN void store(Member Of::* member, Run rows, const InLanes& values) const {
    constexpr int kWords = sizeof(Member) / 4;
    Floats words[kWords];
    static_assert(sizeof words == sizeof values, "each number of the member needs its lanes");
    memcpy(static_cast<void*>(words), &values, sizeof words);
    float* const first = column<float>(offset_of(member));
    O2FLOW_UNROLL
    for (int word = 0; word < kWords; ++word) store_items(first + word * pitch, rows, words[word]);
  }

  // The column of the number that lies `offset` bytes into a row.
  template <class Number>
  O2FLOW_FN Number* column(int offset) const {
    return reinterpret_cast<Number*>(memory + offset * pitch);
  }
};
