// A sort and a search by one thread.
#pragma once

#include "compute/kernels/kernel.h"

// Sorts the items that lie `gap` apart. It gives up after so many moves, and then returns false.
template <class T, class KeyOf>
O2FLOW_FN bool insertion_sort(Span<T> items, int first, int end, int gap, i64 most_moves, KeyOf key_of) {
  for (int next = first + gap; next < end && most_moves >= 0; ++next) {
    const T item = items[next];
    int place = next;
    for (; place - gap >= first && key_of(items[place - gap]) > key_of(item); place -= gap, --most_moves) {
      items[place] = items[place - gap];
    }
    if (place != next) items[place] = item;
  }
  return most_moves >= 0;
}

// One pass for a handful, or for what is nearly sorted. Else a Shell sort, so that a crowd does not make it quadratic.
template <class T, class KeyOf>
O2FLOW_FN void sort_range(Span<T> items, int first, int end, KeyOf key_of) {
  if (insertion_sort(items, first, end, 1, 2 * i64(end - first) + 64, key_of)) return;
  int gap = 1;
  while (gap < (end - first) / 9) gap = 3 * gap + 1;
  for (; gap > 0; gap /= 3) insertion_sort(items, first, end, gap, 1ll << 62, key_of);
}

// The first index for which `is_before` fails, or `end`. It does not branch on the answers.
template <class IsBefore>
O2FLOW_FN int first_not_before(int first, int end, IsBefore is_before) {
  if (first == end) return end;
  for (int size = end - first; size > 1; size -= size / 2) first += is_before(first + size / 2) ? size / 2 : 0;
  return first + is_before(first);
}
