// The cluster dictionary in both directions: from a pattern ID to pixels, and from pixels to an ID.
#pragma once

#include "its/clustering/window.h"
#include "its/kernels/records.h"

namespace its {

constexpr int kGroupSpan = 4, kGroupsPerRow = 32, kDictionaryGroups = 1024;
constexpr int kDictionarySlotBits = 12;

struct Outline {
  u64 window;  // 0 if it does not fit.
  u64 key;     // What O2 compares of its first eight bytes.
  int start;   // In the dictionary's patterns.
  u8 rows, columns, first_row;
  bool is_group, is_settled;  // Settled: clustering it alone gives this same entry.
};

struct Outlines {
  Span<const u8> patterns;
  Span<Outline> entries;
  Span<u16> slots, of_group;  // A hash table of the entries, and the entry of each group. Both count from 1.

  // O2 matches by a hash that leaves out the last two bytes of a longer bitmap. Equal IDs need the same blind spot.
  O2FLOW_FN static int compared_bytes(int rows, int columns) { return at_least((rows * columns + 7) / 8 - 2, 4); }

  O2FLOW_FN static u64 key_of(int rows, int columns, u64 head) {
    const int bytes = compared_bytes(rows, columns);
    return bytes < 8 ? head & ~(~0ull >> (8 * bytes)) : head;
  }

  O2FLOW_FN static int slot_of(int rows, int columns, u64 key) {
    return int(((key >> 32 ^ key) + u64(rows << 8 | columns) * 0x10001) * 0x9e3779b97f4a7c15ull >>
               (64 - kDictionarySlotBits));
  }

  O2FLOW_FN int next(int slot) const { return (slot + 1) & ((1 << kDictionarySlotBits) - 1); }
  O2FLOW_FN bool needs_pattern(int id) const { return id >= entries.size || entries[id].is_group; }

  // Of the bitmap's bytes, only those past the head are read.
  O2FLOW_FN int find(const Bitmap& bitmap, u64 head) const {
    const int rows = bitmap.rows, columns = bitmap.columns;
    const u64 key = key_of(rows, columns, head);
    for (int slot = slot_of(rows, columns, key); slots[slot]; slot = next(slot)) {
      const Outline& entry = entries[slots[slot] - 1];
      bool matches = (entry.key == key) & (entry.rows == rows) & (entry.columns == columns);
      for (int byte = 8; matches && byte < compared_bytes(rows, columns); ++byte) {
        matches = patterns[entry.start + 2 + byte] == bitmap.bytes[byte];
      }
      if (matches) return slots[slot] - 1;
    }
    const int group = of_group[kGroupsPerRow * ((rows - 1) / kGroupSpan) + (columns - 1) / kGroupSpan];
    return group ? group - 1 : kNoTopology;
  }
};

// Without `is_used`, entries only give pixels, and no pixels find an entry.
O2FLOW_KERNEL(index_dictionary, int, Span<const int> starts, Span<const int> groups, int is_used,
              const Outlines& outlines) {
  for (int id = 0; id < starts.size; ++id) {
    const Bitmap bitmap = Bitmap::in_stream(outlines.patterns, starts[id]);
    const int rows = bitmap.rows, columns = bitmap.columns;
    Outline& entry = outlines.entries[id];
    entry = {0, 0, starts[id], u8(rows), u8(columns), 0, groups[id] >= 0, false};
    if (entry.is_group) {
      if (is_used && groups[id] < kDictionaryGroups) outlines.of_group[groups[id]] = u16(id + 1);
      continue;
    }
    entry.key = Outlines::key_of(rows, columns, bitmap.head());
    entry.window = bitmap.fits_window() ? bitmap.window() : 0;
    if (!is_used) continue;
    int slot = Outlines::slot_of(rows, columns, entry.key);
    while (outlines.slots[slot]) slot = outlines.next(slot);
    outlines.slots[slot] = u16(id + 1);
    if (!entry.window) continue;
    const WindowBox box = WindowBox::around(entry.window);
    entry.first_row = u8(box.first_row);
    entry.is_settled = box.rows == rows && box.columns == columns && outlines.find(bitmap, box.bitmap) == id &&
                       flood(entry.window & -entry.window, entry.window) == entry.window;
  }
}

}  // namespace its
