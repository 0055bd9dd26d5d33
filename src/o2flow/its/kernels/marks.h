// A set of few clusters among many, as a bit for each. Once counted, it ranks its members without a sort (marks.py).
#pragma once

#include "compute/kernels/lanes.h"

namespace its {

struct Marks {
  static constexpr int kPerWord = 32;
  Span<u32> words;
  Span<int> before;  // The marks in all earlier words.

  // At most once for each item.
  O2FLOW_FN void set(u32 item) const { atomic_add(words[item / kPerWord], 1u << item % kPerWord); }

  O2FLOW_FN int below(u32 item) const {
    return before[item / kPerWord] + count_bits(u64(words[item / kPerWord] & ((1u << item % kPerWord) - 1)));
  }

  // Calls visit(item, rank) for the members in one word.
  template <class Visit>
  O2FLOW_FN void each_in(int word, Visit visit) const {
    int rank = before[word];
    for (u32 bits = words[word]; bits; bits &= bits - 1)
      visit(word * kPerWord + 63 - leading_zeros(bits & -bits), rank++);
  }
};

O2FLOW_KERNEL(count_marks, int word, const Marks& marks) { marks.before[word] = count_bits(u64(marks.words[word])); }

}  // namespace its
