// A sort and a search by one thread.
#pragma once

#include "compute/kernels/kernel.h"

// A Shell sort: for the usual handful it is an insertion sort, and a crowd does not make it quadratic.
template <class T, class KeyOf>
O2FLOW_FN void sort_range(Span<T> items, int first, int end, KeyOf key_of) {
  int gap = 1;
  while (gap < (end - first) / 9) gap = 3 * gap + 1;
  for (; gap > 0; gap /= 3) {
    for (int next = first + gap; next < end; ++next) {
      const T item = items[next];
      int place = next;
      for (; place - gap >= first && key_of(items[place - gap]) > key_of(item); place -= gap) {
        items[place] = items[place - gap];
      }
      if (place != next) items[place] = item;
    }
  }
}

// The first index for which `is_before` fails, or `end`. It does not branch on the answers.
template <class IsBefore>
O2FLOW_FN int first_not_before(int first, int end, IsBefore is_before) {
  if (first == end) return end;
  for (int size = end - first; size > 1; size -= size / 2) first += is_before(first + size / 2) ? size / 2 : 0;
  return first + is_before(first);
}
